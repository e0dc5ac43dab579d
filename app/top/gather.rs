//! Keeps what is known of the cluster up to date, and asks only for what is being looked at.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use cairn_core::Registry;
use cairn_core::graph::Graph;
use cairn_runtime::client::{Client, SpyStatus, Status};
use cairn_runtime::jobs::{Filter, Question};
use serde_json::Value;

use super::keys::Command;
use super::tables::{GAUGES, Tab};
use crate::watch::{self, Heat};
use crate::when;

const RETRY: Duration = Duration::from_secs(2);
/// The list of jobs goes back so far, and is read from history this often.
const JOBS_SINCE: Duration = Duration::from_secs(86_400);
const JOBS_EVERY: Duration = Duration::from_secs(5);
const VALUES_EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Known {
    /// Grows with every change.
    pub version: u64,
    /// Whether the hosts' table has the columns that no host has a value for too.
    pub is_for_programs: bool,
    pub status: Option<Status>,
    pub spies: Option<Vec<SpyStatus>>,
    pub jobs: Option<Result<Value, String>>,
    pub zooms: Vec<String>,
    /// For each stream that is followed, its field and each host's value.
    pub gauges: Vec<(String, HashMap<String, f64>)>,
    /// Why the ranger cannot be reached.
    pub lost: Option<String>,
    /// Why the hosts' numbers are missing.
    pub trouble: Option<String>,
    /// What came of the last command.
    pub message: Option<Result<String, String>>,
    client: Option<Client>,
    /// The graph that `gauges` are for, and a number that their threads end at a change of.
    followed: Option<u64>,
    turn: u64,
    jobs_read: Option<Instant>,
    wanted: (Tab, Option<String>),
    is_urgent: bool,
    is_closed: bool,
}

pub struct Shared {
    known: Mutex<Known>,
    news: Condvar,
    followers: Mutex<Vec<JoinHandle<()>>>,
}

pub fn start(client: Client, connect: impl Fn() -> Result<Client> + Send + 'static, registry: Registry) -> Arc<Shared> {
    let shared = Shared::new();
    let (own, mut client) = (shared.clone(), Ok(client));
    std::thread::spawn(move || {
        while !own.known().is_closed {
            let tab = own.known().wanted.0;
            client = client
                .or_else(|_| connect())
                .and_then(|client| own.refresh(&client, &registry, &[tab]).map(|()| client));
            if let Err(error) = &client {
                own.change(|known| {
                    (known.lost, known.status, known.spies, known.jobs) =
                        (Some(format!("{error:#}")), None, None, None);
                    (known.client, known.followed, known.turn, known.gauges) = (None, None, known.turn + 1, Vec::new());
                });
            }
            let known = own.known();
            let pause = known.status.as_ref().map_or(RETRY, watch::lifetime);
            let waited = own.news.wait_timeout_while(known, pause, |known| !known.is_urgent);
            waited.unwrap_or_else(PoisonError::into_inner).0.is_urgent = false;
        }
    });
    shared
}

impl Shared {
    pub fn new() -> Arc<Shared> {
        Arc::new(Shared { known: Mutex::default(), news: Condvar::new(), followers: Mutex::default() })
    }

