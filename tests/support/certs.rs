//! Makes and reads certificates with OpenSSL, so that they do not depend on the code under test.

use std::process::Command;

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;

use super::{run, run_line, text};

/// A certificate in DER form, which is how the tests compare certificates.
pub type Der = CertificateDer<'static>;

/// A certificate and its private key, both as PEM.
#[derive(Clone)]
pub struct CertAndKey {
    pub cert: String,
    pub key: String,
}

/// OpenSSL's options for a new ECDSA P-256 key.
pub const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
/// OpenSSL's options for a new RSA key.
pub const RSA: &str = "-newkey rsa:2048";
/// OpenSSL's options for a validity period that ended in 2021.
pub const EXPIRED: &str = "-not_before 20200101000000Z -not_after 20210101000000Z";

/// Issues a certificate for a new key. It is self-signed if there is no `issuer`.
///
/// `options` go to `openssl req`, and must at least choose the type of key.
pub fn issue(subject: &str, options: &str, issuer: Option<&CertAndKey>) -> CertAndKey {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new("openssl");
    command
        .current_dir(&directory)
        .args("req -x509 -config /dev/null -nodes -keyout key -subj".split(' '))
        .arg(subject);
    if let Some(issuer) = issuer {
        let cert_and_key = issuer.cert.clone() + &issuer.key;
        std::fs::write(directory.path().join("ca"), cert_and_key).unwrap();
        command.args(["-CA", "ca", "-CAkey", "ca"]);
    }
    let cert = run(command.args(options.split_whitespace()), "").expect_success();
    CertAndKey {
        cert,
        key: std::fs::read_to_string(directory.path().join("key")).unwrap(),
    }
}

/// OpenSSL's options for a P-256 certificate that starts and ends this many seconds from now.
pub fn valid_between(start: i64, end: i64) -> String {
    let date = |seconds| {
        (jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds))
            .strftime("%Y%m%d%H%M%SZ")
    };
    format!(
        "{P256} -not_before {} -not_after {}",
        date(start),
        date(end)
    )
}

/// Like `issue`, but marks the certificate as a CA.
pub fn new_ca(subject: &str, options: &str, issuer: Option<&CertAndKey>) -> CertAndKey {
    issue(
        subject,
        &format!("{options} -addext basicConstraints=critical,CA:TRUE"),
        issuer,
    )
}

impl CertAndKey {
    /// Issues a leaf for the DNS name `host`, signed by this CA.
    pub fn issue_leaf(&self, subject: &str, host: &str, options: &str) -> Self {
        issue(
            subject,
            &format!("{options} -addext subjectAltName=DNS:{host}"),
            Some(self),
        )
    }

    /// The key as PKCS#1 or SEC1 instead of PKCS#8.
    pub fn traditional_key(&self) -> String {
        run_line("openssl pkey -traditional", &self.key).expect_success()
    }

    /// The certificate in DER form.
    pub fn der(&self) -> Der {
        parse_certificates(&self.cert).remove(0)
    }
}

/// Parses all certificates in a PEM text.
pub fn parse_certificates(pem: &str) -> Vec<Der> {
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .flatten()
        .collect()
}

/// Decodes a JSON string that holds base64, such as a value in a Secret's `data`.
pub fn decode_base64(value: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text(value)).unwrap()).unwrap()
}

/// Encodes text as base64, for a Secret's `data` or a `caBundle`.
pub fn encode_base64(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

/// OpenSSL's text description of a certificate.
pub fn describe_certificate(pem: &str) -> String {
    run_line("openssl x509 -noout -text", pem).expect_success()
}
