//! The Unix socket at which applications on this host hand in records, one line of JSON each. Hooks and users come
//! there about jobs too.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairn_spies::plugin::{Letter, Sender, Splitter, Throttle, Verdict};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::counter::{Counter, Errand};
use super::handle::Handle;
use super::{home, lock};
use crate::{Error, files};

/// The most connections of all users and of one. A usual limit on open files is 1,024.
const CONNECTIONS: usize = 640;
const CONNECTIONS_OF_ONE: usize = 512;
/// What is read from one user in a second, whatever becomes of it. A new connection counts as some lines.
const LINES: u64 = 20_000;
const BYTES: u64 = 4 << 20;
const LINES_FOR_CONNECTING: u64 = 10;
/// A sender that leaves more answers than this unread gets no more.
const UNREAD_BYTES: usize = 16 << 10;
/// How long a user's name may take to look up, and a last answer to be read.
const PATIENCE: Duration = Duration::from_secs(1);

/// Dropping it closes the socket and removes it.
pub(super) struct Inlet {
    path: PathBuf,
    task: JoinHandle<()>,
}

impl Inlet {
    /// Listens at the path that was `given`, or else in the daemon's `home` if that can be done.
    pub fn open(
        given: Option<PathBuf>,
        home: Option<&Path>,
        station: Handle,
        counter: Counter,
    ) -> Result<Option<Inlet>, Error> {
        let Some(path) = given.clone().or_else(|| home.map(|home| home.join(home::SOCKET))) else { return Ok(None) };
        match listen(&path, if given.is_some() { 0o666 } else { 0o600 }) {
            Ok(listener) => {
                counter.desk.set_socket(&path);
                Ok(Some(Inlet { path, task: tokio::spawn(serve(listener, station, counter)) }))
            }
            Err(error) if given.is_some() => Err(Error::new(format!("cannot listen at {}: {error}", path.display()))),
            Err(error) => {
                tracing::warn!(
                    "applications cannot send records, for want of {}: {error}; give --socket",
                    path.display()
                );
                Ok(None)
            }
        }
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        self.task.abort();
        _ = fs::remove_file(&self.path);
    }
}

fn listen(path: &Path, mode: u32) -> io::Result<UnixListener> {
    if path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket()) {
        match files::at_socket(path, |path| std::os::unix::net::UnixStream::connect(path)) {
            Ok(_) => return Err(io::Error::other("another process listens there")),
            // A daemon that was killed has left it.
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path)?,
            Err(error) => return Err(error),
        }
    } else if path.symlink_metadata().is_ok() {
        return Err(io::Error::other("it exists, and is not a socket"));
    }
    let listener = files::at_socket(path, |path| UnixListener::bind(path))?;
    fs::set_permissions(path, Permissions::from_mode(mode)).map(|()| listener)
}

/// What one user's connections share.
struct User {
    name: Mutex<Option<String>>,
    throttles: Mutex<[Throttle; 2]>,
    /// Held while the ranger works on one of their questions.
    asking: tokio::sync::Mutex<()>,
}

impl User {
    fn spend(&self, lines: u64, bytes: u64) {
        lock(&self.throttles).iter_mut().zip([lines, bytes]).for_each(|(throttle, amount)| throttle.spend(amount));
    }

    fn debt(&self) -> Duration {
        lock(&self.throttles).iter().map(Throttle::debt).max().unwrap_or_default()
    }

    /// A directory service may hang, so one look-up runs at a time, and a name that is late is left out.
    async fn name(self: &Arc<Self>, uid: u32, turn: Arc<Semaphore>) -> Option<String> {
        let look_up = async {
            let (turn, user) = (turn.acquire_owned().await, self.clone());
            if lock(&self.name).is_none() {
                let work = move || {
                    let name = uzers::get_user_by_uid(uid).map(|user| user.name().to_string_lossy().into_owned());
                    *lock(&user.name) = name;
                    drop(turn);
                };
                _ = tokio::task::spawn_blocking(work).await;
            }
        };
        if lock(&self.name).is_none() {
            _ = timeout(PATIENCE, look_up).await;
        }
        lock(&self.name).clone()
    }
}

