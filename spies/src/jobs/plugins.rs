//! A site's own programs, which are called before and after each job.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use cairn_proto::kind::{Problem, Problems};
use cairn_proto::units::Span;
use cairn_proto::{MAX_NAME_BYTES, Value};
use indexmap::IndexMap;
use serde::Deserialize;

use super::account::MAX_TEXT;
use super::{Account, fields};
use crate::file::{json, shown};
use crate::plugin::{Place, Plugins, Running};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 64 << 10;
const MAX_FIELDS: usize = 64;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plugin {
    pub program: String,
    #[serde(default)]
    args: Vec<String>,
    timeout: Option<Span>,
}

/// What each printed before the job, or why it failed.
pub type Notes = BTreeMap<String, Result<String, String>>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Site(pub IndexMap<String, Plugin>);

impl Site {
    pub fn check(&self) -> Problems {
        let mut all = Problems::new();
        for (name, plugin) in &self.0 {
            let mut problems = Plugins::check_keys(&plugin.program, &plugin.args);
            if plugin.timeout.is_some_and(|timeout| timeout.0.is_zero()) {
                problems.push(Problem::new("`timeout` must be more than zero").under("timeout"));
            }
            let others = fields::all().map(|(spec, _)| spec.name).chain(self.0.keys().map(String::as_str));
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                problems
                    .push(Problem::new("a plug-in's name starts its fields, so it has only letters, digits and `_`"));
            } else if let Some(other) = others.into_iter().find(|other| other.starts_with(&format!("{name}_"))) {
                problems
                    .push(Problem::new(format!("its fields could clash with `{other}`")).help("choose another name"));
            }
            all.extend(problems.into_iter().map(|problem| problem.under(name).under("plugins")));
        }
        all
    }

    /// The longest that all of them may take, once.
    pub fn patience(&self) -> Duration {
        self.0.values().map(|plugin| plugin.timeout.map_or(TIMEOUT, |timeout| timeout.0)).sum()
    }

    pub fn before(&self, job: &Call<'_>) -> Notes {
        self.0.iter().map(|(name, plugin)| (name.clone(), plugin.call("before", "", job))).collect()
    }

    /// Their fields, and their errors.
    pub fn after(&self, notes: &Notes, job: &Call<'_>) -> Account {
        let mut account = Account::default();
        for (name, plugin) in &self.0 {
            let note = notes.get(name).cloned().unwrap_or_else(|| Err("was not called before the job".into()));
            match note.and_then(|note| plugin.call("after", &note, job)).and_then(|output| parse(name, &output)) {
                Ok(fields) => account.fill(&fields),
                Err(why) => _ = account.include("plugin_errors", &format!("{name} {why}")),
            }
        }
        account
    }
}

/// The job that plug-ins are called for.
pub struct Call<'a> {
    pub facts: &'a Account,
    pub host: &'a str,
    pub place: &'a Place,
}

impl Plugin {
    fn call(&self, phase: &str, input: &str, job: &Call<'_>) -> Result<String, String> {
        let program = job.place.plugins.find(&self.program).map_err(|error| format!("cannot be run: {error}"))?;
        let mut command = Command::new(program);
        command.args(&self.args).env("CAIRN_PHASE", phase).env("CAIRN_HOST", job.host);
        command.env("CAIRN_JOB", job.facts.text("job").unwrap_or_default());
        command.envs(job.facts.count("uid").map(|uid| ("CAIRN_JOB_UID", uid.to_string())));
        let child = Running::start(command, input.as_bytes(), true);
        let child = child.map_err(|error| format!("could not be started: {error}"))?;
        let ending = child.finish(self.timeout.map_or(TIMEOUT, |timeout| timeout.0), 1 << 20, &job.place.stop)?;
        match ending.failure {
            Some(how) => Err(how),
            None if ending.output.len() > MAX_BYTES => Err(format!("printed more than {} KiB", MAX_BYTES >> 10)),
            None => String::from_utf8(ending.output).map_err(|_| "printed what is not UTF-8 text".into()),
        }
    }
}

fn parse(plugin: &str, output: &str) -> Result<Account, String> {
    let (mut account, output) = (Account::default(), output.trim_start_matches('\u{feff}').trim());
    let wrong = |why| format!("printed `{}`: {why}", shown(output));
    let fields = if output.is_empty() { Vec::new() } else { json::fields(output).map_err(wrong)? };
    if fields.len() > MAX_FIELDS {
        return Err(format!("gave more than {MAX_FIELDS} fields"));
    }
    for (name, value) in fields {
        let name = format!("{plugin}_{name}");
        let is_long = name.len() > MAX_NAME_BYTES || value.as_str().is_some_and(|text| text.len() > MAX_TEXT);
        if is_long || matches!(value, Value::Array(_)) {
            return Err(format!("gave `{}`, which is a list or too long", shown(&name)));
        }
        account.set(&name, serde_json::json!(value));
    }
    Ok(account)
}
