//! `cairn doctor`.

mod daemons;
mod files;

use std::io::Write;
use std::process::ExitCode;

use cairn_core::graph::compress;
use cairn_runtime::client::checkup::Checkup;
use indexmap::IndexMap;
use serde::Serialize;

use super::Global;
use super::remote::{Remote, show};

/// Look for the usual causes of trouble: blocked UDP, credentials, clocks, socket buffers and versions
///
/// On any host it checks the credentials in --dir and the way to the ranger or relays. With an admin's or viewer's
/// credential it also asks every host. It fails if it finds a problem, and not for a warning.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    check: &'static str,
    /// Hosts, an address or files.
    about: String,
    text: String,
}

/// What has been found, with all that the same can be said of.
#[derive(Default)]
struct Findings(IndexMap<(Level, &'static str, String), Vec<String>>);

impl Findings {
    fn add(&mut self, level: Level, check: &'static str, about: impl ToString, text: impl ToString) {
        self.0.entry((level, check, text.to_string())).or_default().push(about.to_string());
    }

    fn list(self) -> Vec<Finding> {
        let finding = |((level, check, text), about): (_, Vec<String>)| {
            let are_hosts = about.iter().all(|it| cairn_core::graph::check_host_name(it).is_ok());
            Finding { level, check, about: if are_hosts { compress(&about) } else { about.join(", ") }, text }
        };
        let mut list = Vec::from_iter(self.0.into_iter().map(finding));
        list.sort_by_key(|finding| finding.level);
        list
    }
}

impl Args {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let (dir, mut findings) = (global.dir()?, Findings::default());
        let (addresses, dir) = cairn_runtime::client::locate(&dir, self.remote.address()).unwrap_or_else(|error| {
            findings.add(Level::Problem, "network", "this host", error);
            (Vec::new(), dir)
        });
        let (credentials, mut hosts) = (files::check(&dir, &mut findings), Vec::<Checkup>::new());
        if daemons::visit(&addresses, &credentials, &mut findings)? {
            hosts = daemons::examine(&self.remote.connect(global)?, &mut findings)?;
        } else {
            findings.add(Level::Ok, "scope", "this host", "others are asked only at the ranger, by an admin or viewer");
        }
        let findings = findings.list();
        let is_well = findings.iter().all(|finding| finding.level < Level::Problem);
        show(global, &serde_json::json!({ "ok": is_well, "findings": findings, "hosts": hosts }), |out| {
            findings.iter().try_for_each(|Finding { level, check, about, text }| {
                writeln!(out, "{:8} {check:11} {about}: {text}", ["ok", "warning", "PROBLEM"][*level as usize])
            })
        })?;
        Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
