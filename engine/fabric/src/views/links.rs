//! The last step of every drill-down: single links, each of which opens its history.

use super::frame::Frame;
use super::scene::{Paint, Panel, width_of};

const MOST: usize = 240;
const ROW: f32 = 19.0;

/// Lists of links side by side, each under its heading.
pub(super) fn list(frame: &Frame<'_>, name: &'static str, title: String, lists: &[(&str, Vec<usize>)]) -> Panel {
    let (mut panel, mut left) = (Panel::new(name, title, "Choose a link for its history."), 0.0);
    for (heading, links) in lists {
        let more = if links.len() > MOST { format!(", the highest {MOST}") } else { String::new() };
        let heading = format!("{heading}: {}{more}", links.len());
        let text = |link: usize| format!("{}  {}", frame.topology.link_name(link), frame.told(link));
        let links = Vec::from_iter(frame.ranked(links).into_iter().take(MOST));
        let width = links.iter().map(|&link| width_of(&text(link)) + 34.0).fold(width_of(&heading) + 20.0, f32::max);
        let height = links.len().div_ceil(if lists.len() == 1 { 3 } else { 1 }).max(8);
        panel.caption([left, 0.0], heading, Paint::Ink);
        for (at, &link) in links.iter().enumerate() {
            let ([x, y], name) = (
                [left + (at / height) as f32 * width, (at % height) as f32 * ROW + 14.0],
                frame.topology.link_name(link),
            );
            let tip = frame.tip(&frame.topology.links[link].class, &[link]);
            panel.cell([x, y], [width - 8.0, ROW - 3.0], Paint::Clear).tip(tip).go([("link", &name)]);
            panel.cell([x, y], [20.0, ROW - 3.0], frame.paint(&[link], true));
            panel.caption([x + 26.0, y + ROW / 2.0 - 1.0], text(link), Paint::Faint);
            if frame.link == Some(name) {
                panel.outline([x, y], [width - 8.0, ROW - 3.0]);
            }
        }
        left += width * links.len().div_ceil(height).max(1) as f32;
    }
    panel
}

pub(super) fn of_node(frame: &Frame<'_>, name: &str) -> Result<Panel, String> {
    let (node, links) =
        (frame.topology.nodes.get_index_of(name).ok_or(format!("there is no node `{name}`"))?, &frame.topology.links);
    let arriving = (0..links.len()).filter(|&at| links[at].target.node == node).collect();
    let leaving = (0..links.len()).filter(|&at| links[at].source.node == node).collect();
    Ok(list(frame, "Links", format!("The links of {name}"), &[("Arriving", arriving), ("Leaving", leaving)]))
}
