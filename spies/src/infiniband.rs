//! The `infiniband` spy: the traffic and errors of each RDMA port, from `/sys/class/infiniband`.

use std::path::Path;

use cairn_proto::kind::{About, Problems};
use cairn_proto::{Overflow, Role, Type};

use crate::plugin::Place;
use crate::probe::{self, Found, Item, Probe, files};
use crate::procfs::{Root, RootOnly, Spec};
use crate::{Outline, SpyError};

const DEVICE: Spec = Spec::key("device", Type::Str, "The adapter, such as `mlx5_0`.");
const PORT: Spec = Spec::key("port", Type::U64, "The port's number on it.");
/// Data is counted in words of four bytes, however many lanes the link has.
const WORD: u64 = 4;

/// Counters that have 32 bits or 64: the field, its file in `counters`, that in `counters_ext`, and its factor.
const TRAFFIC: [(&str, &str, &str, u64); 6] = [
    ("rx_bytes", "port_rcv_data", "port_rcv_data_64", WORD),
    ("tx_bytes", "port_xmit_data", "port_xmit_data_64", WORD),
    ("rx_packets", "port_rcv_packets", "port_rcv_packets_64", 1),
    ("tx_packets", "port_xmit_packets", "port_xmit_packets_64", 1),
    ("rx_multicast", "multicast_rcv_packets", "port_multicast_rcv_packets", 1),
    ("tx_multicast", "multicast_xmit_packets", "port_multicast_xmit_packets", 1),
];

/// Counters that stop when they are full, each with its file in `counters`.
const NARROW: [(Spec, &str); 13] = [
    (
        Spec::saturating("tx_wait", 32, "Ticks in which it had data to send and could not: congestion."),
        "port_xmit_wait",
    ),
    (Spec::saturating("symbol_errors", 16, "Minor errors on the wire."), "symbol_error"),
    (Spec::saturating("link_recoveries", 8, "Times that the link was trained again."), "link_error_recovery"),
    (Spec::saturating("link_downs", 8, "Times that this failed, and the link went down."), "link_downed"),
    (Spec::saturating("rx_errors", 16, "Packets that came with an error."), "port_rcv_errors"),
    (Spec::saturating("rx_remote_errors", 16, "Packets that came marked as bad."), "port_rcv_remote_physical_errors"),
    (Spec::saturating("rx_relay_errors", 16, "Packets that could not be passed on."), "port_rcv_switch_relay_errors"),
    (Spec::saturating("tx_discards", 16, "Packets dropped as the port was down or congested."), "port_xmit_discards"),
    (Spec::saturating("rx_constraint_errors", 8, "Packets refused by a partition."), "port_rcv_constraint_errors"),
    (Spec::saturating("tx_constraint_errors", 8, "Packets that a partition kept in."), "port_xmit_constraint_errors"),
    (
        Spec::saturating("integrity_errors", 4, "Times that physical errors passed their limit."),
        "local_link_integrity_errors",
    ),
    (
        Spec::saturating("buffer_overruns", 4, "Runs of overflows of the receive buffer."),
        "excessive_buffer_overrun_errors",
    ),
    (Spec::saturating("vl15_dropped", 16, "Management packets dropped."), "VL15_dropped"),
];

/// A driver's own counters, each named as its file in `hw_counters`.
const DRIVER: [Spec; 6] = [
    Spec::total(
        "out_of_buffer",
        "",
        "Packets dropped for want of a receive request. This and the rest are from `mlx5`.",
    ),
    Spec::total("out_of_sequence", "", "Packets that came out of order."),
    Spec::total("packet_seq_err", "", "Times that the other end reported a missing packet."),
    Spec::total("local_ack_timeout_err", "", "Times that an acknowledgement did not come."),
    Spec::total("np_cnp_sent", "", "Congestion notices sent, on RoCE."),
    Spec::total("rp_cnp_handled", "", "Congestion notices acted on."),
];

const FIRST: [Spec; 12] = [
    DEVICE,
    PORT,
    Spec::text("state", "`active`, `armed`, `init` or `down`."),
    Spec::text("physical_state", "Such as `linkup`, `polling` or `disabled`."),
    Spec::gauge("speed", "bytes/s", "The link's speed in each direction. Null if it is down."),
    Spec::text("full", "The counters that have stopped at their maximum, with commas between. Null if none has."),
    Spec::total("rx_bytes", "bytes", "Data received. This and the next five are null once a 32-bit counter is full."),
    Spec::total("tx_bytes", "bytes", "Data sent."),
    Spec::total("rx_packets", "", "Packets received."),
    Spec::total("tx_packets", "", "Packets sent."),
    Spec::total("rx_multicast", "", "Multicast packets received."),
    Spec::total("tx_multicast", "", "Multicast packets sent."),
];

