//! Chooses a credential from a directory, or explains why none fits.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cairn_proto::text::printable;

use super::{AUTHORITY_FILE, Credential, Flaw, Identity, Role, TrustError};

/// The most files that an error lists. The authority's directory may hold one for every host.
const MAX_LISTED: usize = 8;

impl Credential {
    /// The credential in `dir` for the first of `roles` that has a usable one.
    ///
    /// A daemon's role takes the one issued for `host`, or else the one with no name. A person's role takes the one
    /// with no name, or else the first named one. A file that is passed over as unusable is logged.
    ///
    /// # Errors
    /// Says what the directory has, what is needed, and how to make it.
    pub fn find(dir: &Path, roles: &[Role], host: Option<&str>) -> Result<Credential, TrustError> {
        let files = pem_files(dir)?;
        let mut faults = Vec::new();
        for &role in roles {
            for file in candidates(&files, role, host) {
                match load_for(&dir.join(file), role, host) {
                    Ok(credential) => {
                        faults.iter().for_each(|fault| tracing::warn!("{fault}; using {}", printable(file)));
                        return Ok(credential);
                    }
                    Err(fault) => faults.push(printable(&fault.to_string()).into_owned()),
                }
            }
        }
        Err(TrustError::NotFound(explain(dir, &files, roles, host, &faults)))
    }

    /// The files in `dir` that should each hold a credential.
    ///
    /// # Errors
    /// If it cannot be listed.
    pub fn files(dir: &Path) -> Result<Vec<PathBuf>, TrustError> {
        let is_named = |file: &String| Role::ALL.iter().any(|role| file.starts_with(&role.to_string()));
        Ok(pem_files(dir)?.into_iter().filter(is_named).map(|file| dir.join(file)).collect())
    }
}

/// Sorted. A directory that does not exist has none.
fn pem_files(dir: &Path) -> Result<Vec<String>, TrustError> {
    let entries = match std::fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(TrustError::io("list", dir))?,
    };
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut files: Vec<_> = names.filter(|name| name.ends_with(".pem")).collect();
    files.sort_unstable();
    Ok(files)
}

/// The files that may serve `role`, best first.
fn candidates<'a>(files: &'a [String], role: Role, host: Option<&str>) -> Vec<&'a String> {
    let file = |name: Option<&str>| {
        let wanted = Identity { role, name: name.map(String::from) }.file_name();
        files.iter().find(|file| **file == wanted)
    };
    if role.is_daemon() {
        return host.and_then(|host| file(Some(host))).into_iter().chain(file(None)).collect();
    }
    let prefix = format!("{role}-");
    file(None).into_iter().chain(files.iter().filter(|file| file.starts_with(&prefix))).collect()
}

/// The certificate decides, since anyone can rename a file.
fn load_for(path: &Path, role: Role, host: Option<&str>) -> Result<Credential, TrustError> {
    let credential = Credential::load(path)?;
    let identity = credential.identity();
    let for_another_host = role.is_daemon() && identity.name.is_some() && identity.name.as_deref() != host;
    if identity.role != role || for_another_host {
        return Err(TrustError::Unusable { path: path.into(), flaw: Flaw::Misfit(identity.clone()) });
    }
    Ok(credential)
}

fn explain(dir: &Path, files: &[String], roles: &[Role], host: Option<&str>, faults: &[String]) -> String {
    let needed = roles.iter().map(Role::to_string).collect::<Vec<_>>().join(" or ");
    let host = host.filter(|_| roles.iter().any(|role| role.is_daemon()));
    let whose = host.map(|host| format!(" for host {}", printable(host))).unwrap_or_default();
    let mut text = format!("{} has no usable {needed} credential{whose}", dir.display());
    for fault in faults.iter().take(MAX_LISTED) {
        text += &format!("\n  {fault}");
    }
    let listed = files[..files.len().min(MAX_LISTED)].join(", ");
    text += &match files.len() {
        0 => "\n  it has no credentials at all; to start a new cluster here, run `cairn init`".into(),
        1..=MAX_LISTED => format!("\n  it has {}", printable(&listed)),
        count => format!("\n  it has {} and {} more", printable(&listed), count - MAX_LISTED),
    };
    if let Some(role) = roles.first() {
        let flag = host.map(|host| format!(" --host {}", printable(host))).unwrap_or_default();
        let command = format!("cairn credential issue {role}{flag}");
        text += &if files.iter().any(|file| file == AUTHORITY_FILE) {
            let first = if faults.is_empty() { "" } else { "move the unusable file away and " };
            format!("\n  to make one, {first}run `{command} --dir {}`", dir.display())
        } else {
            format!("\n  to join a cluster, run `{command}` where its {AUTHORITY_FILE} is, and copy the file here")
        };
    }
    text
}
