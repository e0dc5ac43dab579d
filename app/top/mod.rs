//! `cairn top`. One thread asks the ranger, others follow the hosts' numbers, and this one reads keys and draws.

mod gather;
mod keys;
mod tables;
mod view;

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use cairn_core::Registry;
use cairn_runtime::client::Client;
use ratatui::crossterm::event::{self, Event, KeyEventKind};

use self::gather::Shared;
use self::keys::{Outcome, Screen};
use self::tables::{Tab, Table};
use crate::show::columns;

/// How often it looks for news while no key is pressed.
const LOOK: Duration = Duration::from_millis(100);
/// A rate needs two samples.
const FIRST_VALUES: Duration = Duration::from_millis(2300);

/// Runs until `q` or a signal. `connect` makes a new connection after one is lost.
pub fn run(
    client: Client,
    connect: impl Fn() -> Result<Client> + Send + 'static,
    registry: Registry,
    interrupted: &AtomicBool,
) -> Result<()> {
    let (shared, mut screen) = (gather::start(client, connect, registry), Screen::default());
    let mut terminal = ratatui::try_init()?;
    let mut session = || {
        let (mut shown, mut table) = (None, Table::default());
        while !interrupted.load(Ordering::Relaxed) {
            let known = shared.known();
            if shown.replace(known.version) != Some(known.version) {
                table = screen.table(&known);
                terminal.draw(|frame| view::draw(frame, &mut screen, &table, &known))?;
            }
            drop(known);
            if !event::poll(LOOK)? {
                continue;
            }
            shown = None;
            let Event::Key(key) = event::read()? else { continue };
            let outcome = (key.kind != KeyEventKind::Release).then(|| screen.press(key, &table, &shared.known()));
            match outcome {
                Some(Outcome::Quit) => break,
                Some(Outcome::Run(command)) => shared.run(command),
                _ => {}
            }
            shared.want(screen.tab, screen.host.clone());
        }
        anyhow::Ok(())
    };
    let result = session();
    ratatui::restore();
    shared.close();
    result
}

/// Every table at one moment.
pub struct Tables(Vec<(Tab, Table)>);

pub fn once(client: &Client, registry: &Registry, is_for_programs: bool) -> Result<Tables> {
    let (shared, began) = (Shared::new(), Instant::now());
    shared.known().is_for_programs = is_for_programs;
    shared.refresh(client, registry, &Tab::ALL)?;
    if !shared.known().gauges.is_empty() {
        std::thread::sleep(FIRST_VALUES.saturating_sub(began.elapsed()));
    }
    let tables = Tab::ALL.map(|tab| (tab, Table::of(tab, &shared.known())));
    shared.close();
    Ok(Tables(tables.into()))
}

impl Tables {
    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        for (_, table) in self.0.iter().filter(|(_, table)| !table.rows.is_empty()) {
            let widths = table.widths();
            let heading = Vec::from_iter(table.columns.iter().map(|column| column.heading));
            let rows = table.rows.iter().map(|row| Vec::from_iter(row.cells.iter().map(|cell| cell.text.as_str())));
            for cells in [heading].into_iter().chain(rows) {
                let padded =
                    cells.iter().zip(&widths).map(|(cell, width)| format!("{cell}{:1$}", "", width - columns(cell)));
                writeln!(out, "{}", Vec::from_iter(padded).join("  ").trim_end())?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}

/// An array for each table, with an object for each row.
impl serde::Serialize for Tables {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.iter().map(|(tab, table)| (tab.name().to_lowercase(), table.json())))
    }
}
