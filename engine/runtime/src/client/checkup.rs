//! What `cairn doctor` and `cairn credential revoke` ask.

use std::time::Duration;

use cairn_proto::Time;
use cairn_proto::wire::{self, hello::Purpose, request::What};
use serde::{Deserialize, Serialize};

use super::Client;
use super::driver::Driver;
use crate::transport::{Endpoint, PROTOCOL, TransportError};
use crate::trust::{Credential, Identity};
use crate::{Error, clock};

const PATIENCE: Duration = Duration::from_secs(5);

/// The state of one daemon.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkup {
    /// Its name, or the address at which it was asked.
    pub host: String,
    /// Its release.
    pub version: String,
    /// The least seconds by which its clock is ahead of the asker's, or if negative behind. The time in transit is not counted.
    pub clock_ahead: f64,
    /// Of its credential.
    pub serial: String,
    /// The same, in RFC 3339.
    pub expires: String,
    /// The bytes that the socket on which it listens may hold.
    pub receive_buffer: Option<u64>,
    /// The routes whose records wait there with no link to their next host.
    pub stuck: Vec<String>,
    /// Whether it is a relay with no way to the ranger.
    pub adrift: bool,
}

impl Checkup {
    pub(crate) fn new(host: String, asked: Time, health: wire::Health) -> Checkup {
        let time = Time(health.time);
        Checkup {
            host,
            version: health.software,
            clock_ahead: time.since(Time(health.heard)).as_secs_f64() - asked.since(time).as_secs_f64(),
            serial: health.serial,
            expires: Time(health.expires).to_string(),
            receive_buffer: health.receive_buffer,
            stuck: Vec::new(),
            adrift: health.adrift,
        }
    }
}

/// What came of revoking credentials.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Revocation {
    /// Their serial numbers.
    pub serials: Vec<String>,
    /// The hosts that had no other, or had joined through one of those.
    pub cut_off: String,
    /// The relays that are away or too old, and may still let them in.
    pub uninformed: String,
}

impl Revocation {
    /// Whether a text has the form of a serial number.
    pub fn is_serial(text: &str) -> bool {
        text.len() == 32 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    }
}

/// Who is at an address, and its state unless its release is too old to give that.
pub type Visit = Result<(Identity, Option<Checkup>), TransportError>;

/// Asks a ranger or relay about itself, with a credential of any role.
///
/// # Errors
/// If it cannot even try.
pub fn visit(credential: &Credential, address: &str) -> Result<Visit, Error> {
    let (mut driver, address) = (Driver::start()?, address.to_owned());
    let endpoint = driver.endpoint.insert(Endpoint::client(credential)?).clone();
    driver.wait(async move {
        let connection = endpoint.connect(&address).await?;
        let (asked, purpose) = (clock::now().wall, Some(Purpose::Checkup(wire::Nothing {})));
        let (mut writer, mut reader) = connection.open().await?;
        writer.send(&wire::Hello { version: PROTOCOL, purpose, ..Default::default() }).await?;
        let health = match tokio::time::timeout(PATIENCE, reader.next::<wire::Health>()).await {
            Err(_) => return Err(TransportError::Busy(connection.remote())),
            Ok(Err(TransportError::PeerClosed(_))) => None,
            Ok(health) => health?,
        };
        let heard = clock::now().wall.0;
        Ok((connection.peer().clone(), health.map(|it| Checkup::new(address, asked, wire::Health { heard, ..it }))))
    })
}

#[allow(clippy::missing_errors_doc)]
impl Client {
    /// The state of each host that answers.
    #[doc(hidden)]
    pub fn examine(&self) -> Result<Vec<Checkup>, Error> {
        self.ask(What::Examine(wire::Nothing {}))
    }

    /// Shuts the credentials with these serial numbers out for good.
    #[doc(hidden)]
    pub fn revoke(&self, serials: Vec<String>, force: bool) -> Result<Revocation, Error> {
        self.ask(What::Revoke(wire::Revoke { serials, force }))
    }
}
