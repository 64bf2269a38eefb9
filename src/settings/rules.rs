//! The rules that follow from a webhook's owner, signer and runner.
//!
//! The planners of rotation, delivery and restarts read these, and never ask for the owner or the
//! runner. To add a difference between the modes, add a rule here and read it where it applies.

use super::mode::{Owner, Runner, Signer};
use crate::pki::Profile;

/// How certkeel treats one Secret.
#[derive(Clone, Copy, Debug)]
pub struct Rules<'a> {
    /// What the leaf must look like.
    pub leaf: LeafRule<'a>,
    /// When a foreign certificate in the Secret is taken over.
    pub adoption: Adoption,
    /// When an old CA is removed.
    pub ca_retirement: CaRetirement,
    /// Where the leader stores its report.
    pub report_store: ReportStore,
    /// Who writes the reports on the Pods.
    pub pod_reporter: PodReporter,
    /// Leaves under one CA may verify each other through `ca.crt`, so a new CA waits until those
    /// peers have had time to read it.
    pub waits_for_peers: bool,
    /// `ca.crt` and the bundles hold the root above each signing CA, not the signing CA itself.
    pub bundles_hold_roots: bool,
    /// A foreign leaf that the user's CA has signed is taken as it is, with no CA rotation.
    pub keeps_leaf_of_user_ca: bool,
    /// The planner reports a user's CA that cannot sign. Otherwise the owner's status does.
    pub reports_unusable_user_ca: bool,
    /// Pods of several revisions run side by side, each with flags of its own, and one leaf must
    /// serve them all.
    pub has_revisions: bool,
    /// No startup probe holds a new Pod back, so it may start on the kubelet's older copy of the
    /// Secret.
    pub pods_may_start_stale: bool,
    /// A Pod gets a report only if it mounts the Secret and can be reached over the network.
    pub probes_from_outside: bool,
    /// A workload is restarted only if its calls fail or its chain is about to expire, and with a
    /// pause after every restart. The other tool may replace the leaf as often as it likes.
    pub restarts_only_when_needed: bool,
    /// A Secret that holds data is used only if it allows the Service. Otherwise a user who may
    /// edit a Service could reach other Secrets through the controller.
    pub needs_consent: bool,
    /// The Service becomes the owner of Secrets that were there before it, so that they are
    /// deleted with it.
    pub claims_existing_secrets: bool,
}

/// What the leaf must look like.
#[derive(Clone, Copy, Debug)]
pub enum LeafRule<'a> {
    /// It covers the webhook's names. A change of any other setting waits for the next renewal.
    CoversNames,
    /// It matches this profile in every field, and is replaced as soon as it does not.
    MatchesProfile(&'a Profile),
}

/// When a foreign certificate in the Secret is taken over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adoption {
    /// It is left alone.
    Never,
    /// When every Pod runs certkeel, because the other Pods may still run a rotator.
    WhenEveryPodRunsCertkeel,
    /// At once, but only the first time. A second foreign certificate shows that the old issuer
    /// still runs.
    OnlyOnce,
    /// At once, every time.
    Always,
}

/// When an old CA is removed, unless it expires or is forced out before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaRetirement {
    /// When every Pod has reported that it serves the new leaf.
    AfterPodReports,
    /// When the leaves that it signed have expired. No handshake shows whom a peer still trusts.
    AfterLeavesExpire,
}

/// The object whose annotations hold the leader's report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReportStore {
    /// The webhook's own Lease.
    #[default]
    Lease,
    /// The Service, because the controller has one Lease for all webhooks.
    Service,
    /// The CA Secret, because a Certificate has no Service of its own.
    CaSecret,
    /// The controller's Lease, because nothing of an unmanaged webhook is certkeel's to write. It
    /// holds only the restarts.
    ControllerLease,
}

/// Who writes the reports on the Pods. Each has an annotation of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodReporter {
    /// The replica in that Pod.
    Replica,
    /// The controller, for a labelled Service.
    ControllerForService,
    /// The controller, for a Certificate.
    ControllerForCertificate,
}

impl<'a> Rules<'a> {
    /// The rules of a mode.
    pub fn new(owner: &'a Owner, signer: &Signer, runner: &Runner) -> Self {
        let adopts = *signer == Signer::OwnCa { adopt: true };
        let adoption = match runner {
            _ if !adopts => Adoption::Never,
            Runner::Replica => Adoption::WhenEveryPodRunsCertkeel,
            Runner::Ensure => Adoption::Always,
            Runner::Controller(_) => Adoption::OnlyOnce,
        };
        match (owner, runner) {
            _ if *signer == Signer::Unmanaged => Self::for_unmanaged_webhook(),
            (Owner::Service(_), Runner::Replica | Runner::Ensure) => Self::for_replica(adoption),
            (Owner::Service(_), Runner::Controller(_)) => Self::for_labelled_service(adoption),
            (Owner::Certificate(certificate), _) => Self::for_certificate(&certificate.profile),
        }
    }

    fn for_replica(adoption: Adoption) -> Self {
        Self {
            leaf: LeafRule::CoversNames,
            adoption,
            ca_retirement: CaRetirement::AfterPodReports,
            report_store: ReportStore::Lease,
            pod_reporter: PodReporter::Replica,
            waits_for_peers: false,
            bundles_hold_roots: false,
            keeps_leaf_of_user_ca: false,
            reports_unusable_user_ca: true,
            has_revisions: true,
            pods_may_start_stale: false,
            probes_from_outside: false,
            restarts_only_when_needed: false,
            needs_consent: false,
            claims_existing_secrets: true,
        }
    }

    fn for_labelled_service(adoption: Adoption) -> Self {
        Self {
            report_store: ReportStore::Service,
            pod_reporter: PodReporter::ControllerForService,
            has_revisions: false,
            pods_may_start_stale: true,
            probes_from_outside: true,
            needs_consent: true,
            claims_existing_secrets: false,
            ..Self::for_replica(adoption)
        }
    }

    fn for_unmanaged_webhook() -> Self {
        Self {
            report_store: ReportStore::ControllerLease,
            restarts_only_when_needed: true,
            // The bundle's trust in the pair shows that the Secret is this webhook's.
            needs_consent: false,
            ..Self::for_labelled_service(Adoption::Never)
        }
    }

    fn for_certificate(profile: &'a Profile) -> Self {
        Self {
            leaf: LeafRule::MatchesProfile(profile),
            ca_retirement: CaRetirement::AfterLeavesExpire,
            report_store: ReportStore::CaSecret,
            pod_reporter: PodReporter::ControllerForCertificate,
            waits_for_peers: true,
            bundles_hold_roots: true,
            keeps_leaf_of_user_ca: true,
            reports_unusable_user_ca: false,
            // As with cert-manager, a Certificate may name any Secret of its namespace.
            needs_consent: false,
            // cert-manager may have been installed again since the last adoption.
            ..Self::for_labelled_service(Adoption::Always)
        }
    }
}
