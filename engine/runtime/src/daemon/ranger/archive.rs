//! What the ranger keeps across restarts. A change is on disk before anything acts on it.
//!
//! `state.json` names the graphs in use and holds the standing commands, `graphs/` has every graph that was deployed,
//! `hosts.json` the hosts that have joined, and `log.jsonl` who changed what.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use cairn_core::Registry;
use cairn_core::graph::HostSet;
use cairn_core::node::{Epoch, Me, Plan};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::accounts::Account;
use super::standing::{Standing, host_list};
use crate::client::LogEntry;
use crate::daemon::{lock, on_disk};
use crate::{clock, files};

const VERSION: u32 = 1;
pub(super) const STATE: &str = "state.json";
pub(super) const HOSTS: &str = "hosts.json";
pub(super) const LOG: &str = "log.jsonl";
pub(super) const GRAPHS: &str = "graphs";
/// How many of the log's last entries a client can ask for.
const LOG_ENTRIES: usize = 10_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct State {
    /// The number of the last deploy.
    pub number: u64,
    pub current: Epoch,
    /// The graphs that rollbacks return to, the nearest last.
    pub earlier: Vec<Epoch>,
    pub canary: Option<Canary>,
    /// The plans whose stones may have state in the ranger's checkpoints.
    pub in_use: Vec<Epoch>,
    pub standing: Standing,
    /// The serial numbers of credentials.
    #[serde(default)]
    pub revoked: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Canary {
    pub epoch: Epoch,
    #[serde(with = "host_list")]
    pub hosts: HostSet,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Roster {
    /// Each patrol, with its address if it is a relay.
    pub hosts: BTreeMap<String, Option<String>>,
    /// What their runs that have ended produced, delivered and lost. The ranger's has that of forgotten hosts.
    pub accounts: BTreeMap<String, Account>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Default)]
pub(in crate::daemon) struct Archive {
    /// `cairn run` has none.
    dir: Option<PathBuf>,
    state: Mutex<Arc<State>>,
    /// The current plan and the canary's. With no directory, all.
    plans: Mutex<BTreeMap<Epoch, Arc<Plan>>>,
    log: Mutex<VecDeque<LogEntry>>,
    pub(super) roster: Roster,
    writing: tokio::sync::Mutex<()>,
}

fn graph_path(dir: &Path, epoch: Epoch) -> PathBuf {
    dir.join(GRAPHS).join(format!("{}-{:x}.toml", epoch.number(), epoch.0))
}

fn read<T: DeserializeOwned + Default>(path: &Path) -> Result<T, String> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(T::default()),
        bytes => bytes.map_err(|error| format!("cannot read {}: {error}", path.display()))?,
    };
    let damaged =
        |error| format!("{} is damaged ({error}); restore it, or move it away to start afresh", path.display());
    if serde_json::from_slice::<Versioned<()>>(&bytes).map_err(damaged)?.version > VERSION {
        return Err(format!("{} comes from a newer version of Cairn", path.display()));
    }
    Ok(serde_json::from_slice::<Versioned<T>>(&bytes).map_err(damaged)?.content)
}

async fn write(path: PathBuf, bytes: Vec<u8>) -> Result<(), String> {
    on_disk(move || files::replace(&path, &bytes).map_err(|error| format!("cannot write {}: {error}", path.display())))
        .await
}

impl Archive {
    pub fn in_memory(plan: Arc<Plan>) -> Archive {
        let state = State { number: plan.epoch.number(), current: plan.epoch, ..State::default() };
        Archive {
            state: Mutex::new(Arc::new(state)),
            plans: Mutex::new([(plan.epoch, plan)].into()),
            ..Archive::default()
        }
    }

    pub fn open(dir: &Path, registry: &Registry) -> Result<Archive, String> {
        let (state, roster): (State, _) = (read(&dir.join(STATE))?, read(&dir.join(HOSTS))?);
        let archive =
            Archive { dir: Some(dir.into()), state: Mutex::new(Arc::new(state)), roster, ..Archive::default() };
        for epoch in archive.state().running().filter(|epoch| epoch.number() > 0) {
            let path = graph_path(dir, epoch);
            let plan = std::fs::read_to_string(&path).map_err(|error| error.to_string());
            // Patrols know a graph by its epoch, so with another text under it they would not all run the same.
            let changed = "it has been changed since its deploy; restore it, and deploy the change";
            let plan = plan.and_then(|text| match Epoch::new(epoch.number(), &text) == epoch {
                true => Plan::parse(epoch, &text, registry),
                false => Err(changed.into()),
            });
            let plan = plan.map_err(|why| format!("cannot run the deployed graph {}: {why}", path.display()))?;
            lock(&archive.plans).insert(epoch, plan);
        }
        // A line that a crash has cut short need not even be text.
        let file = std::fs::File::open(dir.join(LOG));
        file.into_iter()
            .flat_map(|file| io::BufReader::new(file).split(b'\n'))
            .map_while(Result::ok)
            .filter_map(|line| serde_json::from_slice(&line).ok())
            .for_each(|entry| archive.note(entry));
        Ok(archive)
    }

