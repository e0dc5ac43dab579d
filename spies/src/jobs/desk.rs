//! Where hooks reach the `jobs` spy: through the daemon's socket, or by a note while that is away.

use std::fmt;
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cairn_proto::Time;
use serde::{Deserialize, Serialize};

use super::{Account, Reading};
use crate::plugin::{Sender, Stop, Verdict};

/// The most calls that wait for the spy, in memory and as notes.
const MAX_WAITING: usize = 4096;
/// How long a new spy waits for the one that it replaces.
const HANDOVER: Duration = Duration::from_secs(2);

/// What a call says of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Moment {
    /// From a prolog.
    Begin,
    /// From an epilog.
    End,
    /// From `cairn job run`, which has measured for itself.
    Started,
    /// The same, now and then.
    Running,
    /// The same, at last.
    Ran,
}

/// One line to the socket, or one note. Making the same call twice is harmless.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// What has happened.
    pub job_call: Moment,
    /// When.
    pub time: Time,
    /// What the caller knows, with `job`.
    pub facts: Account,
    /// The job's cgroup, under a scheduler other than Slurm.
    pub cgroup: Option<String>,
    /// In a note: what that had counted at the time.
    pub reading: Option<Reading>,
    /// What Slurm calls the job's cgroup, if that is not by its id.
    pub sluid: Option<String>,
}

impl Call {
    /// Leaves it for the daemon that listens at `socket`. False if that has never run a `jobs` spy.
    ///
    /// # Errors
    /// If the note cannot be written.
    pub fn leave(&self, socket: &Path) -> io::Result<bool> {
        let dir = notes_of(socket);
        match dir.read_dir().map(Iterator::count) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            Ok(MAX_WAITING..) => return Err(io::Error::other(format!("{MAX_WAITING} notes wait there already"))),
            count => count?,
        };
        let name = format!("{:020}-{}", self.time.0, std::process::id());
        let draft = dir.join(format!(".{name}"));
        fs::write(&draft, serde_json::to_vec(self)?)?;
        // The daemon need not be root. Its directory keeps others out.
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o644))?;
        fs::rename(draft, dir.join(name)).map(|()| true)
    }
}

fn notes_of(socket: &Path) -> PathBuf {
    socket.with_added_extension("notes")
}

pub(super) type Reply = Box<dyn FnOnce(Verdict) + Send>;

/// A call, with who made it.
pub(super) struct Mail {
    pub call: Call,
    pub sender: Sender,
    pub reply: Reply,
}

#[derive(Default)]
struct Inner {
    /// While a spy sits there.
    bell: Option<Stop>,
    mail: Vec<Mail>,
    nudged: bool,
    socket: Option<PathBuf>,
}

/// One for each daemon.
#[derive(Clone, Default)]
pub struct Desk {
    /// The daemon's own directory.
    home: Option<PathBuf>,
    inner: Arc<Mutex<Inner>>,
}

impl fmt::Debug for Desk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Desk").field(&self.home).finish()
    }
}

impl Desk {
    /// The desk of a daemon that keeps its state in `home`.
    pub fn new(home: Option<PathBuf>) -> Desk {
        Desk { home, inner: Arc::default() }
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says where the daemon listens.
    pub fn set_socket(&self, socket: &Path) {
        self.lock().socket = Some(socket.into());
    }

    pub(crate) fn socket(&self) -> Option<PathBuf> {
        self.lock().socket.clone()
    }

    /// Passes on a call by a user. `reply` is called once the spy has made it safe, or dropped if that ends first.
    pub fn post(&self, call: Call, sender: Sender, reply: impl FnOnce(Verdict) + Send + 'static) {
        let mut inner = self.lock();
        match inner.bell.clone() {
            None => reply(Verdict::Off),
            Some(_) if inner.mail.len() >= MAX_WAITING => reply(Verdict::Limited { why: "the spy is behind".into() }),
            Some(bell) => {
                inner.mail.push(Mail { call, sender, reply: Box::new(reply) });
                bell.raise();
            }
        }
    }

    /// Ends the spy's wait, so that it is asked again with a new interval.
    pub fn nudge(&self) {
        let mut inner = self.lock();
        inner.nudged = true;
        inner.bell.iter().for_each(Stop::raise);
    }

    /// `None` if another spy stays there.
    pub(super) fn take(&self, bell: &Stop) -> Option<Seat> {
        for _ in 0..HANDOVER.as_millis() {
            let mut inner = self.lock();
            if inner.bell.is_none() {
                inner.bell = Some(bell.clone());
                return Some(Seat { desk: self.clone(), notes: inner.socket.as_deref().map(notes_of) });
            }
            drop(inner);
            std::thread::sleep(Duration::from_millis(1));
        }
        None
    }
}

/// The spy's side. Dropping it frees the desk.
pub(super) struct Seat {
    desk: Desk,
    pub notes: Option<PathBuf>,
}

impl Seat {
    pub fn state_file(&self) -> Option<PathBuf> {
        self.desk.home.as_ref().map(|home| home.join("jobs.json"))
    }

    /// The calls that wait, and whether it has been nudged.
    pub fn collect(&self) -> (Vec<Mail>, bool) {
        let mut inner = self.desk.lock();
        (std::mem::take(&mut inner.mail), std::mem::take(&mut inner.nudged))
    }

    /// The notes, oldest first.
    pub fn notes(&self) -> Vec<(PathBuf, Result<Call, String>)> {
        let listed = self.notes.iter().flat_map(|dir| crate::probe::files::try_list(dir)).flatten();
        let read = |path: &Path| {
            serde_json::from_slice(&fs::read(path).map_err(|it| it.to_string())?).map_err(|it| it.to_string())
        };
        listed.filter(|(name, _)| !name.starts_with('.')).map(|(_, path)| (path.clone(), read(&path))).collect()
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut inner = self.desk.lock();
        (inner.bell, inner.mail) = (None, Vec::new());
    }
}
