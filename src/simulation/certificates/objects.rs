//! The objects that a user creates. Names are `NAMESPACE/NAME`.
//!
//! Certificate `x` has the Secret `x-tls`, and its CA signs for the issuer `x`. Webhook `x` has a
//! Service and a workload of that name, and mounts `x-tls`. Its target is `NAMESPACE-x`.

use serde_json::{Value, json};

use super::{
    api::USER,
    controller::RESOURCE_NAMESPACE,
    workload::{ModelWorkload, POD_PORT},
    world::World,
};
use crate::{
    model::{
        kind::{Kind, ObjectRef},
        meta::base64,
        name::NamespacedName,
    },
    pki::{Algorithm, Attribute, Cert, KeyEncoding, Pair, Profile, Shape, certs_to_pem},
    settings::TargetKind,
};

/// Parses `NAMESPACE/NAME`.
pub fn named(text: &str) -> NamespacedName {
    let (namespace, name) = text.split_once('/').unwrap();
    NamespacedName::new(namespace, name)
}

pub fn object(kind: Kind, name: &str) -> ObjectRef {
    let name = named(name);
    kind.named(&name.namespace, &name.name)
}

/// The target that calls this webhook.
pub fn target_of(webhook: &str) -> ObjectRef {
    Kind::from(TargetKind::Validating).named("", &webhook.replace('/', "-"))
}

/// The name that an API server verifies for this webhook.
pub fn host_of(webhook: &str) -> String {
    let name = named(webhook);
    format!("{}.{}.svc", name.name, name.namespace)
}

impl World {
    /// A CA Certificate and its issuer, which is a ClusterIssuer in the resource namespace.
    /// Without a `parent` it is a root. `overrides` is merged into the spec.
    pub fn add_ca(&mut self, name: &str, parent: Option<&str>, overrides: Value) {
        let mut spec = json!({"isCA": true, "commonName": name, "dnsNames": null});
        json_patch::merge(&mut spec, &overrides);
        self.add_certificate(name, parent, spec);
        self.add_issuer(name);
    }

    /// An issuer that signs with the Secret `<name>-tls`.
    pub fn add_issuer(&mut self, name: &str) {
        let name = named(name);
        let issuer = if name.namespace == RESOURCE_NAMESPACE {
            Kind::CLUSTER_ISSUER.named("", &name.name)
        } else {
            Kind::ISSUER.named(&name.namespace, &name.name)
        };
        let spec = json!({"ca": {"secretName": format!("{}-tls", name.name)}});
        self.api
            .create(&issuer, json!({"spec": spec}), USER)
            .unwrap();
    }

    /// A Certificate for the Service of the same name. Without a `parent` it is `selfSigned`.
    pub fn add_certificate(&mut self, name: &str, parent: Option<&str>, overrides: Value) {
        let issuer = match parent.map(named) {
            Some(ca) if ca.namespace == RESOURCE_NAMESPACE => {
                json!({"kind": "ClusterIssuer", "name": ca.name})
            }
            Some(ca) => json!({"name": ca.name}),
            None => json!({"kind": "ClusterIssuer", "name": "self"}),
        };
        let mut spec = json!({
            "secretName": format!("{}-tls", named(name).name),
            "dnsNames": [host_of(name)],
            "issuerRef": issuer,
            "privateKey": {"algorithm": "ECDSA"},
        });
        json_patch::merge(&mut spec, &overrides);
        self.api
            .create(
                &object(Kind::CERTIFICATE, name),
                json!({"spec": spec}),
                USER,
            )
            .unwrap();

        let self_signed = Kind::CLUSTER_ISSUER.named("", "self");
        if self.api.get(&self_signed).is_none() {
            self.api
                .create(&self_signed, json!({"spec": {"selfSigned": {}}}), USER)
                .unwrap();
        }
    }

    /// A Service, a workload, and a target whose `inject-ca-from` names `source`.
    pub fn add_webhook(&mut self, webhook: &str, source: Option<&str>) -> &mut ModelWorkload {
        let name = named(webhook);
        let ports = json!([{"port": 443, "targetPort": POD_PORT}]);
        let service = json!({"spec": {"selector": {"app": name.name}, "ports": ports}});
        self.api
            .create(&object(Kind::SERVICE, webhook), service, USER)
            .unwrap();

        let client = json!({"service": {"namespace": name.namespace, "name": name.name}});
        let mut target = json!({"webhooks": [{"name": "hook", "clientConfig": client}]});
        if let Some(source) = source {
            target["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] = source.into();
        }
        self.api.create(&target_of(webhook), target, USER).unwrap();
        self.called_services.insert(target_of(webhook).name, name);
        self.add_workload(webhook)
    }

    /// A workload that no Service selects, unless it is a webhook's.
    pub fn add_workload(&mut self, name: &str) -> &mut ModelWorkload {
        let name = named(name);
        let secret = format!("{}-tls", name.name);
        self.workloads.push(ModelWorkload::new(name, &secret));
        self.workloads.last_mut().unwrap()
    }

    /// Writes a pair and a `ca.crt` into the Secret `<name>-tls`, as another tool would.
    pub fn put_pair(&mut self, name: &str, pair: &Pair, cas: &[Cert]) {
        let data = json!({
            "tls.crt": base64(certs_to_pem(pair.chain().certs()).as_bytes()),
            "tls.key": base64(pair.key().to_pem().as_bytes()),
            "ca.crt": base64(certs_to_pem(cas).as_bytes()),
        });
        self.put_secret(name, json!({"data": data}));
    }

    /// Creates the Secret `<name>-tls`, or merges `body` into it.
    pub fn put_secret(&mut self, name: &str, body: Value) {
        let secret = object(Kind::SECRET, &format!("{name}-tls"));
        match self.api.get(&secret) {
            Some(_) => self.api.patch(&secret, body, USER).unwrap(),
            None => self.api.create(&secret, body, USER).unwrap(),
        }
    }

    /// A CA from outside certkeel, which has been valid for a day.
    pub fn foreign_ca(&self, days: i64, parent: Option<&Pair>) -> Pair {
        const KEY_CERT_SIGN: u16 = 1 << 5;
        let mut shape = Shape {
            is_ca: true,
            key_usages: KEY_CERT_SIGN,
            ..Shape::default()
        };
        let name = if parent.is_some() {
            "intermediate"
        } else {
            "root"
        };
        shape.subject.add(Attribute::CommonName, name);
        self.issue_foreign(shape, days, parent)
    }

    /// A leaf for the webhook from outside certkeel, which has been valid for a day.
    pub fn foreign_leaf(&self, webhook: &str, days: i64, ca: &Pair) -> Pair {
        let shape = Shape {
            dns_names: vec![host_of(webhook)],
            ..Shape::default()
        };
        self.issue_foreign(shape, days, Some(ca))
    }

    fn issue_foreign(&self, mut shape: Shape, days: i64, ca: Option<&Pair>) -> Pair {
        const DAY: i64 = 86_400;
        shape.lifetime = days * DAY;
        let profile =
            Profile::for_certificate(shape, Algorithm::Ecdsa(256), KeyEncoding::Pkcs1, false);
        profile.issue(None, ca, self.api.now().wall - DAY).unwrap()
    }
}
