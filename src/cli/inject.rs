//! `certkeel inject`: reads the manifests, and prints the result and the summary.

use std::{
    fs::File,
    io::{IsTerminal, Read},
    num::NonZeroU16,
};

use super::{run::front_addresses, terminal};
use crate::{
    Error,
    builder::ProcessOptions,
    inject::{Amounts, Caution, Options, Program, inject},
    settings::{Flags, ReplicaOptions, check_label, flags},
    text::sanitize,
};

const LARGEST: u64 = 64 << 20;

pub fn image(given: &Flags) -> Result<String, Error> {
    let image = flags::IMAGE.read(given)?.unwrap_or_default();
    if image.is_empty() || !image.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Error::flag(
            "image",
            &image,
            "name certkeel's image, as in --image example.com/certkeel:0.2.0",
        ));
    }
    Ok(image)
}

pub fn run(given: &Flags) -> Result<(), Error> {
    let options = options(given)?;
    let (output, notes) = inject(
        &read(given.text("file").filter(|path| *path != "-"))?,
        &options,
    )?;
    terminal::print(&output)?;
    terminal::say(&notes.render());
    Ok(())
}

fn options(given: &Flags) -> Result<Options, Error> {
    let controller = flags::FOR_CONTROLLER.read(given)?;
    let options = Options {
        image: if controller {
            String::new()
        } else {
            image(given)?
        },
        services: flags::SERVICES.read(given)?,
        namespace: flags::NAMESPACE.read(given)?,
        container: flags::CONTAINER.read(given)?,
        port: flags::PORT
            .read(given)?
            .or(flags::VERIFY_PORT.read(given)?)
            .map(NonZeroU16::get),
        secret: flags::SECRET.read(given)?,
        cert_dir: flags::READS_FROM.read(given)?,
        program: flags::PROGRAM
            .read(given)?
            .as_deref()
            .map(Program::named)
            .transpose()?,
        run: flags_of_run(given, controller)?,
        requests: Amounts::parse(flags::REQUESTS.name, &flags::REQUESTS.read(given)?)?,
        limits: Amounts::parse(flags::LIMITS.name, &flags::LIMITS.read(given)?)?,
        no_policy: flags::NO_POLICY.read(given)?,
        controller,
        caution: match (flags::ANYWAY.read(given)?, flags::STRICT.read(given)?) {
            (true, _) => Caution::Force,
            (false, true) => Caution::Strict,
            (false, false) => Caution::Usual,
        },
    };
    options
        .services
        .iter()
        .try_for_each(|name| check_label(flags::SERVICE.name, name))?;
    options
        .namespace
        .iter()
        .try_for_each(|name| check_label(flags::NAMESPACE.name, name))?;
    if let Some(directory) = options
        .cert_dir
        .as_ref()
        .filter(|it| !it.starts_with('/') || it.trim_matches('/').is_empty())
    {
        return Err(Error::flag(
            flags::READS_FROM.name,
            directory,
            "use a directory such as /certs",
        ));
    }
    Ok(options)
}

/// The spec's own flags are checked once the manifests have completed it.
fn flags_of_run(given: &Flags, controller: bool) -> Result<Flags, Error> {
    ReplicaOptions::from_flags(given)?;
    ProcessOptions::from_flags(given)?;
    flags::LOG_FORMAT.read(given)?;
    front_addresses(given)?;
    let mut of_sidecar = flags::of_the_pod().chain([
        flags::LOG_FORMAT.name,
        flags::REQUESTS.name,
        flags::LIMITS.name,
    ]);
    if let Some(flag) = of_sidecar.find(|flag| controller && given.contains(flag)) {
        return Err(Error::Settings(format!(
            "--{flag} is for a sidecar, and --controller adds none: keep one"
        )));
    }
    let groups = [
        flags::TARGETS,
        flags::CERTIFICATE,
        flags::PASSED_ON,
        flags::FRONT,
    ];
    let mut run = given.clone();
    run.retain(|name, _| {
        groups
            .into_iter()
            .flatten()
            .any(|flag| flag.describe().name == name)
    });
    Ok(run)
}

fn read(path: Option<&str>) -> Result<Vec<u8>, Error> {
    let name = sanitize(path.unwrap_or("standard input"));
    let unreadable = |error| Error::Local(format!("cannot read {name}: {error}"));
    let source: Box<dyn Read> = match path {
        Some(path) => Box::new(File::open(path).map_err(unreadable)?),
        None if std::io::stdin().is_terminal() => {
            return Err(Error::Settings(
                "name a FILE, or pipe the manifests in".into(),
            ));
        }
        None => Box::new(std::io::stdin()),
    };
    let mut bytes = Vec::new();
    if source
        .take(LARGEST + 1)
        .read_to_end(&mut bytes)
        .map_err(unreadable)? as u64
        > LARGEST
    {
        return Err(Error::Local(format!(
            "{name} is over the limit of 64 MiB: pass only the webhook's manifests"
        )));
    }
    Ok(bytes)
}
