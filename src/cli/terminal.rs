//! Standard output, standard error, logs and signals.

use std::io::{ErrorKind, IsTerminal, Write, stderr, stdout};

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{
    Error,
    settings::{Flags, LogFormat, flags},
    text::sanitize,
};

#[derive(Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

/// A reader that has left, as `head` does, is no error.
pub fn print(text: &str) -> Result<(), Error> {
    match stdout()
        .write_all(text.as_bytes())
        .and_then(|()| stdout().flush())
    {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::Local(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Lines for people, on standard error.
pub fn say(text: &str) {
    for line in text.lines() {
        let safe: String = line.split_inclusive([' ', ',']).map(sanitize).collect();
        // One write, so that another process's output cannot land inside the line.
        stderr()
            .write_all((safe + "\n").as_bytes())
            .unwrap_or_default();
    }
}

/// One line on a terminal, which the next one replaces. An empty one clears it.
pub fn progress(text: &str) {
    if stderr().is_terminal() {
        stderr()
            .write_all(format!("\r\x1b[K{text}").as_bytes())
            .unwrap_or_default();
    }
}

pub fn paint(text: &str, colour: Colour) -> String {
    let wanted =
        stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if wanted {
        format!("\x1b[{}m{text}\x1b[0m", colour as u8)
    } else {
        text.to_owned()
    }
}

pub fn start_logging(given: &Flags) -> Result<(), Error> {
    let logs = tracing_subscriber::fmt()
        .with_writer(stderr)
        .with_target(false)
        .with_max_level(tracing::Level::INFO);
    match flags::LOG_FORMAT.read(given)? {
        LogFormat::Text => logs.init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    Ok(())
}

impl Signals {
    pub fn new() -> Result<Self, Error> {
        let listen = |kind| {
            signal(kind).map_err(|error| Error::Local(format!("cannot handle signals: {error}")))
        };
        Ok(Self {
            terminate: listen(SignalKind::terminate())?,
            interrupt: listen(SignalKind::interrupt())?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
