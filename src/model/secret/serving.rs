//! Reading the serving Secret: whose it is, and under which keys it holds our pair.

use super::{ADOPTED, LEAF, ROTATE, Secret};
use crate::{
    model::{
        meta::FORMAT_KEY,
        snapshot::{Copies, Origin, ServingSecret},
    },
    pki::{Author, Cert, Chain, Pair},
    settings::KeyNames,
};

impl Secret {
    pub fn as_serving_secret(&self, names: &KeyNames) -> ServingSecret {
        let named = self.pair(&names.cert, &names.key);
        // A root CA also leads the list in its own `ca.crt`, which is not its chain.
        let marked = named
            .clone()
            .ok()
            .filter(|pair| self.is_marked(pair.cert()))
            .or_else(|| self.marked_pair());
        let is_occupied = self.holds_a_strangers_value(names, marked.as_ref());
        // Another revision may have put our pair under other keys.
        let ours = if is_occupied { None } else { marked };
        let origin = match self.metadata.annotation(ADOPTED) {
            _ if ours.is_none() => Origin::Foreign,
            Some(_) => Origin::Adopted,
            None => Origin::Issued,
        };
        let copies = match &ours {
            Some(pair) if origin == Origin::Issued => self.copies_of(pair, names),
            _ => Copies::default(),
        };
        let lacks_cas = self.is_blank(&names.ca) && !copies.cas.is_empty();
        let ca_key = if lacks_cas { &copies.cas[0] } else { &names.ca };
        let lacks_our_keys = ours.is_some() && (named.as_ref().ok() != ours.as_ref() || lacks_cas);
        let pair = ours.map_or(named, Ok);
        let written = match self.values.get(&names.cert).and_then(|value| value.written) {
            Some(changed) if origin != Origin::Issued => changed,
            _ => pair
                .as_ref()
                .map_or(0, |pair| pair.cert().issued_at(origin.author())),
        };
        let is_blank = self.is_blank(&names.cert) && self.is_blank(&names.key);
        ServingSecret {
            meta: self.stored(),
            parse_error: if is_blank {
                None
            } else {
                pair.as_ref().err().cloned()
            },
            pair: pair.ok(),
            cas: self.certs(ca_key).to_vec(),
            origin,
            holds_foreign_data: is_occupied,
            was_ours: self.metadata.annotation(LEAF).is_some(),
            lacks_our_keys,
            copies,
            renewal_requested: self.metadata.annotation(ROTATE).is_some(),
            unmet_field: None,
            written_at: written,
        }
    }

    fn is_marked(&self, leaf: &Cert) -> bool {
        self.metadata.annotation(LEAF) == Some(&leaf.fingerprint.to_string())
    }

    /// The leaf that the annotation calls ours, with its key, wherever they are.
    fn marked_pair(&self) -> Option<Pair> {
        let mut chains = self
            .values
            .values()
            .filter_map(|value| value.chain.as_ref().ok());
        let chain = chains.find(|chain| self.is_marked(chain.leaf()))?;
        let mut keys = self
            .values
            .values()
            .filter_map(|value| value.keys.as_ref().ok())
            .flatten();
        keys.find_map(|key| Pair::new(chain.clone(), key.clone()).ok())
    }

    /// Rule 7: whatever we did not write is a stranger's, whether or not it parses. Only a blank value is nobody's.
    fn holds_a_strangers_value(&self, names: &KeyNames, marked: Option<&Pair>) -> bool {
        if self.metadata.annotation(FORMAT_KEY).is_none()
            && self.metadata.annotation(LEAF).is_none()
        {
            return [&names.cert, &names.key, &names.ca]
                .iter()
                .any(|key| !self.is_blank(key));
        }
        if self.is_blank(&names.cert) {
            // A key alone cannot be told from our own.
            return false;
        }
        let Some(leaf) = self
            .values
            .get(&names.cert)
            .and_then(|value| value.chain.as_ref().ok())
            .map(Chain::leaf)
        else {
            return true;
        };
        // The first release renews only its own keys, and leaves an earlier leaf under those of another revision.
        let is_left_over = marked.is_some_and(|it| {
            leaf.author() == Author::Certkeel || leaf.has_same_issuer_as(it.cert())
        });
        let has_its_key = self.is_blank(&names.key) || self.pair(&names.cert, &names.key).is_ok();
        !((self.is_marked(leaf) || is_left_over) && has_its_key)
    }

    fn copies_of(&self, pair: &Pair, names: &KeyNames) -> Copies {
        let mut copies = Copies::default();
        for (name, value) in self
            .values
            .iter()
            .filter(|(name, _)| ![&names.cert, &names.key, &names.ca].contains(name))
        {
            let list = match (&value.chain, &value.keys) {
                (Ok(chain), Err(_)) if chain == pair.chain() => &mut copies.certs,
                (Ok(chain), Err(_))
                    if chain
                        .certs()
                        .iter()
                        .any(|ca| pair.chain().is_anchored_by(ca)) =>
                {
                    &mut copies.cas
                }
                (Err(_), Ok(keys)) if keys.iter().all(|key| key.matches(pair.cert())) => {
                    &mut copies.keys
                }
                _ => continue,
            };
            list.push(name.clone());
        }
        copies
    }
}
