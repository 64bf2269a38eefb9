//! Lays out the status of one webhook as text.

use crate::{
    cli::terminal::{Colour, paint},
    clock::{Unix, rfc3339},
    text::{list_first_few, sanitize},
    verdict::summary::{CertificateSummary, Summary, Time},
};

/// The conditions and certificates, then a table of the targets and one of the replicas.
pub fn render(summary: &Summary, now: Unix) -> String {
    let row = |label: &str, text: String| vec![label.to_owned(), text];
    let mut facts = vec![row(
        "Webhook",
        format!(
            "{}/{}, Secret {}",
            summary.namespace, summary.service, summary.secret
        ),
    )];
    for condition in &summary.conditions {
        let text = match (condition.type_.as_str(), condition.status.as_str()) {
            ("Ready", "True") => paint("True", Colour::Green) + " (Provisioned)",
            ("Ready", _) => format!(
                "{} ({}): {}",
                paint("False", Colour::Red),
                condition.reason,
                condition.message
            ),
            (_, "True") => paint("True", Colour::Yellow),
            _ => paint("False", Colour::Green),
        };
        facts.push(row(&condition.type_, text));
    }
    facts.extend(
        summary
            .problems
            .iter()
            .map(|problem| row("", format!("{}: {}", problem.cause.name(), problem.message))),
    );
    facts.push(row(
        "Leader",
        summary.leader.clone().unwrap_or_else(|| "none".into()),
    ));
    let detail = summary
        .waiting_for
        .as_ref()
        .map(|text| format!(" ({text})"))
        .unwrap_or_default();
    facts.push(row("Stage", format!("{}{detail}", summary.stage.name())));
    for (label, certificate) in [("CA", &summary.ca), ("Leaf", &summary.leaf)] {
        facts.push(row(
            label,
            certificate
                .as_ref()
                .map_or("none".into(), |certificate| dates(certificate, now)),
        ));
    }
    for ca in &summary.extra_cas {
        let holders = if ca.held_by.is_empty() {
            String::new()
        } else {
            format!(", held back by Pod {}", list_first_few(&ca.held_by))
        };
        facts.push(row(
            if ca.next { "Next CA" } else { "Old CA" },
            dates(&ca.certificate, now) + &sanitize(&holders),
        ));
    }
    let targets = summary.targets.iter().map(|target| {
        vec![
            format!("{} {}", target.kind, sanitize(&target.name)),
            target.entries.to_string(),
            target.state.into(),
        ]
    });
    let replicas = summary.replicas.iter().map(|replica| {
        let age = if replica.current { "current" } else { "old" };
        let serves = replica.serves.as_ref().map_or("no report".into(), |leaf| {
            format!("{} ({age})", &leaf[..12])
        });
        vec![
            sanitize(&replica.name),
            if replica.ready { "yes" } else { "no" }.into(),
            serves,
        ]
    });
    columns(&facts)
        + &section(["TARGET", "ENTRIES", "STATE"], targets)
        + &section(["REPLICA", "READY", "SERVES"], replicas)
}

fn dates(certificate: &CertificateSummary, now: Unix) -> String {
    let Time(end) = certificate.not_after;
    let short = &certificate.fingerprint[..12];
    let renewal = certificate
        .renew_at
        .map(|Time(due)| format!(", due {}", relative(due - now)))
        .unwrap_or_default();
    format!(
        "{short}  ends {} ({}){renewal}",
        rfc3339(end),
        relative(end - now)
    )
}

/// An offset from the present, such as `in 3d` or `90s ago`, in the largest unit that fits twice.
pub fn relative(seconds: i64) -> String {
    let units = [(86400, "d"), (3600, "h"), (60, "m")];
    let (size, unit) = units
        .into_iter()
        .find(|(size, _)| seconds.abs() >= 2 * size)
        .unwrap_or((1, "s"));
    if seconds < 0 {
        format!("{}{unit} ago", -seconds / size)
    } else {
        format!("in {}{unit}", seconds / size)
    }
}

/// A table after an empty line, or nothing if there are no rows.
fn section(head: [&str; 3], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: Vec<Vec<String>> = std::iter::once(head.map(String::from).to_vec())
        .chain(rows)
        .collect();
    if rows.len() == 1 {
        String::new()
    } else {
        format!("\n{}", columns(&rows))
    }
}

/// Aligns the cells in columns. Every row must have the same number of cells.
pub fn columns(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
            + 2
    };
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .enumerate()
            .map(|(column, cell)| format!("{cell:0$}", width(column)));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}
