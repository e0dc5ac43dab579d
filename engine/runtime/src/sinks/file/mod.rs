//! The `file` sink: its keys, and the sorting of records by the place that they go to.

mod disk;
mod lines;
mod repair;
mod rotation;
mod template;

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use cairn_core::sink::{Outline, Sink, SinkError, SinkKind, Site};
use cairn_core::stones::Setup;
use cairn_proto::kind::{About, Key, Problem, Problems};
use cairn_proto::units::{Size, Span};
use cairn_proto::{Batch, Field, Schema, Type};
use disk::Disk;
use lines::{Format, Layout, Lines};
use rotation::Rotation;
use serde::Deserialize;
pub(super) use template::safe as safe_name;

/// The most bytes that wait in memory for a flush, apart from one record.
const BUFFER_BYTES: usize = 1 << 20;

/// The last CSV header on standard output. Holding the lock keeps the lines of different sinks apart.
static STDOUT_HEADER: Mutex<Vec<u8>> = Mutex::new(Vec::new());

#[derive(Clone, Deserialize)]
pub(super) struct Config {
    path: String,
    format: Option<Format>,
    stream_field: Option<String>,
    rotate_size: Option<Size>,
    rotate_age: Option<Span>,
    keep: Option<usize>,
}

impl Config {
    fn is_stdout(&self) -> bool {
        self.path == "-" || self.path == "/dev/stdout"
    }

    fn extension(&self) -> String {
        Path::new(&self.path).extension().unwrap_or_default().to_string_lossy().to_lowercase()
    }

    fn format(&self) -> Format {
        self.format.unwrap_or(if self.extension() == "csv" { Format::Csv } else { Format::Jsonl })
    }

    fn check_rotation(&self, problems: &mut Problems) {
        let limits = [
            ("rotate_size", self.rotate_size.map(|size| size.0 == 0)),
            ("rotate_age", self.rotate_age.map(|age| age.0.is_zero())),
        ];
        for (key, zero) in limits {
            match zero {
                Some(true) => problems.push(Problem::new(format!("`{key}` must be more than zero")).under(key)),
                Some(false) if self.is_stdout() => {
                    problems.push(Problem::new("standard output cannot be rotated").under(key));
                }
                _ => {}
            }
        }
        if self.keep.is_some() && limits.iter().all(|(_, given)| given.is_none()) {
            let problem = Problem::new("`keep` counts rotated files, and nothing is rotated");
            problems.push(problem.help("add `rotate_size` or `rotate_age`").under("keep"));
        }
    }

    fn check_columns(&self, setup: &Setup, problems: &mut Problems) {
        let schemas = || setup.shapes().map(|shape| &shape.schema);
        if let Some(name) = &self.stream_field {
            let problem = match Schema::new("", [Field::key(name, Type::Str)]) {
                Err(error) => Some(error.into()),
                Ok(_) => schemas().find(|schema| schema.position(name).is_some()).map(|schema| {
                    Problem::new(format!("`{}` has a field `{name}` already", schema.name()))
                        .help("choose another name")
                }),
            };
            problems.extend(problem.map(|problem| problem.under("stream_field")));
        }
        if let Some(shape) = setup.shapes().find(|shape| !shape.open && shape.schema.position("exit_codes").is_none())
            && matches!(self.format(), Format::Rur | Format::RurList)
        {
            let problem = Problem::new(format!("`{}` has not the records of jobs", shape.schema.name()));
            problems.push(problem.help("read a `reduce` stone, or choose another format").under("format"));
        }
        let header = |schema| Layout::new(schema, self.format(), None).header;
        if let Some(first) = schemas().next().filter(|_| !self.path.contains(template::STREAM))
            && let Some(other) = schemas().find(|other| header(other) != header(first))
        {
            let (first, other) = (first.name(), other.name());
            let problem =
                Problem::new(format!("`{first}` and `{other}` have different fields, and CSV has one header"));
            problems.push(problem.help("put `{stream}` in the path, or set `format = \"jsonl\"`").under("path"));
        }
    }
}

pub(super) struct FileSink {
    config: Config,
    out: PathBuf,
    layout: Option<Layout>,
    waiting: BTreeMap<PathBuf, Lines>,
    waiting_bytes: usize,
    /// Named pipes and devices, each with its last header. They stay open, or a reader would see an end.
    pipes: HashMap<PathBuf, (File, Vec<u8>)>,
    disk: Disk,
}

impl SinkKind for FileSink {
    type Config = Config;
    const ABOUT: About = About {
        name: "file",
        text: "Appends records to a file, a named pipe or standard output, as JSON Lines or CSV. \
               A file is synced to disk before its records are acknowledged. After a crash the last records may \
               repeat, and no torn line is left. CSV records that do not fit a file's header go to a file beside it.",
        keys: &[
            Key::required(
                "path",
                "The file, or `-` for standard output. `{host}` and `{stream}` stand for each record's own. \
                 Missing directories are made.",
            ),
            Key::optional(
                "format",
                "`\"csv\"` for a `.csv` path, else `\"jsonl\"`",
                "`\"jsonl\"` or `\"csv\"`. For jobs also `\"rur\"` or `\"rur-list\"`, the [log lines of Cray's RUR](jobs.md#outputs).",
            ),
            Key::optional("stream_field", "none", "Adds a field of this name that holds the name of the stream."),
            Key::optional("rotate_size", "none", "Starts a new file rather than let one grow past this size."),
            Key::optional("rotate_age", "none", "Starts a new file for the next record once one is this old."),
            Key::optional("keep", "all", "How many rotated files to keep for each path, besides the present one."),
        ],
    };

