//! The `certkeel` binary: parses the command line and runs a subcommand. It is not part of the
//! library's API.
//!
//! Each subcommand has a module of its name with a `run` function, except `completions`, which
//! `grammar` generates.

mod common_flags;
mod controller;
mod discover;
mod doctor;
mod ensure;
mod examine;
mod grammar;
mod inject;
mod manifests;
mod rotate;
mod run;
mod status;
mod subcommand;
mod survey;
mod terminal;
mod uninstall;

use std::{pin::Pin, process::ExitCode};

use clap::ArgMatches;

use self::subcommand::Subcommand;
use crate::error::Error;

/// The exit code for a wrong command line. clap uses the same one.
const WRONG_USAGE: u8 = 2;

/// Runs the command line. Exit codes: 0 fine, 1 failed or not ready, 2 wrong usage.
pub fn main() -> ExitCode {
    let matches = grammar::command().get_matches();
    // clap has already exited if the subcommand is missing or unknown.
    let Some((name, arguments)) = matches.subcommand() else {
        return ExitCode::from(WRONG_USAGE);
    };
    let Some(subcommand) = Subcommand::from_name(name) else {
        return ExitCode::from(WRONG_USAGE);
    };
    match dispatch(subcommand, arguments) {
        Ok(code) => code,
        Err(error) => {
            terminal::print_stderr(&format!("error: {error}"));
            match error {
                Error::Settings(_) => ExitCode::from(WRONG_USAGE),
                _ => ExitCode::FAILURE,
            }
        }
    }
}

fn dispatch(subcommand: Subcommand, arguments: &ArgMatches) -> Result<ExitCode, Error> {
    let given = grammar::given_flags(arguments);
    match subcommand {
        Subcommand::Run => block_on(Box::pin(run::run(&given)))?,
        Subcommand::Controller => block_on(Box::pin(controller::run(&given)))?,
        Subcommand::Ensure => block_on(Box::pin(ensure::run(&given)))?,
        Subcommand::Rotate => block_on(Box::pin(rotate::run(&given)))?,
        Subcommand::Uninstall => block_on(Box::pin(uninstall::run(&given)))?,
        Subcommand::Inject => inject::run(&given)?,
        Subcommand::Manifests => manifests::run(&given)?,
        Subcommand::Completions => terminal::print(&grammar::completion_script(arguments))?,
        // These two also report the health of what they looked at in the exit code.
        Subcommand::Status => return block_on(Box::pin(status::run(&given))).map(exit_code),
        Subcommand::Doctor => return block_on(Box::pin(doctor::run(&given))).map(exit_code),
    }
    Ok(ExitCode::SUCCESS)
}

fn exit_code(is_healthy: bool) -> ExitCode {
    if is_healthy {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// Runs an asynchronous subcommand on a new runtime. The future is boxed because it is large.
fn block_on<T>(command: Pin<Box<dyn Future<Output = Result<T, Error>> + '_>>) -> Result<T, Error> {
    // One thread, so that a sidecar's cost does not grow with the number of the node's cores.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Error::Local(format!("cannot start the runtime: {error}")))?;
    let result = runtime.block_on(command);
    // Dropping the runtime would wait for a blocking thread that is still generating a key.
    runtime.shutdown_background();
    result
}
