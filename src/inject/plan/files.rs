//! Checks for files that the program reads beside its pair, and that the old issuer has provided.

use serde_json::Value;

use crate::{
    inject::{
        conversion::ConversionPlan,
        issuers::{cert_manager, certificate_flags::HOW_TO_KEEP_OTHER_FILES},
        manifests::Manifests,
        notes::Notes,
        setup::CurrentIssuer,
    },
    model::json::{
        Json,
        tls_files::{self, Mount},
    },
};

const KEYSTORE_ENDINGS: [&str; 3] = [".p12", ".pfx", ".jks"];
/// A flag with any other word in its name, such as `--etcd-ca-file`, is about another party's CA.
const WORDS_OF_OWN_CA: [&str; 9] = [
    "ca",
    "cert",
    "certificate",
    "tls",
    "webhook",
    "root",
    "file",
    "path",
    "dir",
];

/// A known program is left out, since its entry in the table says what it needs.
pub fn check(manifests: &Manifests<'_>, plan: &ConversionPlan, notes: &mut Notes) {
    let setup = &plan.setup;
    let Some(mount) = &setup.mount else {
        return;
    };
    if setup.program.is_some_and(|program| !program.is_plain()) {
        return;
    }
    let workload = setup.webhook.first_workload();
    let container = workload.container(manifests);
    let name = container["name"].text();

    let keys = &plan.spec.keys;
    let is_written = |key: &String| [&keys.cert, &keys.key, &keys.ca].contains(&key);
    if let Some(key) = keys_read(container, mount)
        .iter()
        .find(|key| !is_written(key))
    {
        let secret = &mount.secret;
        notes.refuse(format!(
            "container {name} reads {key} from Secret {secret}, and certkeel would not write that. {HOW_TO_KEEP_OTHER_FILES}"
        ));
    }

    // A self-signed certificate is its own CA, but certkeel's leaf is not.
    if let Some(path) = path_of_own_ca(container, mount)
        && path.rsplit('/').next() == Some(keys.cert.as_str())
    {
        notes.warn(format!(
            "container {name} reads its own certificate as a CA, at {path}, and certkeel's is not self-signed: point that flag at the key {}, and add that key to the volume's items if it has any",
            keys.ca
        ));
    }

    for other in workload.secret_mounts(manifests) {
        if other.secret != mount.secret && seems_to_hold_own_ca(manifests, plan, mount, &other) {
            notes.warn(format!(
                "container {name} seems to read a CA from Secret {}, which certkeel does not write. If that is the CA of its own certificate, stop mounting that Secret, and have it read the key {} from volume {}, whose items must then include that key",
                other.secret, keys.ca, mount.volume
            ));
        }
    }
}

/// Whether the mount `other` seems to hold the CA of the certificate in the mount `serving`.
fn seems_to_hold_own_ca(
    manifests: &Manifests<'_>,
    plan: &ConversionPlan,
    serving: &Mount,
    other: &Mount,
) -> bool {
    let setup = &plan.setup;
    if let CurrentIssuer::CertManager(index) = setup.issuer {
        let signer = cert_manager::ca_secret_of(manifests, &plan.spec.namespace, &manifests[index]);
        if signer == Some(&other.secret) {
            return true;
        }
    }
    // As with `hook-ca` beside `hook-tls`.
    let stem = other.secret.strip_suffix("-ca");
    let has_matching_name = stem.is_some_and(|stem| serving.secret.starts_with(stem));
    let container = setup.webhook.first_workload().container(manifests);
    may_be_from_old_issuer(manifests, plan, &other.secret)
        && (has_matching_name || path_of_own_ca(container, other).is_some())
}

/// cert-manager writes only the Secrets of Certificates. Any other issuer may write any Secret.
fn may_be_from_old_issuer(manifests: &Manifests<'_>, plan: &ConversionPlan, secret: &str) -> bool {
    !plan.setup.issuer.keeps_writing()
        || cert_manager::find_certificate(manifests, &plan.spec.namespace, secret).is_some()
}

/// The keys that the volume lists, or else the keystores that flags name.
fn keys_read(container: &Value, mount: &Mount) -> Vec<String> {
    if !mount.items.is_empty() {
        return mount
            .items
            .iter()
            .map(|item| item["key"].text().to_owned())
            .collect();
    }
    let is_keystore = |path: &str| KEYSTORE_ENDINGS.iter().any(|ending| path.ends_with(ending));
    tls_files::named_paths(container)
        .iter()
        .filter(|(_, path)| mount.holds(path) && is_keystore(path))
        .filter_map(|(_, path)| path.rsplit('/').next().map(String::from))
        .collect()
}

/// A path in `mount` that a flag or variable seems to give for the program's own CA.
fn path_of_own_ca(container: &Value, mount: &Mount) -> Option<String> {
    let is_for_own_ca = |name: &str| {
        let words: Vec<&str> = name.split(['-', '_', '.']).collect();
        words.contains(&"ca") && words.iter().all(|word| WORDS_OF_OWN_CA.contains(word))
    };
    let mut paths = tls_files::named_paths(container).into_iter();
    let (_, path) = paths.find(|(name, path)| is_for_own_ca(name) && mount.holds(path))?;
    Some(path)
}
