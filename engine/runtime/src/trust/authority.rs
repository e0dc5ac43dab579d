//! Makes a cluster's authority, and issues credentials from it.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cairn_proto::Time;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ED25519,
};
use ring::rand::{SecureRandom, SystemRandom};
use rustls::pki_types::UnixTime;

use super::certificate::{self, Bundle, Flaw, hex};
use super::{Credential, Identity, Role, TrustError};

/// The file with the authority's key. Only [`issue`] and [`renew`] read it.
pub const AUTHORITY_FILE: &str = "authority.pem";
/// How long a credential lasts unless told otherwise.
pub const DEFAULT_DAYS: u32 = 3650;
/// The longest that a credential may last.
pub const MAX_DAYS: u32 = 36_500;

const DAY: Duration = Duration::from_secs(86_400);
/// Covers a host whose clock was set in the wrong time zone.
const BACKDATE: Duration = DAY;

/// A credential that has been written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Issued {
    /// Its file.
    pub path: PathBuf,
    /// Whose it is.
    pub identity: Identity,
    /// Its certificate's random serial number, in hexadecimal.
    pub serial: String,
    /// Its last moment.
    pub expires: Time,
}

/// Makes a new cluster in `dir`: the authority, and a credential with no name for each role.
///
/// # Errors
/// If any of the files exists or cannot be written. The directory's files are then as they were.
pub fn init(dir: &Path) -> Result<Vec<Issued>, TrustError> {
    let (authority, text) = Authority::generate()?;
    let mut files = vec![(dir.join(AUTHORITY_FILE), text)];
    let mut all = Vec::new();
    for role in Role::ALL {
        let identity = Identity { role, name: None };
        let (issued, text) =
            authority.sign(&identity, UnixTime::now(), DEFAULT_DAYS, dir.join(identity.file_name()))?;
        files.push((issued.path.clone(), text));
        all.push(issued);
    }
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(TrustError::io("create", dir))?;
    for (done, (path, text)) in files.iter().enumerate() {
        write_secret(path, text)
            .inspect_err(|_| files[..done].iter().for_each(|(path, _)| _ = fs::remove_file(path)))?;
    }
    Ok(all)
}

/// Issues a credential from the authority in `dir`. It goes to `out`, which is a file or a directory that exists, or
/// else into `dir`.
///
/// # Errors
/// If `dir` has no authority, the name or `days` cannot be, or the file exists or cannot be written.
pub fn issue(dir: &Path, identity: &Identity, days: u32, out: Option<&Path>) -> Result<Issued, TrustError> {
    identity.check_name()?;
    if !(1..=MAX_DAYS).contains(&days) {
        return Err(TrustError::Invalid(format!("a credential lasts from 1 to {MAX_DAYS} days, not {days}")));
    }
    let path = match out {
        Some(file) if !file.is_dir() => file.into(),
        _ => out.unwrap_or(dir).join(identity.file_name()),
    };
    let (issued, text) = Authority::load(dir)?.sign(identity, UnixTime::now(), days, path)?;
    write_secret(&issued.path, &text)?;
    Ok(issued)
}

/// Replaces the credential in `path`, even one that has expired, by one with a new key for the same holder. With no `days`
/// it lasts as long as the old one did. Gives the old one's serial number too.
///
/// # Errors
/// If `dir` has no authority, or another than the one that issued it, or the file cannot be replaced.
pub fn renew(dir: &Path, path: &Path, days: Option<u32>) -> Result<(Issued, String), TrustError> {
    let (old, authority) = (Credential::inspect(path)?, Authority::load(dir)?);
    let days = days.unwrap_or((old.lifetime().saturating_sub(BACKDATE).as_secs() / DAY.as_secs()) as u32);
    let (issued, text) = authority.sign(old.identity(), UnixTime::now(), days.clamp(1, MAX_DAYS), path.into())?;
    if !Credential::parse(&text, UnixTime::now()).is_ok_and(|new| new.is_kin(&old)) {
        return Err(TrustError::unusable(path)(Flaw::OtherCluster));
    }
    let path = fs::canonicalize(path).map_err(TrustError::io("find", path))?;
    let draft = path.with_added_extension(&issued.serial);
    write_secret(&draft, &text)?;
    // Root may be renewing the file of a daemon's user.
    let placed = fs::metadata(&path).and_then(|old| {
        chown(&draft, Some(old.uid()), Some(old.gid()))?;
        fs::set_permissions(&draft, old.permissions())?;
        fs::rename(&draft, &path)
    });
    placed.inspect_err(|_| _ = fs::remove_file(&draft)).map_err(TrustError::io("replace", &path))?;
    Ok((issued, old.serial().into()))
}

