//! Runs one command and accounts for all that it starts, with no root, cgroup or daemon.
//!
//! The kernel adds a process's totals to those of whoever waits for it, and this process waits for every orphan.

#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, getpid, kill_process, set_child_subreaper, setrlimit};

use super::meters::{gpus, traffic};
use super::process::{self, Process, entry};
use super::sampler::{Sampler, Shared, lock};
use super::{Account, Moment, Numbers};
use crate::clock;

/// The signals that are passed on to the command, and the one that tells of its end.
const SIGNALS: [i32; 7] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2, libc::SIGCHLD];
/// How long the meters may keep the command or its report waiting.
const PATIENCE: Duration = Duration::from_secs(3);

/// A command that is about to run.
pub struct Run {
    /// The command.
    pub command: Command,
    /// What is known of it.
    pub facts: Account,
    /// The longest time between two samples, unless it takes none.
    pub every: Option<Duration>,
    /// What the numbers in `gpu_list` are.
    pub numbers: Numbers,
}

/// Blocks [`SIGNALS`] in this thread and those that it starts. Gives that set, and the mask that there was.
fn block_signals() -> (libc::sigset_t, libc::sigset_t) {
    // SAFETY: a set is plain numbers, for which zero is valid, and every pointer is to a local.
    unsafe {
        let (mut set, mut before) = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        SIGNALS.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, &mut before);
        // If it were ignored, children would go without being waited for.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        (set, before)
    }
}

/// The bytes that this process and those it has waited for have read and written, and the length of this very read.
fn own_bytes() -> Option<(u64, u64, u64)> {
    let io = Process::new(Path::new("/proc"), std::process::id()).file("io");
    Some((entry(&io, "rchar:")?, entry(&io, "wchar:")?, io.len() as u64))
}

/// Adds a child that has ended, if there is one, and gives its id and status. An error means that no child is left.
fn reap(reaped: &mut Account) -> io::Result<Option<(u32, ExitStatus)>> {
    // SAFETY: the struct is plain numbers, for which zero is valid.
    let (mut status, mut usage, before): (_, libc::rusage, _) = (0, unsafe { std::mem::zeroed() }, own_bytes());
    // SAFETY: both pointers are to locals of the types that the call writes.
    let pid = match unsafe { libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage) } {
        ..0 => return Err(io::Error::last_os_error()),
        0 => return Ok(None),
        pid => pid.cast_unsigned(),
    };
    // Only root may read the file of a process that has ended, but its bytes have just been added to these.
    if let Some(((read, written, own), after)) = before.zip(own_bytes()) {
        reaped
            .add("read_bytes", after.0.saturating_sub(read + own))
            .add("write_bytes", after.1.saturating_sub(written));
    }
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    process::add_cpu(reaped, seconds(usage.ru_utime), seconds(usage.ru_stime));
    reaped.raise("max_rss_bytes", (usage.ru_maxrss as u64) << 10);
    process::note_exit(status.cast_unsigned(), reaped);
    Ok(Some((pid, ExitStatus::from_raw(status))))
}

impl Run {
    /// Ends this process by a signal, with no core of its own. It returns if that signal ends no process.
    pub fn die_of(signal: i32) {
        _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        // SAFETY: a set is plain numbers, for which zero is valid, and the pointer is to a local.
        unsafe {
            let mut none = std::mem::zeroed();
            libc::sigemptyset(&mut none);
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
            libc::pthread_sigmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
        }
    }

    /// Runs it to its end. `tell` gets its account as it starts and at each sample. This must be the only thread.
    ///
    /// # Errors
    /// If it cannot be started.
    pub fn run(mut self, tell: impl FnMut(Moment, &Account) + Send + 'static) -> io::Result<(Account, ExitStatus)> {
        let ((signals, usual), now) = (block_signals(), clock::now());
        set_child_subreaper(Some(getpid()))?;
        self.facts.set("started", now.wall.to_string());
        let shared = Arc::new(Mutex::new(Shared::default()));
        lock(&shared).facts = self.facts;
        let sampler = Sampler::new(shared.clone(), self.numbers);
        let ((orders, taken), (done, results), quiet) = (mpsc::channel(), mpsc::channel(), Arc::new(Mutex::new(())));
        let (every, turn) = (self.every, quiet.clone());
        std::thread::Builder::new().spawn(move || sampler.follow(every, &taken, &done, &turn, tell))?;
        _ = results.recv_timeout(PATIENCE);

        // With a closure the child is forked. One that shared this memory would have it in its own peak.
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe {
            self.command.pre_exec(move || {
                libc::sigprocmask(libc::SIG_SETMASK, &usual, std::ptr::null_mut());
                Ok(())
            })
        };
        lock(&shared).began = clock::mono();
        let child = crate::inherited::hand_on(&mut self.command).spawn()?;
        _ = orders.send(());
        let (mut status, mut ended, mut is_whole) = (None, now.mono, true);
        while status.is_none() {
            // SAFETY: the struct is plain numbers, for which zero is valid, and both pointers are to locals.
            let mut info: libc::siginfo_t = unsafe { std::mem::zeroed() };
            let signal = unsafe { libc::sigwaitinfo(&signals, &mut info) };
            if signal != libc::SIGCHLD {
                // A terminal has signalled the command too.
                let signal = Signal::from_named_raw(signal).filter(|_| info.si_code != libc::SI_KERNEL);
                signal.inspect(|&signal| _ = kill_process(Pid::from_child(&child), signal));
                continue;
            }
            ended = clock::mono();
            // What the sampler reads just now would be taken for the child's.
            let pause = || std::thread::sleep(Duration::from_millis(1));
            let turn = (0..PATIENCE.as_millis()).find_map(|_| quiet.try_lock().inspect_err(|_| pause()).ok());
            let reaped = &mut lock(&shared).reaped;
            is_whole = loop {
                match reap(reaped) {
                    Ok(Some((pid, how))) => status = status.or((pid == child.id()).then_some(how)),
                    left => break left.is_err(),
                }
            };
            drop(turn);
        }
        drop(orders);
        // Its first word may be still to come. The channel closes when it has made its last read.
        let is_read = (0..2).any(|_| results.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Disconnected));
        let (mut record, status) = (lock(&shared).record(ended, is_whole), status.unwrap_or_default());
        if !is_read {
            record.bound(&["energy_joules"]).bound(&traffic::FIELDS).bound(&gpus::FIELDS).derive();
        }
        let code = process::exit_code(status.code().unwrap_or(0) as u64, status.signal().unwrap_or(0) as u64);
        record.set("exit_code", code).set("ended", (now.wall + ended.since(now.mono)).to_string());
        Ok((record, status))
    }
}
