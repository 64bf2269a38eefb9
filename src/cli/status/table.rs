//! Lays out the status of one webhook as text.

use crate::{
    cli::terminal::{Colour, paint},
    clock::{Unix, rfc3339},
    text::{list_first_few, sanitize},
    verdict::summary::{CertificateSummary, ReplicaSummary, Summary, TargetSummary, Time},
};

/// How many characters of a fingerprint are shown.
const SHORT_FINGERPRINT: usize = 12;
/// The spaces between two columns.
const COLUMN_GAP: usize = 2;

/// The conditions and certificates, then a table of the targets and one of the replicas.
pub fn render(summary: &Summary, now: Unix) -> String {
    let webhook = format!(
        "{}/{}, Secret {}",
        summary.namespace, summary.service, summary.secret
    );
    let mut facts = vec![fact("Webhook", webhook)];
    facts.extend(condition_facts(summary));
    facts.extend(rotation_facts(summary, now));

    let targets = summary.targets.iter().map(target_cells);
    let replicas = summary.replicas.iter().map(replica_cells);
    columns(&facts)
        + &section(["TARGET", "ENTRIES", "STATE"], targets)
        + &section(["REPLICA", "READY", "SERVES"], replicas)
}

/// One row of the first table, which has a label and a text.
fn fact(label: &str, text: String) -> Vec<String> {
    vec![label.to_owned(), text]
}

/// The conditions, and then the problems.
fn condition_facts(summary: &Summary) -> Vec<Vec<String>> {
    let mut facts = Vec::new();
    for condition in &summary.conditions {
        let text = match (condition.type_.as_str(), condition.status.as_str()) {
            ("Ready", "True") => paint("True", Colour::Green) + " (Provisioned)",
            ("Ready", _) => {
                let status = paint("False", Colour::Red);
                format!("{status} ({}): {}", condition.reason, condition.message)
            }
            (_, "True") => paint("True", Colour::Yellow),
            _ => paint("False", Colour::Green),
        };
        facts.push(fact(&condition.type_, text));
    }
    for problem in &summary.problems {
        let text = format!("{}: {}", problem.cause.name(), problem.message);
        facts.push(fact("", text));
    }
    facts
}

/// The leader, the stage, and each certificate.
fn rotation_facts(summary: &Summary, now: Unix) -> Vec<Vec<String>> {
    let leader = summary.leader.as_deref().unwrap_or("none");
    let mut stage = summary.stage.name().to_string();
    if let Some(waiting_for) = &summary.waiting_for {
        stage += &format!(" ({waiting_for})");
    }
    let dates_or_none = |certificate: Option<&CertificateSummary>| match certificate {
        Some(certificate) => dates(certificate, now),
        None => "none".into(),
    };
    let mut facts = vec![
        fact("Leader", leader.into()),
        fact("Stage", stage),
        fact("CA", dates_or_none(summary.ca.as_ref())),
        fact("Leaf", dates_or_none(summary.leaf.as_ref())),
    ];
    for ca in &summary.extra_cas {
        let label = if ca.next { "Next CA" } else { "Old CA" };
        let mut text = dates(&ca.certificate, now);
        if !ca.held_by.is_empty() {
            let holders = format!(", held back by Pod {}", list_first_few(&ca.held_by));
            text += &sanitize(&holders);
        }
        facts.push(fact(label, text));
    }
    facts
}

fn target_cells(target: &TargetSummary) -> Vec<String> {
    vec![
        format!("{} {}", target.kind, sanitize(&target.name)),
        target.entries.to_string(),
        target.state.into(),
    ]
}

fn replica_cells(replica: &ReplicaSummary) -> Vec<String> {
    let ready = if replica.ready { "yes" } else { "no" };
    let age = if replica.current { "current" } else { "old" };
    let serves = match &replica.serves {
        Some(fingerprint) => format!("{} ({age})", &fingerprint[..SHORT_FINGERPRINT]),
        None => "no report".into(),
    };
    vec![sanitize(&replica.name), ready.into(), serves]
}

fn dates(certificate: &CertificateSummary, now: Unix) -> String {
    let Time(end) = certificate.not_after;
    let short = &certificate.fingerprint[..SHORT_FINGERPRINT];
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
    const MINUTE: i64 = 60;
    const HOUR: i64 = 60 * MINUTE;
    const DAY: i64 = 24 * HOUR;
    let amount = match seconds.abs() {
        length if length >= 2 * DAY => format!("{}d", length / DAY),
        length if length >= 2 * HOUR => format!("{}h", length / HOUR),
        length if length >= 2 * MINUTE => format!("{}m", length / MINUTE),
        length => format!("{length}s"),
    };
    if seconds < 0 {
        format!("{amount} ago")
    } else {
        format!("in {amount}")
    }
}

/// A table after an empty line, or nothing if there are no rows.
fn section(headings: [&str; 3], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut lines = vec![headings.map(String::from).to_vec()];
    lines.extend(rows);
    if lines.len() == 1 {
        String::new()
    } else {
        format!("\n{}", columns(&lines))
    }
}

/// Aligns the cells in columns. Every row must have the same number of cells.
pub fn columns(rows: &[Vec<String>]) -> String {
    let width_of = |column: usize| {
        let lengths = rows.iter().map(|row| row[column].chars().count());
        lengths.max().unwrap_or(0) + COLUMN_GAP
    };
    let mut text = String::new();
    for row in rows {
        let mut line = String::new();
        for (column, cell) in row.iter().enumerate() {
            let width = width_of(column);
            line += &format!("{cell:width$}");
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}
