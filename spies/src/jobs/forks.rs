//! The kernel's word of each new process, over its connector. The layouts are those of `linux/cn_proc.h`.
//!
//! An orphan's exit record names `init` as its parent, so without this it could not be told whose it was.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{self, SendFlags, netlink};

use super::netlink::{at, drain, open};

/// The group of processes, which is also both parts of their address.
const PROCESSES: u32 = 1;
const LISTEN: u32 = 1;
const IGNORE: u32 = 2;
const FORK: u32 = 1;

pub struct Forks(OwnedFd);

impl Forks {
    pub fn open() -> io::Result<Forks> {
        let forks = Forks(open(netlink::CONNECTOR)?);
        net::bind(&forks.0, &netlink::SocketAddrNetlink::new(0, PROCESSES))?;
        forks.order(LISTEN).map(|()| forks)
    }

    fn order(&self, order: u32) -> io::Result<()> {
        const DONE: u16 = 3;
        let short = |first: u16| [first.to_ne_bytes(), [0; 2]].concat();
        let words = |words: &[u32]| words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<u8>>();
        let message =
            [words(&[40]), short(DONE), words(&[0, 0, PROCESSES, PROCESSES, 0, 0]), short(4), words(&[order])];
        Ok(net::send(&self.0, &message.concat(), SendFlags::empty()).map(drop)?)
    }

    /// Each parent with its new process, and whether any have been lost.
    pub fn drain(&self) -> (Vec<(u32, u32)>, bool) {
        let mut forks = Vec::new();
        let lost = drain(&self.0, |message| {
            let [what, parent, thread, process] =
                [36, 56, 60, 64].map(|offset| at(message, offset).map(u32::from_ne_bytes));
            forks.extend(parent.zip(process).filter(|_| what == Some(FORK) && thread == process));
        });
        (forks, lost)
    }
}

impl AsFd for Forks {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Before Linux 6.6 the kernel goes on making the events until it is told.
impl Drop for Forks {
    fn drop(&mut self) {
        _ = self.order(IGNORE);
    }
}
