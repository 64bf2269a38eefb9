//! `certkeel status -A`: one row for each webhook.

use super::table::{columns, relative};
use crate::{
    cli::{survey, terminal},
    error::Error,
    settings::{Flags, OutputFormat, flags},
    verdict::{
        summary::Time,
        survey::{Row, RowState},
    },
};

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
    terminal::print(&match format {
        OutputFormat::Json => format!(
            "{:#}\n",
            serde_json::json!({"webhooks": rows, "notRead": survey.not_read})
        ),
        OutputFormat::Table => render(&rows, &survey.not_read, survey.discovery.api.now().wall),
    })?;
    Ok(rows.iter().all(|row| row.state != RowState::Failing))
}

fn render(rows: &[&Row], not_read: &[String], now: i64) -> String {
    let end = |time: Option<Time>| time.map_or("?".into(), |Time(end)| relative(end - now));
    let mut table = vec![
        [
            "WEBHOOK",
            "STATE",
            "MANAGER",
            "LEAF ENDS",
            "CA ENDS",
            "TRUSTED",
            "FAILS",
        ]
        .map(String::from)
        .to_vec(),
    ];
    let mut notes = Vec::new();
    for row in rows {
        table.push(vec![
            row.name(),
            format!("{:?}", row.state),
            row.version.as_ref().map_or(row.manager.into(), |version| {
                format!("{} {version}", row.manager)
            }),
            end(row.leaf_not_after),
            end(row.ca_not_after),
            row.trusted
                .map_or("?", |trusted| if trusted { "yes" } else { "no" })
                .into(),
            if row.fails_closed { "closed" } else { "open" }.into(),
        ]);
        notes.extend(
            row.message
                .iter()
                .map(|message| format!("{}: {message}\n", row.name())),
        );
        notes.extend(
            row.not_read
                .iter()
                .map(|what| format!("{}: could not read {what}\n", row.name())),
        );
    }
    notes.extend(
        not_read
            .iter()
            .map(|what| format!("Could not read {what}\n")),
    );
    let table = if rows.is_empty() {
        "No webhook was found.\n".into()
    } else {
        columns(&table)
    };
    if notes.is_empty() {
        table
    } else {
        format!("{table}\n{}", notes.concat())
    }
}
