//! `cairn trace run`: unpacks the library, and becomes the command with that preloaded.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use cairn_proto::units::Size;
use cairn_runtime::client::Emitter;
use cairn_runtime::daemon::host_name;
use cairn_spies::io::directory_of;
use cairn_spies::io::format::CALLS;
use cairn_spies::io::library::{LIBRARY, NAME, Settings, THIS_HOST};
use rustix::fs::{StatVfsMountFlags, statvfs};

use super::{become_command, launcher};
use crate::cli::export::shown;
use crate::cli::{Global, job};
use crate::trace::Set;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Level {
    /// Totals for each file and process
    Counters,
    /// Those, and each call with its time, file, offset and result
    Events,
}

/// Run a command, and trace it and all its processes. Under mpirun or srun, that is every rank
///
/// The command's output, signals and exit status are its own. An `io` spy on a process's node reads its counters live.
#[derive(clap::Args)]
pub struct Args {
    /// The directory for the traces. Every host that runs a rank must see it at the same path
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// What to record, unless a spy asks otherwise
    #[arg(long, value_enum, default_value = "events")]
    level: Level,
    /// Trace only files at or under this path. It may be given again
    #[arg(long, value_name = "PATH")]
    include: Vec<PathBuf>,
    /// Leave out files at or under this path, as /proc and /sys are. The longest path that covers a file decides
    #[arg(long, value_name = "PATH")]
    exclude: Vec<PathBuf>,
    /// The most bytes of events of each process. Its counters go on
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    max_size: Size,
    /// Trace nothing until the program calls cairn_trace_start; see `cairn trace header`
    #[arg(long)]
    paused: bool,
    /// Add to the traces that the directory has
    #[arg(long)]
    append: bool,
    #[command(flatten)]
    socket: job::Socket,
    /// The program and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<ExitCode> {
        super::ensure_supported()?;
        let variables = match self.prepare(global) {
            Err(error) if error.downcast_ref().is_some_and(is_full) => {
                eprintln!("warning: the command runs untraced: {error:#}");
                Vec::new()
            }
            variables => variables?,
        };
        Ok(become_command(&mut launcher::command(&self.command, &variables)))
    }

    /// Gives the variables that the command needs.
    fn prepare(&self, global: &Global) -> Result<Vec<(&'static str, OsString)>> {
        let made = fs::create_dir_all(&self.out).and_then(|()| self.out.canonicalize());
        let dir = made.with_context(|| format!("cannot make the directory {}", shown(&self.out)))?;
        self.refuse_old_traces(&dir)?;
        let settings =
            self.settings(global, &dir)?.encode().context("the paths to include and exclude are too many")?;
        let mut home = dir.clone();
        // A static program has the library in it, and looks for the settings here.
        place(&home, "settings", &settings)?;
        if let Some(why) = unloadable(&home) {
            let mut hash = DefaultHasher::new();
            dir.hash(&mut hash);
            home = std::path::absolute(global.dir()?.join(format!("tracer/{:016x}", hash.finish())))?;
            place(&home, "settings", &settings)?;
            ensure!(
                unloadable(&home).is_none(),
                "no library can be loaded from {}: {why}; choose another",
                shown(&dir)
            );
        }
        place(&home, NAME, LIBRARY)?;

        let mut preload = home.join("lib").join(NAME).into_os_string();
        let before = std::env::var_os("LD_PRELOAD").unwrap_or_default();
        let others = before.as_bytes().split(|byte| b": ".contains(byte));
        for other in others.filter(|other| !other.is_empty() && !other.ends_with(NAME.as_bytes())) {
            preload.extend([":".as_ref(), OsStr::from_bytes(other)]);
        }
        // AddressSanitizer refuses to start after another library.
        let mut sanitizer = OsString::from("verify_asan_link_order=0");
        std::env::var_os("ASAN_OPTIONS").into_iter().for_each(|own| sanitizer.extend([":".into(), own]));
        let paused = ("CAIRN_TRACE_PAUSED", if self.paused { "1" } else { "0" }.into());
        Ok(vec![("LD_PRELOAD", preload), ("CAIRN_TRACE", dir.into()), paused, ("ASAN_OPTIONS", sanitizer)])
    }

    /// A report would add them to the new ones.
    fn refuse_old_traces(&self, dir: &Path) -> Result<()> {
        let paths = Set::paths(dir).with_context(|| format!("cannot read the directory {}", shown(dir)))?;
        // Each rank may be started through this command. A few of the traces tell whose they are.
        let is_foreign = |me: launcher::Rank| {
            let headers = paths.iter().take(8).filter_map(|path| Set::header(path).ok());
            headers.filter(|header| header.rank.is_some()).any(|header| {
                // MPICH does not name its launches. But no rank of this one can have ended MPI without this rank.
                let has_ended = header.by_call.iter().any(|&(number, _)| CALLS[number].name == "MPI_Finalize");
                let is_of_launch = me.job.starts_with(&header.job) && me.run.starts_with(&header.run);
                has_ended || !is_of_launch || header.rank == Some(me.rank)
            })
        };
        if !self.append && !paths.is_empty() && launcher::as_rank().is_none_or(is_foreign) {
            bail!("{} holds traces already; choose another directory, or pass --append", shown(&self.out));
        }
        Ok(())
    }

    fn settings(&self, global: &Global, dir: &Path) -> Result<Settings> {
        let spelled = |paths: &[PathBuf]| {
            Ok::<_, io::Error>(paths.iter().map(|path| spellings(path)).collect::<io::Result<Vec<_>>>()?.concat())
        };
        let mut exclude = spelled(&self.exclude)?;
        exclude.extend(["/proc", "/sys"].map(PathBuf::from));
        let sockets =
            self.socket.given().map_or_else(|| Emitter::places(global.dir().ok().as_deref()), |one| vec![one]);
        let mut patrols = Vec::new();
        for socket in sockets {
            let socket = std::path::absolute(socket)?;
            // On another host, a patrol's directory has that host's name.
            let home = socket.parent().filter(|home| home.ends_with(host_name()) && self.socket.given().is_none());
            let anywhere = home.zip(socket.file_name()).map(|(home, name)| home.with_file_name(THIS_HOST).join(name));
            patrols.push(directory_of(&anywhere.unwrap_or(socket)));
        }
        patrols.dedup();
        let (events, include) = (self.level == Level::Events, spelled(&self.include)?);
        Ok(Settings { dir: dir.into(), events, paused: self.paused, cap: self.max_size.0, patrols, include, exclude })
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge)
}

