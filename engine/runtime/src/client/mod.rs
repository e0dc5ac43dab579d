//! Talks to a running ranger or `cairn run`. Calls block, and need no async runtime of the caller's.
//!
//! Wherever a call takes `hosts`, that is a host list or a group of the deployed graph.

#[doc(hidden)]
pub mod checkup;
mod driver;
mod emitter;
pub mod history;
mod inside;
mod replies;
mod subscription;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cairn_proto::wire::{self, hello::Purpose, request::What, response, switch_request::Action};
use serde::de::DeserializeOwned;

use self::driver::Driver;
pub use self::emitter::{Emitted, Emitter};
#[doc(hidden)]
pub use self::inside::Inside;
pub(crate) use self::inside::Passes;
pub use self::replies::*;
pub use self::subscription::{Delivery, Subscription, Tap};
use crate::transport::{Connection, Endpoint, PROTOCOL, Reader, TransportError, Writer};
use crate::trust::{Credential, Role};
use crate::{Error, home};

/// A connection to the ranger. Clones share it.
#[derive(Clone, Debug)]
pub struct Client {
    connection: Connection,
    driver: Arc<Driver>,
    /// For a client in the ranger's own process: whom it acts for, and the pass of that role.
    inside: Option<(String, Vec<u8>)>,
}

/// The ranger's answer to all that needs a graph, before it has one.
pub(crate) const NO_GRAPH: &str = "no graph is deployed yet; start with `cairn deploy GRAPH`";
/// How long a client keeps knocking at a ranger that a crowd of patrols is joining, and how often.
const BUSY_WAIT: Duration = Duration::from_secs(10);
const BUSY_PAUSE: Duration = Duration::from_millis(100);

/// The directory that `CAIRN_DIR` names, or else `cairn` in the user's directory for state.
pub fn default_dir() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let state = || variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    variable("CAIRN_DIR").or_else(|| Some(state()?.join("cairn")))
}

/// The ranger's addresses, and the directory with the credentials for it.
#[doc(hidden)]
pub fn locate(dir: &Path, ranger: Option<&str>) -> Result<(Vec<String>, PathBuf), Error> {
    let run = || home::published(&dir.join(home::RUN)).map(|address| (address, dir.join(home::RUN)));
    let local = || home::published(&dir.join(home::RANGER)).map(|address| (address, dir.into()));
    if ranger.is_none() && run().and(local()).is_some() {
        tracing::warn!("a ranger uses {} too; this asks `cairn run`, and --ranger asks the ranger", dir.display());
    }
    let (addresses, dir) =
        ranger.map(|address| (address.into(), dir.into())).or_else(run).or_else(local).ok_or_else(|| {
            Error::new(format!(
                "no `cairn run` or ranger on this host uses {}; start one, or pass --ranger",
                dir.display()
            ))
        })?;
    Ok((addresses.split(',').map(|address| address.trim().into()).collect(), dir))
}

fn nanos(span: Option<Duration>) -> Option<u64> {
    span.map(|span| span.as_nanos().try_into().unwrap_or(u64::MAX))
}

/// On the wire no text means every host, which a script's empty variable must not come to mean.
fn given(hosts: Option<&str>) -> Result<String, Error> {
    match hosts {
        Some(hosts) if hosts.trim().is_empty() => Err(Error::new("the list of hosts is empty")),
        hosts => Ok(hosts.unwrap_or_default().into()),
    }
}

#[allow(clippy::missing_errors_doc)]
impl Client {
    /// Connects as the command line does with no flags: by `CAIRN_DIR` and `CAIRN_RANGER`, or to the local `cairn run`.
    pub fn from_env() -> Result<Client, Error> {
        let dir = default_dir().ok_or_else(|| Error::new("neither CAIRN_DIR nor HOME is set"))?;
        Client::connect(&dir, std::env::var("CAIRN_RANGER").ok().filter(|address| !address.is_empty()).as_deref())
    }

