//! `certkeel status -A`: one row for each webhook.

use super::table::{columns, relative};
use crate::{
    cli::{survey, terminal},
    clock::Unix,
    error::Error,
    settings::{Flags, OutputFormat, flags},
    verdict::{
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
    let text = match format {
        OutputFormat::Json => {
            let document = serde_json::json!({"webhooks": rows, "notRead": survey.not_read});
            format!("{document:#}\n")
        }
        OutputFormat::Table => render(&rows, &survey.not_read, survey.discovery.api.now().wall),
    };
    terminal::print(&text)?;
    Ok(rows.iter().all(|row| row.state != RowState::Failing))
}

fn render(rows: &[&Row], not_read: &[String], now: Unix) -> String {
    let table = if rows.is_empty() {
        "No webhook was found.\n".into()
    } else {
        let mut lines = vec![HEADINGS.map(String::from).to_vec()];
        lines.extend(rows.iter().map(|row| cells(row, now)));
        columns(&lines)
    };
    let notes = notes(rows, not_read);
    if notes.is_empty() {
        table
    } else {
        format!("{table}\n{notes}")
    }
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
            notes += &format!("{name}: could not read {what}\n");
        }
    }
    for what in not_read {
        notes += &format!("Could not read {what}\n");
    }
    notes
}
