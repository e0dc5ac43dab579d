//! What a node's own flags allow. A graph cannot widen it.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use cairn_core::sink::Outline;
use cairn_proto::text::printable;
use cairn_spies::plugin::Plugins;

/// The most symbolic links on one path, as in Linux.
const MAX_LINKS: usize = 40;

/// The limits that a node puts on any graph.
///
/// A path is judged by where it leads at the time of the check, so an allowed directory should not be writable by
/// users who are not trusted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Permit {
    /// The shortest time between two samples of a spy.
    pub min_interval: Duration,
    /// The directories under which a graph may read.
    pub read: Vec<PathBuf>,
    /// The directories under which a graph may write, besides the node's own for output.
    pub write: Vec<PathBuf>,
    /// Whether the path `-` may stand for standard input and output.
    pub stdio: bool,
    /// The programs that a graph may run.
    pub plugins: Plugins,
}

impl Permit {
    /// Allows all that the process's user may do.
    pub fn anything() -> Permit {
        let plugins = Plugins { dirs: Vec::new(), any: true };
        Permit { min_interval: Duration::ZERO, read: vec!["/".into()], write: vec!["/".into()], stdio: true, plugins }
    }

    /// Checks that a graph could not write the programs that it may run, and so run any.
    ///
    /// # Errors
    /// Names the two directories.
    pub fn check_flags(&self, out: &Path) -> Result<(), String> {
        let written = self.write.iter().map(PathBuf::as_path).chain([out]).filter_map(|dir| resolve(dir).ok());
        let run: Vec<_> = self.plugins.dirs.iter().filter_map(|dir| resolve(dir).ok()).collect();
        for written in written {
            if let Some(run) = run.iter().find(|run| run.starts_with(&written)) {
                let (run, written) = (run.display(), written.display());
                return Err(format!(
                    "--allow-exec {run} lies in {written}, where a graph may write; choose another directory"
                ));
            }
        }
        Ok(())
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

    /// Holds the stones of this process to it, since they cannot be handed a permit.
    pub(crate) fn bind_stones(&self) {
        let permit = self.clone();
        cairn_fabric::restrict(move |path| permit.check_read(path));
    }

    /// Checks all that a spy reads and runs.
    pub(crate) fn check_spy(&self, outline: &cairn_spies::Outline) -> Result<(), String> {
        outline.runs.iter().try_for_each(|program| self.plugins.places(program).map(drop))?;
        outline.reads.iter().try_for_each(|path| self.check_read(path))
    }

    /// Checks all that a sink reads, writes and runs.
    pub(crate) fn check_sink(&self, outline: &Outline, out: &Path) -> Result<(), String> {
        outline.runs.iter().try_for_each(|program| self.plugins.places(program).map(drop))?;
        outline.reads.iter().try_for_each(|path| self.check_read(path))?;
        outline.writes.iter().try_for_each(|path| self.check_write(path, out))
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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// A tree with `data` and `secret`, and a permit to read and write the first.
    fn tree() -> (tempfile::TempDir, Permit) {
        let root = tempfile::tempdir().unwrap();
        let data = root.path().join("data");
        std::fs::create_dir(&data).unwrap();
        std::fs::create_dir_all(root.path().join("secret/inner")).unwrap();
        (root, Permit { read: vec![data.clone()], write: vec![data], ..Permit::default() })
    }

    #[test]
    fn a_path_is_judged_by_where_it_leads() {
        let (root, permit) = tree();
        let at = |path: &str| root.path().join(path);
        for (link, target) in [
            ("data/exit", "../secret/inner"),
            ("data/dangling", "../secret/new"),
            ("data/loop", "loop"),
            ("in", "data"),
        ] {
            symlink(target, at(link)).unwrap();
        }
        let inside = ["data", "data/new/deep.csv", "data/new/../x", "in/x", "secret/../data/x"];
        let outside = ["data2/x", "data/../secret", "data/exit/x", "data/exit/../x", "data/new/../exit/x"];
        for path in inside.iter().chain(&outside).chain(&["data/dangling", "data/loop"]) {
            assert_eq!(permit.check_read(&at(path)).is_ok(), inside.contains(path), "{path}");
            assert_eq!(permit.check_write(&at(path), &at("out")).is_ok(), inside.contains(path), "{path}");
        }
        let through_link = Permit { read: vec![at("in")], ..permit };
        assert_eq!(through_link.check_read(&at("data/x")), Ok(()));
    }

    #[test]
    fn a_relative_output_starts_in_out_and_cannot_leave_it() {
        let (root, permit) = tree();
        let out = root.path().join("out");
        assert_eq!(permit.check_write(Path::new("a/b.csv"), &out), Ok(()));
        assert_eq!(permit.check_write(&out.join("b.csv"), &out), Ok(()));
        assert!(permit.check_write(Path::new("../patrol.pem"), &out).unwrap_err().contains("--allow-write DIR"));
        assert!(permit.check_read(&out.join("b.csv")).unwrap_err().contains("--allow-read DIR"));
    }

    #[test]
    fn standard_streams_need_their_flag_and_the_null_device_needs_none() {
        let (root, permit) = tree();
        let both = |permit: &Permit, path: &str| {
            [permit.check_read(Path::new(path)), permit.check_write(Path::new(path), root.path())]
        };
        assert!(both(&permit, "-").into_iter().all(|check| check.unwrap_err().contains("--allow-stdio")));
        assert_eq!(both(&permit, "/dev/null"), [Ok(()), Ok(())]);
        for path in ["-", "/etc/hostname", "../x"] {
            assert_eq!(both(&Permit::anything(), path), [Ok(()), Ok(())]);
        }
    }
}
