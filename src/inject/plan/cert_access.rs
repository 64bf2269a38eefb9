//! Decides how the certificate gets into the webhook's container.
//!
//! A program that would never serve certkeel's certificate is refused, because its callers would
//! then trust a CA that it does not use.

use serde_json::Value;

use crate::{
    inject::{
        cert_location::{CertLocation, DEFAULT_DIRECTORY, serves_from},
        conversion::CertAccess,
        manifests::{Manifests, kind_and_name},
        notes::Notes,
        options::Options,
        programs::{Program, ReadsFrom},
        references,
        setup::{CurrentIssuer, CurrentSetup},
    },
    model::json::{
        Json, pod,
        tls_files::{self, Mount},
    },
    settings::flags,
};

/// Where the files are mounted for a program that can be told where they are.
const CERTKEEL_DIRECTORY: &str = "/var/run/certkeel";
const HOW_TO_POINT_AT_FILES: &str = "Mount a Secret and point its flags at the files, or name the directory that it only reads with --cert-dir";

/// Words in a Secret's name or mount path which suggest that it is no serving certificate.
const OTHER_PURPOSES: [&str; 7] = ["ca", "client", "trust", "trusted", "metrics", "etcd", "db"];
/// Parts of a directory's name which suggest that it holds only certificates.
const CERTIFICATE_HINTS: [&str; 4] = ["cert", "tls", "ssl", "pki"];

/// Picks the way, and notes any doubt that the program will serve the certificate.
pub fn decide(
    manifests: &Manifests<'_>,
    setup: &CurrentSetup,
    options: &Options,
    notes: &mut Notes,
) -> CertAccess {
    let sidecar_flags = setup.sidecar_flags.as_ref();
    let sidecar_has_front =
        sidecar_flags.is_some_and(|sidecar| sidecar.contains(flags::LISTEN.name));
    if options.has_front() || sidecar_has_front {
        return CertAccess::Front;
    }

    let keeps_old_mount = setup.program_shares_secret() && sidecar_flags.is_none();
    match setup.program.map(|program| program.reads) {
        Some(ReadsFrom::Api(_)) => return CertAccess::FromApi,
        Some(ReadsFrom::Flags | ReadsFrom::Variables { .. })
            if setup.mount.is_none() || keeps_old_mount =>
        {
            return CertAccess::AddMountAndFlags(CERTKEEL_DIRECTORY.into());
        }
        _ => {}
    }

    let workload = setup.webhook.first_workload();
    let container = workload.container(manifests);
    if let Some(mount) = &setup.mount {
        if setup.is_secret_guessed && setup.program.is_none() && !serves_from(container, mount) {
            check_guessed_mount(setup, container, mount, notes);
        }
        check_all_workloads_mount(manifests, setup, &mount.secret, notes);
        return CertAccess::Mounted;
    }
    match &options.cert_dir {
        Some(directory) => CertAccess::AddMount(directory.trim_end_matches('/').into()),
        None => decide_without_mount(workload.pod_spec(manifests), container, setup, notes),
    }
}

/// Checks a Secret that was picked by its name alone.
fn check_guessed_mount(setup: &CurrentSetup, container: &Value, mount: &Mount, notes: &mut Notes) {
    let name = container["name"].text();
    let secret = &mount.secret;
    let has_other_purpose = [secret, &mount.path]
        .into_iter()
        .flat_map(|text| text.split(['-', '_', '.', '/']))
        .any(|word| OTHER_PURPOSES.contains(&word));
    let is_named_by_flag = tls_files::named_paths(container)
        .iter()
        .any(|(_, path)| mount.holds(path));

    if setup.webhook.is_insecure && !is_named_by_flag {
        notes.refuse(format!(
            "nothing verifies container {name} today, and no flag has it serve Secret {secret}. If it does, pass --secret {secret}"
        ));
    } else if has_other_purpose {
        notes.refuse(format!(
            "Secret {secret} does not look like a serving certificate. If it is one, pass --secret {secret}; if not, name another"
        ));
    } else if !is_named_by_flag && let Some(location) = CertLocation::of(container) {
        let directory = location.directory;
        notes.warn(format!(
            "container {name} looks in {directory}, and Secret {secret} is elsewhere. If it serves that, pass --secret {secret}"
        ));
    }
}

