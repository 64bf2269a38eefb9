//! The table of known programs, which says how each is made to serve certkeel's certificate.
//!
//! Each entry follows the program's source code. `apply/known_program.rs` makes the edits.

use crate::{error::Error, text::sanitize};

/// A webhook server that `inject` recognises by its image, or that `--program` names.
pub struct Program {
    /// The value for `--program`.
    pub name: &'static str,
    /// How its image's repository may end, with `-` for each `/`, since mirrors flatten names.
    image_suffixes: &'static [&'static str],
    /// Why it cannot be converted, and what to do instead.
    pub refusal: Option<&'static str>,
    pub reads: ReadsFrom,
    /// The edits for each of its containers that uses the Secret.
    pub edits: &'static [ProgramEdit],
    pub external_rotator: Option<ExternalRotator>,
    /// Whether its other components need the old Secret, so that the webhook gets one of its own.
    pub shares_its_secret: bool,
    /// The flags of `certkeel run` that it needs, as names and values.
    pub run_flags: &'static [(&'static str, &'static str)],
}

/// Where a program reads its certificate from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadsFrom {
    /// The Secret that its manifests mount.
    Mount,
    /// The files that `--tls-cert-file` and `--tls-private-key-file` name.
    Flags,
    /// The files that these environment variables name.
    Variables {
        cert: &'static str,
        key: &'static str,
    },
    /// The Secret that this flag names, which it gets from the API server only when it starts.
    Api(&'static str),
}

