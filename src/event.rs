//! The events that a library user can subscribe to.

/// Something that this replica did or noticed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// One line for people. Its wording may change.
    pub message: String,
}

/// The kinds of [`Event`].
///
/// Every replica emits [`CertificateLoaded`](Self::CertificateLoaded). The leader also emits an
/// event for each thing that it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// This replica started to use a certificate.
    CertificateLoaded,
    /// An empty Secret got a certificate.
    CertificateIssued,
    /// The certificate in the Secret was replaced.
    CertificateRotated,
    /// A new CA was stored.
    CaRotationStarted,
    /// The old CA has left every bundle.
    CaRotationCompleted,
    /// A CA that someone took out of a bundle was put back.
    CaBundleRepaired,
    /// This replica became the leader.
    LeaderElected,
    /// The `Ready` condition became true.
    Ready,
    /// The `Ready` condition became false.
    NotReady,
    /// A cause of the `Degraded` condition appeared.
    Degraded,
    /// A workload was rolled, because its Pods did not reload.
    WorkloadRestarted,
}

impl EventKind {
    /// The `reason` field of the Kubernetes Event.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::CertificateLoaded => "CertificateLoaded",
            Self::CertificateIssued => "CertificateIssued",
            Self::CertificateRotated => "CertificateRotated",
            Self::CaRotationStarted => "CaRotationStarted",
            Self::CaRotationCompleted => "CaRotationCompleted",
            Self::CaBundleRepaired => "CaBundleRepaired",
            Self::LeaderElected => "LeaderElected",
            Self::Ready => "Ready",
            Self::NotReady => "NotReady",
            Self::Degraded => "Degraded",
            Self::WorkloadRestarted => "WorkloadRestarted",
        }
    }
}
