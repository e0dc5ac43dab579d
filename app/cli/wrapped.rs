//! The exit status of a command that `cairn` runs for its user, as a shell would give it.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use cairn_proto::text::printable;

pub fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

/// Also says why.
pub fn cannot_run(program: &OsStr, error: &io::Error) -> ExitCode {
    eprintln!("error: cannot run {}: {error}", printable(&program.to_string_lossy()));
    ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}
