//! A report, and its JSON.

use std::io::Write;

use cairn_proto::Time;
use cairn_spies::io::format::{CALLS, Counters, SIZE_BINS};
use serde::{Serialize, Serializer};
use serde_json::{Value as Json, json};

use super::findings::{Finding, findings};
use super::summary::{File, Layers, Summary};
use super::{Set, seconds};

pub struct Report<'a> {
    pub(super) set: &'a Set,
    pub(super) summary: Summary,
    pub(super) findings: Vec<Finding>,
    /// Why calls are missing from the totals.
    pub(super) gaps: Vec<String>,
    /// What else a reader should know.
    pub(super) notes: Vec<String>,
    /// Whether each file also has the share of each rank or process.
    pub(super) by_process: bool,
}

fn counters(of: &Counters) -> Json {
    json!({
        "reads": of.read.calls, "writes": of.write.calls, "bytes_read": of.read.bytes, "bytes_written": of.write.bytes,
        "read_seconds": seconds(of.read.nanos), "write_seconds": seconds(of.write.nanos),
        "sync_seconds": seconds(of.sync_nanos), "metadata_seconds": seconds(of.meta_nanos),
        "opens": of.opens, "seeks": of.seeks, "syncs": of.syncs, "other_calls": of.others, "failures": of.failures,
        "read_sizes": of.read.sizes, "write_sizes": of.write.sizes,
        "sequential_read_share": of.read.sequential_share(), "sequential_write_share": of.write.sequential_share(),
    })
}

fn with_layers(mut fields: Json, layers: &Layers) -> Json {
    if let (Json::Object(fields), Json::Object(posix)) = (&mut fields, counters(&layers.posix)) {
        fields.extend(posix);
    }
    fields["mpi_io"] = (!layers.mpi_io.is_empty()).then(|| counters(&layers.mpi_io)).into();
    fields
}

/// An array whose items are made as they are written.
struct Each<F>(F);

impl<I: Iterator<Item = Json>, F: Fn() -> I> Serialize for Each<F> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.0())
    }
}

impl<'a> Report<'a> {
    pub fn of(set: &'a Set, by_process: bool) -> Report<'a> {
        let summary = Summary::of(set);
        let findings = findings(set, &summary);
        let has_events = set.sum(|header| header.events) > 0;
        let mut notes =
            if has_events || set.sum(|header| header.unrecorded) > 0 { set.gaps_in_events() } else { vec![] };
        if !has_events && set.headers().any(|header| header.ranks > Some(1)) {
            notes.push("without events, a slow writer cannot be found".into());
        }
        notes.extend(set.unfinished());
        if set.processes.is_empty() {
            let hint = "check any --include or --paused, and a static program needs `cairn trace link`";
            notes.push(format!("no process made a call that is traced; {hint}"));
        }
        if summary.calls.keys().any(|&number| CALLS[number].sort == cairn_spies::io::format::Sort::Mark) {
            notes.push("the program's start and stop calls have left parts of it out".into());
        }
        Report { set, summary, findings, gaps: set.gaps_in_counters(), notes, by_process }
    }

    /// The findings, with what a reader must know to weigh them.
    pub fn verdict(&self) -> Json {
        json!({ "findings": self.findings, "complete": self.gaps.is_empty(), "missing": self.gaps, "notes": self.notes })
    }

    fn who(&self, lane: usize) -> Json {
        let (rank, header) = (self.set.lanes[lane].rank, &self.set.leader(lane).trace.header);
        let (launch, rank) = rank.map(|(launch, rank)| (launch + 1, rank)).unzip();
        json!({ "rank": rank, "launch": launch, "host": header.host, "pid": header.pid })
    }

    fn lane(&self, lane: usize) -> Json {
        let (mut fields, header, sums) =
            (self.who(lane), &self.set.leader(lane).trace.header, &self.summary.lanes[lane]);
        fields["job"] = Some(&*header.job).filter(|job| !job.is_empty()).into();
        fields["command"] = header.command.as_str().into();
        fields["mpi_seconds"] = sums.mpi_nanos.map(seconds).into();
        with_layers(fields, &sums.layers)
    }

    fn file(&self, path: &str, file: &File) -> Json {
        let kind = if file.is_device {
            "device"
        } else if file.is_directory {
            "directory"
        } else {
            "file"
        };
        let mut fields =
            with_layers(json!({ "path": path, "type": kind, "processes": file.by_lane.len() }), &file.layers);
        if self.by_process {
            fields["by_process"] =
                file.by_lane.iter().map(|(&lane, used)| with_layers(self.who(lane), &used.layers)).collect();
        }
        fields
    }

    pub fn write_json(&self, out: &mut impl Write) -> std::io::Result<()> {
        let (set, summary) = (self.set, &self.summary);
        let lanes = |ranks: bool| {
            let chosen = move || (0..set.lanes.len()).filter(move |&lane| set.lanes[lane].rank.is_some() == ranks);
            Each(move || chosen().map(|lane| self.lane(lane)))
        };
        let calls = summary.calls.iter().map(|(&number, totals)| {
            json!({ "name": CALLS[number].name, "calls": totals.calls, "seconds": seconds(totals.nanos), "bytes": totals.bytes })
        });
        let head = json!({
            "started": set.origin.map(|origin| Time(origin as i64).to_string()),
            "seconds": set.origin.map(|_| seconds(set.nanos())),
            "events": set.sum(|header| header.events),
            "complete": self.gaps.is_empty(), "missing": self.gaps, "notes": self.notes, "findings": self.findings,
            "size_bins": SIZE_BINS, "totals": with_layers(json!({}), &summary.total), "calls": Json::from_iter(calls),
        });

        #[derive(Serialize)]
        struct Whole<L, F> {
            #[serde(flatten)]
            head: Json,
            ranks: L,
            processes: L,
            files: F,
        }
        let files = Each(|| summary.files.iter().map(|(path, file)| self.file(path, file)));
        serde_json::to_writer(&mut *out, &Whole { head, ranks: lanes(true), processes: lanes(false), files })?;
        writeln!(out)
    }
}
