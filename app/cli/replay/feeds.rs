//! Decides which of a graph's streams are read from history, and which are computed again.

use anyhow::{bail, ensure};
use cairn_core::graph::{Graph, Producer, SpyDef, StreamId};
use cairn_proto::text::printable;
use cairn_runtime::client::history::{History, Selection, Table};

/// A stream whose records come from history.
pub struct Feed {
    pub stream: StreamId,
    pub selection: Selection,
}

/// How much of a stream a replay can have.
#[derive(Clone, Copy, PartialEq)]
enum Supply {
    Stored,
    /// Computed from inputs that are all whole.
    Whole,
    /// Computed, though some input is missing.
    Part,
    Nothing,
}

fn supplies(graph: &Graph, is_stored: impl Fn(&str) -> bool) -> Vec<Supply> {
    let mut supplies = Vec::new();
    for stream in &graph.streams {
        let inputs: Vec<Supply> = match stream.producer {
            // Only a zoom makes a buffer emit, and none starts in a replay.
            Producer::Stone(at) if graph.stones[at].kind != "buffer" => {
                graph.stones[at].from.iter().map(|input| supplies[input.0]).collect()
            }
            _ => vec![Supply::Nothing],
        };
        supplies.push(if inputs.iter().all(|input| matches!(input, Supply::Stored | Supply::Whole)) {
            Supply::Whole
        } else if is_stored(&stream.name) {
            Supply::Stored
        } else if inputs.iter().any(|&input| input != Supply::Nothing) {
            Supply::Part
        } else {
            Supply::Nothing
        });
    }
    supplies
}

fn has_any(history: &History, selection: Selection) -> anyhow::Result<bool> {
    let mut found = false;
    history.scan(&Selection { fields: Some(Vec::new()), ..selection }, |batch| {
        found = !batch.is_empty();
        !found
    })?;
    Ok(found)
}

/// The feeds that the `shown` streams need. It says on standard error what they are, and what is missing.
pub fn find(graph: &Graph, shown: &[StreamId], history: &History, range: &Selection) -> anyhow::Result<Vec<Feed>> {
    let tables = history.tables()?;
    ensure!(!tables.is_empty(), "there is nothing to replay, since no `store` has any records yet");
    // Of several stores with one stream, the one with the most of it in the range. A table may have none there, such as
    // one of an earlier graph, and then a stone further on that is stored does better.
    let mut best: Vec<(&Table, u64)> = Vec::new();
    for table in tables.iter().filter(|table| graph.stream(&table.stream).is_ok()) {
        best.push((table, history.estimate(&Selection { table: table.name.clone(), ..range.clone() })?));
    }
    let is_outside = !best.is_empty() && best.iter().all(|(_, records)| *records == 0);
    ensure!(!is_outside, "no stored record is in that range; {}", crate::cli::range::why_none(range));
    best.retain(|(_, records)| *records > 0);
    best.sort_by_key(|&(_, records)| std::cmp::Reverse(records));
    let table = |stream: &str| best.iter().map(|(table, _)| *table).find(|table| table.stream == stream);
    let supplies = supplies(graph, |stream| table(stream).is_some());

    let (mut needed, mut missing) = (vec![false; graph.streams.len()], Vec::new());
    shown.iter().for_each(|stream| needed[stream.0] = true);
    for (at, stream) in graph.streams.iter().enumerate().rev() {
        match stream.producer {
            _ if !needed[at] || supplies[at] == Supply::Stored => {}
            Producer::Stone(stone) if graph.stones[stone].kind != "buffer" => {
                graph.stones[stone].from.iter().for_each(|input| needed[input.0] = true)
            }
            _ => missing.insert(0, format!("`{}`", stream.name)),
        }
    }

    let mut feeds = Vec::new();
    for (at, stream) in graph.streams.iter().enumerate().filter(|&(at, _)| needed[at] && supplies[at] == Supply::Stored)
    {
        let Some(table) = table(&stream.name) else { continue };
        let mut selection = Selection { table: table.name.clone(), ..range.clone() };
        eprintln!("the table {} feeds `{}`", printable(&table.name), printable(&stream.name));
        if let Producer::Spy(spy) = stream.producer {
            narrow(&mut selection, &graph.spies[spy], graph, history)?;
        }
        feeds.push(Feed { stream: StreamId(at), selection });
    }
    let missing = printable(&missing.join(", ")).into_owned();
    if feeds.is_empty() {
        let stored: Vec<_> = tables.iter().map(|table| format!("`{}`", printable(&table.stream))).collect();
        bail!(
            "nothing feeds the graph: history has no records of {missing} to replay, or of a stone after that\n  \
             a table feeds the spy or stone of its name, and history has {}",
            stored.join(", ")
        );
    } else if !missing.is_empty() {
        eprintln!("warning: nothing feeds {missing}, since history has no such records to replay");
    }
    Ok(feeds)
}

/// Leaves out the hosts that the spy would not run on.
fn narrow(selection: &mut Selection, spy: &SpyDef, graph: &Graph, history: &History) -> anyhow::Result<()> {
    if spy.blueprint.outline.other_hosts || spy.on.has_all() {
        return Ok(());
    }
    if has_any(history, Selection { hosts: Some(spy.on.clone()), ..Selection::new(&selection.table) })? {
        selection.hosts = Some(selection.hosts.as_ref().map_or(spy.on.clone(), |hosts| hosts.intersection(&spy.on)));
    } else {
        let (on, name) = (graph.describe(&spy.on), &spy.name);
        eprintln!("warning: history has no `{name}` from {on}, so its hosts stand in for those, as under `cairn run`");
    }
    Ok(())
}
