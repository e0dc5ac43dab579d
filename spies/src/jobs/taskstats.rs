//! The kernel's record of each thread that ends, over generic netlink. The layouts are those of `linux/taskstats.h`.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, netlink};

use super::netlink::{at, drain, open};

/// The headers of a netlink message and of a generic one, together.
const HEADERS: usize = 20;
const ERROR: u16 = 2;
const CONTROL: u16 = 0x10;
/// A command, and the one attribute that it takes.
const GET_FAMILY: (u8, u16) = (3, 2);
const REGISTER: (u8, u16) = (1, 3);
const FAMILY_ID: u16 = 1;
const OF_THREAD: u16 = 4;
const STATS: u16 = 3;
/// The one version that put new fields in the middle.
const SHIFTED_VERSION: u16 = 15;

#[derive(Clone, Debug)]
pub struct Exit {
    pub thread: u32,
    /// Not known before Linux 5.19.
    pub process: Option<u32>,
    pub parent: u32,
    pub uid: u32,
    pub name: String,
    pub status: u32,
    /// Whether it was its process's last thread.
    pub is_last: bool,
    /// The clock ticks that found it at work, which may add up to more than it ran, or to less.
    pub user_micros: u64,
    pub system_micros: u64,
    /// How long it ran, up to its last tick or switch. Not known without the kernel's delay accounting.
    pub run_nanos: Option<u64>,
    pub max_rss: u64,
    /// The kernel rounds these down to whole KiB.
    pub read: u64,
    pub written: u64,
}

impl Exit {
    /// Its user and system seconds: how long it ran, divided as its ticks are.
    pub fn cpu(&self) -> (f64, f64) {
        let (user, system) = (self.user_micros as f64 / 1e6, self.system_micros as f64 / 1e6);
        let Some(all) = self.run_nanos.map(|nanos| nanos as f64 / 1e9) else { return (user, system) };
        let system = if system > 0.0 { all * (system / (user + system)) } else { 0.0 };
        (all - system, system)
    }
}

pub struct Listener(OwnedFd);

fn attribute(mut bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let (length, kind) = (usize::from(u16::from_ne_bytes(at(bytes, 0)?)), u16::from_ne_bytes(at(bytes, 2)?));
        let payload = bytes.get(4..length)?;
        // The top two bits are flags.
        if kind & 0x3fff == wanted {
            return Some(payload);
        }
        bytes = bytes.get(length.next_multiple_of(4)..)?;
    }
}

fn parse(message: &[u8]) -> Option<Exit> {
    const LAST_OF_GROUP: u8 = 0x20;
    let stats = attribute(attribute(message.get(HEADERS..)?, OF_THREAD)?, STATS)?;
    let version = Some(u16::from_ne_bytes(at(stats, 0)?)).filter(|&version| version != SHIFTED_VERSION)?;
    let (word, long) =
        (|offset| at(stats, offset).map(u32::from_ne_bytes), |offset| at(stats, offset).map(u64::from_ne_bytes));
    let process = word(368).filter(|_| version >= 12);
    Some(Exit {
        thread: word(128)?,
        process,
        parent: word(132)?,
        uid: word(120)?,
        name: String::from_utf8_lossy(at::<32>(stats, 80)?.split(|&byte| byte == 0).next()?).into(),
        status: word(4)?,
        is_last: process.is_none() || stats[8] & LAST_OF_GROUP != 0,
        user_micros: long(152)?,
        system_micros: long(160)?,
        // A thread that ends has been given a CPU, so a count of none means that the kernel does not count.
        run_nanos: (long(16)? > 0).then_some(long(72)?),
        max_rss: long(200)? << 10,
        read: long(216)?,
        written: long(224)?,
    })
}

impl Listener {
    /// It needs `CAP_NET_ADMIN`, and the host's own namespaces.
    pub fn open() -> io::Result<Listener> {
        let socket = Listener(open(netlink::GENERIC)?);
        let reply = socket.ask(CONTROL, GET_FAMILY, "TASKSTATS", false)?;
        let id = reply.get(HEADERS..).and_then(|reply| at(attribute(reply, FAMILY_ID)?, 0)).ok_or(Errno::PROTO)?;
        let cpus = std::fs::read_to_string("/sys/devices/system/cpu/possible")?;
        socket.ask(u16::from_ne_bytes(id), REGISTER, cpus.trim(), true)?;
        Ok(socket)
    }

    /// Gives the reply. With `acknowledged`, that only says how it went.
    fn ask(&self, family: u16, (command, kind): (u8, u16), text: &str, acknowledged: bool) -> io::Result<Vec<u8>> {
        let (length, flags) = (4 + text.len() + 1, if acknowledged { 1_u16 | 4 } else { 1 });
        let whole = HEADERS + length.next_multiple_of(4);
        let header = [&(whole as u32).to_ne_bytes()[..], &family.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8]].concat();
        let mut request =
            [&header[..], &[command, 1, 0, 0], &(length as u16).to_ne_bytes(), &kind.to_ne_bytes(), text.as_bytes()]
                .concat();
        request.resize(whole, 0);
        net::send(&self.0, &request, SendFlags::empty())?;
        // The kernel has answered by now, though records of exits may come first.
        let mut reply = vec![0; 4096];
        loop {
            let (length, _) = net::recv(&self.0, &mut reply[..], RecvFlags::DONTWAIT)?;
            match (at(&reply, 4).map(u16::from_ne_bytes), at(&reply, 16).map(i32::from_ne_bytes)) {
                (Some(ERROR), Some(error @ ..0)) => return Err(io::Error::from_raw_os_error(-error)),
                (kind, _) if kind == Some(ERROR) || !acknowledged => return Ok(reply[..length].into()),
                _ => {}
            }
        }
    }

    /// The records that wait, and whether any have been lost.
    pub fn drain(&self) -> (Vec<Exit>, bool) {
        let (mut exits, mut unread) = (Vec::new(), false);
        let lost = drain(&self.0, |message| unread |= parse(message).map(|exit| exits.push(exit)).is_none());
        (exits, lost || unread)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
