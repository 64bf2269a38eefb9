//! `certkeel rotate`: leaves a request on a Secret, and can follow it to the end.

mod certificate;
mod service;
mod stage;

use self::{
    certificate::{RotateCertificates, RotationSubject},
    service::RotateService,
    stage::PrintedStage,
};
use super::discover::Discovery;
use crate::{
    cluster::lookup,
    env,
    error::Error,
    model::{
        name::NamespacedName,
        secret::{Rotation, Secret},
        snapshot::CaRequest,
    },
    pki::Name,
    settings::{Flags, check_label, flags, is_subdomain},
};

/// Requests the rotation and, with `--wait`, prints its stages until it is complete.
pub async fn run(given: &Flags) -> Result<(), Error> {
    let subject = subject_from_flags(given)?;
    let rotation = rotation_from_flags(given, subject.as_ref())?;
    let wait = flags::WAIT.read(given)?;
    let timeout = flags::TIMEOUT.read(given)?;
    let mut discovery = match subject {
        Some(_) => Discovery::connect_to_cluster(given).await?,
        None => Discovery::connect(given).await?,
    };
    let mut stage = PrintedStage("Waiting for the API server".into());
    let work = Box::pin(rotate(&mut discovery, subject, rotation, wait, &mut stage));
    let finished = tokio::time::timeout(timeout, work).await;
    finished.unwrap_or_else(|_| {
        Err(Error::Cluster(format!(
            "--timeout ran out, and a request that was made stands. {}",
            stage.0
        )))
    })
}

async fn rotate(
    discovery: &mut Discovery,
    subject: Option<RotationSubject>,
    rotation: Rotation,
    wait: bool,
    stage: &mut PrintedStage,
) -> Result<(), Error> {
    let subject = match subject {
        Some(subject) => Some(subject),
        None => certificate_behind_service(discovery).await?,
    };
    match subject {
        Some(subject) => {
            RotateCertificates {
                discovery,
                subject,
                rotation,
                stage,
            }
            .run(wait)
            .await
        }
        None => {
            RotateService {
                discovery,
                rotation,
                stage,
            }
            .run(wait)
            .await
        }
    }
}

/// The Certificate for which certkeel keeps the Secret of `--service`, if there is one.
async fn certificate_behind_service(
    discovery: &Discovery,
) -> Result<Option<RotationSubject>, Error> {
    let spec = discovery.find().await?.spec;
    let name = NamespacedName::new(&spec.namespace, &spec.secret);
    let secret = lookup::secret(&discovery.api, &name).await?;
    // Whoever edits a Service can make it lead to any Secret, but not make that Secret's leaf name it.
    let host = Name::Dns(spec.host());
    let is_behind_service = |secret: &Secret| {
        secret.is_certified() && secret.made_for().is_none() && secret.has_certificate_for(&host)
    };
    let certified = secret.filter(is_behind_service);
    let certificate = certified
        .as_ref()
        .and_then(|secret| secret.certificate_name());
    Ok(certificate.map(|name| RotationSubject::Certificate(name.to_owned())))
}

/// `None` stands for `--service`.
fn subject_from_flags(given: &Flags) -> Result<Option<RotationSubject>, Error> {
    let (flag, subject) = match (
        flags::ROTATED_CERTIFICATE.read(given)?,
        flags::ROTATED_CA_SECRET.read(given)?,
    ) {
        (None, None) if given.contains(flags::SERVICE.name) => return Ok(None),
        (None, None) => {
            let message = "--service is missing: set it or CERTKEEL_SERVICE, as in my-webhook, or use --certificate";
            return Err(Error::Settings(message.into()));
        }
        (Some(name), None) => (
            flags::ROTATED_CERTIFICATE.name,
            RotationSubject::Certificate(name),
        ),
        // In a sidecar's container, both come from the variables that configure the sidecar.
        (None, Some(name))
            if given.contains(flags::SERVICE.name)
                && env::variable("CERTKEEL_CA_SECRET").as_ref() == Some(&name) =>
        {
            return Ok(None);
        }
        (None, Some(name)) => (flags::ROTATED_CA_SECRET.name, RotationSubject::UserCa(name)),
        (Some(_), Some(_)) => {
            return Err(Error::Settings(
                "--certificate and --ca-secret exclude each other: keep one".into(),
            ));
        }
    };
    if given.contains(flags::SERVICE.name) {
        let message = format!("--service and --{flag} exclude each other: keep one");
        return Err(Error::Settings(message));
    }
    if !is_subdomain(subject.name(), 253) {
        return Err(Error::flag(
            flag,
            subject.name(),
            "give the object's name, and its namespace with -n",
        ));
    }
    if let Some(namespace) = flags::NAMESPACE.read(given)? {
        check_label(flags::NAMESPACE.name, &namespace)?;
    }
    Ok(Some(subject))
}

fn rotation_from_flags(
    given: &Flags,
    subject: Option<&RotationSubject>,
) -> Result<Rotation, Error> {
    let is_user_ca = matches!(subject, Some(RotationSubject::UserCa(_)));
    let ca = flags::CA.read(given)? || is_user_ca;
    let force = flags::FORCE.read(given)?;
    match (ca, force) {
        (false, false) => Ok(Rotation::Leaf),
        (true, false) if is_user_ca => Err(Error::Settings(
            "--ca-secret needs --force. Without it, put the new CA into the Secret, and certkeel follows by itself".into(),
        )),
        (true, false) => Ok(Rotation::Ca(CaRequest::Staged)),
        (true, true) => Ok(Rotation::Ca(CaRequest::Forced)),
        (false, true) => Err(Error::Settings("--force needs --ca, as in: certkeel rotate --ca --force".into())),
    }
}
