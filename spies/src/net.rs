//! The `net` spy: the traffic of each network interface, from `/proc/net/dev`.

use cairn_proto::Type;
use cairn_proto::kind::{About, Problems};

use crate::procfs::devices::{self, Config, Devices, Facts, Format, VIRTUAL};
use crate::procfs::{self, Flaw, Line, Root, Spec};
use crate::{Outline, Spy, SpyError, SpyKind};

const INTERFACE: Spec = Spec::key("interface", Type::Str, "The interface's name.");
const KIND: Spec = Spec::text(
    "kind",
    "`physical`, `loopback`, or `virtual` for a bond, bridge, VLAN or the like. Sum only `physical` ones, or traffic \
     counts twice. Null if `sys/` does not list the interface.",
);

pub struct Net;

impl SpyKind for Net {
    type Config = Config;
    const ABOUT: About = About {
        name: "net",
        text: "The traffic of each network interface. It reads `/proc/net/dev`, so it sees its own network \
               namespace, and not RDMA traffic, which bypasses the kernel. Unless `include` is given, a virtual \
               interface is left out until it has carried something. `NAME.info` has each interface's speed and \
               MTU, which are looked up once a minute. The limit is 32,768 interfaces.",
        keys: devices::KEYS,
    };

    fn check(name: &str, config: &Config) -> Result<Outline, Problems> {
        Ok(procfs::outline(name, &config.root, Net::FIELDS, Net::INFO)?)
    }

    fn build(name: &str, config: &Config) -> Result<Box<dyn Spy>, SpyError> {
        Devices::<Net>::start(name, config)
    }
}

impl Format for Net {
    const FILE: &'static str = "net/dev";
    // Drivers keep the lesser counters in registers of any width, so a fall of one says nothing about the interface.
    const FIELDS: &'static [Spec] = &[
        INTERFACE,
        KIND,
        Spec::counter("rx_bytes", "bytes", "Data received, headers included."),
        Spec::counter("rx_packets", "", "Packets received."),
        Spec::wrapping("rx_errors", "", 64, "Bad packets received."),
        Spec::wrapping("rx_dropped", "", 64, "Packets that arrived and were dropped or missed."),
        Spec::wrapping("rx_fifo_errors", "", 64, "Overflows of the receive buffer."),
        Spec::wrapping("rx_frame_errors", "", 64, "Packets with a wrong length, checksum or alignment."),
        Spec::wrapping("rx_compressed", "", 64, "Compressed packets received."),
        Spec::wrapping("rx_multicast", "", 64, "Multicast packets received."),
        Spec::counter("tx_bytes", "bytes", "Data sent, headers included."),
        Spec::counter("tx_packets", "", "Packets sent."),
        Spec::wrapping("tx_errors", "", 64, "Packets that could not be sent."),
        Spec::wrapping("tx_dropped", "", 64, "Packets dropped on their way out."),
        Spec::wrapping("tx_fifo_errors", "", 64, "Underruns of the send buffer."),
        Spec::wrapping("tx_collisions", "", 64, "Collisions while sending."),
        Spec::wrapping("tx_carrier_errors", "", 64, "Sends that failed because of the link."),
        Spec::wrapping("tx_compressed", "", 64, "Compressed packets sent."),
    ];
    const INFO: &'static [Spec] = &[
        INTERFACE,
        KIND,
        Spec::gauge("speed", "bytes/s", "The link's speed in each direction. Null if it is down or not known."),
        Spec::gauge("mtu", "bytes", "The largest payload of a packet."),
    ];

    fn parse<'a>(mut line: Line<'a>, numbers: &mut [Option<u64>]) -> Result<Option<&'a [u8]>, Flaw> {
        if line.number <= 2 && line.rest.contains(&b'|') {
            return Ok(None);
        }
        let name = line.label()?;
        for (number, spec) in numbers.iter_mut().zip(&Net::FIELDS[2..]) {
            *number = Some(line.number(spec.name)?);
        }
        Ok(Some(name))
    }

    fn facts(root: &Root, name: &str) -> Facts {
        const BYTES_IN_MEGABIT: u64 = 125_000;
        let dir = format!("class/net/{name}");
        let kind = match root.sys(&dir) {
            _ if name == "lo" => Some("loopback"),
            dir if dir.join("device").symlink_metadata().is_ok() => Some("physical"),
            dir => dir.exists().then_some(VIRTUAL),
        };
        // Older kernels print an unknown speed as an unsigned -1.
        let known = |megabits: &u64| ![0, u16::MAX.into(), u32::MAX.into()].contains(megabits);
        let speed =
            root.sys_number(&format!("{dir}/speed")).filter(known).and_then(|n| n.checked_mul(BYTES_IN_MEGABIT));
        Facts { kind, numbers: vec![speed, root.sys_number(&format!("{dir}/mtu"))] }
    }
}