    /// Connects with the admin or viewer credential in `dir`. With no address, it finds the `cairn run` or the ranger
    /// that uses `dir` on this host.
    pub fn connect(dir: &Path, ranger: Option<&str>) -> Result<Client, Error> {
        let (addresses, dir) = locate(dir, ranger)?;
        let credential = Credential::find(&dir, &[Role::Admin, Role::Viewer], None).map_err(|error| {
            match home::published(&dir.join(home::RUN)) {
                Some(_) => Error::new(format!(
                    "{error}\n  to reach the `cairn run` on this host, leave out --ranger and unset CAIRN_RANGER"
                )),
                None => error.into(),
            }
        })?;
        Client::dial(&credential, addresses)
    }

    fn dial(credential: &Credential, addresses: Vec<String>) -> Result<Client, Error> {
        let mut driver = Driver::start()?;
        let endpoint = driver.endpoint.insert(Endpoint::client(credential)?).clone();
        let connecting = async move {
            let until = Instant::now() + BUSY_WAIT;
            loop {
                match endpoint.connect_any(&addresses, |peer| peer.role == Role::Ranger).await {
                    Err(TransportError::Busy(_)) if Instant::now() < until => tokio::time::sleep(BUSY_PAUSE).await,
                    result => return result,
                }
            }
        };
        Ok(Client { connection: driver.wait(connecting)??.1, driver: Arc::new(driver), inside: None })
    }

    /// Whether its connection has ended.
    #[doc(hidden)]
    pub fn is_closed(&self) -> bool {
        self.connection.is_closed()
    }

    /// Deploys a graph file's text, on all hosts or first on a `canary` few. See [`Deployment::outcome`] for whether it runs.
    pub fn deploy(&self, graph: &str, canary: Option<&str>) -> Result<Deployment, Error> {
        self.ask(What::Deploy(wire::Deploy { text: graph.into(), dry_run: false, canary: given(canary)? }))
    }

    /// Says what a deploy would change, and whether every host would take it.
    pub fn plan(&self, graph: &str) -> Result<Deployment, Error> {
        self.ask(What::Deploy(wire::Deploy { text: graph.into(), dry_run: true, canary: String::new() }))
    }

    /// Ends a canary, or with none returns to the graph before the current one.
    pub fn rollback(&self) -> Result<Deployment, Error> {
        self.ask(What::Rollback(wire::Nothing {}))
    }

    /// The deployed graph.
    pub fn graph(&self) -> Result<Deployed, Error> {
        self.ask(What::Graph(wire::Nothing {}))
    }

    /// The same, or `None` before the first deploy.
    #[doc(hidden)]
    pub fn deployed(&self) -> Result<Option<Deployed>, Error> {
        self.graph().map(Some).or_else(|error| if error.to_string() == NO_GRAPH { Ok(None) } else { Err(error) })
    }

    /// The state of the cluster.
    pub fn status(&self) -> Result<Status, Error> {
        self.ask(What::Status(wire::Nothing {}))
    }

    /// The last 10,000 changes, oldest first.
    pub fn log(&self) -> Result<Vec<LogEntry>, Error> {
        self.ask(What::Log(wire::Nothing {}))
    }

    /// The state of the spies on `hosts`, or on all.
    pub fn spies(&self, hosts: Option<&str>) -> Result<Spies, Error> {
        self.ask(What::Spies(given(hosts)?))
    }

    /// Switches a spy on, at an interval or at its own, for a time or for good.
    pub fn enable(
        &self,
        spy: &str,
        hosts: Option<&str>,
        every: Option<Duration>,
        lasts: Option<Duration>,
    ) -> Result<Applied, Error> {
        self.switch(Action::Enable, spy, hosts, every, lasts)
    }

    /// Switches a spy off, for a time or for good.
    pub fn disable(&self, spy: &str, hosts: Option<&str>, lasts: Option<Duration>) -> Result<Applied, Error> {
        self.switch(Action::Disable, spy, hosts, None, lasts)
    }

    /// Ends the commands for a spy, so that zooms and the graph file decide again.
    pub fn reset(&self, spy: &str, hosts: Option<&str>) -> Result<Applied, Error> {
        self.switch(Action::Reset, spy, hosts, None, None)
    }

