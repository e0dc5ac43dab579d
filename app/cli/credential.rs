//! `cairn init` and `cairn credential`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use cairn_runtime::client::checkup::Revocation;
use cairn_runtime::trust::{
    self, AUTHORITY_FILE, Credential, DEFAULT_DAYS, Identity, Issued, MAX_DAYS, Role, TrustError,
};
use serde_json::json;

use super::Global;
use super::remote::{Remote, about, show};

/// The exit status for wrong usage.
const USAGE: u8 = 2;

/// Make a new cluster's authority in --dir, and a credential for each role
#[derive(clap::Args)]
pub struct Init {}

/// Manage the cluster's credentials
#[derive(clap::Subcommand)]
pub enum Command {
    Issue(Issue),
    Renew(Renew),
    Revoke(Revoke),
}

/// Replace credentials by new ones for the same holders, with the authority in --dir
///
/// A daemon takes up a new file in its --dir by itself, with no restart. The old credential works until it expires or is
/// revoked.
#[derive(clap::Args)]
pub struct Renew {
    /// The credentials, which may have expired
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// How many days they last [default: as long as the old ones did]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_DAYS)))]
    days: Option<u32>,
}

/// Shut credentials out of the cluster for good, and close their connections
#[derive(clap::Args)]
pub struct Revoke {
    /// Serial numbers, as in a credential's first line, or credentials' files
    #[arg(value_name = "SERIAL|FILE", required = true)]
    credentials: Vec<String>,
    /// Even if several hosts have no other credential
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    remote: Remote,
}

/// Issue a credential from the authority in --dir
#[derive(clap::Args)]
pub struct Issue {
    /// patrol, relay, viewer, admin or ranger
    role: Role,
    /// The only host that a patrol, relay or ranger may speak for [default: any]
    #[arg(long, value_name = "NAME", conflicts_with = "name")]
    host: Option<String>,
    /// The person who holds a viewer's or admin's credential
    #[arg(long, value_name = "PERSON")]
    name: Option<String>,
    /// How many days it lasts
    #[arg(long, value_name = "N", default_value_t = DEFAULT_DAYS)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_DAYS)))]
    days: u32,
    /// The file to write, or a directory for it [default: ROLE.pem or ROLE-NAME.pem in --dir]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Init {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let dir = global.dir()?;
        let all = trust::init(&dir)?;
        let mut out = stdout().lock();
        if global.json {
            let credentials: Vec<_> = all.iter().map(to_json).collect();
            let authority = dir.join(AUTHORITY_FILE);
            writeln!(out, "{}", json!({ "authority": authority.to_string_lossy(), "credentials": credentials }))?;
            return Ok(ExitCode::SUCCESS);
        }
        writeln!(out, "Made a new cluster in {}. Copy each file into the --dir of:\n", dir.display())?;
        for Issued { identity, .. } in &all {
            writeln!(out, "  {:<12}{}", identity.file_name(), holder(identity))?;
        }
        writeln!(out, "\nKeep {AUTHORITY_FILE} off the nodes: only `cairn credential issue` and `renew` need it.")?;
        if let Some(first) = all.first() {
            writeln!(out, "Each file holds a secret key. The credentials expire at {}.", first.expires)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Command {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        match self {
            Command::Issue(issue) => issue.run(global),
            Command::Renew(renew) => renew.run(global),
            Command::Revoke(revoke) => revoke.run(global),
        }
    }
}

impl Renew {
    fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        self.files.iter().try_for_each(|path| Credential::inspect(path).map(drop))?;
        for path in &self.files {
            let (issued, old) = trust::renew(&global.dir()?, path, self.days)?;
            let mut result = to_json(&issued);
            result["replaces"] = old.clone().into();
            show(global, &result, |out| {
                let Issued { identity, expires, .. } = &issued;
                writeln!(
                    out,
                    "Renewed {} until {expires}. Copy it over the old one of {}.",
                    path.display(),
                    holder(identity)
                )?;
                writeln!(out, "To shut the old one out after that: cairn credential revoke {old}")
            })?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Revoke {
    fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let serial = |given: &String| match given.to_lowercase().replace(':', "") {
            serial if Revocation::is_serial(&serial) => Ok(serial),
            _ => Credential::inspect(given.as_ref())
                .map(|it| it.serial().into())
                .with_context(|| format!("`{given}` is neither 32 hexadecimal digits nor a credential")),
        };
        let serials = self.credentials.iter().map(serial).collect::<anyhow::Result<_>>()?;
        let revoked = self.remote.connect(global)?.revoke(serials, self.force)?;
        show(global, &revoked, |out| {
            about(out, "revoked", &revoked.serials.join(", "))?;
            about(out, "cut off, until they get a new credential", &revoked.cut_off)?;
            about(out, "relays that are away or too old to know of it", &revoked.uninformed)
        })
    }
}

impl Issue {
    fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let Issue { role, host, name, days, out } = self;
        let (name, stray, flag) = if role.is_daemon() { (host, name, "--host") } else { (name, host, "--name") };
        if stray.is_some() {
            return Ok(misuse(&format!("a credential of the {role} role is named with {flag}")));
        }
        let issued = match trust::issue(&global.dir()?, &Identity { role, name }, days, out.as_deref()) {
            Err(TrustError::Invalid(fault)) => return Ok(misuse(&fault)),
            issued => issued?,
        };
        let mut out = stdout().lock();
        if global.json {
            writeln!(out, "{}", to_json(&issued))?;
        } else {
            let Issued { path, identity, expires, .. } = &issued;
            writeln!(out, "Wrote {}, which expires at {expires}.", path.display())?;
            writeln!(out, "Copy it as {} into the --dir of {}.", identity.file_name(), holder(identity))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn misuse(fault: &str) -> ExitCode {
    eprintln!("error: {fault}");
    ExitCode::from(USAGE)
}

fn holder(identity: &Identity) -> &str {
    identity.name.as_deref().unwrap_or(match identity.role {
        Role::Patrol => "every node",
        Role::Relay => "each node that a bridge points at",
        Role::Viewer => "whoever may subscribe and query",
        Role::Admin => "whoever may also deploy and switch spies",
        Role::Ranger => "the ranger's host",
    })
}

fn to_json(issued: &Issued) -> serde_json::Value {
    json!({
        "role": issued.identity.role.to_string(),
        "name": issued.identity.name,
        "path": issued.path.to_string_lossy(),
        "serial": issued.serial,
        "expires": issued.expires.to_string(),
    })
}
