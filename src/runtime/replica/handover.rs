//! Handing a pair to whatever serves it: a directory, the rustls resolver and the library's user.

use std::sync::Arc;

use tokio::sync::watch;

use super::files;
use crate::{
    Certificate,
    pki::{Cert, Pair},
    plan::delivery::hold::Hold,
    settings::{KeyNames, ReplicaOptions},
    tls::Resolver,
};

/// The places where a replica puts the pair that it loads.
pub struct Handover {
    pub options: ReplicaOptions,
    pub resolver: Arc<Resolver>,
    /// The pair that was handed over last, with its CAs.
    pub certificate: watch::Sender<Option<Certificate>>,
}

impl Handover {
    pub fn new(options: ReplicaOptions) -> Self {
        Self {
            options,
            resolver: Arc::default(),
            certificate: watch::Sender::default(),
        }
    }

    /// Hands over a pair and the Secret's CAs, unless both are the same as last time.
    pub fn deliver(&self, pair: &Pair, cas: Vec<Cert>, names: &KeyNames) -> Result<(), Hold> {
        if let Some(before) = &*self.certificate.borrow()
            && before.pair == *pair
        {
            // Without CAs the Secret is missing or broken, and the last ones are still the best.
            if cas.is_empty() || cas == before.cas {
                return Ok(());
            }
        }
        // The files come first, since only they can fail.
        self.write_files(pair, &cas, names)?;
        self.resolver.load(pair);
        let pair = pair.clone();
        self.certificate
            .send_replace(Some(Certificate { pair, cas }));
        Ok(())
    }

    /// Writes `--cert-dir`, unless there is none or the kubelet writes it.
    fn write_files(&self, pair: &Pair, cas: &[Cert], names: &KeyNames) -> Result<(), Hold> {
        let Some(directory) = &self.options.cert_dir else {
            return Ok(());
        };
        if self.options.is_mounted() {
            return Ok(());
        }
        // A Pod's volume is private to it, and its containers often run as different users.
        let is_in_pod = self.options.pod_name.is_some();
        let key_mode = if is_in_pod { 0o644 } else { 0o600 };
        files::write(directory, names, pair, cas, key_mode).map_err(|error| Hold::Unwritable {
            directory: directory.clone(),
            error: error.to_string(),
        })
    }
}
