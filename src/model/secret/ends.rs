//! The stored form of what a Certificate's CA list has beyond the fields of release `3704765`.
//!
//! That release may lead at any time. It changes the list and `linger`, and leaves this annotation
//! as it is. So the annotation carries a digest of both, and counts only while that matches.

use serde::{Deserialize, Serialize};

use crate::{
    clock::Unix,
    model::snapshot::{CaList, Linger},
    pki::Fingerprint,
};

/// The field names are stored.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct StoredEnds {
    digest: String,
    /// One for each old CA, in their order.
    ends: Vec<Option<Unix>>,
    ended: Vec<Fingerprint>,
    requested: bool,
}

/// The annotation for `list`, or `None` if there is nothing to store.
pub fn encode(list: &CaList) -> Option<String> {
    let has_ends = list.ends().any(|end| end.is_some());
    if !has_ends && list.ended.is_empty() && !list.is_next_requested {
        return None;
    }
    let stored = StoredEnds {
        digest: digest(list),
        ends: list.ends().collect(),
        ended: list.ended.clone(),
        requested: list.is_next_requested,
    };
    serde_json::to_string(&stored).ok()
}

/// Completes a Certificate's `list` from the annotation. Without a matching one, every old CA ends
/// at `linger`.
pub fn decode_into(list: &mut CaList, annotation: Option<&str>) {
    let stored: StoredEnds = annotation
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    if stored.digest == digest(list) {
        for (old, end) in list.old.iter_mut().zip(stored.ends) {
            old.end = end;
        }
        list.ended = stored.ended;
        list.is_next_requested = stored.requested;
    } else if let Linger::Until(end) = list.linger {
        for old in &mut list.old {
            old.end = Some(end);
        }
    }
}

/// It is stored, so the computation never changes.
fn digest(list: &CaList) -> String {
    let mut text = String::new();
    for role in [list.next.as_slice(), list.current.as_slice(), &list.old] {
        for ca in role {
            text += &ca.cert.fingerprint.to_string();
        }
        text += ";";
    }
    if let Linger::Until(end) = list.linger {
        text += &end.to_string();
    }
    Fingerprint::of(text.as_bytes()).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::snapshot::Ca, pki::tests::ca};

    #[test]
    fn the_ends_count_only_until_an_older_release_changes_the_list_or_linger() {
        let without_ends = CaList {
            current: Some(Ca::with_key(&ca())),
            old: vec![Ca::keyless(ca().cert()), Ca::keyless(ca().cert())],
            linger: Linger::Until(20),
            ..CaList::default()
        };
        let mut written = without_ends.clone();
        written.old[0].end = Some(20);
        written.old[1].end = Some(10);
        let annotation = encode(&written);

        let read = |change: fn(&mut CaList)| {
            let mut list = without_ends.clone();
            change(&mut list);
            decode_into(&mut list, annotation.as_deref());
            list.ends().flatten().collect::<Vec<Unix>>()
        };
        assert_eq!(read(|_| {}), [20, 10]);
        assert_eq!(read(|list| list.linger = Linger::Until(30)), [30, 30]);
        assert_eq!(read(|list| list.old.swap(0, 1)), [20, 20]);
        assert_eq!(read(|list| list.next = list.current.take()), [20, 20]);
    }
}
