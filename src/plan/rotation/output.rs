//! The result of planning.

use std::time::Duration;

#[cfg(feature = "cli")]
use super::awaited::Stage;
use super::{action::Action, awaited::Awaited, left_alone::LeftAlone};
use crate::{
    model::{problem::Problem, snapshot::ManagedObject},
    pki::Cert,
};

/// What to write now, what to wait for, and what to report.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The writes to make now. At most one is to a Secret, and it comes first.
    pub actions: Vec<Action>,
    /// The objects that need a write, including those whose write has to wait.
    pub wanted: Vec<ManagedObject>,
    /// `None` in the steady state.
    pub awaited: Option<Awaited>,
    /// The CAs that every bundle should hold.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub cas: Vec<Cert>,
    /// The CA among `cas` that the Secret's leaf chains to.
    pub signer: Option<Cert>,
    /// Why a foreign certificate is not adopted. `None` with `--inject-only`, which asks for that.
    pub left_alone: Option<LeftAlone>,
    /// The causes of `Degraded`.
    pub problems: Vec<Problem>,
    /// When to plan again if nothing changes, on the monotonic clock.
    pub next_wake: Duration,
}

impl Plan {
    /// Whether a wait keeps the webhook from the leaf that it should have.
    ///
    /// The wait for an old CA to go does not count, and neither does a scheduled notice period.
    pub fn is_held_up(&self) -> bool {
        let adoption_waits = matches!(
            self.left_alone,
            Some(LeftAlone::OtherPods(_) | LeftAlone::PodsUnknown)
        );
        let rotation_waits = match &self.awaited {
            None | Some(Awaited::Notice(..)) => false,
            Some(awaited) => !awaited.is_only_cleanup(),
        };
        adoption_waits || rotation_waits
    }

    /// How far a rotation has come.
    #[cfg(feature = "cli")]
    pub fn stage(&self) -> Stage {
        self.awaited.as_ref().map_or(Stage::Steady, Awaited::stage)
    }
}
