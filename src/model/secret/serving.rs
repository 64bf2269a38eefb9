//! Reads the serving Secret: who wrote its pair, and under which keys that pair is.
//!
//! Two revisions of a webhook may use different key names in the same Secret. So certkeel's pair is
//! recognised by the fingerprint in an annotation, and not by the keys that it is under.

use super::{
    annotations::{ADOPTED, LEAF, ROTATE},
    parsed::Secret,
};
use crate::{
    clock::Unix,
    model::{
        meta::FORMAT_KEY,
        snapshot::{Copies, Origin, ServingSecret},
    },
    pki::{Author, Chain, Pair},
    settings::KeyNames,
};

impl Secret {
    /// Interprets it as the serving Secret of a webhook that uses the key names `names`.
    pub fn as_serving_secret(&self, names: &KeyNames) -> ServingSecret {
        let named_pair = self.pair(&names.cert, &names.key);
        let recorded_pair = match &named_pair {
            // The named keys come before a search. A root CA is also the first certificate in its
            // own `ca.crt`, and a search could take that list for its chain.
            Ok(pair) if self.records_as_ours(pair.cert()) => Some(pair.clone()),
            // Another revision may have put our pair under other keys.
            _ => self.find_recorded_pair(),
        };
        let holds_foreign_data = self.holds_foreign_data(names, recorded_pair.as_ref());
        let our_pair = if holds_foreign_data {
            None
        } else {
            recorded_pair
        };
        let origin = match &our_pair {
            None => Origin::Foreign,
            Some(_) if self.has_annotation(ADOPTED) => Origin::Adopted,
            Some(_) => Origin::Issued,
        };
        let copies = match &our_pair {
            Some(pair) if origin == Origin::Issued => self.copies_of(pair, names),
            _ => Copies::default(),
        };

        let cas_are_elsewhere = self.is_blank(&names.ca) && !copies.cas.is_empty();
        let ca_name = if cas_are_elsewhere {
            &copies.cas[0]
        } else {
            &names.ca
        };
        let pair_is_elsewhere = our_pair
            .as_ref()
            .is_some_and(|pair| named_pair.as_ref().ok() != Some(pair));

        let pair = our_pair.map_or(named_pair, Ok);
        let is_blank = self.is_blank(&names.cert) && self.is_blank(&names.key);
        let parse_error = match &pair {
            Err(error) if !is_blank => Some(error.clone()),
            _ => None,
        };
        let pair = pair.ok();
        let stale_keys = pair
            .as_ref()
            .map(|pair| self.stale_keys(pair.cert(), names, &copies));
        ServingSecret {
            meta: self.secret_meta(),
            written_at: self.pair_written_at(names, pair.as_ref(), origin),
            pair,
            key: self.key(&names.key).ok(),
            parse_error,
            cas: self.certs(ca_name).to_vec(),
            origin,
            holds_foreign_data,
            was_ours: self.has_annotation(LEAF),
            was_rewritten_by_cert_manager: false,
            lacks_our_keys: pair_is_elsewhere || cas_are_elsewhere,
            copies,
            renewal_requested: self.has_annotation(ROTATE),
            unmet_field: None,
            lacks_extra_files: false,
            stale_keys: stale_keys.unwrap_or_default(),
        }
    }

    /// Searches all values for the leaf that the [`LEAF`] annotation names, and for its private
    /// key.
    pub(super) fn find_recorded_pair(&self) -> Option<Pair> {
        let mut chains = self
            .values
            .values()
            .filter_map(|value| value.chain.as_ref().ok());
        let chain = chains.find(|chain| self.records_as_ours(chain.leaf()))?;
        let mut keys = self
            .values
            .values()
            .filter_map(|value| value.keys.as_ref().ok())
            .flatten();
        keys.find_map(|key| Pair::new(chain.clone(), key.clone()).ok())
    }

    /// Whether the keys `names` hold something that certkeel did not write. Such data is foreign
    /// whether or not it parses, and is replaced only by adoption. A blank value is not foreign.
    fn holds_foreign_data(&self, names: &KeyNames, recorded_pair: Option<&Pair>) -> bool {
        let was_written_by_us = self.has_annotation(FORMAT_KEY) || self.has_annotation(LEAF);
        if !was_written_by_us {
            let our_keys = [&names.cert, &names.key, &names.ca];
            return our_keys.iter().any(|key| !self.is_blank(key));
        }
        if self.is_blank(&names.cert) {
            // A private key with no certificate cannot be told from our own.
            return false;
        }
        let Some(Ok(chain)) = self.values.get(&names.cert).map(|value| &value.chain) else {
            return true;
        };
        let leaf = chain.leaf();
        // Release `da3bfa1` renews the pair only under its own key names, and leaves an earlier
        // leaf under those of another revision.
        let is_left_over = recorded_pair.is_some_and(|recorded| {
            leaf.author() == Author::Certkeel || leaf.has_same_issuer_as(recorded.cert())
        });
        let is_our_leaf = self.records_as_ours(leaf) || is_left_over;
        let has_foreign_key =
            !self.is_blank(&names.key) && self.pair(&names.cert, &names.key).is_err();
        !is_our_leaf || has_foreign_key
    }

    /// The keys other than `names` that hold the chain of `pair`, its private key, or its CA.
    fn copies_of(&self, pair: &Pair, names: &KeyNames) -> Copies {
        let our_keys = [&names.cert, &names.key, &names.ca];
        let holds_anchor = |list: &Chain| {
            let mut cas = list.certs().iter();
            cas.any(|ca| pair.chain().is_anchored_by(ca))
        };
        let mut copies = Copies::default();
        for (name, value) in &self.values {
            if our_keys.contains(&name) {
                continue;
            }
            match (&value.chain, &*value.keys) {
                (Ok(chain), Err(_)) if chain == pair.chain() => copies.certs.push(name.clone()),
                (Ok(list), Err(_)) if holds_anchor(list) => copies.cas.push(name.clone()),
                (Err(_), Ok(keys)) if keys.iter().all(|key| key.matches(pair.cert())) => {
                    copies.keys.push(name.clone());
                }
                _ => {}
            }
        }
        copies
    }

    /// When the pair was put in the Secret. certkeel stores a leaf as soon as it has issued it, but
    /// another issuer's leaf may be much older than its write.
    fn pair_written_at(&self, names: &KeyNames, pair: Option<&Pair>, origin: Origin) -> Unix {
        if origin != Origin::Issued
            && let Some(written_at) = self.written_at(&names.cert)
        {
            return written_at;
        }
        pair.map_or(0, |pair| pair.cert().issued_at(origin.author()))
    }
}
