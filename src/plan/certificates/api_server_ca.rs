//! Warns of `cert-manager.io/inject-apiserver-ca`, the one annotation of cainjector's that certkeel
//! does not follow.

use serde_json::json;

use super::scope::CertificateScope;
use crate::{
    model::{
        entry::Destination,
        kind::Kind,
        pending_write::{PendingWrite, Request},
        target_object::{InjectionSource, TargetObject, Targets},
    },
    pki::Fingerprint,
    settings::TargetId,
};

/// The message for a target that has the annotation.
pub fn warning(id: &TargetId, target: &TargetObject) -> Option<String> {
    let Some(InjectionSource::ApiServer) = target.source else {
        return None;
    };
    Some(format!(
        "{id} has the annotation cert-manager.io/inject-apiserver-ca, which certkeel does not \
         follow: set its caBundle to the ca.crt of the ConfigMap kube-root-ca.crt"
    ))
}

/// One Warning Event for each such target, on the Service that it calls. The admission policy
/// allows no Event on the target itself.
pub fn events(targets: &Targets, scope: &CertificateScope) -> Vec<PendingWrite> {
    let mut events = Vec::new();
    for (id, target) in targets {
        let Some(message) = warning(id, &target.object) else {
            continue;
        };
        let first_entry = target.object.target.entries.first();
        if let Some(Destination::Service {
            namespace, name, ..
        }) = first_entry.map(|entry| &entry.destination)
            && scope.serves(namespace)
        {
            let request = Request::Warn {
                subject: json!({"apiVersion": "v1", "kind": "Service", "namespace": namespace, "name": name}),
                reason: "Unsupported".into(),
                once_for: Fingerprint::of(message.as_bytes()).short(),
                message,
            };
            let object = Kind::EVENT.named(namespace, &format!("{name}/{id}"));
            events.push(PendingWrite { object, request });
        }
    }
    events
}
