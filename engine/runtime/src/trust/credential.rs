//! A loaded credential, and the signatures with which the ranger's word passes through relays.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cairn_proto::Time;
use ring::hkdf;
use ring::signature::{ED25519, UnparsedPublicKey};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};

use super::certificate::{self, Anchor, Bundle, Flaw};
use super::{Identity, Role, TrustError};

/// Opens every signed message. What TLS 1.3 signs opens with 64 spaces, so neither can pass for the other.
const SIGNATURE_DOMAIN: &[u8] = b"cairn/1 signed message\0";

/// A key, its certificate and the cluster's authority. Clones share them.
#[derive(Clone)]
pub struct Credential(Arc<Loaded>, Option<Arc<Path>>);

struct Loaded {
    bundle: Bundle<2>,
    anchor: Anchor,
    identity: Identity,
    serial: String,
    validity: [Duration; 2],
}

impl Credential {
    /// Reads one credential's file.
    ///
    /// # Errors
    /// Names the file if it is unreadable, damaged or out of date.
    pub fn load(path: &Path) -> Result<Credential, TrustError> {
        Credential::read(path, |_| Ok(UnixTime::now()))
    }

    /// The same for one that may be out of date.
    ///
    /// # Errors
    /// Names the file if it is unreadable or damaged.
    pub fn inspect(path: &Path) -> Result<Credential, TrustError> {
        let last = |bundle: Bundle<2>| certificate::validity(&bundle.certificates[0]).map(|ends| ends[1]);
        Credential::read(path, |text| Bundle::parse(text).and_then(last).map(UnixTime::since_unix_epoch))
    }

    fn read(path: &Path, when: impl Fn(&str) -> Result<UnixTime, Flaw>) -> Result<Credential, TrustError> {
        let text = certificate::read_file(path)?;
        let parsed = when(&text).and_then(|time| Credential::parse(&text, time));
        Ok(Credential(parsed.map_err(TrustError::unusable(path))?.0, Some(path.into())))
    }

    /// What its file holds now, if that is another credential of the same holder. It blocks.
    pub(crate) fn renewed(&self) -> Result<Option<Credential>, TrustError> {
        let Some(path) = &self.1 else { return Ok(None) };
        match Credential::load(path)? {
            new if !new.is_kin(self) => Err(TrustError::unusable(path)(Flaw::OtherCluster)),
            new if new.identity() != self.identity() => {
                Err(TrustError::unusable(path)(Flaw::Misfit(new.identity().clone())))
            }
            new => Ok(Some(new).filter(|new| new.serial() != self.serial())),
        }
    }

    /// Whether both are from one authority.
    pub fn is_kin(&self, other: &Credential) -> bool {
        self.0.bundle.certificates[1] == other.0.bundle.certificates[1]
    }

    /// Its certificate's random serial number, in hexadecimal.
    pub fn serial(&self) -> &str {
        &self.0.serial
    }

    /// Its last moment.
    pub fn expires(&self) -> Time {
        Time(0) + self.0.validity[1]
    }

    pub(super) fn lifetime(&self) -> Duration {
        self.0.validity[1].saturating_sub(self.0.validity[0])
    }

    pub(super) fn parse(text: &str, now: UnixTime) -> Result<Credential, Flaw> {
        let bundle = Bundle::parse(text)?;
        let [own, authority] = &bundle.certificates;
        let anchor = Anchor::new(authority)?;
        let identity = anchor.check(own, now)?;
        let (serial, validity) = (certificate::serial_in(own)?, certificate::validity(own)?);
        Ok(Credential(Arc::new(Loaded { bundle, anchor, identity, serial, validity }), None))
    }

    /// Who holds it.
    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    /// Its certificate, in DER. This is public.
    pub fn certificate(&self) -> &[u8] {
        &self.0.bundle.certificates[0]
    }

    /// Signs `message`, for [`RangerKey::verify`]. A signature proves who wrote a message, not when or for whom, so
    /// the message should say that itself.
    pub fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.0.bundle.pair.sign(&[SIGNATURE_DOMAIN, message].concat()).as_ref().to_vec()
    }

    /// The key in a ranger's [`certificate`](Credential::certificate).
    ///
    /// # Errors
    /// If the certificate is not this cluster's, is out of date, or has another role.
    pub fn ranger_key(&self, certificate: &[u8]) -> Result<RangerKey, TrustError> {
        let identity = self.0.anchor.check(&certificate.into(), UnixTime::now()).map_err(TrustError::Signer)?;
        if identity.role != Role::Ranger {
            return Err(TrustError::Signer(Flaw::Misfit(identity)));
        }
        let parsed = certificate::parse(certificate).map_err(TrustError::Signer)?;
        Ok(RangerKey(parsed.public_key().subject_public_key.as_ref().to_vec()))
    }

    pub(crate) fn anchor(&self) -> &Anchor {
        &self.0.anchor
    }

    /// The chain and the key, as TLS takes them.
    pub(crate) fn for_tls(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        (self.0.bundle.certificates[..1].to_vec(), self.0.bundle.key.clone_key().into())
    }

    /// The root of secrets that must be the same after a restart, and that say nothing about the key.
    pub(crate) fn secret(&self, context: &[u8]) -> hkdf::Prk {
        hkdf::Salt::new(hkdf::HKDF_SHA256, context).extract(self.0.bundle.key.secret_pkcs8_der())
    }
}

/// Leaves out the key.
impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Credential").field(self.identity()).finish()
    }
}

/// The public key of this cluster's ranger.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RangerKey(Vec<u8>);

impl RangerKey {
    /// Checks that the ranger signed exactly `message`.
    ///
    /// # Errors
    /// If it did not.
    pub fn verify(&self, message: &[u8], signature: &[u8]) -> Result<(), TrustError> {
        let key = UnparsedPublicKey::new(&ED25519, &self.0);
        key.verify(&[SIGNATURE_DOMAIN, message].concat(), signature).map_err(|_| TrustError::Signature)
    }
}
