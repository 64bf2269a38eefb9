//! The flags of `run` that a webhook gets.

use std::time::Duration;

use super::{
    Notes, Options,
    files::Files,
    issuers::{Issuer, cert_manager, certgen, shipped},
    manifests::Manifests,
    plan::{Conversion, Renaming},
    source::Source,
};
use crate::{
    model::json::tls_files,
    settings::{FlagValue, Flags, KeyNames, LONGEST_DURATION, WebhookSpec, flags},
};

impl Conversion {
    /// Each source overrides those before it.
    pub fn wanted_flags(
        &self,
        manifests: &Manifests<'_>,
        options: &Options,
        notes: &mut Notes,
    ) -> Flags {
        let Source {
            webhook,
            program,
            present,
            ..
        } = &self.source;
        let own = WebhookSpec {
            shared_with: webhook.shared_with.clone(),
            ..WebhookSpec::new(&webhook.namespace, &webhook.service)
        };
        let mut wanted = self
            .certificate
            .as_ref()
            .map(|spec| cert_manager::flags_for(spec, &own, notes))
            .unwrap_or_default();
        if self.renaming != Renaming::Everybody && self.source.secret.as_ref() != Some(&self.secret)
        {
            // The other names are those of the old Secret's other users.
            wanted.retain(|flag, _| flag != flags::DNS_NAME.name);
        }
        for (flag, value) in program.map_or(&[][..], |program| program.needs) {
            let is_longer = |text: &str| Duration::from_text(text) > Duration::from_text(value);
            if !wanted.text(flag).is_some_and(is_longer) {
                wanted.insert(flag, *value);
            }
        }
        let (keys, usual) = (self.key_names(manifests), KeyNames::default());
        let names = [
            (flags::CERT_NAME, keys.cert, usual.cert),
            (flags::KEY_NAME, keys.key, usual.key),
            (flags::CA_NAME, keys.ca, usual.ca),
        ];
        names
            .iter()
            .filter(|(_, name, usual)| name != usual)
            .for_each(|(flag, name, _)| flag.write(&mut wanted, name));
        let is_converted =
            present.is_some() || options.controller && self.source.issuer == Issuer::Certkeel;
        let names_an_issuer =
            self.source.keeps_issuer || options.run.contains(flags::CA_SECRET.name);
        if !is_converted && !names_an_issuer && self.source.secret.as_ref() == Some(&self.secret) {
            flags::ADOPT.write(&mut wanted, &true);
        }
        wanted.overlay(present.clone().unwrap_or_default());
        if names_an_issuer {
            wanted.retain(|flag, _| flag != flags::ADOPT.name);
        }
        wanted.insert(flags::SERVICE.name, &webhook.service);
        wanted.insert(flags::SECRET.name, &self.secret);
        webhook
            .shared_with
            .iter()
            .for_each(|name| wanted.include(flags::SHARED_WITH.name, name));
        webhook
            .targets
            .iter()
            .for_each(|(id, _)| wanted.include(id.kind.flag().name, &id.name));
        for (flag, text) in options.run.iter() {
            if flags::is_list(flag) {
                text.split(',')
                    .for_each(|item| wanted.include(flag, item.trim()));
            } else {
                wanted.insert(flag, text);
            }
        }
        if let Some(lifetime) = wanted
            .text(flags::CERT_LIFETIME.name)
            .and_then(Duration::from_text)
            && !wanted.contains(flags::CA_LIFETIME.name)
            && 3 * lifetime > flags::CA_LIFETIME.default_value()
        {
            // A CA is replaced with a third left, so it then never cuts a leaf short.
            flags::CA_LIFETIME.write(&mut wanted, &(3 * lifetime).min(LONGEST_DURATION));
        }
        wanted
    }

    fn key_names(&self, manifests: &Manifests<'_>) -> KeyNames {
        let Source {
            webhook,
            mount,
            secret,
            present,
            ..
        } = &self.source;
        let (container, before) = (
            webhook.workloads[0].container(manifests),
            secret.as_deref().unwrap_or_default(),
        );
        let by_flags = || match (&self.files, mount) {
            (Files::Add(directory), _) => tls_files::keys_named(container, directory, &[]),
            (Files::Mounted, Some(mount)) => {
                tls_files::keys_named(container, &mount.path, &mount.items)
            }
            _ => None,
        };
        if present.is_some() {
            return KeyNames::default();
        }
        let found = certgen::key_names(manifests, &webhook.namespace, before).or_else(by_flags);
        found
            .or_else(|| shipped::key_names(manifests, &webhook.namespace, before))
            .unwrap_or_default()
    }
}
