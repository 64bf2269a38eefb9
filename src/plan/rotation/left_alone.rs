//! The reasons for which a foreign certificate is not adopted.

use crate::{
    settings::{WebhookSpec, flags},
    text::list_first_few,
};

/// Why a foreign certificate is not adopted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LeftAlone {
    /// `--adopt` is not set.
    NotAsked,
    /// Its issuer wrote the Secret again right after an adoption. Adoption resumes after a pause.
    Rewritten,
    /// It replaced a leaf of ours, and only one adoption is allowed.
    Overwritten,
    /// cert-manager replaced a leaf of ours, so it runs although nothing else shows that.
    CertManager,
    /// The Pods cannot be listed.
    PodsUnknown,
    /// These Pods do not run certkeel, and so may run a rotator.
    OtherPods(Vec<String>),
}

impl LeftAlone {
    /// The message for the user, with the way out.
    pub fn explain(&self, spec: &WebhookSpec) -> String {
        let secret = &spec.secret;
        let why = match self {
            Self::NotAsked => format!(
                "set {} to take it over, or {} to leave it",
                spec.setting(flags::ADOPT.name),
                spec.setting(flags::INJECT_ONLY.name)
            ),
            Self::Rewritten => {
                "it was replaced right after adoption: stop the tool that writes it".into()
            }
            Self::Overwritten => "stop the tool that replaced certkeel's, then remove the \
                                  Secret's annotation certkeel.io/leaf"
                .into(),
            Self::CertManager => "cert-manager wrote it: uninstall that, then remove the Secret's annotation certkeel.io/leaf".into(),
            Self::PodsUnknown => "adoption waits until the Pods can be listed".into(),
            Self::OtherPods(pods) => {
                let pods = list_first_few(pods);
                format!("adoption waits for Pods that do not run certkeel: {pods}")
            }
        };
        format!("Secret {secret} holds a certificate that certkeel did not issue; {why}")
    }
}
