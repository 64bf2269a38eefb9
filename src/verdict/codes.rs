//! The table that gives each kind of finding its name, its severity and its fix.

use serde::Serialize;

use crate::{
    model::{problem::Cause, report::NotReadyReason},
    settings::WebhookSpec,
    text::sanitize,
};

const KEEP_CRDS: &str =
    "keep the CRDs out of the uninstall, as docs/from-cert-manager.md describes";
const ASK_OTHER_ISSUER: &str = "have its issuer make a new one";

/// A kind of finding. Several kinds may have one name, and then differ in their fix.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub enum Code {
    // A step of a call has failed.
    NoService,
    NoServicePort,
    WrongTargetPort,
    NoReadyEndpoint,
    NoConnection,
    WrongAddress,
    NoHandshake,
    ServedOutOfDate,
    ServedUntrusted,
    ServedUnfit,
    // A step of a call is unknown.
    Unreadable,
    NotDialled,
    NoProxy,
    NoPortForward,
    TestByHand,
    NoEntries,
    // The Secret, a bundle or the workload is not ready.
    NoCertificate,
    KeyMismatch,
    CertificateExpired,
    WrongNames,
    WaitingForOwner,
    NotTrusted,
    MissingTarget,
    RolloutUnfinished,
    /// An object that `Ready` depends on cannot be read.
    Unread(NotReadyReason),
    /// The reason of `Ready`, where the leader gives it or another finding has the details.
    NotReady(NotReadyReason),
    /// A cause of `Degraded`.
    Degraded(Cause),
    // The certificate may not be renewed in time.
    ExpiresSoon,
    IssuerExpiresFirst,
    NotReloaded,
    NotMounted,
    NotVerifying,
    NoController,
    StandingBack,
    CertificateRefused,
    NotIssued,
    NoCertificateObject,
    NoInjectionSource,
    // A mistake in the manifests.
    MissingPermission,
    MountNeverUpdates,
    MountNotOptional,
    BlocksItself,
    BlocksController,
    NoStopDelay,
    TargetNotNamed,
    RivalInjector,
    // What would stop or change if certkeel took cert-manager's place.
    CertificateNotServed,
    IssuerNotServed,
    NeedsCertManager,
    NoCertificateShim,
    ApiServerCaNotInjected,
    InvalidDuration,
    CrdWouldBeDeleted,
    CrdMayBeDeleted,
    RenewalUnchecked,
}

/// From worst to mildest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Severity {
    Error,
    Warning,
    /// The evidence is missing.
    Unknown,
}

/// One row of the table.
pub struct Definition<'a> {
    /// Users' scripts match on it, so it never changes.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub name: &'a str,
    pub severity: Severity,
    /// The reason for which it makes `Ready` false, if it does.
    pub not_ready: Option<NotReadyReason>,
    /// [`FixContext::fill_in`] replaces the words in angle brackets.
    pub fix: &'static str,
}

/// What a fix needs to know of the webhook.
#[derive(Clone, Debug)]
pub struct FixContext {
    pub namespace: String,
    pub service: String,
    pub mode: FixMode,
    /// With `inject-only`, certkeel cannot make a new leaf, whatever the mode.
    pub is_inject_only: bool,
}

/// Where the user changes how the certificate is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FixMode {
    /// In the flags of a sidecar, or the settings of the library.
    Flags,
    /// In the annotations of a labelled Service.
    Annotations,
    /// In the spec of a Certificate.
    Certificate,
    /// In another tool.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    OtherIssuer,
}

