//! Mutual TLS 1.3. Each end believes the cluster's authority alone, and checks a role in place of a DNS name.

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::NoServerSessionStorage;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::version::TLS13;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible, SignatureScheme};

use super::revoked::Revoked;
use crate::trust::{Anchor, Credential, Flaw, Identity, serial_in};

/// The versions of the protocol that this program speaks, the newest first. ALPN picks the first that both ends have, so a
/// release that adds one must keep those of the releases that it is to run beside.
pub(super) const PROTOCOLS: [&str; 1] = ["cairn/1"];

static ALGORITHMS: WebPkiSupportedAlgorithms = WebPkiSupportedAlgorithms {
    all: &[webpki::ring::ED25519],
    mapping: &[(SignatureScheme::ED25519, &[webpki::ring::ED25519])],
};

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is small and builds with a C compiler alone"
)]
fn provider() -> Arc<CryptoProvider> {
    // QUIC needs this suite for its first packets anyway, and it is the fastest on servers' processors.
    let cipher_suites = vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
    // Left to choose, the two ends agree on P-384, which takes several times as long as all the rest of a handshake.
    let kx_groups = vec![ring::kx_group::X25519];
    Arc::new(CryptoProvider { cipher_suites, kx_groups, ..ring::default_provider() })
}

pub(super) fn client(credential: &Credential, revoked: &Revoked) -> Result<rustls::ClientConfig, Error> {
    let (chain, key) = credential.for_tls();
    let mut config = rustls::ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier(credential.anchor().clone(), revoked.clone())))
        .with_client_auth_cert(chain, key)?;
    config.alpn_protocols = PROTOCOLS.map(Vec::from).into();
    config.enable_sni = false;
    // A resumed session shows no certificate, so an expired one would go on working.
    config.resumption = Resumption::disabled();
    Ok(config)
}

pub(super) fn server(credential: &Credential, revoked: &Revoked) -> Result<rustls::ServerConfig, Error> {
    let (chain, key) = credential.for_tls();
    let mut config = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(Arc::new(Verifier(credential.anchor().clone(), revoked.clone())))
        .with_single_cert(chain, key)?;
    config.alpn_protocols = PROTOCOLS.map(Vec::from).into();
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

#[derive(Debug)]
struct Verifier(Anchor, Revoked);

impl Verifier {
    /// Each error becomes its own TLS alert, from which both ends tell what happened.
    fn check(&self, certificate: &CertificateDer<'_>, now: UnixTime) -> Result<Identity, CertificateError> {
        if serial_in(certificate).is_ok_and(|serial| self.1.has(&serial)) {
            return Err(CertificateError::Revoked);
        }
        self.0.check(certificate, now).map_err(|flaw| match flaw {
            Flaw::OtherCluster => CertificateError::UnknownIssuer,
            Flaw::Expired(_) => CertificateError::Expired,
            Flaw::Early(_) => CertificateError::NotValidYet,
            Flaw::Misfit(_) | Flaw::Damaged(_) => CertificateError::BadEncoding,
        })
    }
}

/// The methods that the two verifier traits have in common.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls13RequiredForQuic.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &ALGORITHMS)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            ALGORITHMS.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.check(certificate, now)?.role.serves() {
            return Err(CertificateError::InvalidPurpose.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for Verifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(certificate, now)?;
        Ok(ClientCertVerified::assertion())
    }

    signature_checks!();
}
