//! Runs a program with limits on its time and its output, and leaves nothing of it behind.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use cairn_proto::text::printable;
use cairn_proto::units::Span;
use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};
use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, kill_process_group, pidfd_open, waitid};

use super::Stop;

/// How much of the end of its standard error a message quotes.
const QUOTED: usize = 300;
/// How often its end is looked for, on a kernel before 5.3.
const GLANCE: Duration = Duration::from_millis(100);

thread_local!(static CHILDREN_CPU: Cell<Duration> = const { Cell::new(Duration::ZERO) });

/// The CPU time of the programs that this thread has run to their end since the last call.
#[inline]
pub fn take_children_cpu() -> Duration {
    CHILDREN_CPU.take()
}

/// A child in a process group of its own. Dropping it kills the group and waits, so there is never a second one beside a
/// child that the kernel will not let die.
pub struct Running {
    child: Child,
    /// Standard output and standard error, until each is closed.
    pipes: [Option<File>; 2],
    exit: Option<OwnedFd>,
    status: Option<ExitStatus>,
    errors: Vec<u8>,
    /// The bytes that have come through both pipes.
    pub(super) taken: u64,
}

/// Why a wait has ended.
pub(super) enum Step {
    Output,
    Exited(ExitStatus),
    Late,
    Stopped,
}

/// A run that came to its own end.
pub struct Ending {
    /// What it wrote to standard output.
    pub output: Vec<u8>,
    /// Its exit status and last words, unless it succeeded.
    pub failure: Option<String>,
}

impl Running {
    /// Starts `command` with `input` to read. Unless it is `heard`, its standard output counts as standard error.
    pub fn start(mut command: Command, input: &[u8], heard: bool) -> io::Result<Running> {
        let stdin = match input {
            [] => Stdio::null(),
            _ => {
                let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC)?);
                file.write_all(input).and_then(|()| file.rewind())?;
                file.into()
            }
        };
        let (errors, errors_end) = io::pipe()?;
        let (output, output_end) = match heard {
            true => io::pipe().map(|(output, end)| (Some(output), end))?,
            false => (None, errors_end.try_clone()?),
        };
        let pipes = [output, Some(errors)].map(|pipe| pipe.map(|pipe| File::from(OwnedFd::from(pipe))));
        pipes.iter().flatten().try_for_each(|pipe| fcntl_setfl(pipe, OFlags::NONBLOCK))?;
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CAIRN_SECRET")) {
            command.env_remove(name);
        }
        command.stdin(stdin).stdout(output_end).stderr(errors_end).process_group(0);
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?))
        };
        let child = command.spawn()?;
        let exit = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).ok();
        Ok(Running { child, pipes, exit, status: None, errors: Vec::new(), taken: 0 })
    }

    /// Waits for output, and adds it to `output`.
    pub(super) fn step(&mut self, output: &mut Vec<u8>, deadline: Option<Instant>, stop: &Stop) -> Step {
        loop {
            // It is not yet reaped here, so its number still stands for its own group.
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            if self.status.is_none() && !matches!(waitid(WaitId::Pid(Pid::from_child(&self.child)), options), Ok(None))
            {
                self.end();
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if stop.wait([], Some(Duration::ZERO)) {
                return Step::Stopped;
            } else if left == Some(Duration::ZERO) {
                return Step::Late;
            } else if self.drain(output) {
                return Step::Output;
            } else if let Some(status) = self.status {
                return Step::Exited(status);
            }
            let inputs = self.pipes.iter().flatten().map(File::as_fd).chain(self.exit.iter().map(OwnedFd::as_fd));
            stop.wait(inputs, left.into_iter().chain(self.exit.is_none().then_some(GLANCE)).min());
        }
    }

    /// Reads each pipe once. Says whether anything came.
    fn drain(&mut self, output: &mut Vec<u8>) -> bool {
        let (mut buffer, before) = ([0; 16 << 10], self.taken);
        for (pipe, into) in self.pipes.iter_mut().zip([output, &mut self.errors]) {
            match pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) {
                Some(Ok(length @ 1..)) => {
                    into.extend(&buffer[..length]);
                    self.taken += length as u64;
                }
                Some(Err(error)) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                _ => *pipe = None,
            }
        }
        self.errors.drain(..self.errors.len().saturating_sub(QUOTED));
        self.taken > before
    }

    fn end(&mut self) {
        if self.status.is_none() {
            _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            // It may have left its group.
            _ = self.child.kill();
            self.status = Some(self.reap());
        }
    }

    /// Waits for it, and charges its CPU time to this thread. Neither std nor rustix has `wait4`.
    #[allow(unsafe_code)]
    fn reap(&self) -> ExitStatus {
        // SAFETY: the struct is plain numbers, for which zero is valid.
        let (mut status, mut usage): (_, libc::rusage) = (libc::SIGKILL, unsafe { std::mem::zeroed() });
        // SAFETY: both pointers are to locals of the types that the call writes.
        while unsafe { libc::wait4(self.child.id().cast_signed(), &mut status, 0, &mut usage) } < 0
            && io::Error::last_os_error().kind() == ErrorKind::Interrupted
        {}
        let span = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        CHILDREN_CPU.set(CHILDREN_CPU.get() + span(usage.ru_utime) + span(usage.ru_stime));
        ExitStatus::from_raw(status)
    }

    /// How it failed, with its last words. Some programs print those to standard output.
    pub(super) fn failure(&self, status: ExitStatus, output: &[u8]) -> String {
        let words = if self.errors.trim_ascii().is_empty() {
            &output[output.len().saturating_sub(QUOTED)..]
        } else {
            &self.errors
        };
        let words = String::from_utf8_lossy(words).split_whitespace().collect::<Vec<_>>().join(" ");
        let how = status.code().map_or_else(|| format!("was ended by {status}"), |code| format!("exited with {code}"));
        if words.is_empty() { how } else { format!("{how}: {}", printable(&words)) }
    }

    /// Waits for its end.
    ///
    /// # Errors
    /// If it was killed, for passing a limit or by `stop`. The text goes after its name.
    pub fn finish(mut self, timeout: Duration, most_bytes: u64, stop: &Stop) -> Result<Ending, String> {
        let (mut output, deadline) = (Vec::new(), Instant::now().checked_add(timeout));
        loop {
            match self.step(&mut output, deadline, stop) {
                Step::Output if self.taken > most_bytes => {
                    return Err(format!("printed more than {} MiB, and was killed", most_bytes >> 20));
                }
                Step::Output => {}
                Step::Exited(status) => {
                    return Ok(Ending { failure: (!status.success()).then(|| self.failure(status, &output)), output });
                }
                Step::Late => return Err(format!("timed out after {}, and was killed", Span(timeout))),
                Step::Stopped => return Err("was stopped".into()),
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.end();
    }
}
