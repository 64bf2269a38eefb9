//! A client that judges servers by a function of ours.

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

type Builder = ConfigBuilder<ClientConfig, WantsClientCert>;
type Judge = dyn Fn(&CertificateDer<'_>, &[CertificateDer<'_>], &ServerName<'_>, UnixTime) -> Result<(), Error>
    + Send
    + Sync;

struct Verifier {
    algorithms: WebPkiSupportedAlgorithms,
    judge: Box<Judge>,
}

/// Trusts `roots` as kubectl does: a server may also present one of them as its own certificate.
pub fn trusting(roots: Vec<CertificateDer<'static>>) -> Result<Builder, Error> {
    let algorithms = super::provider().signature_verification_algorithms.all;
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.iter().cloned());
    judging(Box::new(move |leaf, rest, name, now| {
        let parsed = ParsedCertificate::try_from(leaf)?;
        let in_date = || {
            Cert::from_der(leaf)
                .is_ok_and(|cert| now.as_secs().try_into().is_ok_and(|now| cert.valid_at(now)))
        };
        if !(roots.iter().any(|root| root == leaf) && in_date()) {
            verify_server_cert_signed_by_trust_anchor(&parsed, &store, rest, now, algorithms)?;
        }
        verify_server_name(&parsed, name)
    }))
}

/// For a kubeconfig with `insecure-skip-tls-verify`.
pub fn trusting_anyone() -> Result<Builder, Error> {
    judging(Box::new(|_, _, _, _| Ok(())))
}

/// For a kubeconfig that names no CA.
pub fn trusting_the_system() -> Result<Builder, Error> {
    verifying_with(Arc::new(rustls_platform_verifier::Verifier::new(
        super::provider(),
    )?))
}

pub(super) fn judging(judge: Box<Judge>) -> Result<Builder, Error> {
    verifying_with(Arc::new(Verifier {
        algorithms: super::provider().signature_verification_algorithms,
        judge,
    }))
}

fn verifying_with(verifier: Arc<dyn ServerCertVerifier>) -> Result<Builder, Error> {
    let builder = ClientConfig::builder_with_provider(super::provider())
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
        rest: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        (self.judge)(leaf, rest, name, now).map(|()| ServerCertVerified::assertion())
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

    fn accepts(server: &Pair, root: &Cert, name: &'static str) -> bool {
        let resolver = Arc::new(Resolver::default());
        resolver.load(server);
        let config = trusting(vec![root.der().clone()])
            .unwrap()
            .with_no_client_auth();
        let mut client = ClientConnection::new(config.into(), name.try_into().unwrap()).unwrap();
        let mut server = ServerConnection::new(resolver.server_config().into()).unwrap();
        let (mut hello, mut answer) = (Vec::new(), Vec::new());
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
        let other = ca_issued_at(now);
        let leaf = leaf_profile().issue(None, Some(&ca), now).unwrap();
        let long_ago = 1_000_000;
        let expired_ca = ca_issued_at(long_ago);
        let expired = leaf_profile()
            .issue(None, Some(&expired_ca), long_ago)
            .unwrap();
        assert!(
            accepts(&leaf, ca.cert(), "hook.ns.svc") && accepts(&leaf, leaf.cert(), "hook.ns.svc")
        );
        assert!(
            !accepts(&leaf, other.cert(), "hook.ns.svc")
                && !accepts(&leaf, leaf.cert(), "other.ns.svc")
        );
        assert!(!accepts(&expired, expired.cert(), "hook.ns.svc"));
        assert!(
            rustls::crypto::CryptoProvider::get_default().is_none(),
            "the library installs no provider"
        );
    }
}
