//! How the certificate gets into the program. A program that is never told to serve it is refused.

use serde_json::Value;

use super::{
    Notes, Options, issuers::Issuer, manifests::Manifests, programs::Reads, references,
    source::Source,
};
use crate::model::json::{Json, pod, tls_files};

/// Where controller-runtime looks by default.
const USUAL_DIRECTORY: &str = "/tmp/k8s-webhook-server/serving-certs";
const OWN_DIRECTORY: &str = "/var/run/certkeel";
const TELL_IT: &str = "Mount a Secret and point its flags at the files, or name the directory that it only reads with --cert-dir";

#[derive(Clone, PartialEq, Eq)]
pub enum Files {
    /// It mounts the Secret already.
    Mounted,
    /// It looks in this directory.
    Add(String),
    /// It gets the files in this directory, and the flags that name them.
    AddAndTell(String),
    /// It reads the Secret from the API server.
    FromApi,
    /// The sidecar ends TLS.
    Front,
}

pub fn decide(
    manifests: &Manifests<'_>,
    source: &Source,
    options: &Options,
    notes: &mut Notes,
) -> Files {
    let workload = &source.webhook.workloads[0];
    let (spec, container) = (
        &workload.pod(manifests)["spec"],
        workload.container(manifests),
    );
    let needs_its_mount = source
        .program
        .is_some_and(|program| program.shares_its_secret)
        && source.present.is_none();
    match (
        source.program.map(|program| program.reads),
        &source.mount,
        &options.cert_dir,
    ) {
        _ if options.has_front()
            || source
                .present
                .as_ref()
                .is_some_and(|flags| flags.contains("listen")) =>
        {
            Files::Front
        }
        (Some(Reads::Api(_)), ..) => Files::FromApi,
        (Some(Reads::Flags), mount, _) if mount.is_none() || needs_its_mount => {
            Files::AddAndTell(OWN_DIRECTORY.into())
        }
        (_, Some(mount), _) => {
            check_mount(source, container, mount, notes);
            check_other_workloads(manifests, source, &mount.secret, notes);
            Files::Mounted
        }
        (_, None, Some(directory)) => Files::Add(directory.trim_end_matches('/').into()),
        (_, None, None) => without_a_mount(spec, container, source, notes),
    }
}

/// Whether the container's flags point into the mount, or it is where most programs look.
pub fn is_served(container: &Value, mount: &tls_files::Mount) -> bool {
    mount.path == USUAL_DIRECTORY
        || named(container).is_some_and(|named| mount.holds(&named.directory))
}

fn check_other_workloads(
    manifests: &Manifests<'_>,
    source: &Source,
    secret: &str,
    notes: &mut Notes,
) {
    for workload in &source.webhook.workloads {
        let mounts = tls_files::mounts(
            &workload.pod(manifests)["spec"],
            workload.container(manifests),
        );
        if mounts.iter().all(|mount| mount.secret != secret) {
            let (kind, name) = (
                manifests[workload.index].kind(),
                manifests[workload.index].name(),
            );
            notes.refuse(format!("it also selects {kind} {name}, which does not mount Secret {secret}: mount it there too, or narrow the selector"));
        }
    }
}

/// For a Secret that was picked by its name alone.
fn check_mount(source: &Source, container: &Value, mount: &tls_files::Mount, notes: &mut Notes) {
    if is_served(container, mount) || source.program.is_some() || !source.is_guess {
        return;
    }
    let mut words = [&mount.secret, &mount.path]
        .into_iter()
        .flat_map(|text| text.split(['-', '_', '.', '/']));
    let is_for_others = words
        .any(|word| ["ca", "client", "trust", "trusted", "metrics", "etcd", "db"].contains(&word));
    let is_told = tls_files::named_paths(container)
        .iter()
        .any(|(_, path)| mount.holds(path));
    let (name, secret) = (container["name"].text(), &mount.secret);
    if source.webhook.is_insecure && !is_told {
        notes.refuse(format!("nothing verifies container {name} today, and no flag has it serve Secret {secret}. If it does, pass --secret {secret}"));
    } else if is_for_others {
        notes.refuse(format!("Secret {secret} does not look like a serving certificate. If it is one, pass --secret {secret}; if not, name another"));
    } else if let Some(Named { directory, .. }) = named(container).filter(|_| !is_told) {
        notes.doubt(format!("container {name} looks in {directory}, and Secret {secret} is elsewhere. If it serves that, pass --secret {secret}"));
    }
}

