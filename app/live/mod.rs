//! What `cairn run` shows when it is given no graph: the built-in graph, and the sink that draws it.

mod canvas;
mod latest;
mod plain;
#[cfg(test)]
mod tests;
mod view;

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use cairn_core::sink::{Outline, Sink, SinkError, SinkKind, Site};
use cairn_core::stones::Setup;
use cairn_proto::Batch;
use cairn_proto::kind::{About, Problem, Problems};

use canvas::Look;
use latest::{Latest, Stream};
use plain::Plain;

const GRAPH: &str = include_str!("graph.toml");

/// The address of the web page, for the foot of the screen. Logs do not show while that is drawn.
pub static PAGE: OnceLock<String> = OnceLock::new();

/// The built-in graph, which needs [`Screen`] in the registry. With `json` it prints its records instead.
pub fn graph(json: bool, history: bool) -> String {
    let graph = if history { GRAPH } else { GRAPH.split("# The rest").next().unwrap_or(GRAPH) };
    if json { graph.replace("kind = \"screen\"", "kind = \"file\"\npath = \"-\"") } else { graph.into() }
}

/// The `screen` sink.
#[derive(Debug)]
pub struct Screen;

/// The `screen` sink has no keys.
#[derive(Debug, serde::Deserialize)]
#[non_exhaustive]
pub struct Config {}

impl SinkKind for Screen {
    type Config = Config;
    const ABOUT: About = About {
        name: "screen",
        text: "Shows one host's CPU, memory, network, disks and processes on standard output. It redraws a terminal \
               in place, and otherwise prints a line each second. It takes the streams of the built-in graph, by \
               name: the spies `mem`, `load` and `procs`, `cpu.info`, and `rate` stones called `cpu_rates`, \
               `core_rates`, `net_rates` and `disk_rates`. `NO_COLOR` turns colour off.",
        keys: &[],
    };

    fn check(_: &Config, setup: &Setup) -> Result<Outline, Problems> {
        let strangers = setup.shapes().map(|shape| shape.schema.name()).filter(|name| Stream::named(name).is_none());
        let refuse = |name| {
            let help = format!("it shows `{}`; a `file` sink prints any stream", Stream::NAMES.join("`, `"));
            Problem::new(format!("a `screen` cannot show `{name}`")).help(help).under("from")
        };
        let problems: Problems = strangers.map(refuse).collect();
        let mut outline = Outline::default();
        outline.writes.push("-".into());
        if problems.is_empty() { Ok(outline) } else { Err(problems) }
    }

    fn build(_: &Config, _: &Site) -> Result<Box<dyn Sink>, SinkError> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        if !io::stdout().is_terminal() || variable("TERM").is_some_and(|term| term == "dumb") {
            return Ok(Box::new(Plain::new(io::stdout())));
        }
        // Containers often set no locale, on terminals that show Unicode well.
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable);
        let unicode = locale.is_none_or(|locale| locale.to_lowercase().contains("utf"));
        let look = Look { width: 0, height: 0, colour: variable("NO_COLOR").is_none(), unicode };
        Ok(Box::new(Terminal { latest: Latest::default(), look, shown: Vec::new() }))
    }
}

/// Draws in place. It sets no mode, hides no cursor and uses no second screen, so even `kill -9` leaves nothing to undo.
struct Terminal {
    latest: Latest,
    look: Look,
    shown: Vec<String>,
}

impl Sink for Terminal {
    fn write(&mut self, batch: &Batch) -> Result<(), SinkError> {
        self.latest.add(batch);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), SinkError> {
        let (width, rows) = terminal_size::terminal_size_of(io::stdout()).map_or((80, 24), |(w, h)| (w.0, h.0));
        // The cursor rests on a row below, and writing in the last column makes some terminals wrap.
        (self.look.width, self.look.height) = (usize::from(width.max(2)) - 1, usize::from(rows.max(2)) - 1);
        // An address that is cut short is of no use, so it takes as many rows as it needs.
        let address = PAGE.get().map(|address| format!("Web page: {address}"));
        let below = address.as_ref().map_or(0, |line| 1 + line.len().div_ceil(self.look.width + 1));
        let address = address.filter(|_| below < self.look.height / 2);
        let height = self.look.height - address.as_ref().map_or(0, |_| below);
        let mut lines = view::draw(&self.latest, Look { height, ..self.look });
        lines.extend(address.into_iter().flat_map(|line| [String::new(), line]));
        if lines == self.shown {
            return Ok(());
        }
        // What was on the screen scrolls into the terminal's history, and is not wiped.
        let mut frame = if self.shown.is_empty() { "\n".repeat(self.look.height) } else { String::new() };
        frame.push_str("\x1b[H");
        frame.extend(lines.iter().flat_map(|line| [line, "\x1b[K\n"]));
        frame.push_str("\x1b[J");
        self.shown = lines;
        let mut out = io::stdout().lock();
        Ok(out.write_all(frame.as_bytes()).and_then(|()| out.flush())?)
    }
}
