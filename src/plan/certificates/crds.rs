//! Small CRDs for a cluster that lacks cert-manager's. They keep every field, so that an unknown one can be named.

use serde_json::{Value, json};

use crate::{
    model::{kind::Kind, pending_write::PendingWrite, target_object::Targets},
    settings::TargetKind,
};

const KINDS: [Kind; 3] = [Kind::CERTIFICATE, Kind::ISSUER, Kind::CLUSTER_ISSUER];

pub fn missing_from(targets: &Targets) -> Vec<PendingWrite> {
    let mut chores = Vec::new();
    for kind in KINDS {
        let name = format!("{}.{}", kind.plural, kind.group);
        if !targets.contains_key(&TargetKind::Crd.named(&name)) {
            chores.push(PendingWrite::create(
                TargetKind::Crd.into(),
                &name,
                definition(kind, &name),
            ));
        }
    }
    chores
}

fn definition(kind: Kind, name: &str) -> Value {
    let short_names: &[&str] = match kind {
        Kind::CERTIFICATE => &["cert", "certs"],
        Kind::ISSUER => &["iss"],
        _ => &["ciss"],
    };
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let schema = json!({
        "type": "object",
        "description": "certkeel serves the part of this API that webhooks need. Ready names any field beyond it.",
        "properties": {"spec": open, "status": open},
    });
    json!({
        "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": "certkeel"}},
        "spec": {
            "group": kind.group,
            "scope": if kind.namespaced { "Namespaced" } else { "Cluster" },
            "names": {"kind": kind.name, "plural": kind.plural, "shortNames": short_names, "categories": ["cert-manager"]},
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": schema},
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns(kind),
            }],
        },
    })
}

/// Those with priority 1 appear with `-o wide`.
fn columns(kind: Kind) -> Vec<Value> {
    let ready = |field: &str| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
    let text = |name: &str, path: &str, priority: u8| json!({"name": name, "type": "string", "jsonPath": path, "priority": priority});
    let mut columns = vec![text("Ready", &ready("status"), 0)];
    if kind == Kind::CERTIFICATE {
        columns.extend([
            text("Secret", ".spec.secretName", 0),
            text("Issuer", ".spec.issuerRef.name", 1),
        ]);
    }
    columns.push(text("Status", &ready("message"), 1));
    if kind == Kind::CERTIFICATE {
        columns.push(text("Expiration", ".status.notAfter", 1));
    }
    columns.push(json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}));
    columns
}
