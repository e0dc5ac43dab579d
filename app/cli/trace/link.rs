//! `cairn trace link`: builds the tracer into a static program, which no library can be preloaded into.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use cairn_spies::io::library::STATIC_SOURCES;

use super::become_command;
use crate::cli::wrapped::{cannot_run, exit_code};

/// Link a static program so that `cairn trace run` can trace its POSIX and stdio calls
///
/// Put it before the command that links, as in `cairn trace link -- cc -static -o app app.o`. One that only compiles is
/// run as it is. The program records nothing when it is run in any other way.
#[derive(clap::Args)]
pub struct Args {
    /// The C compiler for the tracer. It must use the same C library as the command
    #[arg(long, value_name = "PROGRAM", default_value = "cc")]
    cc: OsString,
    /// The compiler that links, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// The functions that an object has a wrapper for. Which those are depends on the C library's version.
fn wrapped(object: &[u8]) -> BTreeSet<&str> {
    let names = object.split(|&byte| byte == 0).filter_map(|name| str::from_utf8(name.strip_prefix(b"__wrap_")?).ok());
    names.filter(|name| name.bytes().all(|byte| byte == b'_' || byte.is_ascii_alphanumeric())).collect()
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let (mut command, words) = (Command::new(&self.command[0]), &self.command[1..]);
        let does_not_link = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only", "-shared", "-r", "--version"];
        if words.iter().any(|word| does_not_link.iter().any(|flag| word == flag)) {
            return Ok(become_command(command.args(words)));
        }
        let dir = tempfile::tempdir().context("cannot make a temporary directory")?;
        STATIC_SOURCES.iter().try_for_each(|(name, text)| fs::write(dir.path().join(name), text))?;
        let (mut compiler, object) = (Command::new(&self.cc), dir.path().join("tracer.o"));
        compiler.args(["-O2", "-DSTATIC", "-U_FORTIFY_SOURCE", "-fPIC", "-fexceptions", "-c", "-o"]);
        match compiler.arg(&object).arg(dir.path().join(STATIC_SOURCES[0].0)).status() {
            Ok(status) => {
                ensure!(status.success(), "the tracer does not compile; it needs 64 bits and the GNU C library")
            }
            Err(error) => return Ok(cannot_run(&self.cc, &error)),
        }
        let bytes = fs::read(&object)?;
        let flag = String::from_iter(wrapped(&bytes).into_iter().map(|name| format!(",--wrap={name}")));
        Ok(match command.arg(&object).args(words).arg(format!("-Wl{flag}")).arg("-pthread").status() {
            Ok(status) => exit_code(status),
            Err(error) => cannot_run(&self.command[0], &error),
        })
    }
}
