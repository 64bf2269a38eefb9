//! The ways in which certkeel, as a TLS client, verifies a server's certificate.
//!
//! The three public functions are for the connection to the API server, and match what a kubeconfig
//! can ask for. Each returns a rustls builder that still needs the client's own credentials.

use std::{fmt, sync::Arc};

use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WantsClientCert,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use crate::pki::Cert;

type ClientConfigBuilder = ConfigBuilder<ClientConfig, WantsClientCert>;

/// Accepts or rejects a server, given its leaf, its intermediates, the name that the client called,
/// and the time.
type ChainCheck = dyn Fn(&CertificateDer<'_>, &[CertificateDer<'_>], &ServerName<'_>, UnixTime) -> Result<(), Error>
    + Send
    + Sync;

/// Leaves the server's chain to a [`ChainCheck`]. The signatures of the handshake, which prove that
/// the server has the leaf's key, are always verified.
struct Verifier {
    algorithms: WebPkiSupportedAlgorithms,
    check_chain: Box<ChainCheck>,
}

/// Trusts `roots` as kubectl does: a server may also present one of them as its own certificate.
pub fn trusting(roots: Vec<CertificateDer<'static>>) -> Result<ClientConfigBuilder, Error> {
    let algorithms = crate::tls::provider::provider()
        .signature_verification_algorithms
        .all;
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.iter().cloned());
    checking_with(Box::new(move |leaf, intermediates, name, now| {
        let parsed = ParsedCertificate::try_from(leaf)?;
        let is_root = roots.iter().any(|root| root == leaf);
        let is_trusted_directly = is_root && is_valid_at(leaf, now);
        if !is_trusted_directly {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &store,
                intermediates,
                now,
                algorithms,
            )?;
        }
        verify_server_name(&parsed, name)
    }))
}

/// Accepts any certificate, for a kubeconfig with `insecure-skip-tls-verify`.
pub fn trusting_anyone() -> Result<ClientConfigBuilder, Error> {
    checking_with(Box::new(|_, _, _, _| Ok(())))
}

/// Trusts the operating system's CAs, for a kubeconfig that names no CA.
pub fn trusting_the_system() -> Result<ClientConfigBuilder, Error> {
    let verifier = rustls_platform_verifier::Verifier::new(crate::tls::provider::provider())?;
    verifying_with(Arc::new(verifier))
}

/// Accepts the chains that `check_chain` accepts.
pub(super) fn checking_with(check_chain: Box<ChainCheck>) -> Result<ClientConfigBuilder, Error> {
    verifying_with(Arc::new(Verifier {
        algorithms: crate::tls::provider::provider().signature_verification_algorithms,
        check_chain,
    }))
}

fn is_valid_at(der: &CertificateDer<'_>, now: UnixTime) -> bool {
    let Ok(now) = now.as_secs().try_into() else {
        return false;
    };
    Cert::from_der(der).is_ok_and(|cert| cert.is_valid_at(now))
}

fn verifying_with(verifier: Arc<dyn ServerCertVerifier>) -> Result<ClientConfigBuilder, Error> {
    let builder = ClientConfig::builder_with_provider(crate::tls::provider::provider())
        .with_safe_default_protocol_versions()?;
    Ok(builder
        .dangerous()
        .with_custom_certificate_verifier(verifier))
}

impl fmt::Debug for Verifier {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Verifier")
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        (self.check_chain)(leaf, intermediates, name, now)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, cert, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, cert, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rustls::{ClientConnection, ServerConnection};

    use super::*;
    use crate::{
        pki::{KeyType, Pair, Profile, tests::leaf_profile},
        tls::Resolver,
    };

    fn ca_issued_at(time: i64) -> Pair {
        let lifetime = std::time::Duration::from_secs(90 * 86_400);
        Profile::for_ca(KeyType::default(), lifetime)
            .issue(None, None, time)
            .unwrap()
    }

    /// Whether a client that trusts `root` and calls `name` completes a handshake, in memory, with
    /// a server that presents the certificate of `server`.
    fn accepts(server: &Pair, root: &Cert, name: &'static str) -> bool {
        let resolver = Arc::new(Resolver::default());
        resolver.load(server);
        let config = trusting(vec![root.der().clone()])
            .unwrap()
            .with_no_client_auth();
        let mut client = ClientConnection::new(config.into(), name.try_into().unwrap()).unwrap();
        let mut server = ServerConnection::new(resolver.server_config().into()).unwrap();
        let mut hello = Vec::new();
        let mut answer = Vec::new();
        client.write_tls(&mut hello).unwrap();
        server.read_tls(&mut &hello[..]).unwrap();
        server.process_new_packets().unwrap();
        server.write_tls(&mut answer).unwrap();
        client.read_tls(&mut &answer[..]).unwrap();
        client.process_new_packets().is_ok() && !client.is_handshaking()
    }

    #[test]
    fn a_server_needs_the_right_name_and_a_valid_certificate_that_is_a_root_or_is_signed_by_one() {
        let now = jiff::Timestamp::now().as_second();
        let ca = ca_issued_at(now);
        let other_ca = ca_issued_at(now);
        let leaf = leaf_profile().issue(None, Some(&ca), now).unwrap();
        let long_ago = 1_000_000;
        let expired_ca = ca_issued_at(long_ago);
        let expired = leaf_profile()
            .issue(None, Some(&expired_ca), long_ago)
            .unwrap();
        assert!(accepts(&leaf, ca.cert(), "hook.ns.svc"));
        assert!(accepts(&leaf, leaf.cert(), "hook.ns.svc"));
        assert!(!accepts(&leaf, other_ca.cert(), "hook.ns.svc"));
        assert!(!accepts(&leaf, leaf.cert(), "other.ns.svc"));
        assert!(!accepts(&expired, expired.cert(), "hook.ns.svc"));
        assert!(
            rustls::crypto::CryptoProvider::get_default().is_none(),
            "the library installs no provider"
        );
    }
}
