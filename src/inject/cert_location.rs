//! Reads from a container's flags and variables where it looks for its serving certificate.

use serde_json::Value;

use crate::model::json::tls_files::{self, Mount};

/// Where controller-runtime looks by default.
pub const DEFAULT_DIRECTORY: &str = "/tmp/k8s-webhook-server/serving-certs";

/// Words in a flag's name which show that it is about another certificate.
const OTHER_PURPOSES: [&str; 5] = ["metrics", "client", "ca", "cacert", "etcd"];

/// Where a container is told that its serving certificate is.
pub struct CertLocation {
    pub directory: String,
    /// Whether the flag names the file. Programs that are given a certificate tend to take the
    /// file, and programs that make their own tend to take a directory.
    pub names_file: bool,
}

impl CertLocation {
    /// Prefers a flag that names the file to one that names a directory.
    pub fn of(container: &Value) -> Option<Self> {
        tls_files::named_paths(container)
            .into_iter()
            .filter(|(name, _)| is_about_serving_certificate(name))
            .filter_map(|(name, path)| Self::from_flag(&name, &path))
            .min_by_key(|location| !location.names_file)
    }

    fn from_flag(name: &str, path: &str) -> Option<Self> {
        let names_file = name.contains("file") || path.ends_with(".crt") || path.ends_with(".pem");
        let directory = if names_file {
            path.rsplit_once('/')?.0
        } else {
            path
        };
        Some(Self {
            directory: directory.to_owned(),
            names_file,
        })
    }
}

/// Whether the container's flags point into the mount, or the mount is where most programs look.
pub fn serves_from(container: &Value, mount: &Mount) -> bool {
    mount.path == DEFAULT_DIRECTORY
        || CertLocation::of(container).is_some_and(|location| mount.holds(&location.directory))
}

fn is_about_serving_certificate(name: &str) -> bool {
    let has_other_purpose = name
        .split(['-', '_', '.'])
        .any(|word| OTHER_PURPOSES.contains(&word));
    // `SSL_CERT_FILE` and `SSL_CERT_DIR` name the system's trust store.
    name.contains("cert") && !has_other_purpose && !name.starts_with("ssl_cert")
}