const FIELDS: [Spec; FIRST.len() + NARROW.len() + DRIVER.len()] = {
    let (mut all, mut at) = ([DEVICE; FIRST.len() + NARROW.len() + DRIVER.len()], 0);
    while at < all.len() {
        all[at] = match at.checked_sub(FIRST.len()) {
            None => FIRST[at],
            Some(at) if at < NARROW.len() => NARROW[at].0,
            Some(at) => DRIVER[at - NARROW.len()],
        };
        at += 1;
    }
    all
};

pub struct Infiniband(pub Root);

impl Probe for Infiniband {
    type Config = RootOnly;
    const ABOUT: About = About {
        name: "infiniband",
        text: "The traffic and errors of each InfiniBand, Omni-Path or RoCE port. It reads `/sys/class/infiniband`. \
               It never clears a counter, since that would blind other tools.",
        keys: &[Root::KEY],
    };
    const FIELDS: &'static [Spec] = &FIELDS;
    const INFO: &'static [Spec] = &[
        DEVICE,
        PORT,
        Spec::text("link_layer", "`InfiniBand` or `Ethernet`."),
        Spec::text("rate", "The link in the kernel's words, such as `200 Gb/sec (4X HDR)`."),
        Spec::text("lid", "Its address in the subnet, in hexadecimal."),
        Spec::text("guid", "The adapter's GUID."),
        Spec::text("model", "The adapter's type."),
        Spec::text("firmware", "The version of its firmware."),
    ];
    const EVERY: u64 = 10;

    fn check(config: &RootOnly, outline: &mut Outline) -> Result<(), Problems> {
        probe::rooted(&config.root, false, outline)
    }

    fn open(config: &RootOnly, _: &Place) -> Result<Infiniband, SpyError> {
        Ok(Infiniband(config.root.clone()))
    }

    fn read(&mut self, found: &mut Found) -> Result<(), SpyError> {
        let top = self.0.sys("class/infiniband");
        for (device, adapter) in found.list(&top) {
            for (port, dir) in files::numbered(found.list(adapter.join("ports")), "") {
                let mut item = Item::of("device", device.clone()).with("port", port);
                if found.wants_info {
                    let mut info = item.clone();
                    for file in ["link_layer", "rate", "lid"] {
                        info.set(file, files::text(dir.join(file)));
                    }
                    for (field, file) in [("guid", "node_guid"), ("model", "hca_type"), ("firmware", "fw_ver")] {
                        info.set(field, files::text(adapter.join(file)));
                    }
                    found.info.push(info);
                }
                link(&dir, &mut item, found);
                counters(&dir, &mut item, found);
                found.rows.push(item);
            }
        }
        found.or_none(format_args!("{} lists no port", top.display()))
    }
}

fn link(dir: &Path, item: &mut Item, found: &mut Found) {
    const BYTES_IN_GIGABIT: f64 = 125e6;
    // `4: ACTIVE`
    let state = |file| Some(files::text(dir.join(file))?.rsplit(": ").next()?.to_lowercase());
    item.set("state", state("state")).set("physical_state", state("phys_state"));
    // A port that is down still shows a rate.
    if item.text("state") != Some("down") {
        let gigabits = found.number::<f64>(dir.join("rate")).filter(|rate| (0.1..1e6).contains(rate));
        item.set("speed", gigabits.map(|rate| (rate * BYTES_IN_GIGABIT) as u64));
    }
}

/// An adapter that has dropped off the bus reads as all ones.
fn is_count(count: &u64) -> bool {
    *count != u64::MAX
}

fn counters(dir: &Path, item: &mut Item, found: &mut Found) {
    let (plain, extended, mut full) = (dir.join("counters"), dir.join("counters_ext"), Vec::new());
    for (field, file, wide_file, factor) in TRAFFIC {
        let count = found.number::<u64>(extended.join(wide_file)).or_else(|| {
            // Nothing says how wide this one is, but one of 64 bits hardly ever has just that value.
            let count = found.number(plain.join(file))?;
            full.extend((count == u64::from(u32::MAX)).then_some(field));
            (count != u64::from(u32::MAX)).then_some(count)
        });
        item.set(field, count.filter(is_count).and_then(|count| count.checked_mul(factor)));
    }
    for (spec, file) in &NARROW {
        let mut count = found.number::<u64>(plain.join(file)).filter(is_count);
        if let Role::Counter { bits, overflow: Overflow::Saturates } = spec.role {
            full.extend((count == Some((1 << bits) - 1)).then_some(spec.name));
            count = count.filter(|count| count >> bits == 0);
        }
        item.set(spec.name, count);
    }
    for spec in &DRIVER {
        item.set(spec.name, found.number::<u64>(dir.join("hw_counters").join(spec.name)).filter(is_count));
    }
    item.set("full", (!full.is_empty()).then(|| full.join(",")));
}
