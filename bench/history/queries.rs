//! One host's series out of many hosts' hour, from a store and from a plain SQLite table.

use std::path::Path;
use std::time::{Duration, Instant};

use cairn_proto::{Batch, Field, Parts, Schema, Time, column};
use cairn_store::{History, Limit, Reply, Retention, Writer};
use rusqlite::Connection;

use crate::Result;

const FIELDS: usize = 200;
const HOUR: u64 = 3600;
/// Hosts' records are written in turns of this many seconds, which lays the blocks out as a live ranger does.
const TURN: u64 = 600;
const START: u64 = 1_767_225_600;
/// The host and field that are asked for.
const HOST: usize = 0;
const FIELD: usize = 7;

/// Synthetic counters. As in `/proc`, over half never change.
fn value(host: usize, field: usize, second: u64) -> u64 {
    let noise = (second * 1009 + (host * FIELDS + field) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    if field % 5 < 2 || field == FIELD {
        second * 1000 + ((noise ^ noise >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 60)
    } else {
        field as u64
    }
}

fn name(host: usize) -> String {
    format!("cn{host:05}")
}

fn batch(schema: &Schema, host: usize, from: u64) -> Batch {
    let mut parts = Parts { rows: TURN as usize, ..Parts::default() };
    let (host_slot, seconds) = (parts.heap.push_str(&name(host)), from..from + TURN);
    parts.slots.extend(seconds.clone().map(|second| (START + second) * 1_000_000_000));
    [host_slot, 0, 1_000_000_000].into_iter().for_each(|slot| parts.slots.extend(seconds.clone().map(|_| slot)));
    (0..FIELDS).for_each(|field| parts.slots.extend(seconds.clone().map(|second| value(host, field, second))));
    Batch::from_parts(schema.clone(), parts)
}

fn turns(hosts: usize) -> impl Iterator<Item = (usize, u64)> {
    (0..HOUR).step_by(TURN as usize).flat_map(move |from| (0..hosts).map(move |host| (host, from)))
}

fn fill_store(dir: &Path, schema: &Schema, hosts: usize) -> Result<()> {
    std::fs::create_dir(dir)?;
    let mut writer = Writer::open(&dir.join("history.db"), Retention::default())?;
    for (count, (host, from)) in (1..).zip(turns(hosts)) {
        writer.write(batch(schema, host, from));
        if count % 40 == 0 {
            writer.commit(&[], Time(0))?;
        }
    }
    Ok(writer.commit(&[], Time(0))?)
}

/// A row for each record, clustered by host and time, which is the best that SQLite offers for this query.
fn fill_table(path: &Path, schema: &Schema, hosts: usize) -> Result<()> {
    let db = Connection::open(path)?;
    let fields: String = (0..FIELDS).map(|field| format!(", v{field}")).collect();
    db.execute_batch(&format!("PRAGMA journal_mode = OFF; CREATE TABLE node (time, host{fields}, PRIMARY KEY (host, time)) WITHOUT ROWID; BEGIN"))?;
    let mut insert = db.prepare(&format!("INSERT INTO node VALUES (?, ?{})", ", ?".repeat(FIELDS)))?;
    for (host, from) in (0..hosts).flat_map(|host| (0..HOUR).step_by(TURN as usize).map(move |from| (host, from))) {
        let batch = batch(schema, host, from);
        insert.raw_bind_parameter(2, name(host))?;
        for row in 0..batch.len() {
            for (at, column) in
                std::iter::once((1, column::TIME)).chain((0..FIELDS).map(|field| (3 + field, column::field(field))))
            {
                insert.raw_bind_parameter(at, batch.column(column).slots[row].cast_signed())?;
            }
            insert.raw_execute()?;
        }
    }
    Ok(db.execute_batch("COMMIT")?)
}

/// The sum of the second column. Opening is part of the query.
fn ask_store(dir: &Path, sql: &str) -> Result<u64> {
    let mut sum = 0;
    History::open(dir)?.query(sql, Limit::new(Duration::from_secs(600)), |reply| {
        sum += if let Reply::Row(row) = reply { row[1].as_u64().unwrap_or(0) } else { 0 };
        true
    })?;
    Ok(sum)
}

fn ask_table(path: &Path, sql: &str) -> Result<u64> {
    let db = Connection::open(path)?;
    let mut select = db.prepare(sql)?;
    Ok(select.query_map([], |row| row.get::<_, i64>(1))?.sum::<rusqlite::Result<i64>>()?.cast_unsigned())
}

pub fn run(dir: &Path, hosts: usize, rounds: usize) -> Result<()> {
    let schema = Schema::new("node", (0..FIELDS).map(|field| Field::counter(format!("v{field}"))))?;
    let [small, large, plain] = ["small", "large", "plain.db"].map(|name| dir.join(name));
    fill_store(&small, &schema, hosts)?;
    fill_store(&large, &schema, 10 * hosts)?;
    fill_table(&plain, &schema, hosts)?;

    // The plus sign hides the condition from the table, so that every block or row is read.
    let [one, all] =
        ["host", "+host"].map(|host| format!("SELECT time, v{FIELD} FROM node WHERE {host} = '{}'", name(HOST)));
    type Ask = fn(&Path, &str) -> Result<u64>;
    let sides: [(&str, usize, Ask, &Path, &str, usize); 5] = [
        ("Cairn, one host", hosts, ask_store, &small, &one, 20),
        ("Cairn, one host", 10 * hosts, ask_store, &large, &one, 20),
        ("Cairn, full scan", hosts, ask_store, &small, &all, 1),
        ("Plain SQLite, one host", hosts, ask_table, &plain, &one, 20),
        ("Plain SQLite, full scan", hosts, ask_table, &plain, &all, 1),
    ];
    let (expected, mut times) =
        ((0..HOUR).map(|second| value(HOST, FIELD, second)).sum::<u64>(), [const { Vec::new() }; 5]);
    for _ in 0..rounds {
        for (&(side, _, ask, path, sql, repeats), times) in sides.iter().zip(&mut times) {
            for _ in 0..repeats {
                let began = Instant::now();
                if ask(path, sql)? != expected {
                    return Err(format!("{side} gave a wrong sum").into());
                }
                times.push(began.elapsed());
            }
        }
    }
    println!("| Query | Hosts | File, MB | ms, median | Fastest to slowest |\n|---|--:|--:|--:|--:|");
    let mut medians = Vec::new();
    for ((side, hosts, _, path, ..), mut times) in sides.into_iter().zip(times) {
        times.sort();
        let megabytes =
            std::fs::metadata(if path.is_dir() { path.join("history.db") } else { path.into() })?.len() as f64 / 1e6;
        let [fastest, median, slowest] = [0, times.len() / 2, times.len() - 1].map(|at| times[at].as_secs_f64() * 1e3);
        println!("| {side} | {hosts} | {megabytes:.0} | {median:.1} | {fastest:.1} to {slowest:.1} |");
        medians.push(median);
    }
    let (gain, growth, verdict) =
        (medians[2] / medians[0], medians[1] / medians[0], |met| if met { "met" } else { "missed" });
    println!("\n| Ratio of medians | | Target |\n|---|--:|---|");
    println!("| Full scan to one host | {gain:.0} | at least 100: {} |", verdict(gain >= 100.0));
    println!("| With ten times the hosts, to without | {growth:.2} | at most 1.5: {} |", verdict(growth <= 1.5));
    Ok(())
}
