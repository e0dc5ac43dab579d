//! The `bridge` kind. It belongs to the checker and not to a registry, because it decides where stones run.

use cairn_proto::kind::{About, Key, Problem};
use cairn_proto::units::{Size, Span};

use super::Checker;
use crate::graph::source::Section;
use crate::graph::{Bridge, HostSet};

/// The reference entry of `bridge`.
pub const BRIDGE: About = About {
    name: "bridge",
    text: "Moves records to another host.\n\n\
        No other stone changes host. Each sender picks one host of `to`, and fails over to the next. It keeps records \
        in its spool until the end of their route has them. A full spool drops its oldest records and declares them \
        lost. A bridge does not rename what it carries.",
    keys: &[
        Key::required("to", "The receivers: `\"ranger\"`, or a group or host list. Not both, and not `\"all\"`."),
        Key::optional("flush", "`\"0s\"`", "The longest that a record waits to be sent with others."),
        Key::optional(
            "spool",
            "`\"16MiB\"`",
            "The most that each sender keeps, at least 1 KiB. It is in memory, unless written like \
            `{ size = \"1GiB\", disk = true }`.",
        ),
    ],
};

pub(super) const KEYS: [&str; 5] = ["kind", "from", "to", "flush", "spool"];
const SPOOL_BYTES: u64 = 16 << 20;
/// Less is surely a forgotten unit.
const MIN_SPOOL_BYTES: u64 = 1 << 10;

impl Checker<'_> {
    /// Reads a bridge's keys. One that is wrong is reported and left at its default, which for `to` is no host.
    pub(super) fn bridge(&self, section: &Section<'_>) -> Bridge {
        section.allow(&KEYS);
        section.require("to", &KEYS, "\"ranger\"");
        let to = self.hosts(section, "to").and_then(|to| section.ok("to", receivers(to)));
        let (size, disk) = match section.keys.get("spool") {
            Some(toml::Value::Table(_)) => section.table("spool", "").map_or((None, None), |spool| {
                spool.allow(&["size", "disk"]);
                (spool_size(&spool, "size"), spool.get("disk"))
            }),
            _ => (spool_size(section, "spool"), None),
        };
        Bridge {
            to: to.unwrap_or_default(),
            flush: section.get::<Span>("flush").unwrap_or_default().0,
            spool_bytes: size.unwrap_or(SPOOL_BYTES),
            spool_on_disk: disk.unwrap_or(false),
        }
    }
}

fn receivers(to: HostSet) -> Result<HostSet, Problem> {
    if to.has_all() {
        Err(Problem::new("a bridge cannot go to `all`")
            .help("each record goes to one host: list the relays, or write \"ranger\""))
    } else if to.has_ranger() && to.listed() > 0 {
        Err(Problem::new("a bridge goes to the ranger or to relays, and not to both")
            .help("bridge to the relays, and add a second bridge from there to the ranger"))
    } else {
        Ok(to)
    }
}

fn spool_size(section: &Section<'_>, key: &str) -> Option<u64> {
    let Size(bytes) = section.get(key)?;
    let small = || Problem::new(format!("a spool of {bytes} bytes is too small")).help("write at least \"1KiB\"");
    section.ok(key, if bytes < MIN_SPOOL_BYTES { Err(small()) } else { Ok(bytes) })
}
