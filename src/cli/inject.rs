//! `certkeel inject`: reads the manifests, and prints the result and the summary.

use std::{
    fs::File,
    io::{IsTerminal, Read},
    num::NonZeroU16,
};

use super::terminal;
use crate::{
    Error,
    inject::{Options, inject},
    settings::{Flags, check_label, flags},
    text::plain,
};

const LARGEST: u64 = 64 << 20;

pub fn image(given: &Flags) -> Result<String, Error> {
    let image = flags::IMAGE.read(given)?.unwrap_or_default();
    if image.is_empty() || !image.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Error::flag("image", &image, "name certkeel's image, as in --image example.com/certkeel:0.1.0"));
    }
    Ok(image)
}

pub fn run(given: &Flags) -> Result<(), Error> {
    let options = Options {
        image: image(given)?,
        service: flags::SERVICE.read(given)?,
        namespace: flags::NAMESPACE.read(given)?,
        container: flags::CONTAINER.read(given)?,
        port: flags::PORT.read(given)?.map(NonZeroU16::get),
        secret: flags::SECRET.read(given)?,
        no_policy: flags::NO_POLICY.read(given)?,
    };
    options.service.iter().try_for_each(|name| check_label("service", name))?;
    options.namespace.iter().try_for_each(|name| check_label("namespace", name))?;
    let (output, notes) = inject(&read(given.text("file").filter(|path| *path != "-"))?, &options)?;
    terminal::print(&output)?;
    terminal::say(&notes.render());
    Ok(())
}

fn read(path: Option<&str>) -> Result<Vec<u8>, Error> {
    let name = plain(path.unwrap_or("standard input"));
    let unreadable = |error| Error::Local(format!("cannot read {name}: {error}"));
    let source: Box<dyn Read> = match path {
        Some(path) => Box::new(File::open(path).map_err(unreadable)?),
        None if std::io::stdin().is_terminal() => {
            return Err(Error::Settings("name a FILE, or pipe the manifests in".into()));
        }
        None => Box::new(std::io::stdin()),
    };
    let mut bytes = Vec::new();
    if source.take(LARGEST + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > LARGEST {
        return Err(Error::Local(format!("{name} is over the limit of 64 MiB: pass only the webhook's manifests")));
    }
    Ok(bytes)
}
