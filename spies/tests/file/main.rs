//! The `file` spy, driven as a node drives it.

mod live;
mod saved;
mod values;

use std::path::Path;

use cairn_proto::{Batch, Stamp, Time};
use cairn_spies::{Blueprint, Sample, Spy};

fn configure(keys: &str) -> Result<Blueprint, Vec<String>> {
    let kind = cairn_spies::built_in().into_iter().find(|kind| kind.about.name == "file").unwrap();
    let mut problems = Vec::new();
    let blueprint = kind.configure("in", &keys.parse().unwrap(), &mut problems);
    blueprint.filter(|_| problems.is_empty()).ok_or_else(|| problems.iter().map(ToString::to_string).collect())
}

struct Run {
    spy: Box<dyn Spy>,
    out: Sample,
    error: Option<String>,
}

impl Run {
    fn open(path: &Path, keys: &str) -> Run {
        let spy = configure(&format!("path = {path:?}\n{keys}")).unwrap().build(&Default::default()).unwrap();
        Run { spy, out: Sample::new(Stamp::event(Time(0), "here")), error: None }
    }

    fn until(&mut self, done: impl Fn(&Run) -> bool) {
        for _ in 0..1000 {
            if done(self) {
                return;
            }
            self.error = self.spy.sample(&mut self.out).err().map(|error| error.to_string());
        }
        panic!("the spy got no further than {:?}", self.column("x"));
    }

    fn json(&self) -> Vec<String> {
        self.out.batches.iter().flat_map(Batch::records).map(|record| record.to_string()).collect()
    }

    /// One field of every record as JSON, with spaces between.
    fn column(&self, name: &str) -> String {
        let records = self.out.batches.iter().flat_map(Batch::records);
        records.map(|record| record.get(name).to_string()).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn complains(&self, about: &[&str]) {
        let found = &self.out.complaints;
        assert_eq!(self.out.rejected, about.len() as u64, "{found:?}");
        assert!(found.iter().zip(about).all(|(complaint, part)| complaint.contains(part)), "{found:?}");
    }

    #[track_caller]
    fn fails(&self, cause: &str) {
        assert!(self.error.as_ref().is_some_and(|error| error.contains(cause)), "{:?}", self.error);
    }
}

fn read(bytes: impl AsRef<[u8]>, keys: &str) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let mut run = Run::open(file.path(), keys);
    run.until(|run| run.out.ended);
    run
}
