//! Sends an application's own records to the patrol on its node.

use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cairn_proto::Value;
use cairn_proto::text::printable;
use cairn_spies::jobs::Call;
use cairn_spies::plugin::Verdict;
use rustix::net::{SendFlags, send};
use serde::de::DeserializeOwned;

use crate::home::{self, host_name};
use crate::jobs::Question;
use crate::{Error, files};

/// Where a site's patrol listens for all users, by convention.
const SITE_SOCKET: &str = "/run/cairn/socket";
const PATIENCE: Duration = Duration::from_secs(5);

/// What became of a record that had nothing wrong with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Emitted {
    /// It is in the graph.
    Taken,
    /// Its spy is switched off, so it was dropped. An application can skip the work for such records for a while.
    Off,
    /// This user sends more than the spy's `limit`, so it was dropped and counted.
    Limited,
}

/// A connection to the patrol on this node. It needs no credential, and connects again after a patrol's restart.
///
/// ```no_run
/// # use cairn_runtime::client::Emitter;
/// let mut patrol = Emitter::from_env()?;
/// patrol.emit("solver", [("step", 12.into()), ("residual", 3.1e-7.into())])?;
/// # Ok::<(), cairn_runtime::Error>(())
/// ```
#[derive(Debug)]
pub struct Emitter {
    path: PathBuf,
    stream: Option<BufReader<UnixStream>>,
    patience: Duration,
}

#[allow(clippy::missing_errors_doc)]
impl Emitter {
    /// Connects as `cairn emit` does with no flags: to `CAIRN_SOCKET`, or else as [`find`](Self::find) does.
    pub fn from_env() -> Result<Emitter, Error> {
        match std::env::var_os("CAIRN_SOCKET").filter(|path| !path.is_empty()) {
            Some(path) => Emitter::connect(path),
            None => Emitter::find(super::default_dir().as_deref()),
        }
    }

    /// Connects to the `cairn run` or the patrol that uses `dir` on this host, or else to `/run/cairn/socket`.
    pub fn find(dir: Option<&Path>) -> Result<Emitter, Error> {
        let patrols = dir.map(|dir| dir.join(home::PATROLS));
        let usual =
            dir.map(|dir| dir.join(home::RUN)).into_iter().chain(patrols.iter().map(|dir| dir.join(host_name())));
        let at = |home: PathBuf| Emitter::connect(home.join(home::SOCKET)).ok();
        if let Some(found) = usual.into_iter().find_map(at) {
            return Ok(found);
        }
        // In a shared directory, the sockets of other hosts' patrols refuse.
        let homes = patrols.iter().flat_map(|dir| dir.read_dir()).flatten().flatten();
        let mut others = homes.filter_map(|home| at(home.path()));
        match (others.next(), others.next()) {
            (Some(one), Some(other)) => Err(Error::new(format!(
                "several patrols run here; choose one with --socket or CAIRN_SOCKET, such as {} or {}",
                one.path.display(),
                other.path.display()
            ))),
            (Some(only), None) => Ok(only),
            (None, _) if Path::new(SITE_SOCKET).exists() => Emitter::connect(SITE_SOCKET),
            (None, _) => Err(Error::new(format!(
                "no patrol or `cairn run` on this host {}listens at {SITE_SOCKET}; start one, or set --socket or CAIRN_SOCKET",
                dir.map(|dir| format!("uses {} or ", dir.display())).unwrap_or_default()
            ))),
        }
    }

    /// Connects to the socket at `path`.
    pub fn connect(path: impl Into<PathBuf>) -> Result<Emitter, Error> {
        let mut emitter = Emitter { path: path.into(), stream: None, patience: PATIENCE };
        emitter.stream = Some(emitter.dial().map_err(|error| emitter.unreachable(&error))?);
        Ok(emitter)
    }

