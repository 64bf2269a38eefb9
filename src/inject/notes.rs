//! Collects what `inject` tells the user, and decides whether a problem makes it fail.

use std::collections::BTreeSet;

use super::options::Caution;
use crate::{error::Error, text::sanitize};

/// The summary for standard error. A line that is recorded twice is shown once.
#[derive(Default)]
pub struct Notes {
    /// One line for each object that was added, edited or removed.
    pub(super) changes: Vec<String>,
    found: Vec<String>,
    remarks: Vec<String>,
    warnings: Vec<String>,
    refusals: Vec<String>,
    /// The commands for a cluster in which the webhook is already running.
    before_apply: Vec<String>,
    after_rollout: Vec<String>,
    /// The Service that the next refusal is about.
    current_service: String,
    all_services: BTreeSet<String>,
    refused_services: BTreeSet<String>,
}

/// When the user must delete an object from a running cluster.
#[derive(Clone, Copy)]
pub enum DeleteWhen {
    /// The object would work against certkeel.
    BeforeApply,
    /// The old Pods may still need the object.
    AfterRollout,
}

impl Notes {
    /// Formats the summary, without its empty sections.
    pub fn render(&self) -> String {
        let unchanged = vec!["nothing: certkeel is already there".to_owned()];
        let changes = if self.changes.is_empty() {
            &unchanged
        } else {
            &self.changes
        };
        let sections = [
            ("Found", &self.found),
            ("Changed", changes),
            ("Notes", &self.remarks),
            ("Warnings", &self.warnings),
            (
                "The output does not work until you mend this",
                &self.refusals,
            ),
            (
                "If the webhook is running already, do this before you apply",
                &self.before_apply,
            ),
            (
                "Once the rollout is over, delete the leftovers",
                &self.after_rollout,
            ),
        ];
        sections
            .iter()
            .filter(|(_, lines)| !lines.is_empty())
            .map(|(title, lines)| format_section(title, lines))
            .collect()
    }

    /// Fails if a problem was recorded that `caution` does not let pass.
    pub(super) fn check(&self, caution: Caution) -> Result<(), Error> {
        if caution != Caution::Force && !self.refusals.is_empty() {
            return Err(Error::Local(self.refusal_message()));
        }
        if caution == Caution::Strict && !self.warnings.is_empty() {
            let title = "it cannot be told whether the result works";
            let mut message = format_section(title, &self.warnings);
            message += "Once you have checked that, pass --strict=false";
            return Err(Error::Local(message));
        }
        Ok(())
    }

    /// Sets the Service that the next refusals are about.
    pub(super) fn set_service(&mut self, service: &str) {
        service.clone_into(&mut self.current_service);
        self.all_services.insert(service.to_owned());
    }

    /// Stops suggesting a Service for `--service`, because it is converted together with another.
    pub(super) fn forget_service(&mut self, service: &str) {
        self.all_services.remove(service);
    }

    /// Whether the current Service has been refused.
    pub(super) fn has_refused(&self) -> bool {
        self.refused_services.contains(&self.current_service)
    }

    /// Records something that was found in the manifests.
    pub(super) fn found(&mut self, line: String) {
        push_once(&mut self.found, line);
    }

    /// Records something that is worth knowing, though the output works.
    pub(super) fn remark(&mut self, line: String) {
        push_once(&mut self.remarks, line);
    }

    /// Records that the manifests do not show whether the output works.
    pub(super) fn warn(&mut self, line: String) {
        push_once(&mut self.warnings, line);
    }

    /// Records that the output would not work for the current Service. The line says what to do.
    pub(super) fn refuse(&mut self, line: String) {
        let service = &self.current_service;
        self.refused_services.insert(service.clone());
        push_once(&mut self.refusals, format!("Service {service}: {line}"));
    }

    /// Records a step that a running install needs before the output is applied.
    pub(super) fn run_before_apply(&mut self, command: String) {
        push_once(&mut self.before_apply, command);
    }

    /// Records the command that deletes an object from a running cluster.
    pub(super) fn advise_delete(
        &mut self,
        when: DeleteWhen,
        resource: &str,
        name: &str,
        namespace: Option<&str>,
    ) {
        let scope = match namespace {
            Some(namespace) => format!(" -n {}", shell_quote(namespace)),
            None => String::new(),
        };
        let object = shell_quote(&format!("{resource}/{name}"));
        let command = format!("kubectl delete --ignore-not-found{scope} {object}");
        match when {
            DeleteWhen::BeforeApply => push_once(&mut self.before_apply, command),
            DeleteWhen::AfterRollout => push_once(&mut self.after_rollout, command),
        }
    }

    fn refusal_message(&self) -> String {
        let mut message = format_section("the result would not work", &self.refusals);
        let convertible = self.all_services.difference(&self.refused_services);
        let convertible: Vec<&str> = convertible.map(String::as_str).collect();
        if !convertible.is_empty() {
            let services = sanitize(&convertible.join(","));
            message += &format!("To convert the rest, pass --service {services}\n");
        }
        message + "To get the output anyway and finish by hand, pass --force"
    }
}

/// Quotes a name from the manifests if need be, so that a printed command is safe to paste.
pub fn shell_quote(text: &str) -> String {
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"-.:_/".contains(&byte);
    if text.bytes().all(is_safe) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

fn push_once(lines: &mut Vec<String>, line: String) {
    if !lines.contains(&line) {
        lines.push(line);
    }
}

fn format_section(title: &str, lines: &[String]) -> String {
    let mut section = format!("{title}:\n");
    for line in lines {
        section += &format!("  {}\n", sanitize(line));
    }
    section
}
