//! `certkeel inject`: the flags, the input and the output. `crate::inject` changes the manifests.

use std::{
    fs::File,
    io::{IsTerminal, Read},
    num::NonZeroU16,
};

use super::{common_flags, terminal};
use crate::{
    builder::ProcessOptions,
    error::Error,
    inject::{Amounts, Caution, Options, Program, inject},
    settings::{Flags, ReplicaOptions, check_label, flags},
    text::sanitize,
};

const MAX_INPUT_BYTES: u64 = 64 * 1024 * 1024;

/// Prints the changed manifests to standard output, and a summary to standard error.
pub fn run(given: &Flags) -> Result<(), Error> {
    let options = read_options(given)?;
    check_options(&options)?;
    let path = given.text("file").filter(|path| *path != "-");
    let input = read_input(path)?;
    let (output, notes) = inject(&input, &options)?;
    terminal::print(&output)?;
    terminal::print_stderr(&notes.render());
    Ok(())
}

fn read_options(given: &Flags) -> Result<Options, Error> {
    let controller = flags::FOR_CONTROLLER.read(given)?;
    // With `--controller` no container is added, so no image is needed.
    let image = if controller {
        String::new()
    } else {
        common_flags::image(given)?
    };
    Ok(Options {
        image,
        services: flags::SERVICES.read(given)?,
        namespace: flags::NAMESPACE.read(given)?,
        container: flags::CONTAINER.read(given)?,
        port: read_port(given)?,
        secret: flags::SECRET.read(given)?,
        cert_dir: flags::READS_FROM.read(given)?,
        program: read_program(given)?,
        run: read_run_flags(given, controller)?,
        requests: Amounts::parse(flags::REQUESTS.name, &flags::REQUESTS.read(given)?)?,
        limits: Amounts::parse(flags::LIMITS.name, &flags::LIMITS.read(given)?)?,
        no_policy: flags::NO_POLICY.read(given)?,
        controller,
        caution: read_caution(given)?,
    })
}

fn read_port(given: &Flags) -> Result<Option<u16>, Error> {
    let port = flags::PORT.read(given)?;
    let verify_port = flags::VERIFY_PORT.read(given)?;
    Ok(port.or(verify_port).map(NonZeroU16::get))
}

fn read_program(given: &Flags) -> Result<Option<&'static Program>, Error> {
    let name = flags::PROGRAM.read(given)?;
    name.as_deref().map(Program::named).transpose()
}

fn read_caution(given: &Flags) -> Result<Caution, Error> {
    let anyway = flags::ANYWAY.read(given)?;
    let strict = flags::STRICT.read(given)?;
    Ok(match (anyway, strict) {
        (true, _) => Caution::Force,
        (false, true) => Caution::Strict,
        (false, false) => Caution::Usual,
    })
}

/// The flags of `certkeel run` that the manifests pass on to the sidecar or the controller.
fn read_run_flags(given: &Flags, controller: bool) -> Result<Flags, Error> {
    // These are parsed only to reject a wrong value here, and not in the Pod. The flags of the spec
    // are checked later, once the manifests have completed it.
    ReplicaOptions::from_flags(given)?;
    ProcessOptions::from_flags(given)?;
    flags::LOG_FORMAT.read(given)?;
    common_flags::front_addresses(given)?;
    if controller {
        reject_sidecar_flags(given)?;
    }

    let groups = [
        flags::TARGETS,
        flags::CERTIFICATE,
        flags::PASSED_ON,
        flags::FRONT,
    ];
    let passed_on = groups.into_iter().flatten();
    let passed_on: Vec<&str> = passed_on.map(|flag| flag.describe().name).collect();
    let mut run_flags = given.clone();
    run_flags.retain(|name, _| passed_on.contains(&name));
    Ok(run_flags)
}

fn reject_sidecar_flags(given: &Flags) -> Result<(), Error> {
    let mut sidecar_flags = flags::of_the_pod().chain([
        flags::LOG_FORMAT.name,
        flags::REQUESTS.name,
        flags::LIMITS.name,
    ]);
    match sidecar_flags.find(|flag| given.contains(flag)) {
        Some(flag) => Err(Error::Settings(format!(
            "--{flag} is for a sidecar, and --controller adds none: keep one"
        ))),
        None => Ok(()),
    }
}

fn check_options(options: &Options) -> Result<(), Error> {
    for service in &options.services {
        check_label(flags::SERVICE.name, service)?;
    }
    if let Some(namespace) = &options.namespace {
        check_label(flags::NAMESPACE.name, namespace)?;
    }
    if let Some(directory) = &options.cert_dir {
        let is_root = directory.trim_matches('/').is_empty();
        if !directory.starts_with('/') || is_root {
            let fix = "use a directory such as /certs";
            return Err(Error::flag(flags::READS_FROM.name, directory, fix));
        }
    }
    Ok(())
}

/// Reads the file, or standard input if there is no path.
fn read_input(path: Option<&str>) -> Result<Vec<u8>, Error> {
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

    // One byte more than the limit is enough to show that the input is too large.
    let mut limited = source.take(MAX_INPUT_BYTES + 1);
    let mut bytes = Vec::new();
    limited.read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > MAX_INPUT_BYTES {
        return Err(Error::Local(format!(
            "{name} is over the limit of 64 MiB: pass only the webhook's manifests"
        )));
    }
    Ok(bytes)
}