impl Code {
    /// Its row of the table.
    pub fn definition(&self) -> Definition<'_> {
        use NotReadyReason::{Bundle, Certificate, Serving, Workload};
        match self {
            Self::NoService => failure(
                "NoService",
                Workload,
                "create the Service, or correct its name and namespace in the entry",
            ),
            Self::NoServicePort => failure(
                "WrongPort",
                Serving,
                "set the entry's service.port to a TCP port of the Service, or add that port",
            ),
            Self::WrongTargetPort => failure(
                "WrongPort",
                Serving,
                "set the Service's targetPort to the port on which the webhook serves TLS",
            ),
            Self::NoReadyEndpoint => failure(
                "NoReadyEndpoint",
                Workload,
                "check that the Service's selector matches the webhook's Pods, and see why they \
                 are not ready: kubectl describe pods -n <namespace>",
            ),
            Self::NoConnection => failure(
                "NoConnection",
                Serving,
                "if it is refused, make the webhook listen on that port on all addresses, as with \
                 ':PORT', or correct the Service's targetPort. If it times out, let the control \
                 plane reach that port through every firewall and NetworkPolicy, and check that the \
                 webhook does not hang",
            ),
            Self::WrongAddress => failure(
                "NoConnection",
                Serving,
                "make the webhook listen on all addresses of both IP families, as with ':PORT'",
            ),
            Self::NoHandshake => failure(
                "NoHandshake",
                Serving,
                "read that Pod's log, and check that the Service's targetPort is its TLS port",
            ),
            Self::ServedOutOfDate => failure(
                "CallsFail",
                Serving,
                "if its Secret has a valid certificate, restart that Pod. Otherwise <renew>",
            ),
            Self::ServedUntrusted => failure(
                "CallsFail",
                Serving,
                "restart that Pod if its Secret has a newer certificate. Otherwise check which \
                 Secret it mounts, or add that certificate's CA to the caBundle",
            ),
            Self::ServedUnfit => failure(
                "CallsFail",
                Serving,
                "check which Secret that Pod mounts. If it is the right one, <renew>, and restart \
                 the Pod",
            ),
            Self::Unreadable | Self::Unread(_) => {
                unknown("run this as a user who may read that; docs/operations.md lists the rights")
            }
            Self::NotDialled => unknown(
                "if a Service of this cluster is behind it, annotate the target with \
                 certkeel.io/service=NAMESPACE/NAME. Otherwise check it with openssl s_client",
            ),
            Self::NoProxy => unknown(
                "if it was forbidden, get the right to pods/proxy and services/proxy in namespace \
                 <namespace>. Otherwise send a request that the webhook is called for, with \
                 --dry-run=server",
            ),
            Self::NoPortForward => unknown(
                "if it was forbidden, get the right to get and create pods/portforward in namespace \
                 <namespace>. Otherwise send a request that the webhook is called for, with \
                 --dry-run=server",
            ),
            Self::TestByHand => unknown(
                "send a request that the webhook is called for, with kubectl's --dry-run=server",
            ),
            Self::NoEntries => Definition {
                name: "NoEntries",
                ..unknown("check the Service's name and namespace in each clientConfig")
            },
            Self::NoCertificate => failure("NoCertificate", Certificate, "<fill>"),
            Self::KeyMismatch => failure("KeyMismatch", Certificate, "<replace>"),
            Self::CertificateExpired => failure("CertificateExpired", Certificate, "<replace>"),
            Self::WrongNames => failure("WrongNames", Certificate, "<replace>"),
            Self::WaitingForOwner => failure(
                Certificate.name(),
                Certificate,
                "once that is done, see certkeel take over: certkeel status --wait --service \
                 <service> -n <namespace>",
            ),
            Self::NotTrusted => failure("NotTrusted", Bundle, "<inject>"),
            Self::MissingTarget => failure(
                Bundle.name(),
                Bundle,
                "create that object with an entry for this Service, or correct its name in \
                 certkeel's flags",
            ),
            Self::RolloutUnfinished => Definition {
                severity: Severity::Warning,
                ..failure(
                    Workload.name(),
                    Workload,
                    "wait for the rollout, or see why it is stuck: kubectl describe pods -n <namespace>",
                )
            },
            Self::NotReady(reason) => failure(
                reason.name(),
                *reason,
                "correct that, and then confirm it: certkeel status --wait --service <service> -n <namespace>",
            ),
            Self::Degraded(cause) => error(cause.name(), fix_for_problem(cause)),
            Self::ExpiresSoon => warning("AtRisk", "<renew>, and see that the Pods load it"),
            Self::IssuerExpiresFirst => warning(
                "AtRisk",
                "renew that CA and issue a new leaf under it before then. The leaf's own renewal \
                 would come too late",
            ),
            Self::NotReloaded => warning(
                "AtRisk",
                "if this lasts over two minutes, restart that Pod, or make the webhook reload its files",
            ),
            Self::NotMounted => warning(
                "AtRisk",
                "mount the Secret in that Pod, or <name the secret>",
            ),
            Self::NotVerifying => warning(
                "AtRisk",
                "remove insecureSkipTLSVerify from the APIService, and give it a caBundle",
            ),
            Self::NoController => warning(
                "NotRenewed",
                "start cert-manager, or certkeel's controller for this namespace: certkeel \
                 manifests --certificates --image IMAGE | kubectl apply -f -",
            ),
            Self::StandingBack => warning(
                "NotRenewed",
                "either start cert-manager, or remove what is left of it so that certkeel takes over",
            ),
            Self::CertificateRefused => warning(
                "NotRenewed",
                "change the Certificate or its Issuer as docs/certificates.md says, or install \
                 cert-manager",
            ),
            Self::NotIssued => warning(
                "NotRenewed",
                "if this lasts, read the Certificate's Events: kubectl describe certificates -n \
                 <namespace>",
            ),
            Self::NoCertificateObject => {
                warning("NotRenewed", "create the Certificate again, or <adopt>")
            }
            Self::NoInjectionSource => warning(
                "NotRenewed",
                "set the annotation to the NAMESPACE/NAME of the webhook's Certificate",
            ),
            Self::CertificateNotServed => error(
                "CertificateNotServed",
                "change what the message names, or keep cert-manager",
            ),
            Self::IssuerNotServed => warning(
                "IssuerNotServed",
                "nothing, if no Certificate needs it. Otherwise keep cert-manager",
            ),
            Self::NeedsCertManager => error(
                "NeedsCertManager",
                "give it a Certificate instead, or keep cert-manager",
            ),
            Self::NoCertificateShim => warning(
                "NeedsCertManager",
                "keep its Certificate in your manifests, and remove the annotation",
            ),
            Self::ApiServerCaNotInjected => warning(
                "NotRenewed",
                "set the caBundle in the target's manifest, and remove the annotation",
            ),
            Self::InvalidDuration => {
                warning("InvalidDuration", "write it in hours, minutes and seconds")
            }
            Self::CrdWouldBeDeleted => error("CrdWouldBeDeleted", KEEP_CRDS),
            Self::CrdMayBeDeleted => warning("CrdMayBeDeleted", KEEP_CRDS),
            Self::RenewalUnchecked => error("NotChecked", "run this as a user who may read it"),
            Self::MissingPermission => error("MissingPermission", "add that rule to its Role"),
            Self::MountNeverUpdates => {
                error("MountNeverUpdates", "mount the whole volume as a directory")
            }
            Self::MountNotOptional => {
                error("MountNotOptional", "set `optional: true` on the volume")
            }
            Self::BlocksItself => error("BlocksItself", "exempt those objects from the webhook"),
            Self::BlocksController => {
                error("BlocksController", "exempt the controller's namespace")
            }
            Self::NoStopDelay => warning(
                "NoStopDelay",
                "add one of a few seconds, so that the Service forgets a Pod before it stops",
            ),
            Self::TargetNotNamed => error("TargetNotNamed", "name it in certkeel's flags"),
            Self::RivalInjector => error("RivalInjector", "remove the annotation"),
        }
    }
}

