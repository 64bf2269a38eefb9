//! `certkeel status -A`: one row for each webhook.

use super::table::{columns, relative};
use crate::{
    cli::{survey, terminal},
    clock::Unix,
    error::Error,
    settings::{Flags, OutputFormat, flags},
    verdict::{
        renewers::Renewers,
        summary::Time,
        survey::{Row, RowState},
    },
};

const HEADINGS: [&str; 7] = [
    "WEBHOOK",
    "STATE",
    "MANAGER",
    "LEAF ENDS",
    "CA ENDS",
    "TRUSTED",
    "FAILS",
];

/// Prints the rows. Returns whether no webhook is failing.
pub async fn run(given: &Flags) -> Result<bool, Error> {
    let format = flags::OUTPUT.read(given)?;
    if flags::WAIT.read(given)? {
        return Err(Error::Settings(
            "--wait is for one webhook: name it with --service".into(),
        ));
    }
    let survey = survey::run(given).await?;
    let rows: Vec<&Row> = survey.webhooks.iter().map(|webhook| &webhook.row).collect();
    let not_read = survey.discovery.unlisted_kinds();
    let text = match format {
        OutputFormat::Json => {
            let controllers = &survey.renewers.controllers;
            let document = serde_json::json!({"webhooks": rows, "controllers": controllers, "notRead": not_read});
            format!("{document:#}\n")
        }
        OutputFormat::Table => {
            let now = survey.discovery.api.now().wall;
            format!(
                "{}\n{}{}",
                table(&rows, now),
                controllers(&survey.renewers),
                notes(&rows, not_read)
            )
        }
    };
    terminal::print(&text)?;
    if flags::VERIFIED_ONLY.read(given)? {
        return Ok(!rows.is_empty() && rows.iter().all(|row| row.verified && row.is_ready));
    }
    Ok(rows.iter().all(|row| row.state != RowState::Failing))
}

fn table(rows: &[&Row], now: Unix) -> String {
    if rows.is_empty() {
        return "No webhook was found in the targets that could be listed.\n".into();
    }
    let mut lines = vec![HEADINGS.map(String::from).to_vec()];
    lines.extend(rows.iter().map(|row| cells(row, now)));
    columns(&lines)
}

/// One line for each installation of the controller.
fn controllers(renewers: &Renewers) -> String {
    let Some(controllers) = &renewers.controllers else {
        return "Whether certkeel's controller runs is unknown, since Leases cannot be listed.\n"
            .into();
    };
    if controllers.is_empty() {
        return "certkeel's controller is not installed.\n".into();
    }
    let mut lines = String::new();
    for controller in controllers {
        lines += &format!(
            "The controller in namespace {} is {}.\n",
            controller.namespace, controller.state
        );
    }
    lines
}

/// One cell for each of the [`HEADINGS`].
fn cells(row: &Row, now: Unix) -> Vec<String> {
    let end = |time: Option<Time>| match time {
        Some(Time(end)) => relative(end - now),
        None => "?".into(),
    };
    let manager = match &row.version {
        Some(version) => format!("{} {version}", row.manager),
        None => row.manager.into(),
    };
    let trusted = match row.trusted {
        Some(true) => "yes",
        Some(false) => "no",
        None => "?",
    };
    let fails = if row.fails_closed { "closed" } else { "open" };
    vec![
        row.name(),
        format!("{:?}", row.state),
        manager,
        end(row.leaf_not_after),
        end(row.ca_not_after),
        trusted.into(),
        fails.into(),
    ]
}

/// The lines under the table: each row's message, and whatever could not be read.
fn notes(rows: &[&Row], not_read: &[String]) -> String {
    let mut notes = String::new();
    for row in rows {
        let name = row.name();
        if let Some(message) = &row.message {
            notes += &format!("{name}: {message}\n");
        }
        for what in &row.not_read {
            // A kind of target that cannot be listed concerns every row, and is named once below.
            if not_read.iter().any(|kind| what.starts_with(kind)) {
                continue;
            }
            notes += &format!("{name}: not checked: {what}\n");
        }
    }
    for what in not_read {
        notes += &format!("Could not read {what}\n");
    }
    notes
}
