//! What the keys do. A change to the cluster is first shown as a question.

use cairn_core::graph::HostSet;
use cairn_proto::units::Span;
use cairn_runtime::client::{Applied, Client};
use cairn_runtime::jobs::Question;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::gather::Known;
use super::tables::{Tab, Table};

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Enable,
    Disable,
    Reset,
    Start,
    Stop,
}

pub struct Command {
    pub verb: Verb,
    /// The spy, or the zooms to choose among. The first is meant.
    pub names: Vec<String>,
    /// A host list, or a job.
    pub target: String,
    pub is_job: bool,
    /// What has been typed: for `Enable` an interval, and then for it and others how long.
    pub times: String,
}

impl Command {
    pub fn question(&self) -> String {
        let (name, target) = (&self.names[0], &self.target);
        let target = match HostSet::parse_listed(target) {
            _ if self.is_job => format!("job {target}"),
            // What is typed must stay on the screen.
            Ok(hosts) if target.len() > 24 && hosts.listed() > 1 => format!("its {} hosts", hosts.listed()),
            _ => target.clone(),
        };
        match self.verb {
            Verb::Enable => format!("Enable {name} on {target}? Interval and duration, if any:"),
            Verb::Disable => format!("Disable {name} on {target}? Duration, if any:"),
            Verb::Reset => format!("Give {name} on {target} back to the graph?"),
            Verb::Start => format!("Start zoom {name} on {target}? Duration, if not its own:"),
            Verb::Stop => format!("Stop zoom {name} on {target}?"),
        }
    }

    /// Says what came of it.
    pub fn run(&self, client: &Client) -> Result<String, String> {
        let times = self.times.split_whitespace().map(|time| time.parse().map(|Span(time)| time));
        let (times, name, on) = (times.collect::<Result<Vec<_>, _>>()?, &self.names[0], Some(self.target.as_str()));
        if times.len() > if self.verb == Verb::Enable { 2 } else { 1 } {
            return Err(format!("`{}` has too many times; write one without a space, like 1h30m", self.times));
        }
        let (first, start) = (times.first().copied(), self.verb == Verb::Start);
        let applied: Applied = match self.verb {
            Verb::Start | Verb::Stop if self.is_job => {
                let question = Question::Zoom { zoom: name.clone(), job: self.target.clone(), start, lasts: first };
                let answer = client.jobs(&question).map_err(|error| error.to_string())?;
                Ok(serde_json::from_value(answer).map_err(|error| error.to_string())?)
            }
            Verb::Enable => client.enable(name, on, first, times.get(1).copied()),
            Verb::Disable => client.disable(name, on, first),
            Verb::Reset => client.reset(name, on),
            Verb::Start => client.start_zoom(name, on, first),
            Verb::Stop => client.stop_zoom(name, on),
        }
        .map_err(|error| error.to_string())?;
        let done = match self.verb {
            Verb::Enable => "is enabled",
            Verb::Disable => "is disabled",
            Verb::Reset => "follows the graph",
            Verb::Start => "runs",
            Verb::Stop => "has ended",
        };
        match (applied.hosts.as_str(), applied.unreachable.as_str()) {
            ("", "") => Err(format!("{name} did not run there")),
            ("", away) => Err(format!("not reached: {away}")),
            (hosts, "") => Ok(format!("{name} {done} on {hosts}")),
            (hosts, away) => Err(format!("{name} {done} on {hosts}; not reached: {away}")),
        }
    }
}

pub enum Outcome {
    Stay,
    Quit,
    Run(Command),
}

