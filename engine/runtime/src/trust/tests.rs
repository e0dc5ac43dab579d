//! Tests of credentials, and a throwaway cluster that the transport's tests use too.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use rustls::pki_types::UnixTime;

use super::authority::Authority;
use super::*;

pub(crate) struct Cluster(tempfile::TempDir);

impl Cluster {
    pub fn new() -> Cluster {
        let dir = tempfile::tempdir().unwrap();
        init(dir.path()).unwrap();
        Cluster(dir)
    }

    fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn get(&self, role: Role) -> Credential {
        Credential::find(self.dir(), &[role], None).unwrap()
    }

    pub fn named(&self, role: Role, name: &str) -> Credential {
        Credential::load(&issue(self.dir(), &identity(role, name), 1, None).unwrap().path).unwrap()
    }

    /// A one-day credential, as it was loaded when it was issued `days` from now, and its file's text.
    pub fn shifted(&self, role: Role, days: i64) -> (Credential, String) {
        let seconds = UnixTime::now().as_secs().saturating_add_signed(days * 86_400);
        let then = UnixTime::since_unix_epoch(Duration::from_secs(seconds));
        let authority = Authority::load(self.dir()).unwrap();
        let (_, text) = authority.sign(&Identity { role, name: None }, then, 1, PathBuf::new()).unwrap();
        (Credential::parse(&text, then).unwrap(), text)
    }

    fn text(&self, file: &str) -> String {
        fs::read_to_string(self.dir().join(file)).unwrap()
    }
}

fn identity(role: Role, name: &str) -> Identity {
    Identity { role, name: Some(name.into()) }
}

/// What a node finds if its directory holds just this one file.
fn find_in(file: &str, text: impl AsRef<[u8]>, role: Role, host: Option<&str>) -> Result<String, String> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join(file), text).unwrap();
    let found = Credential::find(dir.path(), &[role], host);
    found.map(|credential| credential.identity().to_string()).map_err(|error| error.to_string())
}

