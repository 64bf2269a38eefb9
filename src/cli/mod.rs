//! The commands of the binary. Not part of the library's API.

mod controller;
mod discover;
mod doctor;
mod ensure;
mod grammar;
mod inject;
pub mod manifests;
mod rotate;
mod run;
mod status;
mod survey;
mod terminal;
mod uninstall;

use std::process::ExitCode;

use clap::ArgMatches;

use crate::Error;

/// Runs the command line. Exit codes: 0 fine, 1 failed or not ready, 2 wrong usage.
pub fn main() -> ExitCode {
    let matches = grammar::command().get_matches();
    let Some((name, matches)) = matches.subcommand() else {
        return ExitCode::from(2);
    };
    match dispatch(name, matches) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            terminal::say(&format!("error: {error}"));
            ExitCode::from(if matches!(error, Error::Settings(_)) {
                2
            } else {
                1
            })
        }
    }
}

/// Returns whether all is fine.
fn dispatch(name: &str, matches: &ArgMatches) -> Result<bool, Error> {
    let given = grammar::given(matches);
    match name {
        "inject" => return inject::run(&given).map(|()| true),
        "manifests" => return controller::print_manifests(&given).map(|()| true),
        "completions" => {
            return terminal::print(&grammar::completion_script(matches)).map(|()| true);
        }
        _ => {}
    }
    // One thread: a sidecar's cost must not follow the number of the node's cores.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(2)
        .build();
    let runtime =
        runtime.map_err(|error| Error::Local(format!("cannot start the runtime: {error}")))?;
    let result = runtime.block_on(async {
        match name {
            "run" => Box::pin(run::run(&given)).await.map(|()| true),
            "controller" => Box::pin(controller::run(&given)).await.map(|()| true),
            "ensure" => Box::pin(ensure::run(&given)).await.map(|()| true),
            "rotate" => Box::pin(rotate::run(&given)).await.map(|()| true),
            "uninstall" => Box::pin(uninstall::run(&given)).await.map(|()| true),
            "status" => Box::pin(status::run(&given)).await,
            _ => Box::pin(doctor::run(&given)).await,
        }
    });
    // A key may still be in the making.
    runtime.shutdown_background();
    result
}