fn fix_for_problem(cause: &Cause) -> &'static str {
    match cause {
        Cause::TargetBlocked => {
            "exempt certkeel from the policy or webhook that refuses it, before the CA expires"
        }
        Cause::RivalInjector => "take caBundle out of that tool's manifests, or stop the tool",
        Cause::RivalIssuer => "switch that tool off, or <inject only>",
        Cause::PermissionsLost => "<grant>",
        Cause::SecretNotWritable => {
            "delete the Secret if it is immutable, exempt it from the refusal, or upgrade certkeel"
        }
        Cause::InvalidCaSecret => "put a valid CA with its key into that Secret, or <name the ca>",
        Cause::StaleCertificate => {
            "mount the Secret without subPath, and restart the Pod's workload with kubectl rollout \
             restart"
        }
        Cause::ForeignCertificateExpiring => "see why its issuer has not renewed it, or <adopt>",
        Cause::ForeignSecret => "put a valid pair into the Secret, empty it, or <adopt>",
        Cause::LeaseNotRenewed => "<log>",
        Cause::RotationStalled => {
            "renewals go on meanwhile. Follow the rotation: certkeel status --service <service> -n \
             <namespace>"
        }
        Cause::InvalidAnnotation => {
            "correct or remove the annotation: kubectl edit service <service> -n <namespace>"
        }
        Cause::SecretUnknown => "name the Secret from which the webhook loads its certificate",
        Cause::ConsentMissing => {
            "first switch off whatever issues into that Secret now, as docs/controller.md says"
        }
        Cause::PodUnreachable => {
            "allow ingress to that port from Pods labelled app.kubernetes.io/name=certkeel-controller"
        }
        Cause::RestartImpossible => {
            "delete its Pods one at a time, and wait for each new one to be ready"
        }
        Cause::RestartDeferred => {
            "restart it at a quiet time, or give it a second replica and a rolling update"
        }
        Cause::RestartFailed => {
            "let certkeel.io/restarted-for stay in the Pod template, and see how the rollout went"
        }
        Cause::OtherWriter => {
            "keep either the Service's label certkeel.io/managed or the Certificate with its inject-ca-from"
        }
        Cause::ServiceUnknown => {
            "annotate the target with certkeel.io/service=NAMESPACE/NAME, or restart the webhook after each renewal yourself"
        }
        Cause::StaleSecretKey => {
            "remove that key from the Secret. A Certificate can ask for it with additionalOutputFormats or \
             keystores.pkcs12"
        }
        Cause::VerificationOff => {
            "remove insecureSkipTLSVerify from the chart or its values, and upgrade"
        }
        Cause::LimitExceeded => "make that object smaller. docs/security.md lists the limits",
        Cause::OtherController => "give the namespace to one controller only, with --namespaces",
        Cause::Unknown(_) => "run the doctor of the release that the webhook runs",
    }
}

