//! Whose data a Secret holds, which decides who may delete it and who may be issued into it.

use super::parsed::Secret;

/// The keys of certkeel's CA Secret.
const CA_SECRET_KEYS: [&str; 6] = [
    "next.crt",
    "next.key",
    "current.crt",
    "current.key",
    "old.crt",
    "old.key",
];

impl Secret {
    /// A key whose value someone else has written, and that is no part of certkeel's certificate.
    /// Deleting the Secret would lose that value.
    pub fn key_of_another_writer(&self) -> Option<&str> {
        let pair = self.find_recorded_pair();
        for (key, value) in &self.values {
            // After a restore from a backup, certkeel's own values have another writer too. With no
            // leaf on record, this is taken for a CA Secret.
            let is_restored_copy = match &pair {
                Some(pair) => value.belongs_to(pair.chain()),
                None => CA_SECRET_KEYS.contains(&key.as_str()),
            };
            if self.has_other_writer(key) && !is_restored_copy {
                return Some(key);
            }
        }
        None
    }

    /// The Service for which certkeel keeps a leaf or a CA in it.
    pub fn kept_for_service(&self) -> Option<&str> {
        let service = self.made_for()?;
        let holds_a_ca = CA_SECRET_KEYS.iter().any(|key| !self.certs(key).is_empty());
        (holds_a_ca || self.find_recorded_pair().is_some()).then_some(service)
    }
}
