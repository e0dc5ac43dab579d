//! Addresses as users write them: a host name or an IP address, with or without a port.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};

use cairn_proto::text::printable;

use super::TransportError;

/// The UDP port of an address that names none.
pub const DEFAULT_PORT: u16 = 7462;

/// The most addresses of one name that are tried.
const MAX_ADDRESSES: usize = 16;

/// Reads an address to listen on. A port alone (`7462` or `:7462`) means every IPv4 interface. A host name is looked
/// up, which blocks, and its IPv4 address is preferred.
///
/// # Errors
/// If the text is no address, or its name does not resolve.
pub fn parse_listen(text: &str) -> Result<SocketAddr, TransportError> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse::<u16>() {
        return Ok((Ipv4Addr::UNSPECIFIED, port).into());
    }
    Ok(found(text, split(text)?.to_socket_addrs())?[0])
}

/// Checks the form of an address to dial. Its name may not resolve yet.
///
/// # Errors
/// If the text is no address.
pub fn check_address(text: &str) -> Result<(), TransportError> {
    split(text).map(drop)
}

/// The address that a listener at `bound` gives out. A `given` one with no port takes that of `bound`.
pub(crate) fn advertised(given: Option<&str>, bound: SocketAddr) -> String {
    match given.map(|text| (text, split_at_port(text))) {
        Some((_, Ok((host, None)))) if host.contains(':') => format!("[{host}]:{}", bound.port()),
        Some((_, Ok((host, None)))) => format!("{host}:{}", bound.port()),
        Some((text, _)) => text.into(),
        None => bound.to_string(),
    }
}

/// The addresses to dial, of which there is at least one. Only a name needs a thread for its look-up.
pub(super) async fn resolve(text: &str) -> Result<Vec<SocketAddr>, TransportError> {
    let (host, port) = split(text)?;
    if port == 0 {
        return Err(malformed(text, "port 0 cannot be dialled"));
    }
    let mut addresses = found(text, tokio::net::lookup_host((host, port)).await)?;
    // A listener prints the wildcard as its address, and users paste that to mean this host.
    for address in addresses.iter_mut().filter(|address| address.ip().is_unspecified()) {
        address.set_ip(loopback_like(*address));
    }
    Ok(addresses)
}

/// The loopback address of the same family.
pub(super) fn loopback_like(address: SocketAddr) -> IpAddr {
    if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { std::net::Ipv6Addr::LOCALHOST.into() }
}

/// An IPv4 address as itself, even if it came through an IPv6 socket.
pub(super) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

fn found(text: &str, lookup: io::Result<impl Iterator<Item = SocketAddr>>) -> Result<Vec<SocketAddr>, TransportError> {
    let unknown = |why: String| TransportError::Address(format!("cannot resolve `{}`: {why}", printable(text)));
    let mut addresses: Vec<_> =
        lookup.map_err(|error| unknown(error.to_string()))?.take(MAX_ADDRESSES).map(canonical).collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    addresses.dedup();
    if addresses.is_empty() { Err(unknown("it has no address".into())) } else { Ok(addresses) }
}

fn malformed(text: &str, why: &str) -> TransportError {
    TransportError::Address(format!("`{}` is not an address: {why}", printable(text)))
}

fn split(text: &str) -> Result<(&str, u16), TransportError> {
    split_at_port(text).map(|(host, port)| (host, port.unwrap_or(DEFAULT_PORT)))
}

fn split_at_port(text: &str) -> Result<(&str, Option<u16>), TransportError> {
    let misshapen = || malformed(text, "write HOST, HOST:PORT or [IPV6]:PORT");
    let (host, port) = match text.strip_prefix('[') {
        Some(rest) => match rest.split_once(']').ok_or_else(misshapen)? {
            (host, "") => (host, None),
            (host, port) => (host, Some(port.strip_prefix(':').ok_or_else(misshapen)?)),
        },
        None if text.parse::<IpAddr>().is_ok() => (text, None),
        None => text.rsplit_once(':').map_or((text, None), |(host, port)| (host, Some(port))),
    };
    // The resolver would read a bare number as an IPv4 address.
    let is_number = host.bytes().all(|byte| byte.is_ascii_digit());
    if is_number || text.contains(|c: char| c.is_whitespace() || c.is_control() || c == '/' || c == ',') {
        return Err(misshapen());
    }
    let port = port.map(str::parse).transpose();
    Ok((host, port.map_err(|_| malformed(text, "its port must be a number up to 65535"))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_or_the_port_may_be_left_out() {
        for (text, address) in [
            ("127.0.0.1:9", "127.0.0.1:9"),
            ("127.0.0.1", "127.0.0.1:7462"),
            ("localhost:0", "127.0.0.1:0"),
            (":9", "0.0.0.0:9"),
            ("9", "0.0.0.0:9"),
            ("::1", "[::1]:7462"),
            ("[::]", "[::]:7462"),
            ("[::1]:9", "[::1]:9"),
        ] {
            assert_eq!(parse_listen(text).unwrap().to_string(), address, "{text}");
        }
    }

    #[test]
    fn a_malformed_address_is_named_and_never_looked_up() {
        for text in ["", ":", "70000", "head:", "head:70000", "head:x", "[::1", "[::1]9", "a b", "udp://head:1", "a,b"]
        {
            let error = parse_listen(text).unwrap_err().to_string();
            assert!(error.starts_with(&format!("`{text}` is not an address")), "{error}");
        }
    }
}
