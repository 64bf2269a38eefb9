//! The three choices that make up the mode in which certkeel keeps a Secret: who owns the Secret,
//! who signs its leaf, and who delivers that leaf to the Pods.
//!
//! Decisions do not look at these. They read the `Rules` that follow from them.

use std::sync::Arc;

use super::{certificate::CertificateSpec, flag::Flags, flags};
use crate::error::Error;

/// The object that a serving Secret is kept for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    /// The webhook's Service, by name.
    Service(String),
    /// A Certificate of cert-manager's API. Its spec decides every field of the leaf.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Certificate(Arc<CertificateSpec>),
}

/// Who signs the leaf.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signer {
    /// A CA that certkeel creates and keeps in the CA Secret.
    OwnCa {
        /// Whether certkeel takes over a certificate that another tool left in the Secret.
        adopt: bool,
    },
    /// The CA in the Secret of this name, from `--ca-secret` or from a `ca` Issuer.
    UserCa(String),
    /// The leaf is a root CA and signs itself. This is a `selfSigned` Certificate with `isCA`.
    Itself,
    /// Another tool writes the Secret, as `--inject-only` says.
    OtherIssuer,
    /// Another tool writes both the Secret and the bundles. The controller only assists it.
    Unmanaged,
}

/// Who delivers the leaf to the Pods and checks what they serve.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Runner {
    /// A sidecar or the library, inside each of the webhook's Pods.
    Replica,
    /// Nobody: `certkeel ensure` fills the Secret and the bundles once, and exits.
    Ensure,
    /// The controller, from outside the Pods. It is installed in the namespace of this name.
    Controller(String),
}

/// The flags that choose the [`Signer`], as they were given. They exclude each other.
#[derive(Clone, Debug, Default)]
pub struct SignerFlags {
    /// `--adopt`.
    pub adopt: bool,
    /// `--inject-only`.
    pub inject_only: bool,
    /// `--ca-secret`.
    pub ca_secret: Option<String>,
}

impl Owner {
    /// The name of the Service or of the Certificate.
    pub fn name(&self) -> &str {
        match self {
            Self::Service(name) => name,
            Self::Certificate(certificate) => &certificate.name,
        }
    }

    /// The Certificate, if the owner is one.
    pub fn certificate(&self) -> Option<&CertificateSpec> {
        match self {
            Self::Service(_) => None,
            Self::Certificate(certificate) => Some(certificate),
        }
    }
}

impl Signer {
    /// The name of the Secret that holds the user's CA, if that signs.
    pub fn user_ca_secret(&self) -> Option<&String> {
        match self {
            Self::UserCa(name) => Some(name),
            Self::OwnCa { .. } | Self::Itself | Self::OtherIssuer | Self::Unmanaged => None,
        }
    }

    /// Whether another tool writes the Secret.
    pub fn is_other_issuer(&self) -> bool {
        matches!(self, Self::OtherIssuer | Self::Unmanaged)
    }

    /// The flags that choose this signer.
    pub fn flags(&self) -> SignerFlags {
        SignerFlags {
            adopt: *self == Self::OwnCa { adopt: true },
            inject_only: self.is_other_issuer(),
            ca_secret: self.user_ca_secret().cloned(),
        }
    }
}

impl Runner {
    /// Whether this is the controller.
    pub fn is_controller(&self) -> bool {
        matches!(self, Self::Controller(_))
    }
}

impl SignerFlags {
    /// Picks the three flags out of `given`.
    pub fn read(given: &Flags) -> Result<Self, Error> {
        Ok(Self {
            adopt: flags::ADOPT.read(given)?,
            inject_only: flags::INJECT_ONLY.read(given)?,
            ca_secret: flags::CA_SECRET.read(given)?,
        })
    }

    /// Adds the three flags to `all`.
    pub fn write(&self, all: &mut Flags) {
        flags::ADOPT.write(all, &self.adopt);
        flags::INJECT_ONLY.write(all, &self.inject_only);
        flags::CA_SECRET.write(all, self.ca_secret.as_ref());
    }

    /// The signer that the flags choose, or an error if more than one of them is set.
    pub fn signer(&self) -> Result<Signer, Error> {
        let mut set_flags = Vec::new();
        let mut signer = Signer::OwnCa { adopt: self.adopt };
        if self.adopt {
            set_flags.push("--adopt");
        }
        if self.inject_only {
            set_flags.push("--inject-only");
            signer = Signer::OtherIssuer;
        }
        if let Some(name) = &self.ca_secret {
            set_flags.push("--ca-secret");
            signer = Signer::UserCa(name.clone());
        }
        if set_flags.len() > 1 {
            let message = format!("{} exclude each other: keep one", set_flags.join(" and "));
            return Err(Error::Settings(message));
        }
        Ok(signer)
    }
}
