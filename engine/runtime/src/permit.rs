//! What a node's own flags allow. A graph cannot widen it.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use cairn_proto::text::printable;

/// The most symbolic links on one path, as in Linux.
const MAX_LINKS: usize = 40;

/// The limits that a node puts on any graph.
///
/// A path is judged by where it leads at the time of the check, so an allowed directory should not be writable by
/// users who are not trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permit {
    /// The shortest time between two samples of a spy.
    pub min_interval: Duration,
    /// The directories under which a graph may read.
    pub read: Vec<PathBuf>,
    /// The directories under which a graph may write, besides the node's own for output.
    pub write: Vec<PathBuf>,
    /// Whether the path `-` may stand for standard input and output.
    pub stdio: bool,
}

impl Permit {
    /// Allows all that the process's user may do.
    pub fn anything() -> Permit {
        Permit { min_interval: Duration::ZERO, read: vec!["/".into()], write: vec!["/".into()], stdio: true }
    }

    /// Checks that a graph may read `path`. A relative path starts at the working directory.
    ///
    /// # Errors
    /// Names the flag that would allow it.
    pub fn check_read(&self, path: &Path) -> Result<(), String> {
        if path == Path::new("-") {
            return self.check_stdio("read standard input");
        }
        check(path, self.read.iter().map(PathBuf::as_path), "read")
    }

    /// Checks that a graph may write `path`. A relative path starts at `out`, under which all is allowed.
    ///
    /// # Errors
    /// Names the flag that would allow it.
    pub fn check_write(&self, path: &Path, out: &Path) -> Result<(), String> {
        if path == Path::new("-") {
            return self.check_stdio("write to standard output");
        }
        check(&out.join(path), self.write.iter().map(PathBuf::as_path).chain([out]), "write")
    }

    fn check_stdio(&self, action: &str) -> Result<(), String> {
        let refusal = || format!("this node does not let a graph {action}; to allow it, start it with --allow-stdio");
        self.stdio.then_some(()).ok_or_else(refusal)
    }
}

fn check<'a>(path: &Path, allowed: impl Iterator<Item = &'a Path>, verb: &str) -> Result<(), String> {
    let allowed: Vec<_> = allowed.filter_map(|dir| resolve(dir).ok()).collect();
    // With no limit, whatever is wrong with a path is best told by opening it.
    if allowed.iter().any(|dir| dir == Path::new("/")) {
        return Ok(());
    }
    let show = |path: &Path| printable(&path.to_string_lossy()).into_owned();
    let real = resolve(path).map_err(|error| format!("cannot tell where {} leads: {error}", show(path)))?;
    if real == Path::new("/dev/null") || allowed.iter().any(|dir| real.starts_with(dir)) {
        return Ok(());
    }
    let leads = if real == path { String::new() } else { format!(", which is {}", show(&real)) };
    Err(format!(
        "this node does not let a graph {verb} {}{leads}; to allow it, start it with --allow-{verb} DIR for a \
         directory that holds it",
        show(path)
    ))
}

/// Where `path` leads, with no `..` and no link in it. Unlike `canonicalize`, it takes a path whose end does not exist
/// yet, and follows a link to nowhere, since creating a file would.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut real = PathBuf::new();
    walk(&mut real, &std::path::absolute(path)?, &mut 0)?;
    Ok(real)
}

fn walk(real: &mut PathBuf, path: &Path, links: &mut usize) -> io::Result<()> {
    for component in path.components() {
        match component {
            Component::CurDir | Component::Prefix(_) => {}
            Component::RootDir => *real = "/".into(),
            Component::ParentDir => _ = real.pop(),
            Component::Normal(name) => {
                real.push(name);
                match real.symlink_metadata() {
                    Ok(metadata) if metadata.is_symlink() => {
                        *links += 1;
                        if *links > MAX_LINKS {
                            return Err(rustix::io::Errno::LOOP.into());
                        }
                        let target = real.read_link()?;
                        real.pop();
                        walk(real, &target, links)?;
                    }
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
        }
    }
    Ok(())
}
