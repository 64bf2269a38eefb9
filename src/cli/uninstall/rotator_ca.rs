//! `--rotator-ca`: moves the webhook to a CA that cert-controller's rotator will keep.

use super::preparation::Preparation;
use crate::{
    Error,
    cluster::uninstall,
    model::{
        secret::Rotation,
        snapshot::{CaRequest, Origin},
    },
    pki::{self, Name},
    runtime::channel::wait_for_change,
    settings::{Flags, flags, is_subdomain},
    verdict::rotation,
};

/// The CA's name becomes a common name, which X.509 limits to this many characters.
const MAX_CA_NAME: usize = 64;

pub fn read_rotator_ca(given: &Flags) -> Result<Option<String>, Error> {
    let name = flags::ROTATOR_CA.read(given)?;
    if let Some(name) = &name
        && !is_subdomain(&name.to_lowercase(), MAX_CA_NAME)
    {
        let advice = "use the rotator's CAName, such as gatekeeper-ca";
        return Err(Error::flag(flags::ROTATOR_CA.name, name, advice));
    }
    Ok(name)
}

impl Preparation<'_> {
    /// cert-controller's rotator replaces any CA that is unlike its own, and the bundles with it,
    /// which would fail requests. So certkeel first rotates to such a CA, and hands over its key.
    pub async fn rotate_to_rotator_ca(&mut self, name: &str) -> Result<(), Error> {
        let api = &self.discovery.api;
        let spec = self.spec;
        let staged = Rotation::Ca(CaRequest::Staged);
        loop {
            let view = self.views.borrow_and_update().clone();
            let Some(ca_secret) = view.snapshot.ca_secret.get() else {
                return Ok(());
            };
            // An adopted certificate is still the rotator's own.
            if view.snapshot.origin() != Origin::Issued {
                return Ok(());
            }
            rotation::request(&view, spec, staged).map_err(Error::Cluster)?;

            if let Some(newest) = ca_secret.list.newest()
                && newest.cert.covers(&Name::from_host(name))
                && let Some(key) = &newest.key
            {
                let Some(progress) = rotation::progress(&view, spec, staged, api.now()) else {
                    uninstall::hand_over_key(api, spec, key).await?;
                    return Ok(());
                };
                self.print_progress(&progress)?;
            } else {
                let ca = pki::issue_cert_controller_ca(name, api.now().wall)
                    .map_err(|error| Error::Local(error.to_string()))?;
                // After a conflict, the next view brings another try.
                if let Err(error) = uninstall::offer_ca(api, spec, &view, ca_secret, &ca).await
                    && !error.is_stale_read()
                {
                    return Err(error.into());
                }
                self.print_progress("Requested: waiting for the leader")?;
            }
            wait_for_change(&mut self.views).await;
        }
    }
}
