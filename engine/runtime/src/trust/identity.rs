//! Who holds a credential: a role, and perhaps a name.

use std::fmt;
use std::str::FromStr;

use cairn_proto::text::printable;

use super::TrustError;

/// A name is part of a file's name, which Linux limits to 255 bytes.
const MAX_NAME_BYTES: usize = 240;

/// What the holder of a credential may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Sends its own records.
    Patrol,
    /// Also forwards other hosts' records, and what the ranger has signed.
    Relay,
    /// Subscribes and queries.
    Viewer,
    /// Also deploys and switches spies.
    Admin,
    /// Issues plans and commands.
    Ranger,
}

impl Role {
    /// Every role.
    pub const ALL: [Role; 5] = [Role::Patrol, Role::Relay, Role::Viewer, Role::Admin, Role::Ranger];

    /// Whether a name in this role's credential is a host's, and not a person's.
    pub fn is_daemon(self) -> bool {
        matches!(self, Role::Patrol | Role::Relay | Role::Ranger)
    }

    /// Whether this role may accept connections.
    pub fn serves(self) -> bool {
        matches!(self, Role::Relay | Role::Ranger)
    }

    fn word(self) -> &'static str {
        match self {
            Role::Patrol => "patrol",
            Role::Relay => "relay",
            Role::Viewer => "viewer",
            Role::Admin => "admin",
            Role::Ranger => "ranger",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.word())
    }
}

impl FromStr for Role {
    type Err = TrustError;
    fn from_str(text: &str) -> Result<Role, TrustError> {
        Role::ALL.into_iter().find(|role| role.word() == text).ok_or_else(|| {
            let roles = Role::ALL.map(Role::word).join(", ");
            TrustError::Invalid(format!("`{}` is not a role; the roles are {roles}", printable(text)))
        })
    }
}

/// What a certificate says of its holder.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    /// What the holder may do.
    pub role: Role,
    /// The host or person that it was issued for. A credential with no name may be shared.
    pub name: Option<String>,
}

impl Identity {
    /// Whether the holder may call itself `host`. A daemon's credential with no name speaks for any host, a named one
    /// for that host only, and a person's for none.
    pub fn speaks_for(&self, host: &str) -> bool {
        self.role.is_daemon() && self.name.as_deref().is_none_or(|name| name == host)
    }

    /// The name under which a directory holds this credential.
    pub fn file_name(&self) -> String {
        match &self.name {
            Some(name) => format!("{}-{name}.pem", self.role),
            None => format!("{}.pem", self.role),
        }
    }

    pub(super) fn check_name(&self) -> Result<(), TrustError> {
        let Some(name) = &self.name else { return Ok(()) };
        let fault = if name.trim().is_empty() {
            "it is empty".into()
        } else if name.len() > MAX_NAME_BYTES {
            format!("it is longer than {MAX_NAME_BYTES} bytes")
        } else if name.contains(|c: char| c == '/' || c.is_control()) {
            "it has a slash or a control character".into()
        } else if self.role.is_daemon() && name.contains(|c: char| c.is_whitespace() || "[],*".contains(c)) {
            "it must be one host, not a list or a pattern".into()
        } else {
            return Ok(());
        };
        Err(TrustError::Invalid(format!("`{}` cannot be the name in a credential: {fault}", printable(name))))
    }
}

/// The role, then the name if there is one.
impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{} {}", self.role, printable(name)),
            None => self.role.fmt(f),
        }
    }
}