    fn check(config: &Config, setup: &Setup) -> Result<Outline, Problems> {
        let mut problems = Problems::new();
        problems.extend(template::check(&config.path).err().map(|problem| problem.under("path")));
        let extension = config.extension();
        if config.format.is_none() && ["tsv", "xlsx", "parquet", "gz", "zst"].contains(&extension.as_str()) {
            let problem = Problem::new(format!("this sink does not write `.{extension}` files"));
            problems.push(problem.help("end the path with `.jsonl` or `.csv`, or set `format`").under("path"));
        }
        config.check_rotation(&mut problems);
        config.check_columns(setup, &mut problems);
        let mut outline = Outline::default();
        outline.writes.push(if config.is_stdout() { "-".into() } else { config.path.clone().into() });
        if problems.is_empty() { Ok(outline) } else { Err(problems) }
    }

    fn build(config: &Config, site: &Site) -> Result<Box<dyn Sink>, SinkError> {
        let rotation = Rotation {
            size: config.rotate_size.map(|size| size.0),
            age: config.rotate_age.map(|age| age.0),
            keep: config.keep,
        };
        let mut sink = FileSink {
            config: config.clone(),
            out: site.out.clone(),
            layout: None,
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            pipes: HashMap::new(),
            disk: Disk::new(rotation),
        };
        // A path that cannot be written shows at once, not with the first record.
        if !config.path.contains('{') {
            sink.send(&site.out.join(&config.path), &Lines::default())?;
        }
        Ok(Box::new(sink))
    }
}

/// Writes to a place that has no files beside it, where other columns can only follow a header of their own.
fn stream(out: &mut impl Write, last_header: &mut Vec<u8>, lines: &Lines) -> io::Result<()> {
    if !lines.header.is_empty() && lines.header != *last_header {
        out.write_all(&lines.header)?;
        last_header.clone_from(&lines.header);
    }
    out.write_all(&lines.bytes)?;
    out.flush()
}

fn cannot_write(path: &Path, error: &io::Error) -> SinkError {
    format!("cannot write {}: {error}", path.display()).into()
}

impl FileSink {
    fn send(&mut self, path: &Path, lines: &Lines) -> Result<(), SinkError> {
        if self.config.is_stdout() {
            let mut header = STDOUT_HEADER.lock().unwrap_or_else(PoisonError::into_inner);
            let written = stream(&mut io::stdout().lock(), &mut header, lines);
            return written.map_err(|error| cannot_write(Path::new("to standard output"), &error));
        }
        let failed = |error| cannot_write(path, &error);
        if !self.pipes.contains_key(path) && fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            self.pipes.insert(path.into(), (File::options().append(true).open(path).map_err(failed)?, Vec::new()));
        }
        match self.pipes.get_mut(path) {
            Some((pipe, header)) => stream(pipe, header, lines).map_err(failed),
            None => self.disk.append(path, lines).map_err(failed),
        }
    }

    fn send_all(&mut self) -> Result<(), SinkError> {
        self.waiting_bytes = 0;
        std::mem::take(&mut self.waiting).iter().try_for_each(|(path, lines)| self.send(path, lines))
    }

    fn sort(&mut self, batch: &Batch, layout: &Layout) -> Result<(), SinkError> {
        let by_host = self.config.path.contains(template::HOST);
        let mut records = batch.records().peekable();
        while let Some(host) = records.peek().map(|record| record.host()) {
            let path = template::fill(&self.out, &self.config.path, host, layout.schema.name());
            if self.waiting.get(&path).is_some_and(|lines| lines.header != layout.header) {
                self.send_all()?;
            }
            let fresh = || Lines { header: layout.header.clone(), ..Lines::default() };
            let lines = self.waiting.entry(path).or_insert_with(fresh);
            let others = self.waiting_bytes - lines.bytes.len();
            while self.waiting_bytes < BUFFER_BYTES
                && let Some(record) = records.next_if(|record| !by_host || record.host() == host)
            {
                layout.push(record, lines)?;
                self.waiting_bytes = others + lines.bytes.len();
            }
            if self.waiting_bytes >= BUFFER_BYTES {
                self.send_all()?;
            }
        }
        Ok(())
    }
}

/// After an error the next sink is given everything since the last commit, so this one takes that back.
impl Sink for FileSink {
    fn write(&mut self, batch: &Batch) -> Result<(), SinkError> {
        let layout = self.layout.take().filter(|layout| layout.schema == *batch.schema());
        let layout = layout
            .unwrap_or_else(|| Layout::new(batch.schema(), self.config.format(), self.config.stream_field.as_deref()));
        let sorted = self.sort(batch, &layout);
        self.layout = Some(layout);
        sorted.inspect_err(|_| self.disk.undo())
    }

    fn flush(&mut self) -> Result<(), SinkError> {
        self.send_all().inspect_err(|_| self.disk.undo())
    }

    fn commit(&mut self, _checkpoint: &[u8]) -> Result<(), SinkError> {
        self.send_all().and_then(|()| self.disk.commit()).inspect_err(|_| self.disk.undo())
    }
}
