//! The process's link to its user: standard output, standard error, logs and signals.

use std::io::{ErrorKind, IsTerminal, Write, stderr, stdout};

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{
    error::Error,
    settings::{Flags, LogFormat, flags},
    text::sanitize,
};

/// Returns to the start of the line and erases it.
const CLEAR_LINE: &str = "\r\x1b[K";

/// A text colour. The discriminant is its ANSI code.
#[derive(Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

/// Writes a command's result to standard output, as it is.
///
/// A closed pipe is no error, because a reader such as `head` may leave early.
pub fn print(text: &str) -> Result<(), Error> {
    let mut out = stdout();
    let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::Local(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes sanitized lines for people to standard error.
pub fn print_stderr(text: &str) {
    for line in text.lines() {
        // Word by word, because `sanitize` would cut a long line short.
        let mut safe_line: String = line.split_inclusive([' ', ',']).map(sanitize).collect();
        // The newline is part of the same write, so another process's output cannot land in the
        // line.
        safe_line.push('\n');
        write_stderr(&safe_line);
    }
}

/// Shows a line that the next call replaces, if standard error is a terminal. `""` clears it.
pub fn show_progress(text: &str) {
    if stderr().is_terminal() {
        write_stderr(&format!("{CLEAR_LINE}{text}"));
    }
}

/// Colours the text, if standard output is a terminal and `NO_COLOR` is unset or empty.
pub fn paint(text: &str, colour: Colour) -> String {
    let allows_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if allows_colour && stdout().is_terminal() {
        format!("\x1b[{}m{text}\x1b[0m", colour as u8)
    } else {
        text.to_owned()
    }
}

/// Sends logs to standard error, in the format of `--log-format`. Call it at most once.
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

/// The signals that ask the process to stop: SIGTERM and SIGINT.
pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    /// Installs the handlers. From then on, these signals do not end the process by themselves.
    pub fn new() -> Result<Self, Error> {
        let listen = |kind| {
            signal(kind).map_err(|error| Error::Local(format!("cannot handle signals: {error}")))
        };
        Ok(Self {
            terminate: listen(SignalKind::terminate())?,
            interrupt: listen(SignalKind::interrupt())?,
        })
    }

    /// Waits for the next of either signal.
    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

fn write_stderr(text: &str) {
    // There is nowhere left to report that standard error has failed.
    let _ = stderr().write_all(text.as_bytes());
}
