//! Draws the screen, in the terminal's own colours.

use cairn_core::graph::HostSet;
use cairn_proto::text::{count, printable};
use cairn_runtime::client::HostState;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};

use super::gather::Known;
use super::keys::{Mode, Screen};
use super::tables::{Tab, Table};
use crate::show::columns;

const GAP: usize = 2;
/// A column of text is cut to no less than this to make room for the others.
const NARROWEST: usize = 12;

pub fn draw(frame: &mut Frame, screen: &mut Screen, table: &Table, known: &Known) {
    let rows = [
        Constraint::Length(1),
        Constraint::Length(2),
        Constraint::Fill(1),
        Constraint::Length(1),
        Constraint::Length(1),
    ];
    let [tabs, about, body, note, help] = Layout::vertical(rows).areas(frame.area());
    let tab = |tab: Tab| {
        let name = Span::from(format!(" {} {} ", tab as usize + 1, tab.name()));
        if tab == screen.tab { name.reversed().bold() } else { name }
    };
    let host = screen.host.iter().map(|host| Span::from(format!("  on {}", printable(host))).bold());
    let filter =
        Some(&screen.filter).filter(|it| !it.is_empty()).map(|it| format!("  with \"{}\"", printable(it)).bold());
    let title = ["cairn ".cyan().bold()].into_iter().chain(Tab::ALL.map(tab)).chain(host).chain(filter);
    frame.render_widget(Line::from_iter(title), tabs);
    frame.render_widget(summary(known), about);
    match table.rows.is_empty() {
        true => frame.render_widget(Paragraph::new(printable(&table.empty)).wrap(Wrap { trim: true }), body),
        false => draw_table(frame, body, screen, table),
    }
    frame.render_widget(self::note(screen, known), note);
    frame.render_widget(self::help(screen), help);
}

fn summary(known: &Known) -> Line<'static> {
    let Some(status) = &known.status else {
        return if known.lost.is_some() {
            "Disconnected. Trying again…".red().bold().into()
        } else {
            "Loading…".into()
        };
    };
    let hosts = || status.hosts.iter().filter(|host| host.host != "ranger");
    let up = hosts().filter(|host| host.state == HostState::Up).count();
    let all = hosts().count() + HostSet::parse_listed(&status.absent).map_or(0, |absent| absent.listed());
    let lost = status.routes.iter().map(|route| route.lost).fold(0, u64::saturating_add);
    let parts = [
        (status.graph.map_or("no graph".into(), |number| format!("graph {number}")), false),
        (format!("{up} of {} up", count(all, "host")), up < all),
        (count(status.alerts.len(), "alert"), !status.alerts.is_empty()),
        (format!("{} zoomed", status.zooms.len()), false),
        (format!("{} lost", count(lost, "record")), lost > 0),
    ];
    Line::from_iter(
        parts.map(|(text, is_bad)| if is_bad { (text + "   ").red().bold() } else { (text + "   ").into() }),
    )
}

/// The widest columns of text give way, until all fit.
fn widths(table: &Table, room: usize) -> Vec<usize> {
    // A heading may get an arrow.
    let mut widths = Vec::from_iter(
        table.widths().into_iter().zip(&table.columns).map(|(width, it)| width.max(it.heading.len() + 1).min(room)),
    );
    for _ in 0..(widths.iter().sum::<usize>() + GAP * widths.len()).saturating_sub(room + GAP) {
        let texts = widths.iter_mut().zip(&table.columns).filter(|(width, it)| !it.is_number && **width > NARROWEST);
        texts.map(|(width, _)| width).max().into_iter().for_each(|widest| *widest -= 1);
    }
    widths
}

fn fitted(text: &str, width: usize, on_right: bool) -> String {
    let mut text = text.to_owned();
    if columns(&text) > width {
        text.truncate(text.floor_char_boundary(4 * width));
        while columns(&text) >= width && text.pop().is_some() {}
        text.push('…');
    }
    let padding = " ".repeat(width.saturating_sub(columns(&text)));
    if on_right { padding + &text } else { text + &padding }
}

fn draw_table(frame: &mut Frame, area: Rect, screen: &mut Screen, table: &Table) {
    let (room, widths) = (usize::from(area.width), widths(table, area.width.into()));
    let line = |cells: Vec<String>| {
        let (mut line, mut used) = (Vec::new(), 0);
        for ((text, column), &width) in cells.iter().zip(&table.columns).zip(&widths) {
            // A part of a number would be another number.
            let left = room.saturating_sub(used);
            if left < if column.is_number { width } else { 2 } {
                break;
            }
            line.push(fitted(text, width.min(left), column.is_number));
            used += width + GAP;
        }
        Line::from(fitted(&line.join(&" ".repeat(GAP)), room, false))
    };
    let heading = table.columns.iter().map(|column| match screen.sort().filter(|sort| sort.0 == column.heading) {
        Some((heading, is_falling)) => format!("{heading}{}", if is_falling { '▼' } else { '▲' }),
        None => column.heading.into(),
    });
    let heading = line(heading.collect()).bold().underlined();
    screen.page = usize::from(area.height).saturating_sub(1).max(1);
    let last_page = table.rows.len().saturating_sub(screen.page);
    screen.offset = screen.offset.min(last_page).clamp((screen.row + 1).saturating_sub(screen.page), screen.row);
    let rows = table.rows.iter().enumerate().skip(screen.offset).take(screen.page).map(|(at, row)| {
        let style = if row.is_troubled { Style::new().fg(Color::Red) } else { Style::new() };
        let style = if at == screen.row { style.reversed() } else { style };
        line(row.cells.iter().map(|cell| cell.text.clone()).collect()).style(style)
    });
    frame.render_widget(Paragraph::new(Vec::from_iter([heading].into_iter().chain(rows))), area);
}

fn note(screen: &Screen, known: &Known) -> Line<'static> {
    let plain = |text: &str| printable(text).into_owned();
    match (&screen.mode, &known.message) {
        (Mode::Ask(command), _) => plain(&format!("{} {}_", command.question(), command.times)).bold().into(),
        (Mode::Filter, _) => plain(&format!("Filter: {}_", screen.filter)).bold().into(),
        (Mode::Say(text), _) => text.yellow().into(),
        _ if known.trouble.is_some() && screen.tab == Tab::Hosts => {
            plain(known.trouble.as_deref().unwrap_or_default()).red().into()
        }
        (_, Some(Ok(text))) => plain(text).into(),
        (_, Some(Err(text))) => plain(text).red().into(),
        (_, None) => Line::default(),
    }
}

fn help(screen: &Screen) -> Line<'static> {
    let keys = match (&screen.mode, screen.tab) {
        (Mode::Ask(command), _) if command.names.len() > 1 => "Enter yes|Esc no|Tab another zoom",
        (Mode::Ask(_), _) => "Enter yes|Esc no",
        (Mode::Filter, _) => "Enter keep|Esc clear",
        (_, Tab::Hosts) => "q quit|←→ sort|r reverse|/ filter|Enter spies|z zoom|x stop zoom",
        (_, Tab::Spies) => "q quit|←→ sort|r reverse|/ filter|e enable|d disable|u reset",
        (_, Tab::Routes) => "q quit|←→ sort|r reverse|/ filter",
        (_, Tab::Jobs) => "q quit|←→ sort|r reverse|/ filter|z zoom|x stop zoom",
    };
    let pairs = keys.split('|').filter_map(|pair| pair.split_once(' '));
    Line::from_iter(pairs.flat_map(|(key, does)| [key.bold(), format!(" {does}  ").dim()]))
}
