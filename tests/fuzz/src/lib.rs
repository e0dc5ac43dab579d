//! A fuzzing target for each parser that Cairn has of its own. A target must not panic, hang or grow on any bytes.

mod binary;
mod files;
mod text;

// These parsers are private to their crates.
#[allow(dead_code)]
#[path = "../../../engine/store/src/block/mod.rs"]
mod block;
#[allow(dead_code)]
#[path = "../../../app/cli/import/definitions.rs"]
mod definitions;
#[allow(dead_code)]
#[path = "../../../app/trace/events.rs"]
mod events;
#[allow(dead_code)]
#[path = "../../../app/trace/file.rs"]
mod file;
#[allow(dead_code)]
#[path = "../../../engine/runtime/src/scrape/page.rs"]
mod page;
#[allow(dead_code)]
#[path = "../../../engine/runtime/src/spool/format.rs"]
mod spool;
#[allow(dead_code)]
#[path = "../../../app/when.rs"]
mod when;

use std::path::{Path, PathBuf};

use cairn_proto::Batch;

type Seeds = Vec<Vec<u8>>;

/// One parser, or several of a kind.
pub struct Target {
    /// What `tests/fuzz/run` calls it.
    pub name: &'static str,
    /// Gives whether the input was accepted.
    pub run: fn(&[u8]) -> bool,
    /// Inputs to start from.
    pub seeds: fn() -> Seeds,
}

/// Every target.
pub static TARGETS: [Target; 13] = [
    Target { name: "graph", run: text::graph, seeds: text::graphs },
    Target { name: "expression", run: text::expression, seeds: text::expressions },
    Target { name: "hosts", run: text::hosts, seeds: text::host_lists },
    Target { name: "words", run: text::word, seeds: text::words },
    Target { name: "ldms", run: text::ldms, seeds: text::ldms_files },
    Target { name: "exporter", run: text::exporter, seeds: text::exporters },
    Target { name: "table", run: files::table, seeds: files::tables },
    Target { name: "spies", run: files::spy, seeds: files::sources },
    Target { name: "topology", run: files::topology, seeds: files::topologies },
    Target { name: "frames", run: binary::frames, seeds: binary::links },
    Target { name: "spool", run: binary::spool, seeds: binary::spools },
    Target { name: "block", run: binary::block, seeds: binary::blocks },
    Target { name: "trace", run: binary::trace, seeds: binary::traces },
];

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The contents of the files under `dir` whose paths hold `part`, in the order of those.
fn contents(dir: &Path, part: &str) -> Seeds {
    let mut entries = Vec::from_iter(dir.read_dir().into_iter().flatten().flatten());
    entries.sort_by_key(std::fs::DirEntry::path);
    let under = |entry: std::fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => contents(&entry.path(), part),
        _ if entry.path().to_string_lossy().contains(part) => Vec::from_iter(std::fs::read(entry.path())),
        _ => Vec::new(),
    };
    entries.into_iter().flat_map(under).collect()
}

fn seeds(texts: &[&str]) -> Seeds {
    texts.iter().map(|text| text.as_bytes().into()).collect()
}

/// Every value of a batch must be readable.
fn read(batch: &Batch) {
    for record in batch.records().take(100) {
        std::hint::black_box((record.time().to_string(), record.host()));
        (0..batch.schema().fields().len()).for_each(|at| _ = record.at(at).to_string());
    }
}

/// A record of every type.
fn sample() -> Batch {
    use cairn_proto::{BatchBuilder, Field, Scalar, Schema, Stamp, Time, Type};
    let fields = [
        Field::key("name", Type::Str),
        Field::counter("count"),
        Field::gauge("delta", Type::I64),
        Field::gauge("temp", Type::F64),
        Field::gauge("up", Type::Bool),
        Field::gauge("temps", Type::Array(Scalar::F64)),
    ];
    let mut rows = BatchBuilder::new(Schema::new("sample", fields).expect("the names differ"));
    for (at, count) in [(1_i64, Some(u64::MAX)), (i64::MIN, None), (7, Some(0))] {
        rows.row(Stamp::event(Time(at), "cn1"))
            .push("é 1")
            .push(count)
            .push(at)
            .push(-0.5)
            .push(true)
            .push(vec![1.5, 2.0]);
    }
    rows.finish()
}
