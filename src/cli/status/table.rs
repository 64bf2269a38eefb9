//! Lays out the status of one webhook as text.

use crate::{
    cli::terminal::{Colour, paint},
    clock::{Unix, rfc3339},
    plan::rotation::awaited::Stage,
    text::{list_first_few, sanitize},
    verdict::{
        codes::Severity,
        summary::{
            CallSummary, CertificateSummary, FindingSummary, ReplicaSummary, Summary,
            TargetSummary, Time,
        },
    },
};

const CALL_HEADINGS: [&str; 6] = [
    "CALL",
    "DESTINATION",
    "ENDPOINTS",
    "CONNECTION",
    "CERTIFICATE",
    "TRUST",
];
/// How many characters of a fingerprint are shown.
const SHORT_FINGERPRINT: usize = 12;
/// The spaces between two columns.
const COLUMN_GAP: usize = 2;

/// The conditions and certificates, then tables of the calls, the targets and the replicas.
pub fn render(summary: &Summary, now: Unix) -> String {
    let mut webhook = format!("{}/{}", summary.namespace, summary.service);
    if summary.is_secret_known {
        webhook += &format!(", Secret {}", summary.secret);
    }
    let mut facts = vec![fact("Webhook", webhook)];
    facts.extend(condition_facts(summary));
    facts.extend(rotation_facts(summary, now));

    let calls = summary.calls.iter().map(call_cells);
    let targets = summary.targets.iter().map(target_cells);
    let replicas = summary.replicas.iter().map(replica_cells);
    columns(&facts)
        + &section(&CALL_HEADINGS, calls)
        + &section(&["TARGET", "ENTRIES", "STATE"], targets)
        + &section(&["REPLICA", "READY", "SERVES"], replicas)
}

/// One row of the first table, which has a label and a text.
fn fact(label: &str, text: String) -> Vec<String> {
    vec![label.to_owned(), text]
}

/// Each condition with what explains it, and then the warnings. `Verified` comes second, so that
/// the first lines say what was not checked.
fn condition_facts(summary: &Summary) -> Vec<Vec<String>> {
    let [ready, degraded, verified] = summary.conditions.as_slice() else {
        return Vec::new();
    };
    let mut facts = Vec::new();
    if ready.status == "True" {
        facts.push(fact(
            "Ready",
            paint("True", Colour::Green) + " (Provisioned)",
        ));
    } else {
        let status = paint("False", Colour::Red);
        facts.push(fact(
            "Ready",
            format!("{status} ({}): {}", ready.reason, ready.message),
        ));
    }

    let status = match verified.reason.as_str() {
        "CallsWork" => paint("True", Colour::Green),
        "CallsFail" => paint("False", Colour::Red),
        _ => paint("False", Colour::Yellow),
    };
    facts.push(fact("Verified", format!("{status} ({})", verified.reason)));
    if verified.reason == "CallsFail" && !ready.message.contains(&verified.message) {
        facts.push(fact("", verified.message.clone()));
    }
    facts.extend(finding_facts(summary, Severity::Unknown, "Not checked"));

    let colour = if degraded.status == "True" {
        Colour::Yellow
    } else {
        Colour::Green
    };
    facts.push(fact("Degraded", paint(&degraded.status, colour)));
    for problem in &summary.problems {
        facts.push(fact(
            "",
            format!("{}: {}", problem.cause.name(), problem.message),
        ));
    }
    facts.extend(finding_facts(summary, Severity::Warning, "Warning"));
    facts
}

/// The findings of one severity that `Ready` does not quote. Those with one fix share its line.
fn finding_facts(summary: &Summary, severity: Severity, label: &str) -> Vec<Vec<String>> {
    let is_quoted = |finding: &FindingSummary| {
        let ready = summary.conditions.first();
        ready.is_some_and(|ready| ready.message.contains(&finding.message))
    };
    let mut findings: Vec<&FindingSummary> = summary.findings.iter().collect();
    findings.retain(|finding| finding.severity == severity && !is_quoted(finding));
    let mut facts = Vec::new();
    for group in findings.chunk_by(|left, right| left.fix == right.fix) {
        for finding in group {
            facts.push(fact(label, finding.message.clone()));
        }
        facts.push(fact("", format!("fix: {}", group[0].fix)));
    }
    facts
}

/// The leader, the stage, and each certificate.
fn rotation_facts(summary: &Summary, now: Unix) -> Vec<Vec<String>> {
    let no_leader = if summary.is_leader_known {
        "none"
    } else {
        "unknown"
    };
    let leader = summary.leader.as_deref().unwrap_or(no_leader);
    let stage = match (summary.stage, &summary.waiting_for) {
        (_, None) if !summary.is_rotation_known => "unknown".into(),
        (_, Some(why)) if !summary.is_rotation_known => format!("unknown ({why})"),
        (stage, None) => stage.name().into(),
        (Stage::Steady, Some(note)) => format!("Steady ({note})"),
        (stage, Some(awaited)) => format!("{} (waiting for {awaited})", stage.name()),
    };
    let dates_or_none = |certificate: Option<&CertificateSummary>| match certificate {
        Some(certificate) => dates(certificate, now),
        None if summary.is_rotation_known => "none".into(),
        None => "unknown".into(),
    };
    let mut facts = vec![
        fact("Manager", summary.manager.into()),
        fact("Leader", leader.into()),
        fact("Stage", stage),
        fact("CA", dates_or_none(summary.ca.as_ref())),
        fact("Leaf", dates_or_none(summary.leaf.as_ref())),
    ];
    for ca in &summary.extra_cas {
        let label = match (ca.next, summary.is_rotation_known) {
            (true, _) => "Next CA",
            (false, true) => "Old CA",
            (false, false) => "Other CA",
        };
        let mut text = dates(&ca.certificate, now);
        if !ca.held_by.is_empty() {
            let holders = format!(", held back by Pod {}", list_first_few(&ca.held_by));
            text += &sanitize(&holders);
        }
        facts.push(fact(label, text));
    }
    facts
}

fn call_cells(call: &CallSummary) -> Vec<String> {
    let mut cells = vec![format!("{} -> {}", call.target, call.destination)];
    cells.extend(call.steps.iter().map(|step| format!("{:?}", step.state)));
    cells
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
    let age = match (replica.current, replica.is_old) {
        (true, _) => " (current)",
        (false, true) => " (old)",
        (false, false) => "",
    };
    let serves = match &replica.serves {
        Some(fingerprint) => format!("{}{age}", &fingerprint[..SHORT_FINGERPRINT]),
        None => "unknown".into(),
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
fn section(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut lines = vec![headings.iter().map(ToString::to_string).collect()];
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
