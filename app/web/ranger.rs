//! The server's way to its ranger: connections that are lent to requests, and one status that all of them share.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use cairn_core::Registry;
use cairn_core::graph::{Graph, HostSet};
use cairn_runtime::client::{Client, Deployed, Inside, Status};
use cairn_runtime::trust::Role;
use tokio::sync::{Mutex as Turn, Semaphore};
use tokio::task::spawn_blocking;

use super::access::Caller;
use super::reply::Failure;
use crate::fabric::Topologies;

/// How long a connection that nothing uses is kept.
const LINGER: Duration = Duration::from_secs(30);
/// The most responses that are being streamed. Each has a thread or more.
const MOST_STREAMS: usize = 64;

pub struct Ranger {
    pub inside: Inside,
    pub registry: Registry,
    pub topologies: Topologies,
    idle: Mutex<Vec<(Instant, Client)>>,
    status: Turn<Option<Known>>,
    /// When it last answered a look at its health, and how.
    health: Turn<Option<(Instant, Result<(), String>)>>,
    streams: Arc<Semaphore>,
}

/// A status, and when it was taken.
#[derive(Clone)]
pub struct Known {
    pub status: Arc<Status>,
    pub at: Instant,
}

impl Known {
    pub fn lasts(&self) -> Duration {
        crate::watch::lifetime(&self.status)
    }
}

impl Ranger {
    pub fn new(inside: Inside, registry: Registry) -> Ranger {
        let (topologies, idle, status, health) = Default::default();
        Ranger { inside, registry, topologies, idle, status, health, streams: Arc::new(Semaphore::new(MOST_STREAMS)) }
    }

    fn idle(&self) -> std::sync::MutexGuard<'_, Vec<(Instant, Client)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn connection(&self) -> Result<Client, Failure> {
        // The ranger ends them when its old credential is revoked.
        let kept = std::iter::from_fn(|| self.idle().pop()).find(|(_, client)| !client.is_closed());
        kept.map_or_else(|| self.inside.connect().map_err(Failure::unavailable), |(_, client)| Ok(client))
    }

    /// Does work that waits for the ranger, with the caller's rights.
    pub async fn ask<T: Send + 'static>(
        self: &Arc<Self>,
        caller: Caller,
        work: impl FnOnce(&Ranger, &Client) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (ranger, runtime) = (self.clone(), tokio::runtime::Handle::current());
        let work = move || {
            let connection = ranger.connection()?;
            let result = work(&ranger, &ranger.inside.acting(&connection, caller.role, &caller.name));
            // Closing a connection takes a moment, which the caller need not wait for. After an error it may be broken.
            if result.is_err() {
                runtime.spawn_blocking(move || drop(connection));
                return result;
            }
            ranger.idle().push((Instant::now(), connection));
            runtime.spawn(async move {
                tokio::time::sleep(LINGER).await;
                let unused: Vec<_> = ranger.idle().extract_if(.., |(since, _)| since.elapsed() >= LINGER).collect();
                spawn_blocking(move || drop(unused));
            });
            result
        };
        spawn_blocking(work).await.map_err(Failure::unavailable)?
    }

    /// Like [`ask`](Self::ask), for a change, which the next status must show.
    pub async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        caller: Caller,
        work: impl FnOnce(&Ranger, &Client) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let result = self.ask(caller, work).await;
        *self.status.lock().await = None;
        result
    }

    /// Starts work that goes on for as long as its response does. It says once whether it has begun well.
    pub async fn stream(
        self: &Arc<Self>,
        caller: Caller,
        work: impl FnOnce(&Ranger, &Client, &mut dyn FnMut()) -> Result<(), Failure> + Send + 'static,
    ) -> Result<(), Failure> {
        let full =
            |_| Failure::unavailable(format!("{MOST_STREAMS} streams are open already; close a page or a subscriber"));
        let (ranger, turn) = (self.clone(), self.streams.clone().try_acquire_owned().map_err(full)?);
        let (sender, begun) = tokio::sync::oneshot::channel();
        let work = move || {
            let (_turn, mut sender) = (turn, Some(sender));
            let mut tell = |result| _ = sender.take().map(|sender| sender.send(result));
            match ranger.inside.connect() {
                Ok(connection) => {
                    let client = ranger.inside.acting(&connection, caller.role, &caller.name);
                    let result = work(&ranger, &client, &mut || tell(Ok(())));
                    tell(result);
                }
                Err(error) => tell(Err(Failure::unavailable(error))),
            }
        };
        std::thread::Builder::new().name("web stream".into()).spawn(work).map_err(Failure::unavailable)?;
        begun.await.map_err(Failure::unavailable)?
    }

    pub async fn status(self: &Arc<Self>, caller: Caller) -> Result<Known, Failure> {
        let mut known = self.status.lock().await;
        if let Some(known) = known.as_ref().filter(|known| known.at.elapsed() < known.lasts()) {
            return Ok(known.clone());
        }
        let status = self.ask(caller, |_, client| client.status().map_err(Failure::unavailable)).await?;
        Ok(known.insert(Known { status: Arc::new(status), at: Instant::now() }).clone())
    }

    /// Whether the ranger takes requests and its own node answers. Anyone may ask, so an answer serves for a second.
    pub async fn health(self: &Arc<Self>) -> Result<(), String> {
        let mut known = self.health.lock().await;
        if let Some((_, health)) = known.as_ref().filter(|(at, _)| at.elapsed() < Duration::from_secs(1)) {
            return health.clone();
        }
        let own = |_: &Ranger, client: &Client| Ok(client.spies(Some("ranger"))?.unreachable.is_empty());
        let health = match self.ask(Caller { role: Role::Viewer, name: String::new() }, own).await {
            Ok(true) => Ok(()),
            Ok(false) => Err("the ranger's own node does not answer".into()),
            Err(_) => Err("the ranger does not take requests".into()),
        };
        known.insert((Instant::now(), health)).1.clone()
    }

    /// `None` before the first deploy.
    pub fn deployed(&self, client: &Client) -> Result<Option<(Deployed, Graph)>, Failure> {
        let Some(deployed) = client.deployed()? else { return Ok(None) };
        let graph = Graph::parse(&deployed.text, &self.registry).map_err(|errors| Failure::wrong(&errors[0]))?;
        Ok(Some((deployed, graph)))
    }

    pub fn graph(&self, client: &Client) -> Result<Graph, Failure> {
        Ok(self.deployed(client)?.ok_or_else(|| Failure::wrong("no graph is deployed yet"))?.1)
    }

    /// A host list or a group. `None` is every host, and under `cairn run` so is any group.
    pub fn hosts(&self, client: &Client, text: Option<&str>) -> Result<Option<HostSet>, Failure> {
        let Some(text) = text else { return Ok(None) };
        let groups = self.deployed(client)?.map(|(_, graph)| graph.groups).unwrap_or_default();
        let hosts = HostSet::parse(text, &groups).map_err(Failure::wrong)?;
        Ok(Some(hosts).filter(|_| !self.inside.is_alone || !groups.contains_key(text.trim())))
    }
}
