//! The daemon that holds the graph, deploys it and answers clients. Its own node is a member like the patrols.

mod accounts;
mod archive;
pub(super) mod backup;
mod commands;
mod deploy;
mod health;
mod heaps;
mod history;
mod jobs;
mod members;
mod requests;
mod sessions;
mod standing;
mod status;
mod subscriptions;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};

use cairn_core::Registry;
use cairn_core::node::{Arbiter, Effect, Input, Me, Post};
use cairn_proto::wire::{self, hello::Purpose, notice::What as Notice};
use dashmap::DashMap;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinHandle;

pub(super) use self::archive::Archive;
use self::members::Member;
use self::subscriptions::Subscriber;
use super::handle::Handle;
use super::peers::Peers;
use super::server::{self, Caller};
use super::shutdown::{self, Signals};
use super::station::{Setup, Station};
use super::{RangerOptions, Threads, host_name, links, patrol, random};
use crate::Error;
use crate::client::{Inside, Passes};
use crate::home::{self, Home};
use crate::permit::Permit;
use crate::transport::{Endpoint, Reader, Writer};
use crate::trust::{Credential, Role};

/// The host of the records that the ranger makes. No patrol can have this name.
pub(super) const NAME: &str = "ranger";

const LEDGERS: &str = "ledgers";

pub(super) struct Ranger {
    me: Me,
    registry: Registry,
    door: Option<Endpoint>,
    passes: Passes,
    pub station: Handle,
    archive: Archive,
    /// Every host that has joined. No entry is held across an await or another look-up.
    members: DashMap<String, Member>,
    /// Told when `members` has changed in a way that must outlive a restart.
    roster_changed: Notify,
    /// Where each relay is.
    relays: Mutex<BTreeMap<String, String>>,
    arbiter: Mutex<Arbiter>,
    subscribers: Mutex<BTreeMap<u64, Subscriber>>,
    /// The directory of its stores.
    history: Option<PathBuf>,
    readings: Arc<Semaphore>,
    user_readings: Arc<Semaphore>,
    /// Who is deploying.
    deploying: Mutex<Option<String>>,
}

pub(super) async fn run(options: RangerOptions, registry: Registry) -> Result<(), Error> {
    let RangerOptions { dir, listen, permit, threads, started } = options;
    let mut signals = Signals::new()?;
    permit.check_flags(&dir.join(home::OUT)).map_err(Error::new)?;
    permit.bind_stones();
    let credential = Credential::find(&dir, &[Role::Ranger], Some(&host_name()))?;
    let home =
        Home::take(dir.join(home::RANGER)).map_err(|error| Error::new(format!("the ranger cannot start: {error}")))?;
    let archive = Archive::open(&home.path, &registry).map_err(Error::new)?;
    // Its patrols would refuse it, while clients, which keep no list, would see nothing wrong with it.
    if archive.state().revoked.contains(credential.serial()) {
        let (serial, cure) = (credential.serial(), "put a renewed one in its place");
        return Err(Error::new(format!("the ranger cannot start: its credential {serial} has been revoked; {cure}")));
    }
    let endpoint = Endpoint::listen(listen, &credential)?.following_file();
    let address = endpoint.local_addr().unwrap_or(listen);
    home.publish(address).map_err(Error::new)?;
    let setup = Setup {
        me: Me { name: NAME.into(), post: Post::Ranger, incarnation: u64::from_le_bytes(random()) },
        permit: Arc::new(permit.clone()),
        out: dir.join(home::OUT),
        home: Some(home.path.clone()),
        ledgers: Some(home.path.join(LEDGERS)),
        spool: Some(patrol::open_spool(&home.path.join("spool"))?),
    };
    let (ranger, mut station) = start(setup, registry, archive, Some(endpoint), threads)?;
    tracing::info!("listening on {address}");
    ranger.let_in(started, &home.path, permit);
    tokio::select! {
        () = signals.next() => {}
        ended = &mut station => return Err(shutdown::crashed(ended)),
    }
    shutdown::account(&shutdown::drain(&ranger.station, &mut signals).await).inspect(|left| tracing::warn!("{left}"));
    ranger.save_roster().await;
    ranger.close("the ranger has stopped").await;
    Ok(())
}

