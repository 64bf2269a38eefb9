//! One thing that is wrong with a webhook, or that could not be checked.

use std::fmt::Display;

use super::codes::{Code, FixContext, Severity};
use crate::{model::report::NotReadyReason, text::sanitize};

/// The result of one check. The finding of a check that lacks evidence has the severity `Unknown`.
pub type Check = Result<(), Finding>;

/// What is wrong, and with which object. Its [`Code`] gives the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub message: String,
    /// Replaces the table's fix, where that depends on the objects.
    own_fix: Option<String>,
}

impl Finding {
    /// Sanitizes `message`, which may quote text from the cluster.
    pub fn new(code: Code, message: impl Display) -> Self {
        Self {
            severity: code.definition().severity,
            code,
            message: sanitize(&message.to_string()),
            own_fix: None,
        }
    }

    /// Replaces the table's fix.
    #[cfg(feature = "cli")]
    pub fn with_fix(mut self, fix: impl Display) -> Self {
        self.own_fix = Some(sanitize(&fix.to_string()));
        self
    }

    /// Lowers an error to a warning, for a case that may be harmless.
    #[cfg(feature = "cli")]
    pub fn warning_if(mut self, may_be_harmless: bool) -> Self {
        if may_be_harmless {
            self.severity = Severity::Warning;
        }
        self
    }

    /// The name that `doctor` prints.
    #[cfg(feature = "cli")]
    pub fn name(&self) -> &str {
        self.code.definition().name
    }

    /// The reason for which it makes `Ready` false, if it does.
    pub fn not_ready_reason(&self) -> Option<NotReadyReason> {
        self.code.definition().not_ready
    }

    /// What to do about it, or what would settle an unknown.
    pub fn fix(&self, context: &FixContext) -> String {
        match &self.own_fix {
            Some(fix) => fix.clone(),
            None => context.fill_in(self.code.definition().fix),
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// Appends the findings that `all` does not have yet. Entries that call the same Pods share many.
pub fn add_new(all: &mut Vec<Finding>, found: impl IntoIterator<Item = Finding>) {
    for finding in found {
        if !all.contains(&finding) {
            all.push(finding);
        }
    }
}
