//! How a patrol's earlier runs ended, kept until the ranger knows, so that no loss or crash goes uncounted.

use std::path::PathBuf;

use cairn_proto::wire::{Report, Run, Runs};
use prost::Message;

use super::on_disk;
use crate::files;

/// The most runs that wait to be told of.
const MAX_RUNS: usize = 64;

/// The file `runs`. A run is in it from its start, with no report, so a crash leaves it that way. The ranger
/// counts a run once, however often it hears of it.
#[derive(Clone)]
pub(super) struct Untold {
    path: Option<PathBuf>,
    incarnation: u64,
    pub earlier: Vec<Run>,
}

impl Untold {
    pub async fn open(path: Option<PathBuf>, incarnation: u64) -> Untold {
        let stored = path.as_ref().and_then(|path| Runs::decode(&std::fs::read(path).ok()?[..]).ok());
        let mut earlier = stored.unwrap_or_default().runs;
        earlier.drain(..earlier.len().saturating_sub(MAX_RUNS));
        let untold = Untold { path, incarnation, earlier };
        untold.write(false, None).await;
        untold
    }

    /// Notes that the ranger has heard of the earlier runs, if it has `joined`, and this run's last `report`.
    pub async fn write(&self, joined: bool, report: Option<Report>) {
        let report = report.map(|report| Report { routes: report.routes, ..Report::default() });
        let earlier = self.earlier.iter().filter(|_| !joined).cloned();
        let runs = earlier.chain([Run { incarnation: self.incarnation, report }]).collect();
        let Some(path) = self.path.clone() else { return };
        let bytes = Runs { runs }.encode_to_vec();
        let write =
            move || files::replace(&path, &bytes).map_err(|error| format!("cannot write {}: {error}", path.display()));
        on_disk(write).await.unwrap_or_else(|why| tracing::warn!("{why}"));
    }
}