    /// Sends a record to the `app` spy called `stream`, and waits for the answer. A record that is refused is an error.
    pub fn emit<'a>(
        &mut self,
        stream: &str,
        fields: impl IntoIterator<Item = (&'a str, Value<'a>)>,
    ) -> Result<Emitted, Error> {
        let members: Vec<_> =
            fields.into_iter().map(|(name, value)| format!("{}:{value}", Value::from(name))).collect();
        self.emit_json(stream, &format!("{{{}}}", members.join(",")))
    }

    /// The same for a record that is a JSON object already. Objects in it become fields such as `gpu.temp`.
    pub fn emit_json(&mut self, stream: &str, object: &str) -> Result<Emitted, Error> {
        let Some(members) = object.trim_start_matches('\u{feff}').trim().strip_prefix('{').map(str::trim_start) else {
            return Err(Error::new("the record is not a JSON object"));
        };
        let comma = if members.starts_with('}') { "" } else { "," };
        let line = format!("{{\"stream\":{}{comma}{}\n", Value::from(stream), members.replace('\n', " "));
        let answer = self.exchange(line.as_bytes()).map_err(|error| self.unreachable(&error))?;
        match serde_json::from_str(&answer) {
            Ok(Verdict::Taken) => Ok(Emitted::Taken),
            Ok(Verdict::Off) => Ok(Emitted::Off),
            Ok(Verdict::Limited { .. }) => Ok(Emitted::Limited),
            Ok(Verdict::Refused { why }) => {
                Err(Error::new(format!("the patrol refused the record: {}", printable(&why))))
            }
            Err(_) => Err(Error::new(format!("what listens at {} is not a patrol", self.path.display()))),
        }
    }

    /// The socket.
    #[doc(hidden)]
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The sockets that [`find`](Self::find) would take if their daemons ran, but for one that is among several.
    #[doc(hidden)]
    pub fn places(dir: Option<&Path>) -> Vec<PathBuf> {
        let patrols = dir.map(|dir| dir.join(home::PATROLS));
        let all: Vec<_> = patrols.iter().flat_map(|dir| dir.read_dir()).flatten().flatten().take(2).collect();
        let only = all.first().filter(|_| all.len() == 1).map(|home| home.path());
        let homes =
            patrols.map(|dir| dir.join(host_name())).into_iter().chain(only).chain(dir.map(|dir| dir.join(home::RUN)));
        homes.map(|home| home.join(home::SOCKET)).chain([SITE_SOCKET.into()]).collect()
    }

    /// Tells the `jobs` spy of a job.
    #[doc(hidden)]
    pub fn call(&mut self, call: &Call, patience: Duration) -> Result<Verdict, Error> {
        self.errand(&serde_json::json!(call), patience)
    }

    /// Asks the ranger about this user's jobs.
    #[doc(hidden)]
    pub fn ask(&mut self, question: &Question) -> Result<serde_json::Value, Error> {
        let mut reply: serde_json::Value =
            self.errand(&serde_json::json!({ "job_question": question }), 20 * PATIENCE)?;
        reply["why"].as_str().map(|why| Error::new(printable(why))).map_or_else(|| Ok(reply["answer"].take()), Err)
    }

    fn errand<T: DeserializeOwned>(&mut self, line: &serde_json::Value, patience: Duration) -> Result<T, Error> {
        self.patience = patience;
        self.stream.iter().for_each(|stream| _ = stream.get_ref().set_read_timeout(Some(patience)));
        let answer = self.exchange(format!("{line}\n").as_bytes()).map_err(|error| self.unreachable(&error))?;
        serde_json::from_str(&answer)
            .map_err(|_| Error::new(format!("what listens at {} is not a patrol", self.path.display())))
    }

    fn dial(&self) -> io::Result<BufReader<UnixStream>> {
        let stream = files::at_socket(&self.path, |path| UnixStream::connect(path))?;
        stream.set_read_timeout(Some(self.patience)).and(stream.set_write_timeout(Some(PATIENCE)))?;
        Ok(BufReader::new(stream))
    }

    /// A line that could not be written has not been taken, so it may be sent again.
    fn exchange(&mut self, line: &[u8]) -> io::Result<String> {
        // The application may not ignore SIGPIPE.
        let write = |stream: BufReader<UnixStream>| {
            let mut rest = line;
            while !rest.is_empty() {
                rest = &rest[rustix::io::retry_on_intr(|| send(stream.get_ref(), rest, SendFlags::NOSIGNAL))?..];
            }
            Ok::<_, io::Error>(stream)
        };
        let mut stream = match self.stream.take().map(write) {
            Some(Err(error)) if error.kind() != ErrorKind::BrokenPipe => return Err(error),
            Some(Ok(stream)) => stream,
            _ => write(self.dial()?)?,
        };
        let mut answer = String::new();
        if stream.read_line(&mut answer)? == 0 {
            return Err(io::Error::other("it hung up"));
        }
        self.stream = Some(stream);
        Ok(answer)
    }

    fn unreachable(&self, error: &io::Error) -> Error {
        let why = match error.kind() {
            ErrorKind::WouldBlock => format!("it has not answered for {} s", self.patience.as_secs_f32()),
            _ => error.to_string(),
        };
        Error::new(format!("cannot reach a patrol at {}: {why}", self.path.display()))
    }
}