/// A change to a program's container or configuration.
pub enum ProgramEdit {
    /// Sets this flag.
    SetFlag(&'static str),
    /// Removes the flags that have this prefix.
    DropFlags(&'static str),
    /// Removes the environment variables that have this prefix.
    DropVariables(&'static str),
    /// Sets `enable: false` in this section of its configuration file.
    DisableSection(&'static str),
    /// Mounts the Secret at this path too, unless a Secret is mounted there.
    MountAlso(&'static str),
    /// Points an environment variable at the Secret's mount, and gives the pair these file names.
    SetDirectoryVariable {
        variable: &'static str,
        cert: &'static str,
        key: &'static str,
    },
}

/// How to stop a rotator that runs in another workload. Its container has the argument `marker`.
pub enum ExternalRotator {
    /// The workload does nothing else, and is removed.
    Remove { marker: &'static str },
    /// The container gets `flag`, which exists from the major and minor version `since` on.
    Narrow {
        marker: &'static str,
        flag: &'static str,
        since: [u32; 2],
    },
}

impl Program {
    /// Looks up the value of `--program`.
    pub fn named(name: &str) -> Result<&'static Self, Error> {
        if let Some(program) = PROGRAMS.iter().find(|program| program.name == name) {
            return Ok(program);
        }
        let names: Vec<&str> = PROGRAMS.iter().map(|program| program.name).collect();
        let fix = format!("use one of: {}", sanitize(&names.join(", ")));
        Err(Error::flag("program", name, &fix))
    }

    /// Recognises a program by its image, in any registry.
    pub fn of_image(image: &str) -> Option<&'static Self> {
        // The leading dashes make a suffix match only whole words.
        let flattened = format!("-{}", image_repository(image).replace(['/', '_', '.'], "-"));
        let is_match = |suffix: &&str| flattened.ends_with(&format!("-{suffix}"));
        PROGRAMS
            .iter()
            .find(|program| program.image_suffixes.iter().any(is_match))
    }

    /// Whether this is `--program plain`, with which the user vouches for an unknown program.
    pub fn is_plain(&self) -> bool {
        self.name == PLAIN.name
    }
}

/// Returns an image's name without its tag and its digest.
pub fn image_repository(image: &str) -> &str {
    let (repository, _) = split_tag(image);
    repository
}

/// Returns the major and minor version in an image's tag.
pub fn image_version(image: &str) -> Option<[u32; 2]> {
    let (_, tag) = split_tag(image);
    let mut numbers = tag.trim_start_matches('v').split('.');
    let major = numbers.next()?.parse().ok()?;
    let minor = numbers.next()?.parse().ok()?;
    Some([major, minor])
}

fn split_tag(image: &str) -> (&str, &str) {
    let without_digest = image.split('@').next().unwrap_or_default();
    match without_digest.rsplit_once(':') {
        // A colon before a slash belongs to the registry's port.
        Some((repository, tag)) if !tag.contains('/') => (repository, tag),
        _ => (without_digest, ""),
    }
}

/// Any program that serves the files that it is given, and makes none.
const PLAIN: Program = Program {
    name: "plain",
    image_suffixes: &[],
    refusal: None,
    reads: ReadsFrom::Mount,
    edits: &[],
    external_rotator: None,
    shares_its_secret: false,
    run_flags: &[],
};

const KEDA_ROTATOR_FLAG: &str = "--enable-cert-rotation=true";

static PROGRAMS: [Program; 22] = [
    PLAIN,
    Program {
        name: "azure-workload-identity",
        image_suffixes: &["azure-workload-identity-webhook"],
        edits: &[ProgramEdit::SetFlag("--disable-cert-rotation")],
        ..PLAIN
    },
    Program {
        name: "cert-manager",
        image_suffixes: &["cert-manager-webhook"],
        reads: ReadsFrom::Flags,
        edits: &[ProgramEdit::DropFlags("--dynamic-serving-")],
        ..PLAIN
    },
    Program {
        name: "cloudnative-pg",
        image_suffixes: &["cloudnative-pg"],
        // With this variable, it assumes that the Operator Lifecycle Manager owns the certificate.
        edits: &[ProgramEdit::SetDirectoryVariable {
            variable: "WEBHOOK_CERT_DIR",
            cert: "apiserver.crt",
            key: "apiserver.key",
        }],
        ..PLAIN
    },
    Program {
        name: "eck",
        image_suffixes: &["eck-operator"],
        edits: &[ProgramEdit::SetFlag("--manage-webhook-certs=false")],
        ..PLAIN
    },
    Program {
        name: "envoy-gateway",
        image_suffixes: &["envoyproxy-gateway"],
        refusal: Some(
            "its Secret also carries mTLS to the proxies, which a leaf from another CA would cut off. Keep its certgen \
             Job, or issue all of its Secrets from one CA with Certificates and `certkeel controller --certificates`",
        ),
        ..PLAIN
    },
    Program {
        name: "external-secrets",
        image_suffixes: &["external-secrets"],
        external_rotator: Some(ExternalRotator::Remove {
            marker: "certcontroller",
        }),
        // It exits when the leaf or its CA has under 90 days left.
        run_flags: &[("cert-lifetime", "365d")],
        ..PLAIN
    },
    Program {
        name: "gatekeeper",
        image_suffixes: &["gatekeeper"],
        edits: &[ProgramEdit::SetFlag("--disable-cert-rotation")],
        run_flags: &[("client-auth", "true")],
        ..PLAIN
    },
    Program {
        name: "istiod",
        image_suffixes: &[
            "istio-pilot",
            "istio-testing-pilot",
            "istio-release-pilot",
            "istio-io-release-pilot",
            "istio-io-testing-pilot",
        ],
        refusal: Some(
            "it is the mesh's own CA, and rewrites its bundles itself. Leave it out of the input",
        ),
        ..PLAIN
    },
    Program {
        name: "jobset",
        image_suffixes: &["jobset"],
        edits: &[ProgramEdit::DisableSection("internalCertManagement")],
        ..PLAIN
    },
    Program {
        name: "keda-admission",
        image_suffixes: &["keda-admission-webhooks"],
        external_rotator: Some(ExternalRotator::Narrow {
            marker: KEDA_ROTATOR_FLAG,
            flag: "--enable-webhook-patching=false",
            since: [2, 17],
        }),
        shares_its_secret: true,
        ..PLAIN
    },
    Program {
        name: "keda-metrics",
        image_suffixes: &["keda-metrics-apiserver"],
        reads: ReadsFrom::Flags,
        external_rotator: Some(ExternalRotator::Narrow {
            marker: KEDA_ROTATOR_FLAG,
            flag: "--enable-apiservice-patching=false",
            since: [2, 20],
        }),
        shares_its_secret: true,
        ..PLAIN
    },
    Program {
        name: "kubeflow-trainer",
        image_suffixes: &["trainer-controller-manager"],
        edits: &[ProgramEdit::DisableSection("certManagement")],
        ..PLAIN
    },
    Program {
        name: "kueue",
        image_suffixes: &["kueue"],
        // With its rotator off, it exits unless the metrics and the visibility API have files too.
        edits: &[
            ProgramEdit::DisableSection("internalCertManagement"),
            ProgramEdit::MountAlso("/etc/kueue/metrics/certs"),
            ProgramEdit::MountAlso("/visibility"),
        ],
        ..PLAIN
    },
    Program {
        name: "kyverno",
        image_suffixes: &["kyverno", "kyverno-cleanup-controller"],
        refusal: Some(
            "it makes its webhook configurations at run time, with bundles of its own. Set the chart values \
             admissionController.certManager.enabled and cleanupController.certManager.enabled, and use \
             `certkeel controller --certificates`",
        ),
        ..PLAIN
    },
    Program {
        name: "lws",
        image_suffixes: &["lws"],
        edits: &[ProgramEdit::DisableSection("internalCertManagement")],
        ..PLAIN
    },
    Program {
        name: "metallb",
        image_suffixes: &["metallb-controller"],
        edits: &[ProgramEdit::SetFlag("--disable-cert-rotation")],
        ..PLAIN
    },
    Program {
        name: "metrics-server",
        image_suffixes: &["metrics-server"],
        reads: ReadsFrom::Flags,
        ..PLAIN
    },
    Program {
        name: "openkruise",
        image_suffixes: &["kruise-manager"],
        refusal: Some(
            "it writes its own bundles, or with EnableExternalCerts demands that they equal its ca.crt byte for byte, \
             which no staged rotation can keep. Leave it to its own rotator, and to `certkeel manifests --unmanaged assist`",
        ),
        ..PLAIN
    },
    Program {
        name: "prometheus-adapter",
        image_suffixes: &["prometheus-adapter"],
        reads: ReadsFrom::Flags,
        ..PLAIN
    },
    Program {
        name: "spark-operator",
        image_suffixes: &["spark-operator-controller", "spark-operator"],
        reads: ReadsFrom::Api("webhook-secret-name"),
        // This flag only makes it read tls.crt and tls.key, and leave the bundles alone.
        edits: &[ProgramEdit::SetFlag("--enable-cert-manager=true")],
        run_flags: &[("key-type", "rsa-2048"), ("key-encoding", "pkcs1")],
        ..PLAIN
    },
    Program {
        name: "vault-injector",
        image_suffixes: &["vault-k8s"],
        // It has flags too, but its chart ends the arguments with a word after which none is read.
        reads: ReadsFrom::Variables {
            cert: "AGENT_INJECT_TLS_CERT_FILE",
            key: "AGENT_INJECT_TLS_KEY_FILE",
        },
        edits: &[ProgramEdit::DropVariables("AGENT_INJECT_TLS_AUTO")],
        ..PLAIN
    },
];
