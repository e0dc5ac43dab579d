//! Reads certificates and the files that hold them, and checks them against a cluster's authority.
//!
//! The subject's organisational unit is the role, and its common name, if any, is the host or person.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use cairn_proto::Time;
use ring::signature::{Ed25519KeyPair, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, TrustAnchor, UnixTime};
use x509_parser::certificate::X509Certificate;

use super::{Identity, Role, TrustError};

/// A credential's file is under 2 KB.
const MAX_FILE_BYTES: u64 = 64 << 10;

/// What is wrong with a credential. It reads on from the credential's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Flaw {
    /// Another authority issued it.
    #[error("belongs to another cluster")]
    OtherCluster,
    /// Its last moment has passed.
    #[error("expired at {0}")]
    Expired(Time),
    /// Its first moment is still to come.
    #[error("is not valid until {0}, so a clock is wrong")]
    Early(Time),
    /// It is sound, and for another use.
    #[error("was issued for `{0}`")]
    Misfit(Identity),
    /// It cannot be read.
    #[error("is damaged: {0}")]
    Damaged(&'static str),
}

const UNREADABLE: Flaw = Flaw::Damaged("a certificate in it cannot be read");

/// The public half of a cluster's authority.
#[derive(Clone, Debug)]
pub(crate) struct Anchor([TrustAnchor<'static>; 1]);

impl Anchor {
    pub(super) fn new(authority: &CertificateDer<'_>) -> Result<Anchor, Flaw> {
        Ok(Anchor([webpki::anchor_from_trusted_cert(authority).map_err(|_| UNREADABLE)?.to_owned()]))
    }

    /// Whose `certificate` is, if this authority issued it and it is in date.
    pub(crate) fn check(&self, certificate: &CertificateDer<'_>, now: UnixTime) -> Result<Identity, Flaw> {
        let time = |unix: UnixTime| Time(0) + Duration::from_secs(unix.as_secs());
        let parsed = webpki::EndEntityCert::try_from(certificate).map_err(|_| UNREADABLE)?;
        // Every role may dial. Whether it may also serve follows from the role.
        let usage = webpki::KeyUsage::client_auth();
        match parsed.verify_for_usage(&[webpki::ring::ED25519], &self.0, &[], now, usage, None, None) {
            Ok(_) => identity_in(certificate),
            Err(webpki::Error::CertExpired { not_after, .. }) => Err(Flaw::Expired(time(not_after))),
            Err(webpki::Error::CertNotValidYet { not_before, .. }) => Err(Flaw::Early(time(not_before))),
            Err(webpki::Error::UnknownIssuer) => Err(Flaw::OtherCluster),
            Err(_) => Err(Flaw::Damaged("its certificate is not one that the cluster's authority issued")),
        }
    }
}

pub(super) fn parse(certificate: &[u8]) -> Result<X509Certificate<'_>, Flaw> {
    x509_parser::parse_x509_certificate(certificate).map(|(_, parsed)| parsed).map_err(|_| UNREADABLE)
}

pub(super) fn common_name(certificate: &X509Certificate<'_>) -> Result<Option<String>, Flaw> {
    let name = certificate.subject().iter_common_name().next();
    name.map(|name| name.as_str().map(String::from).map_err(|_| UNREADABLE)).transpose()
}

/// What `certificate` claims. Only [`Anchor::check`] says whether to believe it.
pub(crate) fn identity_in(certificate: &[u8]) -> Result<Identity, Flaw> {
    let parsed = parse(certificate)?;
    let unit = parsed.subject().iter_organizational_unit().next();
    let role = unit.and_then(|unit| unit.as_str().ok()?.parse::<Role>().ok());
    let role = role.ok_or(Flaw::Damaged("its certificate has no role that this version knows"))?;
    Ok(Identity { role, name: common_name(&parsed)? })
}

/// In hexadecimal.
pub(crate) fn serial_in(certificate: &[u8]) -> Result<String, Flaw> {
    Ok(hex(parse(certificate)?.raw_serial()))
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Its first and its last moment, from the start of 1970.
pub(super) fn validity(certificate: &[u8]) -> Result<[Duration; 2], Flaw> {
    let parsed = parse(certificate)?;
    let ends = [parsed.validity().not_before, parsed.validity().not_after];
    Ok(ends.map(|end| Duration::from_secs(end.timestamp().try_into().unwrap_or(0))))
}

pub(super) fn read_file(path: &Path) -> Result<String, TrustError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    read.map_err(TrustError::io("read", path))?;
    cairn_proto::text::decode(&bytes).map_err(|_| Flaw::Damaged("it is not text")).map_err(TrustError::unusable(path))
}

/// The contents of a PEM file: a key, and `N` certificates of which the first is the key's.
pub(super) struct Bundle<const N: usize> {
    pub key: PrivatePkcs8KeyDer<'static>,
    pub pair: Ed25519KeyPair,
    pub certificates: [CertificateDer<'static>; N],
}

impl<const N: usize> Bundle<N> {
    pub fn parse(text: &str) -> Result<Bundle<N>, Flaw> {
        const NO_KEY: Flaw = Flaw::Damaged("its private key is missing or cannot be read");
        let key = PrivatePkcs8KeyDer::from_pem_slice(text.as_bytes()).map_err(|_| NO_KEY)?;
        let pair = Ed25519KeyPair::from_pkcs8_maybe_unchecked(key.secret_pkcs8_der()).map_err(|_| NO_KEY)?;
        let certificates: Vec<_> =
            CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().map_err(|_| UNREADABLE)?;
        let certificates: [_; N] =
            certificates.try_into().map_err(|_| Flaw::Damaged("it has too few or too many certificates"))?;
        if parse(&certificates[0])?.public_key().subject_public_key.as_ref() != pair.public_key().as_ref() {
            return Err(Flaw::Damaged("its key does not match its certificate"));
        }
        Ok(Bundle { key, pair, certificates })
    }
}
