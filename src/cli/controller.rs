//! `certkeel controller` and `certkeel manifests`.

use super::{
    manifests::{Install, USUAL_NAMESPACE},
    terminal::{self, Signals},
};
use crate::{
    Error,
    runtime::{controller, controller::ControllerOptions},
    settings::{Flags, check_label, flags},
};

pub async fn run(given: &Flags) -> Result<(), Error> {
    let options = ControllerOptions::from_flags(given)?;
    terminal::start_logging(given)?;
    let mut signals = Signals::new()?;
    controller::run(options, signals.next()).await
}

pub fn print_manifests(given: &Flags) -> Result<(), Error> {
    let namespace = flags::OWN_NAMESPACE
        .read(given)?
        .unwrap_or_else(|| USUAL_NAMESPACE.into());
    check_label(flags::OWN_NAMESPACE.name, &namespace)?;
    let install = Install {
        image: super::inject::image(given)?,
        namespace,
        namespaces: controller::served_namespaces(given)?,
        resource_namespace: controller::resource_namespace(given)?,
        policy: !flags::NO_POLICY.read(given)?,
    };
    terminal::print(&install.render()?)
}
