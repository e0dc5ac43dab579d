//! `cairn trace export`: the events, for other tools or as a picture.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cairn_proto::Time;
use cairn_proto::text::printable;
use cairn_proto::units::Span;

use crate::cli::export::shown;
use crate::cli::export::target::{self, Out, Target};
use crate::cli::plot::picture_file;
use crate::plot::{Format, Timeline};
use crate::trace::{Set, activity, chrome, otf};

/// Write the events in a format for other tools, or draw them
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("format").required(true).multiple(true))]
pub struct Args {
    /// The directory that `cairn trace run` was given
    #[arg(value_name = "DIR")]
    traces: PathBuf,
    /// Open Trace Format 1. Its other files are put beside this one
    #[arg(long, value_name = "FILE.otf", group = "format")]
    otf: Option<PathBuf>,
    /// Compress those
    #[arg(long, requires = "otf")]
    compress: bool,
    /// The Chrome trace format, which Perfetto opens. `-` is standard output
    #[arg(long, value_name = "FILE.json", group = "format")]
    chrome: Option<PathBuf>,
    /// A picture with a row for each rank, as PNG or SVG
    #[arg(long, value_name = "FILE.png", group = "format", value_parser = picture_file)]
    timeline: Option<(PathBuf, Format)>,
    /// Where the picture begins, as a time into the run such as 1m30s
    #[arg(long, value_name = "TIME", requires = "timeline")]
    from: Option<Span>,
    /// Where it ends
    #[arg(long, value_name = "TIME", requires = "timeline")]
    to: Option<Span>,
    /// Its width in pixels
    #[arg(long, default_value_t = 1200, requires = "timeline", value_parser = clap::value_parser!(u32).range(600..=8000))]
    width: u32,
    /// Replace files that exist
    #[arg(long)]
    force: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let set = Set::open(&self.traces)?;
        let why = set.gaps_in_events().into_iter().next().unwrap_or("no call was traced".into());
        ensure!(set.sum(|header| header.events) > 0, "{} has no event to export: {why}", shown(&self.traces));
        let master = self.otf.as_ref().map(|path| match path.extension() {
            Some(ending) if ending == "otf" => path.clone(),
            _ => path.with_added_extension("otf"),
        });
        // Every name is checked before any work is done.
        let paths = [master.as_ref(), self.chrome.as_ref(), self.timeline.as_ref().map(|(path, _)| path)];
        let [otf, chrome, timeline] =
            paths.map(|path| path.map(|path| Target::begin(path, self.force, None)).transpose());
        let (otf, chrome, timeline) = (otf?, chrome?, timeline?);
        if let Some((target, (_, format))) = timeline.zip(self.timeline.as_ref()) {
            let picture = self.picture(&set, *format)?;
            publish(target, |out| Ok(out.write_all(&picture)?))?;
        }
        chrome.map(|target| publish(target, |out| chrome::write(&set, out))).transpose()?;
        if let Some((target, master)) = otf.zip(master) {
            ensure!(!target::is_stream(&master), "{} is not a file", shown(&master));
            publish(target, |out| self.write_otf(&set, &master, out))?;
        }
        let gaps = set.gaps_in_counters().into_iter().chain(set.gaps_in_events());
        gaps.for_each(|gap| eprintln!("warning: {}", printable(&gap)));
        Ok(())
    }

    fn picture(&self, set: &Set, format: Format) -> Result<Vec<u8>> {
        let nanos = |Span(time): Span| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        let range = self.from.map_or(0, nanos)..self.to.map_or(set.nanos().max(1), nanos);
        let whole = Span(Duration::from_nanos(set.nanos()));
        ensure!(range.start < set.nanos().max(1), "--from is after the end of the run, which took {whole}");
        ensure!(!range.is_empty(), "--to must be after --from");
        let rows = activity::rows(set);
        let mut timeline = Timeline::new(rows.iter().map(|row| row.0.as_str()), range, self.width)?;
        activity::fill(set, &rows, &mut timeline)?;
        let started = Time(set.origin.unwrap_or(0) as i64).floor(Duration::from_secs(1));
        let is_whole = set.gaps_in_counters().is_empty() && set.gaps_in_events().is_empty();
        let remark = if is_whole { "Heights are shares of the time" } else { "INCOMPLETE: some calls have no event" };
        let open = if set.unfinished().is_empty() { "" } else { " Unfinished calls are drawn to the end." };
        timeline.draw(&set.leader(0).trace.header.command, &format!("Time since {started}. {remark}.{open}"), format)
    }

    /// Puts all but the master file in place, so a trace that has that one is whole.
    fn write_otf(&self, set: &Set, master: &Path, out: &mut Out) -> Result<()> {
        let parent = master.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let drafts = tempfile::Builder::new().prefix(".cairn-export-").tempdir_in(parent)?;
        let mut names = otf::write(set, drafts.path(), self.compress)?;
        out.write_all(&fs::read(drafts.path().join(names.pop().unwrap_or_default()))?)?;
        // A reader would take a plain file that is left over in place of a compressed one.
        let plain = names.iter().map(|name| master.with_extension(name.trim_end_matches(".z")));
        for old in plain.flat_map(|path| [path.with_added_extension("z"), path]).filter(|path| path.exists()) {
            ensure!(self.force, "{} exists; pass --force to replace it", shown(&old));
            fs::remove_file(old)?;
        }
        Ok(names.iter().try_for_each(|name| fs::rename(drafts.path().join(name), master.with_extension(name)))?)
    }
}

fn publish(target: Target, write: impl FnOnce(&mut Out) -> Result<()>) -> Result<()> {
    let written = target.open().map_err(anyhow::Error::from).and_then(|mut out| {
        write(&mut out)?;
        Ok(out.flush()?)
    });
    written.with_context(|| format!("cannot export to {}", shown(target.path())))?;
    target.publish()
}