/// Starts the ranger's tasks, and gives that of its node.
pub(super) fn start(
    setup: Setup,
    registry: Registry,
    archive: Archive,
    door: Option<Endpoint>,
    threads: Threads,
) -> Result<(Arc<Ranger>, JoinHandle<()>), Error> {
    heaps::bound();
    let me = setup.me.clone();
    let peers = Peers::new(me.name.clone(), door.clone());
    let history = setup.home.as_ref().map(|home| home.join(cairn_store::DIRECTORY));
    let station = Station::new(setup, peers)?;
    let handle = station.handle();
    let follower = station.follower(registry.clone(), true);
    let ranger = Arc::new(Ranger {
        me,
        registry,
        door,
        passes: Passes { admin: random(), viewer: random() },
        station: handle,
        archive,
        members: DashMap::new(),
        roster_changed: Notify::new(),
        relays: Mutex::default(),
        arbiter: Mutex::default(),
        subscribers: Mutex::default(),
        history,
        readings: Arc::new(Semaphore::new(history::AT_ONCE)),
        user_readings: Arc::new(Semaphore::new(jobs::FOR_USERS)),
        deploying: Mutex::default(),
    });
    ranger.load_roster();
    ranger.enlist_own_node(follower);
    ranger.station.input(Input::RangerPresent(true));
    tokio::spawn(ranger.clone().keep_roster());
    if let Some(endpoint) = &ranger.door {
        let ranger = ranger.clone();
        tokio::spawn(server::serve(endpoint.clone(), move |hello, writer, reader| {
            ranger.clone().serve(hello, writer, reader)
        }));
    }
    let chief = ranger.clone();
    let node = station.run(move |effect| chief.take(effect));
    let node = match threads {
        Threads::Shared => tokio::spawn(node),
        // The tasks that the node starts, and its alarm, stay with the network.
        Threads::Separate => tokio::task::spawn_blocking(|| {
            _ = rustix::thread::set_name(c"stones");
            tokio::runtime::Handle::current().block_on(node)
        }),
    };
    Ok((ranger, node))
}

impl Ranger {
    /// Tells whoever waits in this process how to reach it.
    pub fn let_in(&self, waiting: Option<mpsc::Sender<Inside>>, home: &Path, permit: Permit) {
        let Some((waiting, endpoint)) = waiting.zip(self.door.as_ref()) else { return };
        if let Some(address) = endpoint.local_addr() {
            let (credential, passes, is_alone) = (endpoint.credential(), self.passes, self.me.post == Post::Solo);
            let (host, home) = (self.me.name.to_string(), home.into());
            _ = waiting.send(Inside { address, credential, passes, host, is_alone, home, permit });
        }
    }

    async fn serve(self: Arc<Self>, mut hello: wire::Hello, mut writer: Writer, reader: Reader) {
        let (purpose, connection) = (hello.purpose.take(), reader.connection().clone());
        if let Some(Purpose::Request(request)) = purpose {
            return self.answer(request, writer, reader).await;
        } else if let Some(Purpose::Checkup(_)) = purpose {
            return server::tell_health(self.door.as_ref(), false, writer).await;
        }
        let Some(caller) = Caller::of(&hello, &connection) else { return };
        if self.me.post == Post::Solo {
            return connection.close("this is `cairn run`, which takes no patrols; start `cairn ranger`");
        }
        let result = match purpose {
            Some(Purpose::Join(join)) => self.session(caller, join, writer, reader).await,
            Some(Purpose::Taps(_)) => self.receive_taps(caller, reader).await,
            Some(Purpose::Question(question)) => {
                requests::respond(self.answer_user(&caller.host, question).await, &mut writer);
                writer.finish().await
            }
            _ => return links::downlink(writer, reader, caller.only_host(), &self.station).await,
        };
        server::note(result, &connection);
    }

    /// Takes an effect of its own node. That may have a thread of its own, so the members are left to tasks.
    fn take(self: &Arc<Self>, effect: Effect) {
        let hear = |notice| {
            let ranger = self.clone();
            tokio::spawn(async move { ranger.heard(&ranger.me.name, notice) });
        };
        match effect {
            Effect::NeedPlan(epoch) => hear(Notice::NeedPlan(epoch.0)),
            Effect::Notify(notice) => hear(notice),
            Effect::Tapped(tap, batch) => _ = self.feed(tap).map(|feed| feed.push(tap, batch)),
            Effect::PlansInUse(epochs) => {
                let ranger = self.clone();
                tokio::spawn(async move {
                    ranger
                        .archive
                        .update(|state| state.in_use = epochs)
                        .await
                        .unwrap_or_else(|why| tracing::warn!("{why}"));
                });
            }
            _ => {}
        }
    }

    /// Lets subscribers have their last records, and closes the sinks and every connection.
    pub async fn close(&self, why: &str) {
        tokio::join!(self.end_subscriptions(why), self.station.close());
        if let Some(endpoint) = &self.door {
            endpoint.close().await;
        }
    }
}