fn without_a_mount(spec: &Value, container: &Value, source: &Source, notes: &mut Notes) -> Files {
    let (name, webhook) = (container["name"].text(), &source.webhook);
    if let Some(secret) = source
        .secret
        .as_ref()
        .filter(|secret| references::names_secret(container, secret))
    {
        if source.program.is_none() {
            notes.doubt(format!(
                "container {name} seems to read Secret {secret} from the API server: check that it never writes it"
            ));
        }
        return Files::FromApi;
    }
    let has_one_today = webhook.is_insecure
        || webhook.has_bundle
        || !matches!(source.issuer, Issuer::Unknown | Issuer::Certkeel);
    let is_vouched_for = source.program.is_some_and(|program| program.is_plain());
    let Some(Named {
        directory,
        is_by_file,
    }) = named(container)
    else {
        if has_one_today {
            notes.refuse(format!(
                "container {name} mounts no certificate, and gets one in some other way. {TELL_IT}"
            ));
        } else {
            notes.doubt(format!(
                "container {name} mounts no certificate. If it does not read {USUAL_DIRECTORY}, pass --cert-dir"
            ));
        }
        return Files::Add(USUAL_DIRECTORY.into());
    };
    let last = directory
        .rsplit('/')
        .next()
        .unwrap_or_default()
        .to_lowercase();
    if !["cert", "tls", "ssl", "pki"]
        .iter()
        .any(|hint| last.contains(hint))
        || directory.starts_with("/etc/ssl")
    {
        notes.refuse(format!(
            "container {name} has its certificate in {directory}, which a read-only volume must not cover. {TELL_IT}"
        ));
        return Files::Add(USUAL_DIRECTORY.into());
    }
    let mut mounts = container["volumeMounts"].items().iter();
    let own = mounts.find(|mount| {
        format!("{directory}/").starts_with(&format!(
            "{}/",
            mount["mountPath"].text().trim_end_matches('/')
        ))
    });
    let is_filled_by_another = |volume: &Value| {
        let mut others = pod::containers(spec).filter(|other| other["name"] != container["name"]);
        others.any(|other| {
            other["volumeMounts"]
                .items()
                .iter()
                .any(|mount| mount["name"] == *volume)
        })
    };
    let writes_there =
        own.is_some_and(|mount| mount["readOnly"] != true && !is_filled_by_another(&mount["name"]));
    if is_vouched_for {
        return Files::Add(directory);
    }
    if writes_there || has_one_today && !is_by_file {
        notes.refuse(format!(
            "container {name} seems to write its own certificate to {directory}. {TELL_IT}"
        ));
    } else if own.is_some() || !is_by_file {
        notes.doubt(format!(
            "container {name} must only read {directory}, which becomes read-only. If so, pass --cert-dir {directory}"
        ));
    }
    Files::Add(directory)
}

/// Where a container's flags or variables say that its certificate is.
struct Named {
    directory: String,
    /// Programs that make their own certificate take a directory, and those that are given one take the file.
    is_by_file: bool,
}

fn named(container: &Value) -> Option<Named> {
    let is_for_serving = |name: &str| {
        let is_other = name
            .split(['-', '_', '.'])
            .any(|word| ["metrics", "client", "ca", "cacert", "etcd"].contains(&word));
        name.contains("cert") && !is_other && !name.starts_with("ssl_cert")
    };
    let paths = tls_files::named_paths(container)
        .into_iter()
        .filter(|(name, _)| is_for_serving(name));
    let found = paths.filter_map(|(name, path)| {
        let is_by_file =
            name.contains("file") || [".crt", ".pem"].iter().any(|ending| path.ends_with(ending));
        Some(Named {
            directory: if is_by_file {
                path.rsplit_once('/')?.0.into()
            } else {
                path
            },
            is_by_file,
        })
    });
    found.min_by_key(|named| !named.is_by_file)
}