fn check_all_workloads_mount(
    manifests: &Manifests<'_>,
    setup: &CurrentSetup,
    secret: &str,
    notes: &mut Notes,
) {
    for workload in &setup.webhook.workloads {
        let mounts = workload.secret_mounts(manifests);
        if mounts.iter().all(|mount| mount.secret != secret) {
            let name = kind_and_name(&manifests[workload.index]);
            notes.refuse(format!(
                "it also selects {name}, which does not mount Secret {secret}: mount it there too, or narrow the selector"
            ));
        }
    }
}

/// Decides for a container that mounts no certificate, when the user has named no directory.
fn decide_without_mount(
    pod_spec: &Value,
    container: &Value,
    setup: &CurrentSetup,
    notes: &mut Notes,
) -> CertAccess {
    let name = container["name"].text();
    if let Some(secret) = &setup.secret
        && references::names_secret(container, secret)
    {
        if setup.program.is_none() {
            notes.warn(format!(
                "container {name} seems to read Secret {secret} from the API server: check that it never writes it"
            ));
        }
        return CertAccess::FromApi;
    }

    let Some(location) = CertLocation::of(container) else {
        if has_certificate_already(setup) {
            notes.refuse(format!(
                "container {name} mounts no certificate, and gets one in some other way. {HOW_TO_POINT_AT_FILES}"
            ));
        } else {
            notes.warn(format!(
                "container {name} mounts no certificate. If it does not read {DEFAULT_DIRECTORY}, pass --cert-dir"
            ));
        }
        return CertAccess::AddMount(DEFAULT_DIRECTORY.into());
    };

    let directory = &location.directory;
    if !is_safe_to_cover(directory) {
        notes.refuse(format!(
            "container {name} has its certificate in {directory}, which a read-only volume must not cover. {HOW_TO_POINT_AT_FILES}"
        ));
        return CertAccess::AddMount(DEFAULT_DIRECTORY.into());
    }
    if !setup.program.is_some_and(Program::is_plain) {
        check_only_reads(pod_spec, container, &location, setup, notes);
    }
    CertAccess::AddMount(location.directory)
}

/// Whether the manifests show that the webhook serves some certificate as they are.
fn has_certificate_already(setup: &CurrentSetup) -> bool {
    let has_issuer = !matches!(
        setup.issuer,
        CurrentIssuer::Unknown | CurrentIssuer::Certkeel
    );
    setup.webhook.is_insecure || setup.webhook.has_bundle || has_issuer
}

/// Whether a volume at this directory would hide nothing but the webhook's certificate.
fn is_safe_to_cover(directory: &str) -> bool {
    let base_name = directory
        .rsplit('/')
        .next()
        .unwrap_or_default()
        .to_lowercase();
    let is_for_certificates = CERTIFICATE_HINTS
        .iter()
        .any(|hint| base_name.contains(hint));
    is_for_certificates && !directory.starts_with("/etc/ssl")
}

/// Checks that the program does not write to the directory, which is about to become read-only.
fn check_only_reads(
    pod_spec: &Value,
    container: &Value,
    location: &CertLocation,
    setup: &CurrentSetup,
    notes: &mut Notes,
) {
    let name = container["name"].text();
    let directory = &location.directory;
    let volume_mount = volume_mount_over(container, directory);
    let is_scratch_space = volume_mount.is_some_and(|mount| {
        mount["readOnly"] != true && !is_mounted_by_another(pod_spec, container, &mount["name"])
    });

    if is_scratch_space || (has_certificate_already(setup) && !location.names_file) {
        notes.refuse(format!(
            "container {name} seems to write its own certificate to {directory}. {HOW_TO_POINT_AT_FILES}"
        ));
    } else if volume_mount.is_some() || !location.names_file {
        notes.warn(format!(
            "container {name} must only read {directory}, which becomes read-only. If so, pass --cert-dir {directory}"
        ));
    }
}

/// Returns the container's first volume mount that is at or above the directory.
fn volume_mount_over<'a>(container: &'a Value, directory: &str) -> Option<&'a Value> {
    let directory = format!("{directory}/");
    container["volumeMounts"].items().iter().find(|mount| {
        let path = mount["mountPath"].text().trim_end_matches('/');
        directory.starts_with(&format!("{path}/"))
    })
}

/// Another container that mounts the volume may be the one that writes the certificate.
fn is_mounted_by_another(pod_spec: &Value, container: &Value, volume_name: &Value) -> bool {
    pod::containers(pod_spec)
        .filter(|other| other["name"] != container["name"])
        .flat_map(|other| other["volumeMounts"].items())
        .any(|mount| mount["name"] == *volume_name)
}
