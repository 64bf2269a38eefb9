//! What the metrics say of each Certificate, whether or not certkeel serves it.

use std::collections::BTreeMap;

use super::{
    objects::CertificateObjects,
    resolve::{Resolution, Resolutions},
};
use crate::{
    clock::{NextWake, Unix, parse_rfc3339},
    model::{cert_manager::CertManagerObject, certificate::spec, name::NamespacedName},
    settings::Schedule,
};

/// The values of one Certificate's metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CertificateHealth {
    /// Its status says `Ready`, and its leaf has not expired since.
    pub is_ready: bool,
    /// certkeel will not renew it as it is.
    pub is_refused: bool,
    /// When its leaf expires, or 0 if it has none.
    pub expiry: Unix,
    /// When its leaf is due, or 0 if it has none.
    pub renewal: Unix,
}

/// While certkeel stands back it reads no Secret and resolves nothing. The dates then come from
/// each status.
pub fn of_all(
    objects: &CertificateObjects,
    resolutions: &Resolutions,
    next_wake: &mut NextWake,
) -> BTreeMap<NamespacedName, CertificateHealth> {
    let mut all = BTreeMap::new();
    for (name, resource) in &objects.certificates {
        let resolution = resolutions.get(name);
        let (expiry, renewal) = dates(resource, resolution, objects);
        let health = CertificateHealth {
            is_ready: resource.is_ready() && !next_wake.has_reached(expiry),
            is_refused: matches!(
                resolution,
                Some(Resolution::Refused(_) | Resolution::Foreign)
            ),
            expiry,
            renewal,
        };
        all.insert(name.clone(), health);
    }
    all
}

/// When the Certificate's leaf expires, and when it is due.
fn dates(
    resource: &CertManagerObject,
    resolution: Option<&Resolution>,
    objects: &CertificateObjects,
) -> (Unix, Unix) {
    let in_status = |field: &str| {
        resource.status[field]
            .as_str()
            .and_then(parse_rfc3339)
            .unwrap_or(0)
    };
    let secret = spec::secret_of(resource)
        .map(|name| objects.secret(&name))
        .unwrap_or_default();
    if !secret.is_read() {
        return (in_status("notAfter"), in_status("renewalTime"));
    }
    let Some(pair) = secret.get().and_then(|secret| secret.tls_pair().ok()) else {
        return (0, 0);
    };
    let schedule = match resolution {
        Some(Resolution::Accepted(certificate)) => certificate.spec.schedule,
        _ => Schedule::Third,
    };
    (pair.cert().not_after, schedule.due(pair.cert()))
}