/// Why the loader could not take a library from under this directory.
fn unloadable(dir: &Path) -> Option<&'static str> {
    if dir.as_os_str().as_bytes().iter().any(|byte| b": $".contains(byte)) {
        return Some("LD_PRELOAD cannot hold a space, a colon or a dollar sign");
    }
    statvfs(dir).is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::NOEXEC)).then_some("it is mounted noexec")
}

/// A descriptor's file is known by its real path, and the file of a `stat` by the path that the program gave.
fn spellings(path: &Path) -> io::Result<Vec<PathBuf>> {
    let mut plain = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        if part == Component::ParentDir { _ = plain.pop() } else { plain.push(part) }
    }
    // The program may be about to make it.
    let real = plain.ancestors().find_map(|dir| Some(dir.canonicalize().ok()?.join(plain.strip_prefix(dir).ok()?)));
    let real = real.map(|real| real.components().collect()).filter(|real| *real != plain);
    Ok(real.into_iter().chain([plain]).collect())
}

/// Puts a file into `lib`, whole or not at all. Other ranks may be doing the same, or using it.
fn place(home: &Path, name: &str, content: &[u8]) -> Result<()> {
    let (lib, path) = (home.join("lib"), home.join("lib").join(name));
    let is_there = || fs::read(&path).is_ok_and(|old| old == content);
    let write = || {
        // Writing past this limit would raise SIGXFSZ.
        let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
        if limit.is_some_and(|limit| limit < content.len() as u64) {
            return Err(ErrorKind::FileTooLarge.into());
        }
        fs::create_dir_all(&lib)?;
        let mut draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o644)).tempfile_in(&lib)?;
        draft.as_file_mut().write_all(content)?;
        draft.as_file().sync_data()?;
        // On NFS, replacing a file that another host has mapped would kill the process there.
        match draft.persist_noclobber(&path) {
            Err(taken) if !is_there() => taken.file.persist(&path).map(drop).map_err(io::Error::from),
            _ => Ok(()),
        }
    };
    if is_there() { Ok(()) } else { write().with_context(|| format!("cannot write {}", shown(&path))) }
}