pub(super) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// In PEM.
    certificate: String,
}

impl Authority {
    /// A new authority, and the text of its file.
    fn generate() -> Result<(Authority, String), TrustError> {
        // A name of its own lets a peer tell another cluster's certificate from a forged one.
        let params = Authority::params(&format!("Cairn cluster {}", hex(&random::<8>()?)));
        let key = new_key()?;
        let certificate = params.self_signed(&key).map_err(making)?.pem();
        let heading = "Cairn cluster authority. Whoever reads this file can issue any credential.";
        let text = format!("{heading}\n{}{certificate}", key.serialize_pem());
        Ok((Authority { issuer: Issuer::new(params, key), certificate }, text))
    }

    fn params(name: &str) -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params
    }

    pub(super) fn load(dir: &Path) -> Result<Authority, TrustError> {
        let path = dir.join(AUTHORITY_FILE);
        if matches!(path.try_exists(), Ok(false)) {
            return Err(TrustError::NoAuthority(dir.into()));
        }
        Authority::parse(&certificate::read_file(&path)?).map_err(TrustError::unusable(&path))
    }

    fn parse(text: &str) -> Result<Authority, Flaw> {
        const NOT_ONE: Flaw = Flaw::Damaged("it is not a cluster's authority");
        let Bundle { key, certificates: [own], .. } = Bundle::parse(text)?;
        let parsed = certificate::parse(&own)?;
        let name = certificate::common_name(&parsed)?.filter(|_| parsed.is_ca()).ok_or(NOT_ONE)?;
        let key = KeyPair::from_pkcs8_der_and_sign_algo(&key, &PKCS_ED25519).map_err(|_| NOT_ONE)?;
        // Only the certificate is cut out, so that the key stays behind wherever in the file it stands.
        let (begin, end) = ("-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----");
        let (body, _) = text.split_once(begin).and_then(|(_, rest)| rest.split_once(end)).ok_or(NOT_ONE)?;
        Ok(Authority {
            issuer: Issuer::new(Authority::params(&name), key),
            certificate: format!("{begin}{body}{end}\n"),
        })
    }

    /// A new credential, and the text of its file.
    pub(super) fn sign(
        &self,
        identity: &Identity,
        now: UnixTime,
        days: u32,
        path: PathBuf,
    ) -> Result<(Issued, String), TrustError> {
        let now = Duration::from_secs(now.as_secs());
        let end = now + DAY * days;
        let mut serial = random::<16>()?;
        // Positive and with no leading zero, so that DER keeps these very bytes.
        serial[0] = serial[0] & 0x3f | 0x40;

        let mut params = CertificateParams::default();
        params.serial_number = Some(serial.to_vec().into());
        params.not_before = rcgen::date_time_ymd(1970, 1, 1) + now.saturating_sub(BACKDATE);
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + end;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationalUnitName, identity.role.to_string());
        if let Some(name) = &identity.name {
            params.distinguished_name.push(DnType::CommonName, name.as_str());
        }
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.extended_key_usages.extend(identity.role.serves().then_some(ExtendedKeyUsagePurpose::ServerAuth));

        let key = new_key()?;
        let own = params.signed_by(&key, &self.issuer).map_err(making)?.pem();
        let issued = Issued { path, identity: identity.clone(), serial: hex(&serial), expires: Time(0) + end };
        let heading = format!("Cairn credential: {identity}, serial {}, until {}", issued.serial, issued.expires);
        Ok((issued, format!("{heading}\n{}{own}{}", key.serialize_pem(), self.certificate)))
    }
}

/// rcgen would write version 2 of PKCS #8, which OpenSSL 3.0 cannot read.
fn new_key() -> Result<KeyPair, TrustError> {
    /// The DER of a version 1 Ed25519 key, up to its 32 random bytes.
    const HEADER: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
    KeyPair::from_pkcs8_der_and_sign_algo(&[HEADER, &random::<32>()?].concat().into(), &PKCS_ED25519).map_err(making)
}

fn making(error: rcgen::Error) -> TrustError {
    TrustError::Making(error.to_string())
}

fn random<const N: usize>() -> Result<[u8; N], TrustError> {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| TrustError::Making("the system gives no random numbers".into()))?;
    Ok(bytes)
}

/// Creates a file that only its owner can read. It is written whole, or removed.
fn write_secret(path: &Path, text: &str) -> Result<(), TrustError> {
    let mut file = match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(TrustError::Exists(path.into())),
        file => file.map_err(TrustError::io("create", path))?,
    };
    let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
    written.inspect_err(|_| _ = fs::remove_file(path)).map_err(TrustError::io("write", path))
}
