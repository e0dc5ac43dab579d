//! What Rust's runtime changes as this program starts, so that a command which it wraps can be given the original.
//!
//! The runtime ignores `SIGPIPE`, resets it for a child, and opens `/dev/null` for a standard descriptor that is closed.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

static IGNORES_SIGPIPE: AtomicBool = AtomicBool::new(false);
static IS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

// SAFETY: the loader calls what is in this section before `main`, and `look` needs nothing of the runtime.
#[used]
#[unsafe(link_section = ".init_array")]
static LOOK: extern "C" fn() = look;

extern "C" fn look() {
    // SAFETY: an action is plain numbers, for which zero is valid, and both calls only read.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
        IGNORES_SIGPIPE.store(action.sa_sigaction == libc::SIG_IGN, Ordering::Relaxed);
        for (fd, is_closed) in (0..).zip(&IS_CLOSED) {
            is_closed.store(libc::fcntl(fd, libc::F_GETFD) < 0, Ordering::Relaxed);
        }
    }
}

/// Makes a command start as it would have if this program's parent had started it.
pub fn hand_on(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes system calls, and neither allocates nor locks. The descriptors stay open until `exec`.
    unsafe {
        command.pre_exec(|| {
            if IGNORES_SIGPIPE.load(Ordering::Relaxed) {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
            }
            for (fd, _) in (0..).zip(&IS_CLOSED).filter(|(_, is_closed)| is_closed.load(Ordering::Relaxed)) {
                libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            Ok(())
        })
    }
}
