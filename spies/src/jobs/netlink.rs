//! What the two netlink sockets share. Each takes a fixed request or two, which is less than it would take to describe
//! its messages to a netlink library.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SocketFlags, SocketType, sockopt};

/// Room for the messages of some ten thousand processes.
const BUFFER_BYTES: usize = 8 << 20;
/// The most that are taken at once.
const MOST: usize = 50_000;

pub fn at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

pub fn open(protocol: Protocol) -> io::Result<OwnedFd> {
    // From another network namespace a request succeeds, and nothing comes.
    let namespace = |pid: &str| std::fs::read_link(format!("/proc/{pid}/ns/net")).ok();
    if namespace("1").is_some_and(|first| Some(first) != namespace("self")) {
        return Err(io::Error::other("this process is in a network namespace of its own"));
    }
    let socket = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, Some(protocol))?;
    _ = sockopt::set_socket_recv_buffer_size_force(&socket, BUFFER_BYTES);
    Ok(socket)
}

/// Gives each message that waits to `take`. Says whether any have been lost.
pub fn drain(socket: &OwnedFd, mut take: impl FnMut(&[u8])) -> bool {
    let (mut lost, mut message) = (false, [0; 4096]);
    for _ in 0..MOST {
        match net::recv(socket, &mut message[..], RecvFlags::DONTWAIT) {
            Ok((length, _)) => take(&message[..length]),
            Err(Errno::NOBUFS) => lost = true,
            Err(_) => break,
        }
    }
    lost
}
