//! Small CRDs for a cluster that lacks cert-manager's.
//!
//! Their schemas preserve unknown fields. The API server would otherwise prune a field that
//! certkeel does not support, and the `Ready` condition could not name it.

use serde_json::{Value, json};

use crate::{
    model::{kind::Kind, pending_write::PendingWrite, target_object::Targets},
    settings::TargetKind,
};

const KINDS: [Kind; 3] = [Kind::CERTIFICATE, Kind::ISSUER, Kind::CLUSTER_ISSUER];

/// The priority of a column that `kubectl get` always shows.
const ALWAYS: u8 = 0;
/// The priority of a column that appears only with `-o wide`.
const WIDE: u8 = 1;

/// The writes that create the missing CRDs. `targets` must hold every CRD of the cluster.
pub fn missing_from(targets: &Targets) -> Vec<PendingWrite> {
    let mut writes = Vec::new();
    for kind in KINDS {
        let name = format!("{}.{}", kind.plural, kind.group);
        if !targets.contains_key(&TargetKind::Crd.named(&name)) {
            let crd = definition(kind, &name);
            writes.push(PendingWrite::create(TargetKind::Crd.into(), &name, crd));
        }
    }
    writes
}

fn definition(kind: Kind, name: &str) -> Value {
    let short_names: &[&str] = match kind {
        Kind::CERTIFICATE => &["cert", "certs"],
        Kind::ISSUER => &["iss"],
        _ => &["ciss"],
    };
    let any_object = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let schema = json!({
        "type": "object",
        "description": "certkeel serves the part of this API that webhooks need. \
                        Ready names any field beyond it.",
        "properties": {"spec": any_object, "status": any_object},
    });
    json!({
        "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": "certkeel"}},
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
