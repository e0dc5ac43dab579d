//! The `exec` sink, which runs a site's own program for each record.

use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use cairn_core::sink::{Notes, Outline, Sink, SinkError, SinkKind, Site};
use cairn_core::stones::Setup;
use cairn_proto::Batch;
use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_proto::text::printable;
use cairn_proto::units::Span;
use cairn_spies::plugin::{Plugins, Running, Stop};
use serde::Deserialize;

use super::messages::{Message, Messages, Progress};

const TIMEOUT: Duration = Duration::from_secs(30);
const TRIES: u32 = 3;
/// The most that the fields of one record add to the environment. The kernel's limit may be as low as 128 KiB.
const ENVIRONMENT_BYTES: usize = 64 << 10;

#[derive(Clone, Deserialize)]
pub(super) struct Config {
    program: String,
    #[serde(default)]
    args: Vec<String>,
    timeout: Option<Span>,
    tries: Option<u32>,
    #[serde(skip)]
    progress: Progress,
    /// The last record that failed, and how often.
    #[serde(skip)]
    failures: Arc<Mutex<(u128, u32)>>,
}

pub(super) struct ExecSink {
    config: Config,
    plugins: Plugins,
    messages: Messages,
}

impl SinkKind for ExecSink {
    type Config = Config;
    const ABOUT: About = About {
        name: "exec",
        text: "Runs a site's own program once for each record, to respond to an alert. The record is a line of JSON on \
               its standard input, and also in its environment. [Plug-ins](plugins.md#responding-to-an-alert) has the \
               rules.",
        keys: &[
            Plugins::PROGRAM,
            Plugins::ARGS,
            Key::optional("timeout", "`\"30s\"`", "A run that takes longer is killed, and has failed."),
            Key::optional("tries", "`3`", "How many runs may fail for one record, before it is dropped and counted."),
        ],
    };

    fn check(config: &Config, _setup: &Setup) -> Result<Outline, Problems> {
        let mut problems = Plugins::check_keys(&config.program, &config.args);
        for (key, is_zero) in
            [("timeout", config.timeout.is_some_and(|it| it.0.is_zero())), ("tries", config.tries == Some(0))]
        {
            problems.extend(is_zero.then(|| Problem::new(format!("`{key}` must be more than zero")).under(key)));
        }
        let mut outline = Outline::default();
        (outline.runs, outline.bounded) = (Some(config.program.clone()), true);
        if problems.is_empty() { Ok(outline) } else { Err(problems) }
    }

    fn build(config: &Config, site: &Site) -> Result<Box<dyn Sink>, SinkError> {
        site.plugins.find(&config.program)?;
        Ok(Box::new(ExecSink {
            config: config.clone(),
            plugins: site.plugins.clone(),
            messages: Messages::new(&config.progress),
        }))
    }
}

/// A variable for each field that has a value and a name which a shell can use, while there is room.
fn environment(json: &[u8]) -> serde_json::Result<Vec<(String, String)>> {
    let (mut variables, mut room) = (Vec::new(), ENVIRONMENT_BYTES);
    for (name, value) in serde_json::from_slice::<serde_json::Map<_, _>>(json)? {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        let (name, is_plain) =
            (format!("CAIRN_FIELD_{name}"), name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'));
        if let Some(left) =
            room.checked_sub(name.len() + text.len()).filter(|_| is_plain && !value.is_null() && !text.contains('\0'))
        {
            variables.push((name, text));
            room = left;
        }
    }
    Ok(variables)
}

impl ExecSink {
    /// Gives how the program failed, if it did. An error means that it could not be started, so the record waits.
    fn run(&self, message: &Message<'_>) -> Result<Option<String>, SinkError> {
        let Config { program, args, timeout, .. } = &self.config;
        let mut command = Command::new(self.plugins.find(program)?);
        command.args(args).envs(environment(&message.json)?).env("CAIRN_RECORD_ID", format!("{:032x}", message.id));
        let child = Running::start(command, &[&message.json[..], b"\n"].concat(), false);
        let child = child.map_err(|error| format!("cannot start {}: {error}", printable(program)))?;
        let ending = child.finish(timeout.map_or(TIMEOUT, |timeout| timeout.0), 64 << 20, &Stop::default());
        Ok(ending.map_or_else(Some, |ending| ending.failure).map(|how| format!("{} {how}", printable(program))))
    }
}

impl Sink for ExecSink {
    fn write(&mut self, batch: &Batch) -> Result<(), SinkError> {
        for message in self.messages.of(batch)? {
            let Some(why) = self.run(&message)? else {
                self.messages.taken(message.id);
                continue;
            };
            let mut failures = self.config.failures.lock().unwrap_or_else(PoisonError::into_inner);
            *failures = (message.id, if failures.0 == message.id { failures.1 + 1 } else { 1 });
            if failures.1 < self.config.tries.unwrap_or(TRIES) {
                return Err(why.into());
            }
            self.messages.dropped(message.id, &why);
        }
        Ok(())
    }

    fn commit(&mut self, _checkpoint: &[u8]) -> Result<(), SinkError> {
        self.messages.commit();
        Ok(())
    }

    fn settled(&self) -> usize {
        self.messages.settled()
    }

    fn notes(&mut self) -> Notes {
        self.messages.notes()
    }
}