    /// Starts a zoom on `hosts` or on its own group, for `lasts` or for its own time.
    pub fn start_zoom(&self, zoom: &str, hosts: Option<&str>, lasts: Option<Duration>) -> Result<Applied, Error> {
        self.ask(What::Zoom(wire::ZoomRequest {
            zoom: zoom.into(),
            start: true,
            hosts: given(hosts)?,
            lasts: nanos(lasts),
        }))
    }

    /// Ends a zoom on `hosts`, or wherever it runs.
    pub fn stop_zoom(&self, zoom: &str, hosts: Option<&str>) -> Result<Applied, Error> {
        self.ask(What::Zoom(wire::ZoomRequest { zoom: zoom.into(), start: false, hosts: given(hosts)?, lasts: None }))
    }

    /// Keeps alerts about `hosts` from starting, for a time or until the silence is stopped.
    pub fn start_silence(&self, hosts: &str, lasts: Option<Duration>, reason: &str) -> Result<Applied, Error> {
        let (hosts, lasts) = (given(Some(hosts))?, nanos(lasts));
        self.ask(What::Silence(wire::SilenceRequest { start: true, hosts, lasts, reason: reason.into() }))
    }

    /// Ends the silences of `hosts`.
    pub fn stop_silence(&self, hosts: &str) -> Result<Applied, Error> {
        self.ask(What::Silence(wire::SilenceRequest { hosts: given(Some(hosts))?, ..Default::default() }))
    }

    /// Makes the ranger forget hosts that have left, so that `all` no longer covers them.
    pub fn forget(&self, hosts: &str) -> Result<Applied, Error> {
        self.ask(What::Forget(given(Some(hosts))?))
    }

    /// Subscribes to a stream. When this returns, every host that answers is sending.
    pub fn subscribe(&self, tap: Tap) -> Result<Subscription, Error> {
        let (json, writer, reader) = self.request(What::Subscribe(tap.into_wire()?))?;
        let answer: serde_json::Value = serde_json::from_str(&json).unwrap_or_default();
        Ok(Subscription::new(
            self.driver.clone(),
            writer,
            reader,
            answer["unreachable"].as_str().unwrap_or_default().into(),
        ))
    }

    /// Asks about any user's jobs.
    #[doc(hidden)]
    pub fn jobs(&self, question: &crate::jobs::Question) -> Result<serde_json::Value, Error> {
        self.ask(What::Jobs(serde_json::json!(question).to_string()))
    }

    fn switch(
        &self,
        action: Action,
        spy: &str,
        hosts: Option<&str>,
        every: Option<Duration>,
        lasts: Option<Duration>,
    ) -> Result<Applied, Error> {
        let (hosts, every, lasts) = (given(hosts)?, nanos(every), nanos(lasts));
        self.ask(What::Switch(wire::SwitchRequest { spy: spy.into(), action: action.into(), hosts, every, lasts }))
    }

    fn ask<T: DeserializeOwned>(&self, what: What) -> Result<T, Error> {
        let unreadable =
            |error| Error::new(format!("cannot read the ranger's answer ({error}); it may be of a newer version"));
        serde_json::from_str(&self.request(what)?.0).map_err(unreadable)
    }

    fn request(&self, what: What) -> Result<(String, Writer, Reader), Error> {
        let user =
            ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok()).unwrap_or_default();
        let (user, pass) = self.inside.clone().unwrap_or((user, Vec::new()));
        let purpose = Some(Purpose::Request(wire::Request { user, what: Some(what), pass }));
        let (hello, connection) =
            (wire::Hello { version: PROTOCOL, purpose, ..Default::default() }, self.connection.clone());
        self.driver.wait(async move {
            let (mut writer, mut reader) = connection.open().await?;
            writer.send(&hello).await?;
            Ok((read_response(&mut reader).await?, writer, reader))
        })?
    }
}

/// The JSON of the ranger's answer.
pub(crate) async fn read_response(reader: &mut Reader) -> Result<String, Error> {
    let mut json = String::new();
    loop {
        let wire::Response { what, more } = reader.next().await?.ok_or(TransportError::Abandoned)?;
        match what {
            Some(response::What::Error(why)) => return Err(Error::new(cairn_proto::text::printable(&why))),
            Some(response::What::Json(part)) => json += &part,
            None => {}
        }
        if !more {
            return Ok(json);
        }
    }
}
