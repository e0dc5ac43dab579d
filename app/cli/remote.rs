//! What the commands that talk to the ranger share.

use std::io::{self, Write};
use std::process::ExitCode;

use cairn_proto::text::printable;
use cairn_runtime::client::Client;
use cairn_runtime::client::history::History;
use cairn_runtime::transport::{TransportError, check_address};

use super::Global;

#[derive(clap::Args)]
pub struct Remote {
    /// The ranger's address [default: the `cairn run` or ranger that uses --dir on this host]
    #[arg(long, global = true, env = "CAIRN_RANGER", value_name = "ADDR", value_parser = addresses)]
    ranger: Option<String>,
}

pub fn address(text: &str) -> Result<String, TransportError> {
    check_address(text.trim()).map(|()| text.trim().into())
}

/// An empty variable is as good as none.
fn addresses(text: &str) -> Result<String, TransportError> {
    text.split_terminator(',').map(address).collect::<Result<Vec<_>, _>>().map(|list| list.join(","))
}

/// Says what has been left out of a result because it is damaged.
pub fn warn_of(warnings: &[String]) {
    warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
}

impl Remote {
    pub fn address(&self) -> Option<&str> {
        self.ranger.as_deref().filter(|address| !address.is_empty())
    }

    pub fn history(&self, global: &Global) -> anyhow::Result<History> {
        Ok(History::open(&global.dir()?, self.address())?)
    }

    pub fn connect(&self, global: &Global) -> anyhow::Result<Client> {
        Ok(Client::connect(&global.dir()?, self.address())?)
    }
}

/// Prints a result: as one line of JSON, or as `for_people` writes it.
pub fn show(
    global: &Global,
    result: &impl serde::Serialize,
    for_people: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
) -> anyhow::Result<ExitCode> {
    let (mut text, out) = (Vec::new(), &mut io::stdout().lock());
    if global.json {
        writeln!(out, "{}", serde_json::to_string(result)?)?;
    } else {
        for_people(&mut text)?;
    }
    String::from_utf8_lossy(&text).lines().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
    Ok(ExitCode::SUCCESS)
}

/// A line about some hosts, if there are any.
pub fn about(out: &mut impl Write, what: &str, hosts: &str) -> io::Result<()> {
    if hosts.is_empty() { Ok(()) } else { writeln!(out, "{what}: {}", printable(hosts)) }
}