    pub fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut Known)) {
        let known = &mut *self.known();
        known.version += 1;
        change(known);
        self.news.notify_all();
    }

    /// Says which table is shown, and for the spies on which host.
    pub fn want(&self, tab: Tab, host: Option<String>) {
        let wanted = (tab, host);
        if self.known().wanted != wanted {
            self.change(|known| (known.wanted, known.spies, known.is_urgent) = (wanted, None, true));
        }
    }

    pub fn refresh(self: &Arc<Self>, client: &Client, registry: &Registry, tabs: &[Tab]) -> Result<()> {
        let status = client.status()?;
        let graph = status.graph;
        self.change(|known| (known.status, known.lost, known.client) = (Some(status), None, Some(client.clone())));
        if graph != self.known().followed {
            self.follow(client, registry)?;
        }
        if tabs.contains(&Tab::Spies) {
            let wanted = self.known().wanted.clone();
            let spies = client.spies(wanted.1.as_deref()).map(|list| watch::alike(&list.spies));
            self.change(|known| match spies {
                Ok(spies) => known.spies = Some(spies).filter(|_| known.wanted == wanted),
                Err(error) => (known.spies, known.message) = (Some(Vec::new()), Some(Err(error.to_string()))),
            });
        }
        if tabs.contains(&Tab::Jobs) && self.known().jobs_read.is_none_or(|read| read.elapsed() > JOBS_EVERY) {
            let filter = Filter { user: None, account: None, from: when::now() - JOBS_SINCE, to: None };
            let jobs = client.jobs(&Question::List(filter)).map_err(|error| error.to_string());
            self.change(|known| (known.jobs, known.jobs_read) = (Some(jobs), Some(Instant::now())));
        }
        Ok(())
    }

    fn follow(self: &Arc<Self>, client: &Client, registry: &Registry) -> Result<()> {
        let Some(deployed) = client.deployed()? else { return Ok(()) };
        self.change(|known| {
            (known.followed, known.turn, known.gauges) = (Some(deployed.graph), known.turn + 1, Vec::new())
        });
        let Ok(graph) = Graph::parse(&deployed.text, registry).map(Arc::new) else {
            let why = "this program lacks a kind that the graph has, so it shows no hosts' numbers and knows no zooms";
            self.change(|known| (known.zooms, known.trouble) = (Vec::new(), Some(why.into())));
            return Ok(());
        };
        let mut colourings = watch::colourings(&graph);
        colourings.retain(|(_, it)| GAUGES.iter().any(|gauge| gauge.field == it.field));
        self.change(|known| {
            known.trouble = None;
            known.zooms = graph.zooms.iter().map(|zoom| zoom.name.clone()).collect();
            known.gauges = colourings.iter().map(|(_, it)| (it.field.clone(), HashMap::new())).collect();
        });
        let (turn, mut followers) = (self.known().turn, self.followers.lock().unwrap_or_else(PoisonError::into_inner));
        followers.retain(|thread| !thread.is_finished());
        for (at, (_, colouring)) in colourings.into_iter().enumerate() {
            let (shared, client, graph) = (self.clone(), client.clone(), graph.clone());
            followers.push(std::thread::spawn(move || {
                let mut heat = Heat::open(&client, &graph, colouring, None);
                while shared.known().turn == turn {
                    heat = heat.and_then(|mut heat| heat.follow(Instant::now() + VALUES_EVERY).map(|()| heat));
                    let values = heat.iter().flat_map(Heat::values).filter_map(|(host, it)| Some((host.into(), it?.0)));
                    let values = HashMap::from_iter(values);
                    shared.change(|known| {
                        known.gauges.get_mut(at).filter(|_| known.turn == turn).map_or((), |it| it.1 = values)
                    });
                    if let Err(error) = heat {
                        return shared.change(|known| {
                            if known.turn == turn {
                                (known.followed, known.trouble) = (None, Some(format!("{error:#}")));
                            }
                        });
                    }
                }
            }));
        }
        Ok(())
    }

    /// Gives a command, without waiting for its result.
    pub fn run(self: &Arc<Self>, command: Command) {
        let (shared, client) = (self.clone(), self.known().client.clone());
        self.change(|known| known.message = Some(Ok("waiting for the hosts…".into())));
        std::thread::spawn(move || {
            let result = client.ok_or("the ranger cannot be reached".into()).and_then(|client| command.run(&client));
            shared.change(|known| (known.message, known.is_urgent) = (Some(result), true));
        });
    }

    /// Ends the subscriptions, so that the hosts need not send until the ranger notices the silence.
    pub fn close(&self) {
        self.change(|known| (known.is_closed, known.is_urgent, known.turn) = (true, true, known.turn + 1));
        let deadline = Instant::now() + 2 * VALUES_EVERY;
        let are_done = || self.followers.lock().is_ok_and(|all| all.iter().all(JoinHandle::is_finished));
        while !are_done() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(20));
        }
        let client = self.known().client.take();
        drop(client);
    }
}
