//! Clients in the ranger's own process, such as its web server.
//!
//! The ranger's host need not have an admin's or a viewer's credential. So such a client dials with the ranger's own,
//! which may make no request, and shows a pass that exists only in this process's memory.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use ring::digest::{SHA256, digest};

use super::Client;
use crate::Error;
use crate::permit::Permit;
use crate::trust::{Credential, Role};

#[derive(Clone, Copy)]
pub(crate) struct Passes {
    pub admin: [u8; 32],
    pub viewer: [u8; 32],
}

impl Passes {
    /// Compares digests, so that the time taken says nothing about a pass.
    pub fn role_of(&self, shown: &[u8]) -> Option<Role> {
        let is_shown = |pass: &[u8]| digest(&SHA256, pass).as_ref() == digest(&SHA256, shown).as_ref();
        [(Role::Admin, self.admin), (Role::Viewer, self.viewer)].into_iter().find(|it| is_shown(&it.1)).map(|it| it.0)
    }
}

/// The way to a ranger from its own process.
#[derive(Clone)]
pub struct Inside {
    pub(crate) address: SocketAddr,
    pub(crate) credential: Credential,
    pub(crate) passes: Passes,
    /// The name of the ranger's own node.
    pub host: String,
    /// Whether this is `cairn run`, whose host answers to every name.
    pub is_alone: bool,
    /// Its own directory under `--dir`.
    pub home: PathBuf,
    /// What its flags allow.
    pub permit: Permit,
}

impl Inside {
    /// A new connection, which may make no request until it is given a role.
    ///
    /// # Errors
    /// If the ranger does not answer.
    pub fn connect(&self) -> Result<Client, Error> {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        Client::dial(
            &self.credential.renewed().ok().flatten().unwrap_or_else(|| self.credential.clone()),
            vec![address.to_string()],
        )
    }

    /// The same connection, with the rights of an admin or else of a viewer. The log names `who`.
    pub fn acting(&self, client: &Client, role: Role, who: &str) -> Client {
        let pass = if role == Role::Admin { self.passes.admin } else { self.passes.viewer };
        Client { inside: Some((who.into(), pass.into())), ..client.clone() }
    }
}
