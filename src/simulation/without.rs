//! The rules that a test can switch off, to show that the checks can fail.

/// The rule that is switched off. The quoted names are those in `docs/rules.md`.
///
/// The real code has no such switches. The model withholds from it what the rule relies on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Without {
    /// Every rule is on.
    Nothing,
    /// "Trust first": the leader is told that API servers need no time.
    Settling,
    /// "Retire last": the leader is told that every Pod serves the Secret's leaf.
    Reports,
    /// Half of "Confirm before writing": reads are answered from the watches.
    LiveReads,
    /// All of "Confirm before writing": no live reads, and no conditions on writes.
    Conditions,
    /// Part of "Retire last": only the Pods that the Service selects count.
    Outsiders,
    /// Part of "Retire last": a Pod that is stuck Terminating might serve anything.
    Deadlines,
    /// Part of "Retire last": a report from before a restore is believed, and replicas forget their
    /// CAs.
    FreshReports,
    /// Part of "Blocked targets": a target that cannot be read is asked for again and again.
    Unreadable,
    /// "Serve every revision": the leader knows only the names that it needs itself.
    Needs,
    /// Part of "Report what is served": one handshake stands for the whole Pod.
    WholePod,
    /// Part of "Report what is served": a report does not say that it covers only some workers.
    PartialReports,
    /// "Take over the Lease": the Lease stays with its holder.
    Seizing,
    /// "Wake the kubelet": an annotation does not make the kubelet sync.
    Waking,
}