    pub(super) fn state(&self) -> Arc<State> {
        lock(&self.state).clone()
    }

    /// The current plan or the canary's.
    pub(super) fn plan(&self, epoch: Epoch) -> Arc<Plan> {
        lock(&self.plans).get(&epoch).cloned().unwrap_or_else(Plan::empty)
    }

    /// The current plan, and the canary's if there is one.
    pub(super) fn plans(&self) -> Vec<Arc<Plan>> {
        self.state().running().map(|epoch| self.plan(epoch)).collect()
    }

    /// The text of any graph that was deployed.
    pub(super) fn text(&self, epoch: Epoch) -> Option<String> {
        let loaded = lock(&self.plans).get(&epoch).map(|plan| plan.graph.text.to_string());
        let stored = || std::fs::read_to_string(graph_path(self.dir.as_ref()?, epoch)).ok();
        loaded.or_else(stored).or_else(|| (epoch.number() == 0).then(String::new))
    }

    /// Stores a plan, so that a change of state can name it.
    pub(super) async fn add(&self, plan: &Arc<Plan>) -> Result<(), String> {
        if let Some(dir) = &self.dir {
            write(graph_path(dir, plan.epoch), plan.graph.text.as_bytes().into()).await?;
        }
        let (state, mut plans) = (self.state(), lock(&self.plans));
        plans.retain(|epoch, _| self.dir.is_none() || state.running().any(|running| running == *epoch));
        plans.insert(plan.epoch, plan.clone());
        Ok(())
    }

    /// Changes the state, unless `change` or the disk fails.
    pub(super) async fn change(&self, change: impl FnOnce(&mut State) -> Result<(), String>) -> Result<(), String> {
        let _writing = self.writing.lock().await;
        let mut state = State::clone(&self.state());
        change(&mut state)?;
        self.save(STATE, &state).await?;
        *lock(&self.state) = Arc::new(state);
        Ok(())
    }

    pub(super) async fn update(&self, change: impl FnOnce(&mut State)) -> Result<(), String> {
        self.change(|state| {
            change(state);
            Ok(())
        })
        .await
    }

    pub(super) async fn save_roster(&self, roster: &Roster) -> Result<(), String> {
        let _writing = self.writing.lock().await;
        self.save(HOSTS, roster).await
    }

    async fn save(&self, file: &str, content: &impl Serialize) -> Result<(), String> {
        let Some(dir) = &self.dir else { return Ok(()) };
        let bytes =
            serde_json::to_vec_pretty(&Versioned { version: VERSION, content }).map_err(|error| error.to_string())?;
        write(dir.join(file), bytes).await
    }

    /// Logs who has changed what.
    pub(super) async fn log(&self, who: &str, what: &str, detail: String) {
        tracing::info!("{}", cairn_proto::text::printable(&format!("{who}: {what}: {detail}")));
        let entry = LogEntry { time: clock::now().wall.to_string(), who: who.into(), what: what.into(), detail };
        self.note(entry.clone());
        let Some(path) = self.dir.as_ref().map(|dir| dir.join(LOG)) else { return };
        let _writing = self.writing.lock().await;
        let append = move || append(&path, &entry).map_err(|error| format!("cannot write {}: {error}", path.display()));
        on_disk(append).await.unwrap_or_else(|why| tracing::warn!("{why}"));
    }

    fn note(&self, entry: LogEntry) {
        let mut log = lock(&self.log);
        if log.len() == LOG_ENTRIES {
            log.pop_front();
        }
        log.push_back(entry);
    }

    pub(super) fn entries(&self) -> Vec<LogEntry> {
        lock(&self.log).iter().cloned().collect()
    }
}

/// A line that a crash has cut short must not swallow the next.
fn append(path: &Path, entry: &LogEntry) -> io::Result<()> {
    use std::os::unix::fs::FileExt;
    let mut file = std::fs::File::options().create(true).read(true).append(true).open(path)?;
    let mut last = [b'\n'];
    file.metadata()?.len().checked_sub(1).map(|at| file.read_exact_at(&mut last, at)).transpose()?;
    let line = format!("{}{}\n", if last == [b'\n'] { "" } else { "\n" }, serde_json::to_string(entry)?);
    file.write_all(line.as_bytes())?;
    file.sync_data()
}

impl State {
    /// The current epoch, and the canary's if there is one.
    pub fn running(&self) -> impl Iterator<Item = Epoch> + use<> {
        std::iter::once(self.current).chain(self.canary.as_ref().map(|canary| canary.epoch))
    }

    /// The epoch that a host should run.
    pub fn epoch_of(&self, host: &Me) -> Epoch {
        self.canary.as_ref().filter(|canary| host.is_in(&canary.hosts)).map_or(self.current, |canary| canary.epoch)
    }
}