/// An error that makes `Ready` false.
fn failure(name: &'static str, reason: NotReadyReason, fix: &'static str) -> Definition<'static> {
    Definition {
        not_ready: Some(reason),
        ..error(name, fix)
    }
}

fn error<'a>(name: &'a str, fix: &'static str) -> Definition<'a> {
    Definition {
        name,
        severity: Severity::Error,
        not_ready: None,
        fix,
    }
}

fn warning(name: &'static str, fix: &'static str) -> Definition<'static> {
    Definition {
        severity: Severity::Warning,
        ..error(name, fix)
    }
}

fn unknown(fix: &'static str) -> Definition<'static> {
    Definition {
        severity: Severity::Unknown,
        ..error("NotChecked", fix)
    }
}

impl FixContext {
    /// The context for a webhook whose settings are certkeel's own.
    pub fn of(spec: &WebhookSpec) -> Self {
        let mode = if spec.owner.certificate().is_some() {
            FixMode::Certificate
        } else if spec.runner.is_controller() {
            FixMode::Annotations
        } else {
            FixMode::Flags
        };
        let service = spec.services().next().map_or("NAME", String::as_str);
        Self {
            namespace: spec.namespace.clone(),
            service: service.to_owned(),
            mode,
            is_inject_only: spec.signer.is_other_issuer(),
        }
    }

    /// The context for a finding whose Service is not known.
    #[cfg(feature = "cli")]
    pub fn without_webhook() -> Self {
        Self {
            namespace: "NAMESPACE".into(),
            service: "NAME".into(),
            mode: FixMode::OtherIssuer,
            is_inject_only: false,
        }
    }

    /// Replaces the words in angle brackets in a fix of the table.
    pub fn fill_in(&self, template: &str) -> String {
        let mut fix = template.to_owned();
        if self.is_inject_only {
            fix = fix.replace("<renew>", ASK_OTHER_ISSUER);
            fix = fix.replace(
                "<adopt>",
                "replace inject-only with adopt, so that certkeel renews it",
            );
        }
        for (placeholder, phrase) in self.mode.phrases() {
            fix = fix.replace(placeholder, phrase);
        }
        fix = fix.replace("<namespace>", &self.namespace);
        sanitize(&fix.replace("<service>", &self.service))
    }
}

impl FixMode {
    /// The parts of a fix that depend on the mode.
    fn phrases(self) -> [(&'static str, &'static str); 10] {
        match self {
            Self::Flags => [
                (
                    "<fill>",
                    "read the log of the certkeel container; with --inject-only, that of the issuer",
                ),
                (
                    "<replace>",
                    "have its issuer replace it, or pass --adopt so that certkeel does",
                ),
                (
                    "<renew>",
                    "get a new leaf: certkeel rotate --service <service> -n <namespace>",
                ),
                (
                    "<inject>",
                    "name that object in certkeel's flags and RBAC. If it is named, see Degraded",
                ),
                ("<adopt>", "pass --adopt so that certkeel replaces it"),
                (
                    "<inject only>",
                    "pass --inject-only to leave the Secret to it",
                ),
                ("<name the secret>", "correct --secret"),
                ("<name the ca>", "correct --ca-secret"),
                (
                    "<grant>",
                    "run `certkeel inject` on the manifests again, and apply them",
                ),
                (
                    "<log>",
                    "see why no replica runs or leads: kubectl describe pods -n <namespace>",
                ),
            ],
            Self::Annotations => [
                (
                    "<fill>",
                    "read the controller's log; with certkeel.io/inject-only, that of the issuer",
                ),
                (
                    "<replace>",
                    "have its issuer replace it, or annotate the Service with certkeel.io/adopt=true",
                ),
                (
                    "<renew>",
                    "get a new leaf: certkeel rotate --service <service> -n <namespace>",
                ),
                (
                    "<inject>",
                    "the controller adds the CA within seconds. If it does not, see Degraded",
                ),
                (
                    "<adopt>",
                    "annotate the Service with certkeel.io/adopt=true so that certkeel replaces it",
                ),
                (
                    "<inject only>",
                    "annotate the Service with certkeel.io/inject-only=true",
                ),
                (
                    "<name the secret>",
                    "correct the Service's annotation certkeel.io/secret",
                ),
                (
                    "<name the ca>",
                    "correct the Service's annotation certkeel.io/ca-secret",
                ),
                ("<grant>", "apply the output of `certkeel manifests` again"),
                (
                    "<log>",
                    "see why the controller does not run: kubectl get pods -A -l app.kubernetes.io/name=certkeel-controller",
                ),
            ],
            Self::Certificate => [
                (
                    "<fill>",
                    "see the Certificate's conditions: kubectl describe certificates -n <namespace>",
                ),
                (
                    "<replace>",
                    "correct the Certificate's spec, and see its conditions: kubectl describe certificates -n <namespace>",
                ),
                (
                    "<renew>",
                    "see the Certificate's spec and conditions: kubectl describe certificates -n <namespace>",
                ),
                (
                    "<inject>",
                    "add cert-manager.io/inject-ca-from to that object, or correct it, so that it names the Certificate",
                ),
                ("<adopt>", "replace the CA in the Issuer's Secret"),
                ("<inject only>", "give the Certificate another secretName"),
                ("<name the secret>", "correct the Certificate's secretName"),
                ("<name the ca>", "correct the Issuer's spec.ca.secretName"),
                (
                    "<grant>",
                    "apply the output of `certkeel manifests --certificates` again",
                ),
                (
                    "<log>",
                    "see why the controller does not run: kubectl get pods -A -l app.kubernetes.io/name=certkeel-controller",
                ),
            ],
            Self::OtherIssuer => [
                (
                    "<fill>",
                    "have its issuer fill the Secret, or name the right one with --secret. If it has no \
                     issuer, certkeel's controller can be one: kubectl label service <service> -n \
                     <namespace> certkeel.io/managed=true",
                ),
                (
                    "<replace>",
                    "have its issuer replace it, or name the right Secret with --secret",
                ),
                ("<renew>", ASK_OTHER_ISSUER),
                ("<inject>", "put the issuer's CA into that caBundle"),
                (
                    "<adopt>",
                    "hand the webhook to certkeel, as docs/controller.md says",
                ),
                ("<inject only>", "let it keep the Secret"),
                ("<name the secret>", "name the right one with --secret"),
                ("<name the ca>", "correct the issuer's settings"),
                ("<grant>", "grant that rule"),
                (
                    "<log>",
                    "install the controller: certkeel manifests --image IMAGE | kubectl apply -f -",
                ),
            ],
        }
    }
}
