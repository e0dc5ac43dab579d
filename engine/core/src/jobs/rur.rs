//! A job's record as the log lines of Cray's Resource Utilization Reporting, one for each of its plug-ins.

use std::fmt::Write;

use cairn_proto::{Record, Time};
use cairn_spies::jobs::Account;
use serde_json::{Value as Json, json};

/// A plug-in's name, and for each key the field and its factor.
type Plugin = (&'static str, &'static [(&'static str, &'static str, f64)]);

const PLUGINS: [Plugin; 3] = [
    (
        "taskstats",
        &[
            ("utime", "user_seconds", 1e6),
            ("stime", "system_seconds", 1e6),
            ("max_rss", "max_rss_bytes", 1.0 / 1024.0),
            ("rchar", "read_bytes", 1.0),
            ("wchar", "write_bytes", 1.0),
        ],
    ),
    ("energy", &[("energy_used", "energy_joules", 1.0), ("min_power_cap", "power_cap_watts", 1.0)]),
    ("gpustat", &[("maxmem", "gpu_max_memory_bytes", 1.0), ("gpusecs", "gpu_seconds", 1.0)]),
];

/// Readers split a line at commas and spaces, and some search it for a key in quotes.
fn word(text: &str) -> String {
    text.bytes().fold(String::new(), |mut word, byte| {
        match byte.is_ascii_alphanumeric() || b"/._-+=@".contains(&byte) {
            true => word.push(byte.into()),
            false => _ = write!(word, "\\x{byte:02x}"),
        }
        word
    })
}

fn python(value: &Json) -> String {
    match value {
        Json::Bool(truth) => if *truth { "True" } else { "False" }.into(),
        Json::Null | Json::Object(_) => "None".into(),
        Json::Number(number) => number.to_string(),
        Json::Array(items) => format!("[{}]", items.iter().map(python).collect::<Vec<_>>().join(", ")),
        Json::String(_) => {
            let quoted = value.to_string();
            format!("'{}'", quoted[1..quoted.len() - 1].replace('\'', "\\x27"))
        }
    }
}

fn payload(pairs: Vec<(&str, Json)>, as_list: bool) -> String {
    if as_list {
        return python(&pairs.into_iter().flat_map(|(key, value)| [key.into(), value]).collect());
    }
    let members: Vec<_> = pairs.into_iter().map(|(key, value)| format!("{}: {value}", json!(key))).collect();
    format!("{{{}}}", members.join(", "))
}

/// The lines of a record, with payloads as JSON objects or as the older Python lists. What is not known is left out.
pub fn write_rur(record: Record<'_>, as_list: bool) -> String {
    let job = Account::of(record);
    let whole_seconds = |time: Time| time.floor(std::time::Duration::from_secs(1)).to_string().replace('Z', "");
    let (time, micros) = (whole_seconds(record.time()), record.time().0.rem_euclid(1_000_000_000) / 1000);
    let command = job.text("command").map(|line| match line.strip_prefix('\'') {
        Some(quoted) => quoted.split('\'').next().unwrap_or_default(),
        None => line.split(' ').next().unwrap_or_default(),
    });
    let lead = format!(
        "{time}.{micros:06}+00:00 {} RUR 0 cairn [RUR@34] uid: {}, apid: {}, jobid: {}, cmdname: {}, plugin:",
        word(record.host()),
        job.count("uid").map_or("unknown".into(), |uid| uid.to_string()),
        job.text("step").and_then(|step| step.parse::<u64>().ok()).unwrap_or(0),
        word(job.text("job").unwrap_or("unknown")),
        word(command.or(job.text("name")).unwrap_or("unknown")),
    );
    let mut lines = String::new();
    for (plugin, keys) in PLUGINS {
        let scaled = |field, factor: f64| match job.count(field).filter(|_| factor == 1.0) {
            Some(exact) => Some(exact),
            None => job.number(field).map(|number| (number * factor).round() as u64),
        };
        let mut pairs: Vec<_> =
            keys.iter().filter_map(|&(key, field, factor)| Some((key, scaled(field, factor)?.into()))).collect();
        if pairs.is_empty() {
            continue;
        }
        if plugin == "taskstats" {
            pairs.extend(job.get("exit_codes").map(|codes| ("exitcode:signal", codes.clone())));
            pairs.extend(job.get("core_dumped").map(|_| ("core", u64::from(job.is("core_dumped")).into())));
        } else if plugin == "energy" {
            pairs.extend(job.get("nodes").map(|nodes| ("nodes", nodes.clone())));
            pairs.extend(job.is("energy_apportioned").then(|| ("apportioned", 1.into())));
        }
        let bounds: Vec<_> =
            keys.iter().filter(|(_, field, _)| job.is_bound(field)).map(|(_, field, _)| *field).collect();
        // Not by their keys, since Torque would take `utime',` anywhere in the line for the figure itself.
        pairs.extend((!bounds.is_empty()).then(|| ("lower_bounds", bounds.into())));
        _ = writeln!(lines, "{lead} {plugin} {}", payload(pairs, as_list));
    }
    let others = job.others().filter(|(name, _)| !["nodes", "complete", "revision"].contains(&name.as_str()));
    let site: Vec<_> = others.map(|(name, value)| (name.as_str(), value.clone())).collect();
    if !site.is_empty() {
        _ = writeln!(lines, "{lead} site {}", payload(site, as_list));
    }
    if let Some([start, stop]) =
        job.time("started").zip(job.time("ended")).map(|(start, stop)| [start, stop].map(whole_seconds))
    {
        _ = writeln!(lines, "{lead} timestamp APP_START {start}UTC APP_STOP {stop}UTC");
    }
    lines
}
