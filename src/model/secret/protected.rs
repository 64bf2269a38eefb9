//! Finds the values in a Secret that the controller must not overwrite, even if the Secret allows
//! the Service.
//!
//! Whoever edits a Service chooses its Secret and the key names in it. So a Secret's consent alone
//! would let them aim certkeel's writes at a CA's private key, or at a password.

use super::parsed::{Secret, SecretValue};
use crate::{
    model::snapshot::{Origin, ServingSecret, Unwritable},
    pki::{Cert, Chain, Name},
    settings::{KeyNames, WebhookSpec},
};

impl Secret {
    /// Like [`as_serving_secret`](Self::as_serving_secret), for a labelled Service. The result is
    /// unwritable if a write would replace a protected value.
    pub fn as_protected_serving_secret(&self, spec: &WebhookSpec) -> ServingSecret {
        let mut serving = self.as_serving_secret(&spec.keys);
        // A value in which another writer keeps further CAs is no copy of our list of CAs.
        let cas = &serving.cas;
        serving.copies.cas.retain(|key| {
            !self.has_other_writer(key) || self.certs(key).iter().all(|ca| cas.contains(ca))
        });
        let protected = self
            .protected_ca(spec)
            .or_else(|| self.protected_value(&spec.keys, &serving));
        if let Some(what) = protected
            && serving.meta.unwritable.is_none()
        {
            let name = &self.metadata.name;
            let message = format!(
                "Secret {name} holds {what}, and certkeel does not overwrite that: remove it, or \
                 name another Secret or other keys"
            );
            serving.meta.unwritable = Some(Unwritable::Protected(message));
        }
        serving
    }

    /// A CA that lacks the Service's name, if a write would replace its certificate or its key.
    fn protected_ca(&self, spec: &WebhookSpec) -> Option<String> {
        let names = &spec.keys;
        let host = Name::Dns(spec.host());
        let is_protected = |cert: &Cert| cert.is_ca() && !cert.covers(&host);
        let served = self.certs(&names.cert).first();
        if served.is_some_and(is_protected) {
            return Some(format!("a CA under {}", names.cert));
        }
        for (certificate_field, value) in &self.values {
            let Some(ca) = value.certs.first().filter(|cert| is_protected(cert)) else {
                continue;
            };
            let Some((key_field, _)) = self.values.iter().find(|(_, other)| other.has_key_of(ca))
            else {
                continue;
            };
            if [&names.cert, &names.key, &names.ca].contains(&key_field) {
                return Some(format!("a CA's private key under {key_field}"));
            }
            // Beside a leaf, the list of CAs may be replaced even though the CA's key is here too.
            // That is cert-controller's layout, which certkeel adopts.
            let may_be_replaced = *certificate_field == names.ca && served.is_some();
            if [&names.key, &names.ca].contains(&certificate_field) && !may_be_replaced {
                return Some(format!("a CA under {certificate_field}"));
            }
        }
        None
    }

    /// A value under one of `names` that certkeel has neither written nor adopted.
    fn protected_value(&self, names: &KeyNames, serving: &ServingSecret) -> Option<String> {
        let named_chain = self
            .values
            .get(&names.cert)
            .and_then(|value| value.chain.as_ref().ok());
        let recorded_chain = serving.pair.as_ref().map(|pair| pair.chain());
        let is_adoption = serving.holds_foreign_data || serving.origin == Origin::Adopted;
        for (role, name) in [&names.cert, &names.key, &names.ca].into_iter().enumerate() {
            let Some(value) = self.values.get(name) else {
                continue;
            };
            if !self.has_other_writer(name) {
                continue;
            }
            // After a restore from a backup, certkeel's own values have another writer too.
            let mut chains = named_chain.into_iter().chain(recorded_chain);
            let is_part_of_pair = chains.any(|chain| value.belongs_to(chain));
            // Adoption also replaces a chart's placeholder, which only its name gives away.
            let has_usual_name = KeyNames::LAYOUTS.iter().any(|layout| layout[role] == name);
            if !(is_part_of_pair || (is_adoption && has_usual_name)) {
                return Some(format!("another writer's value under {name}"));
            }
        }
        None
    }

    pub(super) fn has_other_writer(&self, key: &str) -> bool {
        let value = self.values.get(key);
        value.is_some_and(|value| value.other_writer.is_some() && !value.is_blank)
    }
}

