//! OpenTSDB's line protocol, in which only failure has an answer.
//!
//! Each batch has a connection of its own, whose sending half is then closed. The server closes the other half once
//! it has read every line, and that is the only receipt to be had.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use ureq::http::Uri;

pub(super) const SCHEME: &str = "telnet://";
const PORT: u16 = 4242;
const MAX_REPLY_BYTES: usize = 8 << 20;

pub(super) struct Telnet {
    /// `HOST:PORT`.
    pub(super) address: String,
    timeout: Duration,
}

impl Telnet {
    /// No error quotes the URL.
    pub(super) fn new(url: &str, timeout: Duration) -> Result<Telnet, &'static str> {
        let address =
            url.parse::<Uri>().ok().filter(|uri| uri.path() == "/" && uri.query().is_none()).and_then(|uri| {
                let (whole, host) = (uri.authority()?.as_str(), uri.host().filter(|host| !host.is_empty())?);
                let port = if whole == host { PORT } else { uri.port_u16().filter(|_| !whole.contains('@'))? };
                Some(format!("{host}:{port}"))
            });
        let address = address.ok_or("write `telnet://HOST:PORT`, with no path, user or secret")?;
        Ok(Telnet { address, timeout })
    }

    /// Sends lines, and gives what the server says to them.
    pub(super) fn send(&self, lines: &[u8]) -> Result<String, String> {
        self.exchange(lines).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => format!("no answer from {}: timeout", self.address),
            _ => format!("no answer from {}: {error}", self.address),
        })
    }

    fn exchange(&self, mut lines: &[u8]) -> io::Result<String> {
        let mut stream = Err(io::Error::other("the name has no address"));
        for address in self.address.to_socket_addrs()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&address, self.timeout));
        }
        let (mut stream, began) = (stream?, Instant::now());
        let left = || match self.timeout.saturating_sub(began.elapsed()) {
            Duration::ZERO => Err(io::Error::from(io::ErrorKind::TimedOut)),
            left => Ok(Some(left)),
        };
        while !lines.is_empty() {
            stream.set_write_timeout(left()?)?;
            lines = &lines[stream.write(lines)?..];
        }
        stream.shutdown(Shutdown::Write)?;
        let (mut reply, mut buffer) = (Vec::new(), [0; 4096]);
        while reply.len() < MAX_REPLY_BYTES {
            stream.set_read_timeout(left()?)?;
            match stream.read(&mut buffer)? {
                0 => return Ok(String::from_utf8_lossy(&reply).into()),
                size => reply.extend_from_slice(&buffer[..size]),
            }
        }
        Err(io::Error::other("what it says has no end"))
    }
}
