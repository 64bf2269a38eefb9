//! Certificates made by OpenSSL, so that they owe nothing to the code under test.

use std::process::Command;

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;

use super::{run, text, tool};

pub type Der = CertificateDer<'static>;

#[derive(Clone)]
pub struct Issued {
    pub cert: String,
    pub key: String,
}

pub const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
pub const RSA: &str = "-newkey rsa:2048";
pub const EXPIRED: &str = "-not_before 20200101000000Z -not_after 20210101000000Z";

/// `options` go to `openssl req`, and pick at least the key.
pub fn issue(subject: &str, options: &str, issuer: Option<&Issued>) -> Issued {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new("openssl");
    command
        .current_dir(&directory)
        .args("req -x509 -config /dev/null -nodes -keyout key -subj".split(' '))
        .arg(subject);
    if let Some(issuer) = issuer {
        std::fs::write(
            directory.path().join("ca"),
            issuer.cert.clone() + &issuer.key,
        )
        .unwrap();
        command.args(["-CA", "ca", "-CAkey", "ca"]);
    }
    let cert = run(command.args(options.split_whitespace()), "").ok();
    Issued {
        cert,
        key: std::fs::read_to_string(directory.path().join("key")).unwrap(),
    }
}

pub fn new_ca(subject: &str, options: &str, issuer: Option<&Issued>) -> Issued {
    issue(
        subject,
        &format!("{options} -addext basicConstraints=critical,CA:TRUE"),
        issuer,
    )
}

impl Issued {
    pub fn leaf(&self, subject: &str, host: &str, options: &str) -> Self {
        issue(
            subject,
            &format!("{options} -addext subjectAltName=DNS:{host}"),
            Some(self),
        )
    }

    /// The key as PKCS#1 or SEC1.
    pub fn traditional_key(&self) -> String {
        tool("openssl pkey -traditional", &self.key).ok()
    }

    pub fn der(&self) -> Der {
        ders(&self.cert).remove(0)
    }
}

pub fn ders(pem: &str) -> Vec<Der> {
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .flatten()
        .collect()
}

pub fn decoded(value: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text(value)).unwrap()).unwrap()
}

pub fn encoded(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

/// What OpenSSL reads in a certificate.
pub fn describe(pem: &str) -> String {
    tool("openssl x509 -noout -text", pem).ok()
}