impl SecretValue {
    /// Whether it holds the chain's leaf, that leaf's key, or the chain's CA.
    pub(super) fn belongs_to(&self, chain: &Chain) -> bool {
        let mut certs = self.certs.iter();
        certs.any(|cert| cert == chain.leaf() || chain.is_anchored_by(cert))
            || self.has_key_of(chain.leaf())
    }

    fn has_key_of(&self, cert: &Cert) -> bool {
        self.keys.iter().flatten().any(|key| key.matches(cert))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, Value, json};

    use super::*;
    use crate::{
        model::meta::base64,
        pki::{Pair, certs_to_pem, tests::ca},
        plan::rotation::tests::{leaf, settings},
    };

    fn cert(pair: &Pair) -> String {
        certs_to_pem(pair.chain().certs())
    }

    fn key(pair: &Pair) -> String {
        pair.key().to_pem().to_string()
    }

    /// A Secret whose `theirs` someone else wrote. `ours` is the leaf that certkeel has recorded.
    fn secret(ours: Option<(&Pair, &Pair)>, theirs: &[(&str, String)]) -> Secret {
        let mut data = Map::new();
        let mut annotations = json!({});
        if let Some((leaf, ca)) = ours {
            for (name, text) in [
                ("tls.crt", cert(leaf)),
                ("tls.key", key(leaf)),
                ("ca.crt", cert(ca)),
            ] {
                data.insert(name.into(), base64(text.as_bytes()).into());
            }
            annotations = json!({"certkeel.io/leaf": leaf.cert().fingerprint});
        }
        for (name, text) in theirs {
            data.insert((*name).into(), base64(text.as_bytes()).into());
        }
        let fields: Value = theirs
            .iter()
            .map(|(name, _)| (format!("f:{name}"), json!({})))
            .collect();
        let managers = json!([{"manager": "kubectl", "fieldsV1": {"f:data": fields}}]);
        let metadata = json!({"annotations": annotations, "managedFields": managers});
        serde_json::from_value(json!({"metadata": metadata, "data": data})).unwrap()
    }

    fn is_protected(secret: &Secret, names: [&str; 3]) -> bool {
        let [cert, key, ca] = names.map(String::from);
        let spec = WebhookSpec {
            keys: KeyNames { cert, key, ca },
            ..settings()
        };
        secret
            .as_protected_serving_secret(&spec)
            .meta
            .unwritable
            .is_some()
    }

    #[test]
    fn no_choice_of_key_names_reaches_a_cas_certificate_or_key() {
        let ca = ca();
        let secret = secret(None, &[("tls.crt", cert(&ca)), ("tls.key", key(&ca))]);
        let choices = ["tls.crt", "tls.key", "a", "b", "c"];
        for cert in choices {
            for key in choices {
                for ca in choices {
                    let names = [cert, key, ca];
                    let reaches_it = names.iter().any(|name| name.starts_with("tls."));
                    assert_eq!(is_protected(&secret, names), reaches_it, "{names:?}");
                }
            }
        }
    }

    #[test]
    fn a_value_that_its_owner_adds_later_is_protected_under_every_role() {
        let ca = ca();
        let secret = secret(Some((&leaf(&ca), &ca)), &[("password", "x".into())]);
        assert!(!is_protected(&secret, KeyNames::LAYOUTS[0]));
        for names in [
            ["password", "tls.key", "ca.crt"],
            ["new", "password", "ca.crt"],
            ["tls.crt", "tls.key", "password"],
        ] {
            assert!(is_protected(&secret, names), "{names:?}");
        }
        assert_eq!(secret.key_of_another_writer(), Some("password"));
    }

    #[test]
    fn a_restored_secret_a_placeholder_and_a_rotators_secret_are_not_protected() {
        let ca = ca();
        let leaf = leaf(&ca);
        let values = [
            ("tls.crt", cert(&leaf)),
            ("tls.key", key(&leaf)),
            ("ca.crt", cert(&ca)),
        ];
        let restored = secret(Some((&leaf, &ca)), &values);
        assert_eq!(restored.key_of_another_writer(), None);

        let placeholder = secret(
            None,
            &[("tls.crt", "todo".into()), ("tls.key", "todo".into())],
        );
        let of_rotator = secret(None, &[&values[..], &[("ca.key", key(&ca))]].concat());
        for secret in [restored, placeholder, of_rotator] {
            assert!(!is_protected(&secret, KeyNames::LAYOUTS[0]));
        }
    }
}
