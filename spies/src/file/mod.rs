//! The `file` spy: records from CSV or JSON Lines.
//!
//! [`source`] gives bytes and [`lines`] makes them text. [`csv`] or [`json`] finds the values, and [`table`] their types.

mod config;
mod csv;
pub(crate) mod json;
mod lines;
mod number;
mod source;
pub(crate) mod table;
pub(crate) mod text;
mod times;
pub(crate) mod typing;

use cairn_proto::kind::{About, Problems, Shape};
use cairn_proto::text::printable;
use cairn_proto::{Stamp, Time};
use config::{Config, Format, Options};
use csv::Csv;
use lines::{Line, Lines};
use source::{Chunk, Source};
use table::Table;

use crate::{Outline, Pace, Sample, Spy, SpyError, SpyKind};

/// The most that one sample reads.
const CHUNK_BYTES: usize = 128 << 10;

/// The number of a line that could not be read, and the cause.
type Flaw = (u64, String);

pub(crate) struct FileSpy {
    options: Options,
    /// What messages call the file.
    label: String,
    source: Source,
    buffer: Vec<u8>,
    lines: Lines,
    format: Option<Format>,
    csv: Csv,
    table: Table,
    /// Set at the end, with the reason if that came early.
    end: Option<Result<(), SpyError>>,
}

/// What the records of one read share, and where they go.
struct Reader<'a> {
    options: &'a Options,
    now: Time,
    host: &'a str,
    table: &'a mut Table,
    flaws: Vec<Flaw>,
}

impl<'a> Reader<'a> {
    /// A record's time and host, from those cells that it has.
    fn stamp<'h>(&self, time: Option<&str>, host: Option<&'h str>) -> Result<Stamp<'h>, String>
    where
        'a: 'h,
    {
        let time = time.map_or(Ok(self.now), |time| self.options.times.read(time))?;
        Ok(Stamp::event(time, host.map(str::trim).filter(|host| !host.is_empty()).unwrap_or(self.host)))
    }
}

/// Whether every record has this already, so that a field cannot be called so.
fn is_reserved(name: &str) -> bool {
    name == "time" || name == "host"
}

/// The start of a user's text, for a message.
pub(crate) fn shown(text: &str) -> String {
    let end = text.floor_char_boundary(60);
    format!("{}{}", &text[..end], if end < text.len() { "..." } else { "" })
}

/// The format of a file that starts with these lines, if they tell.
fn format_of(lines: &[Line]) -> Result<Option<Format>, String> {
    let mut texts = lines.iter().filter(|line| !line.is_blank()).map(|line| line.text.trim()).take(20).peekable();
    let Some(&first) = texts.peek() else { return Ok(None) };
    if first == "{" || first.strip_prefix('[').is_some_and(|rest| rest.is_empty() || rest.trim().starts_with('{')) {
        return Err("the file is one JSON document, and not one object to a line; convert it with `jq -c '.[]'`".into());
    }
    let is_object = |text: &str| text.starts_with("{\"") && text.ends_with('}');
    Ok(Some(if first.starts_with('{') || texts.any(is_object) { Format::Jsonl } else { Format::Csv }))
}

impl SpyKind for FileSpy {
    type Config = Config;
    const ABOUT: About = config::ABOUT;

    fn check(name: &str, config: &Config) -> Result<Outline, Problems> {
        let mut outline = Outline::new(Shape::open(Options::new(config)?.typing.known(name)?));
        outline.pace = Pace::Stream;
        outline.other_hosts = true;
        outline.reads.extend([&config.path].into_iter().chain(&config.header).cloned());
        Ok(outline)
    }

    fn build(name: &str, config: &Config) -> Result<Box<dyn Spy>, SpyError> {
        let mut options = Options::new(config).map_err(|problems| SpyError::Failed(problems[0].to_string()))?;
        if let Some(path) = &config.header {
            let failed = |why| SpyError::Failed(format!("cannot read {}: {why}", path.display()));
            let text = cairn_proto::text::decode(&crate::probe::files::read(path)?).map_err(failed)?;
            let names = text.trim_start().lines().next().unwrap_or_default().split(',');
            options.config.columns = Some(names.map(|name| name.trim().trim_matches('"').into()).collect());
        }
        let source = Source::new(&config.path, config.follow);
        Ok(Box::new(FileSpy {
            label: if source.is_stdin() { "standard input".into() } else { config.path.display().to_string() },
            source,
            buffer: vec![0; CHUNK_BYTES],
            lines: Lines::new(options.encoding),
            format: config.format,
            csv: Csv::default(),
            table: Table::new(name),
            end: None,
            options,
        }))
    }
}

impl FileSpy {
    /// Reads the first `length` bytes of the buffer. `last` says that they end a file.
    fn parse(&mut self, length: usize, last: bool, out: &mut Sample) -> Result<(), String> {
        // The read may have waited, so the sample's own time can be long past.
        let now = crate::clock::now().wall;
        let (options, table) = (&self.options, &mut self.table);
        let mut reader = Reader { options, now, host: out.stamp().host, table, flaws: Vec::new() };
        let lines = self.lines.feed(&self.buffer[..length], last, &mut reader.flaws)?;
        if self.format.is_none() {
            self.format = format_of(&lines)?;
        }
        let mut parsed = Ok(());
        match self.format {
            Some(Format::Csv) => parsed = self.csv.feed(lines, last, &mut reader),
            Some(Format::Jsonl) => {
                for line in lines.iter().filter(|line| !line.is_blank()) {
                    let read = json::read(&line.text, &mut reader);
                    reader.flaws.extend(read.err().map(|why| (line.number, why)));
                }
            }
            None => {}
        }
        let mut flaws = reader.flaws;
        flaws.sort_by_key(|flaw| flaw.0);
        for (line, why) in flaws {
            out.reject(printable(&format!("{}, line {line}: {why}", self.label)));
        }
        self.table.take().into_iter().for_each(|batch| out.emit(batch));
        parsed
    }

    fn failure(&self, why: impl std::fmt::Display) -> SpyError {
        SpyError::Failed(printable(&format!("cannot read {}: {why}", self.label)).into())
    }
}

/// A file that cannot be read at all gives an error and ends the spy, so that a replay does not wait for ever.
/// One that is followed may yet appear.
impl Spy for FileSpy {
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        if self.end.is_none() {
            let chunk = match self.source.read(&mut self.buffer) {
                Err(error) if self.options.config.follow => return Err(self.failure(error)),
                read => read.map_err(|error| error.to_string()),
            };
            let ended = chunk.and_then(|chunk| match chunk {
                Chunk::Bytes(length) => self.parse(length, false, out).map(|()| false),
                Chunk::Paused => self.parse(0, true, out).map(|()| false),
                Chunk::End => self.parse(0, true, out).map(|()| true),
                Chunk::Rotated => self.parse(0, true, out).map(|()| {
                    self.lines = Lines::new(self.options.encoding);
                    self.csv.restart();
                    false
                }),
            });
            self.end = ended.map(|ended| ended.then_some(())).map_err(|why| self.failure(why)).transpose();
        }
        out.ended = self.end.is_some();
        self.end.clone().unwrap_or(Ok(()))
    }
}
