//! How one webhook's entries are shared with other tasks of the controller, or with the user.
//!
//! Each entry has one writer. Any other task whose leaf the entry's Pods may serve only reads the
//! entry: it checks and restarts those Pods, and waits for the bundle before its new CA signs.

use std::{collections::BTreeSet, sync::Arc};

use super::{entry::Destination, problem::Problem, target::Target};
use crate::{pki::Cert, settings::TargetId};

/// The default is for a webhook that has all of its entries to itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EntryOwnership {
    /// The entries that another task or the user writes.
    pub read_only: BTreeSet<(TargetId, Destination)>,
    /// The CAs that the bundles need besides this webhook's own: those of the Secret that a target
    /// names, and those of the tasks that only read.
    pub other_cas: Vec<Cert>,
    /// Why an entry is not written, or its Pods are not checked.
    pub problems: Vec<Problem>,
}

impl EntryOwnership {
    /// Marks the read-only entries of `target`.
    pub fn mark(&self, id: &TargetId, mut target: Target) -> Target {
        for entry in &mut target.entries {
            if self
                .read_only
                .contains(&(id.clone(), entry.destination.clone()))
            {
                Arc::make_mut(entry).is_read_only = true;
            }
        }
        target
    }

    /// Adds those of `cas` that are new to `other_cas`.
    #[cfg(feature = "cli")]
    pub fn add_cas(&mut self, cas: &[Cert]) {
        for ca in cas {
            if !self.other_cas.contains(ca) {
                self.other_cas.push(ca.clone());
            }
        }
    }

    /// Adds a problem, unless it is there already.
    #[cfg(feature = "cli")]
    pub fn add_problem(&mut self, problem: Problem) {
        if !problem.is_among(&self.problems) {
            self.problems.push(problem);
        }
    }

    /// Adds all that `other` has, for Services that share one leaf.
    #[cfg(feature = "cli")]
    pub fn merge(&mut self, other: &Self) {
        self.read_only.extend(other.read_only.iter().cloned());
        self.add_cas(&other.other_cas);
        self.problems.extend_from_slice(&other.problems);
    }
}
