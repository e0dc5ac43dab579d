//! Finds out why an address does not answer, with no credential.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use super::parse_listen;

/// A long header with a version that RFC 9000 reserves, so that a server must answer with the versions that it has.
const HEADER: [u8; 6] = [0xc0, 0x0a, 0x1a, 0x2a, 0x3a, 8];
/// The least that QUIC answers.
const BYTES: usize = 1200;
const TRIES: usize = 3;
const WAIT: Duration = Duration::from_millis(400);

fn knock(target: SocketAddr) -> io::Result<bool> {
    let any: IpAddr = if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let (socket, mut packet) = (UdpSocket::bind((any, 0))?, [0; BYTES]);
    packet[..HEADER.len()].copy_from_slice(&HEADER);
    socket.connect(target)?;
    socket.set_read_timeout(Some(WAIT))?;
    for _ in 0..TRIES {
        match socket.send(&packet).and_then(|_| socket.recv(&mut [0; BYTES])) {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            answer => return answer.map(|_| true),
        }
    }
    Ok(false)
}

/// The likely cause, and what to do. It blocks for up to 1.2 s.
pub fn explain_silence(address: &str) -> String {
    let target = match parse_listen(address) {
        Ok(target) => target,
        Err(error) => return error.to_string(),
    };
    let open = format!("open UDP port {}, which is not the same as TCP's", target.port());
    match knock(target).map_err(|error| (error.kind(), error)) {
        Ok(true) => {
            format!("{target} answers one packet and no handshake: it is overloaded, or the path loses packets")
        }
        Ok(false) => format!("UDP to {target} is blocked by a firewall, or that host is down; {open}"),
        Err((ErrorKind::ConnectionRefused, _)) => {
            format!("nothing listens at {target}, or its firewall rejects UDP; start the daemon there, or {open}")
        }
        Err((ErrorKind::PermissionDenied, _)) => format!("UDP to {target} is blocked by this host's firewall; {open}"),
        Err((_, error)) => format!("UDP to {target} is blocked, or there is no route ({error}); {open}"),
    }
}
