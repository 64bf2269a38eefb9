//! What `inject` has to say, and whether that lets the output be handed over.

use std::collections::BTreeSet;

use super::Caution;
use crate::{Error, text::sanitize};

/// The summary for standard error.
#[derive(Default)]
pub struct Notes {
    pub(super) changes: Vec<String>,
    found: Vec<String>,
    remarks: Vec<String>,
    doubts: Vec<String>,
    refusals: Vec<String>,
    /// Commands for a running install, before the output is applied and after.
    first: Vec<String>,
    leftovers: Vec<String>,
    /// The Service that the next lines are about, all so far, and those that were refused.
    subject: String,
    services: BTreeSet<String>,
    refused: BTreeSet<String>,
}

/// When an object must leave a running cluster.
#[derive(Clone, Copy)]
pub enum When {
    /// It would work against certkeel.
    First,
    /// The old Pods may need it.
    AfterRollout,
}

impl Notes {
    pub(super) fn turn_to(&mut self, service: &str) {
        service.clone_into(&mut self.subject);
        self.services.insert(service.to_owned());
    }

    /// That Service is converted together with another.
    pub(super) fn merge(&mut self, service: &str) {
        self.services.remove(service);
    }

    pub(super) fn has_refused(&self) -> bool {
        self.refused.contains(&self.subject)
    }

    pub(super) fn found(&mut self, line: String) {
        add(&mut self.found, line);
    }

    /// Worth knowing, though the output works.
    pub(super) fn remark(&mut self, line: String) {
        add(&mut self.remarks, line);
    }

    /// The manifests do not tell whether the output works.
    pub(super) fn doubt(&mut self, line: String) {
        add(&mut self.doubts, line);
    }

    /// The output would not work. The line says what to do.
    pub(super) fn refuse(&mut self, line: String) {
        self.refused.insert(self.subject.clone());
        add(
            &mut self.refusals,
            format!("Service {}: {line}", self.subject),
        );
    }

    pub(super) fn run_first(&mut self, command: String) {
        add(&mut self.first, command);
    }

    pub(super) fn leftover(
        &mut self,
        when: When,
        resource: &str,
        name: &str,
        namespace: Option<&str>,
    ) {
        let scope = namespace
            .map(|namespace| format!(" -n {}", shell_word(namespace)))
            .unwrap_or_default();
        let command = format!(
            "kubectl delete --ignore-not-found{scope} {}",
            shell_word(&format!("{resource}/{name}"))
        );
        match when {
            When::First => add(&mut self.first, command),
            When::AfterRollout => add(&mut self.leftovers, command),
        }
    }

    pub(super) fn verdict(&self, caution: Caution) -> Result<(), Error> {
        if caution != Caution::Force && !self.refusals.is_empty() {
            let mut message = section("the result would not work", &self.refusals);
            let others: Vec<&str> = self
                .services
                .difference(&self.refused)
                .map(String::as_str)
                .collect();
            if !others.is_empty() {
                message += &format!(
                    "To convert the rest, pass --service {}\n",
                    sanitize(&others.join(","))
                );
            }
            return Err(Error::Local(
                message + "To get the output anyway and finish by hand, pass --force",
            ));
        }
        if caution == Caution::Strict && !self.doubts.is_empty() {
            let message = section("it cannot be told whether the result works", &self.doubts);
            return Err(Error::Local(
                message + "Once you have checked that, pass --strict=false",
            ));
        }
        Ok(())
    }

    pub fn render(&self) -> String {
        let unchanged = ["nothing: certkeel is already there".to_owned()];
        let sections = [
            ("Found", &self.found[..]),
            (
                "Changed",
                if self.changes.is_empty() {
                    &unchanged
                } else {
                    &self.changes[..]
                },
            ),
            ("Notes", &self.remarks),
            ("Warnings", &self.doubts),
            (
                "The output does not work until you mend this",
                &self.refusals,
            ),
            (
                "If the webhook is running already, do this before you apply",
                &self.first,
            ),
            (
                "Once the rollout is over, delete the leftovers",
                &self.leftovers,
            ),
        ];
        sections
            .iter()
            .filter(|(_, lines)| !lines.is_empty())
            .map(|(title, lines)| section(title, lines))
            .collect()
    }
}

pub fn shell_word(text: &str) -> String {
    let is_plain = text
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-.:_/".contains(&byte));
    if is_plain {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

fn add(lines: &mut Vec<String>, line: String) {
    if !lines.contains(&line) {
        lines.push(line);
    }
}

fn section(title: &str, lines: &[String]) -> String {
    format!(
        "{title}:\n{}",
        lines
            .iter()
            .map(|line| format!("  {}\n", sanitize(line)))
            .collect::<String>()
    )
}