#[test]
fn each_role_gets_a_private_file_that_works_alone_and_lacks_the_authoritys_key() {
    let cluster = Cluster::new();
    let issued = issue(cluster.dir(), &identity(Role::Admin, "Zoë Doe"), 1, None).unwrap();
    let authority = cluster.text(AUTHORITY_FILE);
    let secret = authority.lines().nth(2).unwrap();
    for identity in Role::ALL.map(|role| Identity { role, name: None }).into_iter().chain([issued.identity]) {
        let file = identity.file_name();
        assert_eq!(find_in(&file, cluster.text(&file), identity.role, None), Ok(identity.to_string()));
        assert!(!cluster.text(&file).contains(secret));
    }
    for entry in fs::read_dir(cluster.dir()).unwrap() {
        assert_eq!(entry.unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn nothing_is_overwritten_and_a_refused_init_leaves_nothing() {
    let cluster = Cluster::new();
    let before = [AUTHORITY_FILE, "patrol.pem"].map(|file| cluster.text(file));
    assert!(matches!(init(cluster.dir()), Err(TrustError::Exists(_))));
    let again = issue(cluster.dir(), &Identity { role: Role::Patrol, name: None }, 1, None);
    assert!(matches!(again, Err(TrustError::Exists(_))));
    assert_eq!([AUTHORITY_FILE, "patrol.pem"].map(|file| cluster.text(file)), before);

    let node = tempfile::tempdir().unwrap();
    fs::write(node.path().join("admin.pem"), "mine").unwrap();
    assert!(matches!(init(node.path()), Err(TrustError::Exists(path)) if path.ends_with("admin.pem")));
    assert_eq!(fs::read_dir(node.path()).unwrap().count(), 1);
}

#[test]
fn the_certificate_has_the_serial_and_the_end_that_were_reported() {
    let cluster = Cluster::new();
    let [a, b] = ["a", "b"].map(|name| issue(cluster.dir(), &identity(Role::Patrol, name), MAX_DAYS, None).unwrap());
    assert_ne!(a.serial, b.serial);
    let credential = Credential::load(&a.path).unwrap();
    let parsed = certificate::parse(credential.certificate()).unwrap();
    assert_eq!(parsed.raw_serial_as_string().replace(':', ""), a.serial);
    let (start, end) = (parsed.validity().not_before.timestamp(), parsed.validity().not_after.timestamp());
    assert_eq!((end * 1_000_000_000, end - start), (a.expires.0, i64::from(MAX_DAYS + 1) * 86_400));
}

#[test]
fn a_host_prefers_its_own_credential_and_never_takes_anothers() {
    let cluster = Cluster::new();
    cluster.named(Role::Patrol, "cn1");
    let find = |roles: &[Role], host| Credential::find(cluster.dir(), roles, host).unwrap().identity().to_string();
    assert_eq!(find(&[Role::Patrol], Some("cn1")), "patrol cn1");
    assert_eq!(find(&[Role::Patrol], Some("cn2")), "patrol");
    assert_eq!(find(&[Role::Relay, Role::Patrol], Some("cn1")), "relay");

    let text = cluster.text("patrol-cn1.pem");
    let error = find_in("patrol-cn1.pem", &text, Role::Patrol, Some("cn2")).unwrap_err();
    for part in ["no usable patrol credential for host cn2", "it has patrol-cn1.pem", "issue patrol --host cn2"] {
        assert!(error.contains(part), "{error}");
    }
    assert_eq!(find_in("patrol.pem", &text, Role::Patrol, Some("cn1")), Ok("patrol cn1".into()));
    for (file, role) in [("patrol.pem", Role::Patrol), ("patrol-cn2.pem", Role::Patrol), ("admin.pem", Role::Admin)] {
        assert!(find_in(file, &text, role, Some("cn2")).unwrap_err().contains("was issued for `patrol cn1`"));
    }
}

#[test]
fn a_file_that_is_out_of_date_or_damaged_is_named_with_its_flaw() {
    let cluster = Cluster::new();
    let text = cluster.text("viewer.pem");
    let part = |text: &str, index: usize| format!("-----BEGIN{}", text.split("-----BEGIN").nth(index).unwrap());
    for (contents, flaw) in [
        (cluster.shifted(Role::Viewer, -5).1, "expired at 2"),
        (cluster.shifted(Role::Viewer, 5).1, "is not valid until 2"),
        (String::new(), "is damaged: its private key"),
        (part(&text, 1) + &part(&text, 2), "is damaged: it has too few"),
        (part(&cluster.text("admin.pem"), 1) + &part(&text, 2) + &part(&text, 3), "is damaged: its key does not match"),
        (part(&text, 1) + &part(&text, 2) + &part(&Cluster::new().text("viewer.pem"), 3), "belongs to another cluster"),
    ] {
        let error = find_in("viewer.pem", contents, Role::Viewer, None).unwrap_err();
        assert!(error.contains(&format!("viewer.pem {flaw}")), "{error}");
    }
    for end in 0..text.trim_end().len() {
        assert!(Credential::parse(&text[..end], UnixTime::now()).is_err(), "{end}");
    }
    let edited = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(find_in("viewer.pem", edited, Role::Viewer, None), Ok("viewer".into()));
}

#[test]
fn a_name_cannot_be_a_path_or_a_list_of_hosts() {
    let cluster = Cluster::new();
    for name in ["", "../x", "a\nb", "cn[1-4]", "a,b", "a b", &"x".repeat(241)] {
        let issued = issue(cluster.dir(), &identity(Role::Patrol, name), 1, None);
        assert!(matches!(issued, Err(TrustError::Invalid(_))), "{name}");
    }
    assert!(cluster.named(Role::Patrol, &"x".repeat(240)).identity().speaks_for(&"x".repeat(240)));
}

#[test]
fn only_a_daemon_speaks_for_a_host_and_a_named_one_for_its_own() {
    for role in Role::ALL {
        let daemon = !matches!(role, Role::Viewer | Role::Admin);
        assert_eq!(Identity { role, name: None }.speaks_for("cn1"), daemon);
        assert_eq!(identity(role, "cn1").speaks_for("cn1"), daemon);
        assert!(!identity(role, "cn1").speaks_for("cn10"));
    }
}

#[test]
fn only_this_clusters_ranger_can_sign() {
    let cluster = Cluster::new();
    let [patrol, relay, ranger] = [Role::Patrol, Role::Relay, Role::Ranger].map(|role| cluster.get(role));
    let key = patrol.ranger_key(ranger.certificate()).unwrap();
    key.verify(b"plan", &ranger.sign(b"plan")).unwrap();
    for signature in [ranger.sign(b"plans"), relay.sign(b"plan"), Vec::new()] {
        assert!(matches!(key.verify(b"plan", &signature), Err(TrustError::Signature)));
    }
    let bare = certificate::Bundle::<2>::parse(&cluster.text("ranger.pem")).unwrap().pair.sign(b"plan");
    assert!(key.verify(b"plan", bare.as_ref()).is_err(), "a signature made for another use passed");

    let mut forged = cluster.get(Role::Viewer).certificate().to_vec();
    let role = forged.windows(6).position(|word| word == b"viewer").unwrap();
    forged[role..role + 6].copy_from_slice(b"ranger");
    for (certificate, flaw) in [
        (relay.certificate(), "was issued for `relay`"),
        (Cluster::new().get(Role::Ranger).certificate(), "another cluster"),
        (cluster.shifted(Role::Ranger, -5).0.certificate(), "expired"),
        (&forged, "not one that the cluster's authority issued"),
        (b"junk", "damaged"),
    ] {
        let error = patrol.ranger_key(certificate).unwrap_err().to_string();
        assert!(error.contains(flaw), "{error}");
    }
}
