//! Small CRDs for a cluster that lacks cert-manager's.
//!
//! Their schemas preserve unknown fields. The API server would otherwise prune a field that
//! certkeel does not support, and the `Ready` condition could not name it.

use serde_json::{Value, json};

use crate::{
    model::{
        certificate::duration, kind::Kind, labels::MANAGED_BY, pending_write::PendingWrite,
        target_object::Targets,
    },
    settings::{TargetId, TargetKind},
};

/// cert-manager's kinds that certkeel serves.
pub const KINDS: [Kind; 3] = [Kind::CERTIFICATE, Kind::ISSUER, Kind::CLUSTER_ISSUER];

/// The priority of a column that `kubectl get` always shows.
const ALWAYS: u8 = 0;
/// The priority of a column that appears only with `-o wide`.
const WIDE: u8 = 1;

/// The writes that create the missing CRDs. `targets` must hold every CRD of the cluster.
pub fn missing_from(targets: &Targets) -> Vec<PendingWrite> {
    let mut writes = Vec::new();
    for kind in KINDS {
        let id = id_of(kind);
        if !targets.contains_key(&id) {
            let crd = definition(kind, &id.name);
            writes.push(PendingWrite::create(TargetKind::Crd.into(), &id.name, crd));
        }
    }
    writes
}

/// The write that adds the check of durations to the Certificate CRD, if `crd` is the one that
/// release `3704765` created.
pub fn add_duration_check(crd: &Value) -> Option<PendingWrite> {
    const SPEC_SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
    let metadata = &crd["metadata"];
    if metadata["labels"][MANAGED_BY] != "certkeel" || *crd.pointer(SPEC_SCHEMA)? != any_object() {
        return None;
    }
    let patch = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata["resourceVersion"]},
        {"op": "replace", "path": SPEC_SCHEMA, "value": certificate_spec_schema()},
    ]);
    let object = Kind::from(TargetKind::Crd).named("", metadata["name"].as_str()?);
    Some(PendingWrite::patch(object, patch))
}

/// The name of the CRD of one of cert-manager's kinds.
pub fn id_of(kind: Kind) -> TargetId {
    TargetKind::Crd.named(format!("{}.{}", kind.plural, kind.group))
}

fn any_object() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// One stored duration that Go cannot parse stops a returning cert-manager for the whole cluster.
fn certificate_spec_schema() -> Value {
    let duration = json!({"type": "string", "pattern": duration::PATTERN});
    let mut schema = any_object();
    schema["properties"] = json!({"duration": duration, "renewBefore": duration});
    schema
}

fn definition(kind: Kind, name: &str) -> Value {
    let short_names: &[&str] = match kind {
        Kind::CERTIFICATE => &["cert", "certs"],
        Kind::ISSUER => &["iss"],
        _ => &["ciss"],
    };
    let spec = if kind == Kind::CERTIFICATE {
        certificate_spec_schema()
    } else {
        any_object()
    };
    let schema = json!({
        "type": "object",
        "description": "certkeel serves the part of this API that webhooks need. \
                        Ready names any field beyond it.",
        "properties": {"spec": spec, "status": any_object()},
    });
    json!({
        "metadata": {"name": name, "labels": {MANAGED_BY: "certkeel"}},
        "spec": {
            "group": kind.group,
            "scope": if kind.namespaced { "Namespaced" } else { "Cluster" },
            "names": {
                "kind": kind.name,
                "plural": kind.plural,
                "shortNames": short_names,
                "categories": ["cert-manager"],
            },
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": schema},
                "subresources": {"status": {}},
                "additionalPrinterColumns": printer_columns(kind),
            }],
        },
    })
}

fn printer_columns(kind: Kind) -> Vec<Value> {
    let of_ready = |field: &str| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
    let mut columns = vec![text_column("Ready", &of_ready("status"), ALWAYS)];
    if kind == Kind::CERTIFICATE {
        columns.push(text_column("Secret", ".spec.secretName", ALWAYS));
        columns.push(text_column("Issuer", ".spec.issuerRef.name", WIDE));
    }
    columns.push(text_column("Status", &of_ready("message"), WIDE));
    if kind == Kind::CERTIFICATE {
        columns.push(text_column("Expiration", ".status.notAfter", WIDE));
    }
    columns.push(json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}));
    columns
}

fn text_column(name: &str, path: &str, priority: u8) -> Value {
    json!({"name": name, "type": "string", "jsonPath": path, "priority": priority})
}