/// Where the keys go, if not to the table.
#[derive(Default)]
pub enum Mode {
    #[default]
    Table,
    Filter,
    Ask(Command),
    Say(&'static str),
}

#[derive(Default)]
pub struct Screen {
    pub tab: Tab,
    /// The one host whose spies are shown.
    pub host: Option<String>,
    pub mode: Mode,
    pub filter: String,
    /// For each tab, the column that it is sorted by, and whether that falls.
    sorts: [Option<(&'static str, bool)>; 4],
    /// The chosen row stays chosen as it moves. If it has gone, the one in its place is.
    chosen: Option<(String, String)>,
    pub row: usize,
    /// The first row that is shown, and how many fit.
    pub offset: usize,
    pub page: usize,
}

impl Screen {
    pub fn sort(&self) -> Option<(&'static str, bool)> {
        self.sorts[self.tab as usize]
    }

    /// The rows that it shows, in its order.
    pub fn table(&mut self, known: &Known) -> Table {
        let (mut table, wanted) = (Table::of(self.tab, known), self.filter.to_lowercase());
        if !wanted.is_empty() && !table.rows.is_empty() {
            table.rows.retain(|row| row.cells.iter().any(|cell| cell.text.to_lowercase().contains(&wanted)));
            table.empty = "No row has that text. Esc shows all.".into();
        }
        self.sort().into_iter().for_each(|(heading, is_falling)| table.sort(heading, is_falling));
        let place = table.rows.iter().position(|row| Some(&row.id) == self.chosen.as_ref());
        self.row = place.unwrap_or(self.row.min(table.rows.len().saturating_sub(1)));
        table
    }

    fn show(&mut self, tab: Tab, host: Option<String>) {
        *self = Screen { tab, host, sorts: self.sorts, ..Screen::default() };
    }

    fn go(&mut self, row: usize, table: &Table) {
        self.row = row.min(table.rows.len().saturating_sub(1));
        self.chosen = table.rows.get(self.row).map(|row| row.id.clone());
    }

    /// Sorts by a neighbouring column. Numbers start with the largest.
    fn shift_sort(&mut self, step: usize, table: &Table) {
        let at = table.columns.iter().position(|column| Some(column.heading) == self.sort().map(|sort| sort.0));
        if let Some(column) = table.columns.get((at.unwrap_or(0) + step) % table.columns.len().max(1)) {
            self.sorts[self.tab as usize] = Some((column.heading, column.is_number));
        }
    }

    fn ask(&mut self, verb: Verb, table: &Table, known: &Known) {
        let Some((name, hosts)) = table.rows.get(self.row).map(|row| row.id.clone()) else { return };
        let command =
            |names, target| Command { verb, names, target, is_job: self.tab == Tab::Jobs, times: String::new() };
        self.mode = match (verb, self.tab) {
            (Verb::Start | Verb::Stop, _) if known.zooms.is_empty() => Mode::Say("the graph has no zoom"),
            (Verb::Start | Verb::Stop, Tab::Hosts | Tab::Jobs) => Mode::Ask(command(known.zooms.clone(), name)),
            (Verb::Start | Verb::Stop, _) => Mode::Say("choose a host or a job to zoom in on"),
            (_, Tab::Spies) => Mode::Ask(command(vec![name], hosts)),
            _ => Mode::Say("choose a spy to switch: press 2, or Enter on a host"),
        };
    }

    pub fn press(&mut self, key: KeyEvent, table: &Table, known: &Known) -> Outcome {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return if key.code == KeyCode::Char('c') { Outcome::Quit } else { Outcome::Stay };
        }
        match (std::mem::take(&mut self.mode), key.code) {
            (Mode::Ask(command), KeyCode::Enter) => return Outcome::Run(command),
            (Mode::Ask(_), KeyCode::Esc) | (Mode::Filter, KeyCode::Enter) => {}
            (Mode::Filter, KeyCode::Esc) => self.filter.clear(),
            (Mode::Ask(mut command), code) => {
                match code {
                    KeyCode::Tab => command.names.rotate_left(1),
                    _ if matches!(command.verb, Verb::Reset | Verb::Stop) => {}
                    code => edit(&mut command.times, code),
                }
                self.mode = Mode::Ask(command);
            }
            (Mode::Filter, code) => {
                edit(&mut self.filter, code);
                self.mode = Mode::Filter;
            }
            (_, KeyCode::Char('q')) => return Outcome::Quit,
            (_, code) => self.browse(code, table, known),
        }
        Outcome::Stay
    }

    fn browse(&mut self, code: KeyCode, table: &Table, known: &Known) {
        let tab = self.tab as usize;
        match code {
            KeyCode::Char(digit @ '1'..='4') => self.show(Tab::ALL[digit as usize - '1' as usize], None),
            KeyCode::Tab => self.show(Tab::ALL[(tab + 1) % 4], None),
            KeyCode::BackTab => self.show(Tab::ALL[(tab + 3) % 4], None),
            KeyCode::Down | KeyCode::Char('j') => self.go(self.row + 1, table),
            KeyCode::Up | KeyCode::Char('k') => self.go(self.row.saturating_sub(1), table),
            KeyCode::PageDown => self.go(self.row + self.page, table),
            KeyCode::PageUp => self.go(self.row.saturating_sub(self.page), table),
            KeyCode::Home => (self.row, self.chosen) = (0, None),
            KeyCode::End => self.go(usize::MAX, table),
            KeyCode::Right | KeyCode::Char('>') => self.shift_sort(1, table),
            KeyCode::Left | KeyCode::Char('<') => self.shift_sort(table.columns.len().saturating_sub(1), table),
            KeyCode::Char('r') => {
                let sort = self.sort().or(table.columns.first().map(|column| (column.heading, false)));
                self.sorts[tab] = sort.map(|(heading, is_falling)| (heading, !is_falling));
            }
            KeyCode::Char('/') => self.mode = Mode::Filter,
            KeyCode::Enter if self.tab == Tab::Hosts && !table.rows.is_empty() => {
                self.show(Tab::Spies, Some(table.rows[self.row].id.0.clone()))
            }
            KeyCode::Esc if !self.filter.is_empty() => self.filter.clear(),
            KeyCode::Esc if self.host.is_some() => {
                let chosen = self.host.take().map(|host| (host, String::new()));
                self.show(Tab::Hosts, None);
                self.chosen = chosen;
            }
            KeyCode::Char('e') => self.ask(Verb::Enable, table, known),
            KeyCode::Char('d') => self.ask(Verb::Disable, table, known),
            KeyCode::Char('u') => self.ask(Verb::Reset, table, known),
            KeyCode::Char('z') => self.ask(Verb::Start, table, known),
            KeyCode::Char('x') => self.ask(Verb::Stop, table, known),
            _ => {}
        }
    }
}

fn edit(text: &mut String, code: KeyCode) {
    match code {
        KeyCode::Char(typed) => text.push(typed),
        KeyCode::Backspace => _ = text.pop(),
        _ => {}
    }
}