async fn serve(listener: UnixListener, station: Handle, counter: Counter) {
    let (mut users, turn) = (HashMap::<u32, Arc<User>>::new(), Arc::new(Semaphore::new(1)));
    let mut doors = Throttle::new(LINES / LINES_FOR_CONNECTING);
    loop {
        // Turning connections away takes time too.
        if !doors.admit() {
            sleep(Duration::from_millis(10)).await;
            continue;
        }
        let Ok((peer, stream)) = listener.accept().await.and_then(|(stream, _)| Ok((stream.peer_cred()?, stream)))
        else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (uid, pid) = (peer.uid(), peer.pid().and_then(|pid| u32::try_from(pid).ok()).filter(|&pid| pid > 0));
        let open = |user: &Arc<User>| Arc::strong_count(user) - 1;
        users.retain(|&id, user| id == uid || open(user) > 0 || !lock(&user.throttles).iter().all(Throttle::is_rested));
        let all: usize = users.values().map(open).sum();
        let fresh = || {
            Arc::new(User {
                name: Mutex::default(),
                asking: Default::default(),
                throttles: Mutex::new([LINES, BYTES].map(Throttle::new)),
            })
        };
        let user = users.entry(uid).or_insert_with(fresh);
        if all >= CONNECTIONS || open(user) >= CONNECTIONS_OF_ONE {
            let mut answer = Vec::new();
            put(&Verdict::Limited { why: "the patrol has too many connections".into() }, &mut answer);
            _ = rustix::net::send(&stream, &answer, rustix::net::SendFlags::NOSIGNAL);
            continue;
        }
        user.spend(LINES_FOR_CONNECTING, 0);
        let (user, station, counter, turn) = (user.clone(), station.clone(), counter.clone(), turn.clone());
        tokio::spawn(async move {
            let sender = Sender { uid, pid, user: user.name(uid, turn).await };
            converse(stream, &sender, &user, (&station, &counter)).await;
        });
    }
}

fn put(verdict: &Verdict, answers: &mut Vec<u8>) {
    _ = serde_json::to_writer(&mut *answers, verdict);
    answers.push(b'\n');
}

/// Answers each line with one, in order. The sender need not read them.
async fn converse(mut stream: UnixStream, sender: &Sender, user: &User, (station, counter): (&Handle, &Counter)) {
    let (mut splitter, mut answers, mut ended) = (Splitter::default(), Some(Vec::new()), false);
    while !ended {
        while !user.debt().is_zero() {
            sleep(user.debt()).await;
        }
        let is_readable = tokio::select! {
            ready = stream.readable() => if ready.is_ok() { true } else { return },
            _ = stream.writable(), if answers.as_ref().is_some_and(|answers| !answers.is_empty()) => false,
        };
        if is_readable && user.debt().is_zero() {
            let lines = {
                let mut buffer = [0; 8 << 10];
                let length = match stream.try_read(&mut buffer) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                    read => read.unwrap_or(0),
                };
                ended = length == 0;
                let lines = splitter.feed(&buffer[..length], ended);
                user.spend(lines.len().max(1) as u64, length as u64);
                lines
            };
            for verdict in judge(lines, sender, station).await {
                let errand = match verdict {
                    Ok(verdict) => {
                        answers.iter_mut().for_each(|answers| put(&verdict, answers));
                        continue;
                    }
                    Err(errand) => errand,
                };
                let is_question = matches!(*errand, Errand::Question { .. });
                let _turn = if is_question { Some(user.asking.lock().await) } else { None };
                // Whoever asks waits for the answer, which may be long.
                let mut unsent = answers.replace(Vec::new()).unwrap_or_default();
                unsent.extend(counter.serve(*errand, sender).await.bytes().chain([b'\n']));
                if !matches!(timeout(10 * PATIENCE, stream.write_all(&unsent)).await, Ok(Ok(()))) {
                    return;
                }
            }
        }
        let Some(unsent) = &mut answers else { continue };
        match stream.try_write(unsent) {
            Ok(length) => _ = unsent.drain(..length),
            Err(error) if error.kind() == ErrorKind::WouldBlock && unsent.len() <= UNREAD_BYTES => {}
            Err(_) => {
                answers = None;
                _ = stream.shutdown().await;
            }
        }
    }
    _ = timeout(PATIENCE, stream.write_all(&answers.unwrap_or_default())).await;
}

/// The verdict on each record, or the errand that stands in its place.
async fn judge(
    lines: Vec<Result<String, String>>,
    sender: &Sender,
    station: &Handle,
) -> Vec<Result<Verdict, Box<Errand>>> {
    let (mut letters, mut others) = (Vec::new(), Vec::new());
    for line in lines {
        let parsed = line.as_ref().map_err(String::clone).and_then(|line| Letter::parse(line, sender));
        let other =
            |why| line.ok().and_then(|line| serde_json::from_str(&line).ok()).map_or(Ok(Verdict::Refused { why }), Err);
        others.push(parsed.map(|letter| letters.push(letter)).err().map(other));
    }
    let mut verdicts = if letters.is_empty() { Vec::new() } else { station.deliver(letters).await }.into_iter();
    let mut next = || Ok(verdicts.next().unwrap_or_else(|| Verdict::Refused { why: "the patrol is stopping".into() }));
    others.into_iter().map(|other| other.unwrap_or_else(&mut next)).collect()
}
