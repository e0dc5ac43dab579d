//! Tests on loopback. They live inside the crate to build peers that the public API refuses to.

mod connections;
mod streams;

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use super::*;
use crate::trust::tests::Cluster;
use crate::trust::{Credential, Role};

const ANY_PORT: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0));

/// Turns a hang into a failure.
async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("it never happened")
}

fn listen(credential: &Credential) -> Endpoint {
    Endpoint::listen(ANY_PORT, credential).unwrap()
}

fn address(server: &Endpoint) -> String {
    server.local_addr().unwrap().to_string()
}

async fn admit(server: &Endpoint) -> Result<Connection, TransportError> {
    soon(server.accept()).await.unwrap().finish().await
}

/// What the dialer and the server each make of a call.
async fn call(client: &Credential, server: &Endpoint) -> [Result<Connection, TransportError>; 2] {
    let (client, address) = (Endpoint::client(client).unwrap(), address(server));
    tokio::join!(client.connect(&address), admit(server)).into()
}

/// The dialer's and the ranger's end of a connection in a new cluster.
async fn link(role: Role) -> [Connection; 2] {
    let cluster = Cluster::new();
    call(&cluster.get(role), &listen(&cluster.get(Role::Ranger))).await.map(Result::unwrap)
}

/// The opener's and the acceptor's end of a new stream.
async fn stream([near, far]: &[Connection; 2]) -> [(Writer, Reader); 2] {
    let mut opened = soon(near.open()).await.unwrap();
    opened.0.send(&()).await.unwrap();
    let mut accepted = soon(far.accept()).await.unwrap();
    assert_eq!(accepted.1.next().await, Ok(Some(())));
    [opened, accepted]
}
