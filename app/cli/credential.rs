//! `cairn init` and `cairn credential`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use cairn_runtime::trust::{self, AUTHORITY_FILE, DEFAULT_DAYS, Identity, Issued, MAX_DAYS, Role, TrustError};
use serde_json::json;

use super::Global;

/// The exit status for wrong usage.
const USAGE: u8 = 2;

/// Make a new cluster's authority in --dir, and a credential for each role
#[derive(clap::Args)]
pub struct Init {}

/// Manage the cluster's credentials
#[derive(clap::Subcommand)]
pub enum Command {
    Issue(Issue),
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
        writeln!(out, "\nKeep {AUTHORITY_FILE} off the nodes: only `cairn credential issue` needs it.")?;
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
        }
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
