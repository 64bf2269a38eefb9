//! The known programs, as data: how each one is made to serve certkeel's files. Each entry follows its source code.

use crate::{Error, text::sanitize};

pub struct Program {
    /// For `--program`.
    pub name: &'static str,
    /// Ends of its image's name, with `-` for each `/`, since mirrors often flatten them.
    images: &'static [&'static str],
    /// Why it cannot be converted, and what to do instead.
    pub refusal: Option<&'static str>,
    pub reads: Reads,
    /// For each of its containers that uses the Secret.
    pub edits: &'static [Edit],
    /// Its rotator, where that runs in another workload.
    pub helper: Option<Helper>,
    /// Its other parts need the old Secret, so the webhook gets one of its own.
    pub shares_its_secret: bool,
    /// The flags of `run` that it needs.
    pub needs: &'static [(&'static str, &'static str)],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reads {
    /// The Secret that its manifests mount.
    Mount,
    /// The files that `--tls-cert-file` and `--tls-private-key-file` name.
    Flags,
    /// The Secret that this flag names, from the API server, and only at its start.
    Api(&'static str),
}

pub enum Edit {
    Flag(&'static str),
    /// Those that start like this.
    DropFlags(&'static str),
    /// Sets `enable: false` in this section of its configuration file.
    Disable(&'static str),
    /// Mounts the Secret here too, unless another one is.
    MountAlso(&'static str),
    /// Points the variable at the Secret's mount, where the pair then needs these file names.
    Directory {
        variable: &'static str,
        cert: &'static str,
        key: &'static str,
    },
}

pub enum Helper {
    /// The workload with this argument does nothing else, and goes.
    Remove(&'static str),
    /// The container with the argument `on` gets `flag`, which it knows from that release on.
    Narrow {
        on: &'static str,
        flag: &'static str,
        since: [u32; 2],
    },
}

/// Any program that serves the files that it is given, and makes none.
const PLAIN: Program = Program {
    name: "plain",
    images: &[],
    refusal: None,
    reads: Reads::Mount,
    edits: &[],
    helper: None,
    shares_its_secret: false,
    needs: &[],
};

const KEDA_ROTATES: &str = "--enable-cert-rotation=true";

static PROGRAMS: [Program; 18] = [
    PLAIN,
    Program {
        name: "cert-manager",
        images: &["cert-manager-webhook"],
        reads: Reads::Flags,
        edits: &[Edit::DropFlags("--dynamic-serving-")],
        ..PLAIN
    },
    Program {
        name: "cloudnative-pg",
        images: &["cloudnative-pg"],
        // It then believes that OLM looks after the certificate.
        edits: &[Edit::Directory {
            variable: "WEBHOOK_CERT_DIR",
            cert: "apiserver.crt",
            key: "apiserver.key",
        }],
        ..PLAIN
    },
    Program {
        name: "eck",
        images: &["eck-operator"],
        edits: &[Edit::Flag("--manage-webhook-certs=false")],
        ..PLAIN
    },
    Program {
        name: "envoy-gateway",
        images: &["envoyproxy-gateway"],
        refusal: Some(
            "its Secret also carries mTLS to the proxies, which a leaf from another CA would cut off. Keep its certgen \
             Job, or issue all of its Secrets from one CA with Certificates and `certkeel controller --certificates`",
        ),
        ..PLAIN
    },
    Program {
        name: "external-secrets",
        images: &["external-secrets"],
        helper: Some(Helper::Remove("certcontroller")),
        // It exits when the leaf or its CA has under 90 days left.
        needs: &[("cert-lifetime", "365d")],
        ..PLAIN
    },
    Program {
        name: "gatekeeper",
        images: &["gatekeeper"],
        edits: &[Edit::Flag("--disable-cert-rotation")],
        needs: &[("client-auth", "true")],
        ..PLAIN
    },
    Program {
        name: "istiod",
        images: &[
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
        images: &["jobset"],
        edits: &[Edit::Disable("internalCertManagement")],
        ..PLAIN
    },
    Program {
        name: "keda-admission",
        images: &["keda-admission-webhooks"],
        helper: Some(Helper::Narrow {
            on: KEDA_ROTATES,
            flag: "--enable-webhook-patching=false",
            since: [2, 17],
        }),
        shares_its_secret: true,
        ..PLAIN
    },
    Program {
        name: "keda-metrics",
        images: &["keda-metrics-apiserver"],
        reads: Reads::Flags,
        helper: Some(Helper::Narrow {
            on: KEDA_ROTATES,
            flag: "--enable-apiservice-patching=false",
            since: [2, 20],
        }),
        shares_its_secret: true,
        ..PLAIN
    },
    Program {
        name: "kueue",
        images: &["kueue"],
        // With its rotator off, it exits unless the metrics and the visibility API have files too.
        edits: &[
            Edit::Disable("internalCertManagement"),
            Edit::MountAlso("/etc/kueue/metrics/certs"),
            Edit::MountAlso("/visibility"),
        ],
        ..PLAIN
    },
    Program {
        name: "kyverno",
        images: &["kyverno", "kyverno-cleanup-controller"],
        refusal: Some(
            "it makes its webhook configurations at run time, with bundles of its own. Set the chart values \
             admissionController.certManager.enabled and cleanupController.certManager.enabled, and use \
             `certkeel controller --certificates`",
        ),
        ..PLAIN
    },
    Program {
        name: "lws",
        images: &["lws"],
        edits: &[Edit::Disable("internalCertManagement")],
        ..PLAIN
    },
    Program {
        name: "metallb",
        images: &["metallb-controller"],
        edits: &[Edit::Flag("--disable-cert-rotation")],
        ..PLAIN
    },
    Program {
        name: "metrics-server",
        images: &["metrics-server"],
        reads: Reads::Flags,
        ..PLAIN
    },
    Program {
        name: "openkruise",
        images: &["kruise-manager"],
        refusal: Some(
            "it writes its own bundles, or with EnableExternalCerts demands that they equal its ca.crt byte for byte, \
             which no staged rotation can keep. Leave it to its own rotator",
        ),
        ..PLAIN
    },
    Program {
        name: "spark-operator",
        images: &["spark-operator-controller", "spark-operator"],
        reads: Reads::Api("webhook-secret-name"),
        // That only makes it read tls.crt and tls.key, and leave the bundles alone.
        edits: &[Edit::Flag("--enable-cert-manager=true")],
        needs: &[("key-type", "rsa-2048"), ("key-encoding", "pkcs1")],
        ..PLAIN
    },
];

impl Program {
    pub fn named(name: &str) -> Result<&'static Self, Error> {
        let unknown = || {
            Error::flag(
                "program",
                name,
                &format!("use one of: {}", sanitize(&Self::names())),
            )
        };
        PROGRAMS
            .iter()
            .find(|program| program.name == name)
            .ok_or_else(unknown)
    }

    pub fn of_image(image: &str) -> Option<&'static Self> {
        let flat = format!("-{}", repository(image).replace(['/', '_', '.'], "-"));
        PROGRAMS.iter().find(|program| {
            program
                .images
                .iter()
                .any(|end| flat.ends_with(&format!("-{end}")))
        })
    }

    pub fn is_plain(&self) -> bool {
        self.name == PLAIN.name
    }

    fn names() -> String {
        PROGRAMS
            .iter()
            .map(|program| program.name)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

/// Without its tag and its digest.
pub fn repository(image: &str) -> &str {
    split(image).0
}

/// The first two numbers of its tag.
pub fn release_of(image: &str) -> Option<[u32; 2]> {
    let mut numbers = split(image)
        .1
        .trim_start_matches('v')
        .split('.')
        .map(str::parse);
    Some([numbers.next()?.ok()?, numbers.next()?.ok()?])
}

fn split(image: &str) -> (&str, &str) {
    let tagged = image.split('@').next().unwrap_or_default();
    tagged
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .unwrap_or((tagged, ""))
}
