//! The `amdgpu` spy: AMD's GPUs, from `/sys/class/drm`.

use std::collections::HashMap;
use std::path::Path;

use cairn_proto::kind::{About, Problems};

use super::Roll;
use crate::plugin::Place;
use crate::probe::{self, Found, Item, Part, Probe, files};
use crate::procfs::{Root, RootOnly, Spec};
use crate::{Outline, SpyError};

const AMD: &str = "0x1002";
const MICRO: f64 = 1e6;

pub struct Amdgpu {
    root: Root,
    roll: Roll,
    /// The UUID of the card at each address.
    names: HashMap<String, String>,
}

impl Probe for Amdgpu {
    type Config = RootOnly;
    const ABOUT: About = About {
        name: "amdgpu",
        text: "The use, memory, power, temperature, clocks and errors of each AMD GPU. It reads `/sys/class/drm`, and \
               needs no ROCm. It has no processes or throttle reasons. `uuid` is `GPU-` and the card's `unique_id`, or \
               without one its bus address.",
        keys: &[Root::KEY],
    };
    const FIELDS: &'static [Spec] = super::FIELDS;
    const INFO: &'static [Spec] = super::INFO;
    const MORE: &'static [Part] = super::MORE;

    fn check(config: &RootOnly, outline: &mut Outline) -> Result<(), Problems> {
        probe::rooted(&config.root, false, outline)
    }

    fn open(config: &RootOnly, _: &Place) -> Result<Amdgpu, SpyError> {
        Ok(Amdgpu { root: config.root.clone(), roll: Roll::default(), names: HashMap::new() })
    }

    fn read(&mut self, found: &mut Found) -> Result<(), SpyError> {
        let top = self.root.sys("class/drm");
        let cards = files::numbered(found.list(&top), "card").map(|(minor, dir)| (minor, dir.join("device")));
        let cards = cards.filter(|(_, dir)| files::text(dir.join("vendor")).as_deref() == Some(AMD));
        for (index, (minor, dir)) in (0_u64..).zip(cards) {
            let pci = files::text(dir.join("uevent"))
                .and_then(|all| Some(all.lines().find_map(|it| it.strip_prefix("PCI_SLOT_NAME="))?.to_owned()));
            let uuid = self.name(&dir, pci.clone().unwrap_or_else(|| format!("card{minor}")));
            let text = |file: &str| files::text(dir.join(file));
            let key = Item::of("uuid", uuid).with("gpu_index", index);
            let item = readings(&dir, key.clone(), found);
            if found.wants_info {
                let mut info = key.with("vendor", "amd").with("pci", pci).with("minor", minor);
                info.set("model", text("product_name")).set("serial", text("serial_number"));
                info.set("driver", files::text(self.root.sys("module/amdgpu/version")));
                info.set("memory_total", item.get("memory_total").cloned())
                    .set("power_limit", item.get("power_limit").cloned());
                info.set("max_graphics_clock", text("pp_dpm_sclk").and_then(|levels| top_clock(&levels)));
                info.set("max_memory_clock", text("pp_dpm_mclk").and_then(|levels| top_clock(&levels)));
                found.info.push(info);
            }
            found.rows.push(item);
        }
        self.roll.call(found);
        found.or_none(format_args!("{} lists no AMD GPU", top.display()))
    }
}

impl Amdgpu {
    /// A card gives no id while it is reset or suspended, and then keeps the name that it had.
    fn name(&mut self, dir: &Path, address: String) -> String {
        let id = files::text(dir.join("unique_id")).filter(|id| id.bytes().any(|digit| digit != b'0'));
        // The partitions of one card may give the same id.
        let is_free = |uuid: &String| self.names.iter().all(|(other, name)| *other == address || name != uuid);
        if let Some(uuid) = id.map(|id| format!("GPU-{id}")).filter(is_free) {
            self.roll.forget(&address);
            self.names.insert(address.clone(), uuid);
        }
        self.names.get(&address).cloned().unwrap_or(address)
    }
}

fn readings(dir: &Path, mut item: Item, found: &mut Found) -> Item {
    for (field, file) in [
        ("utilization", "gpu_busy_percent"),
        ("memory_utilization", "mem_busy_percent"),
        ("memory_used", "mem_info_vram_used"),
        ("memory_total", "mem_info_vram_total"),
        ("pcie_replays", "pcie_replay_count"),
        ("pcie_width", "current_link_width"),
    ] {
        item.set(field, found.number::<u64>(dir.join(file)));
    }
    // `16.0 GT/s PCIe`
    let speed =
        files::text(dir.join("current_link_speed")).and_then(|speed| speed.split(' ').next()?.parse::<f64>().ok());
    let mut generations = (1_u64..).zip([2.5, 5.0, 8.0, 16.0, 32.0, 64.0]);
    item.set("pcie_generation", generations.find(|&(_, rate)| Some(rate) == speed).map(|(generation, _)| generation));
    // `ue: 0` and `ce: 1`
    for line in files::text(dir.join("ras/umc_err_count")).unwrap_or_default().lines() {
        let count = |label| line.strip_prefix(label).and_then(|count: &str| count.trim().parse::<u64>().ok());
        item.set("ecc_corrected", count("ce:")).set("ecc_uncorrected", count("ue:"));
    }
    let Some((_, monitor)) = files::numbered(found.list(dir.join("hwmon")), "hwmon").next() else { return item };
    let average = found.scaled(monitor.join("power1_average"), MICRO);
    item.set("power", found.scaled(monitor.join("power1_input"), MICRO).or(average)).set("power_average", average);
    item.set("power_limit", found.scaled(monitor.join("power1_cap"), MICRO).filter(|&cap| cap > 0.0));
    // The sensors are the edge, the junction and the memory. Some cards lack the first.
    for (field, file) in
        [("temperature", "temp1_input"), ("temperature", "temp2_input"), ("memory_temperature", "temp3_input")]
    {
        if item.get(field).is_none() {
            item.set(field, found.scaled(monitor.join(file), 1000.0));
        }
    }
    let mut megahertz = |file| found.number::<u64>(monitor.join(file)).map(|hertz| hertz / 1_000_000);
    let (core, memory) = (megahertz("freq1_input"), megahertz("freq2_input"));
    item.with("graphics_clock", core).with("sm_clock", core).with("memory_clock", memory)
}

/// The highest of lines like `1: 1700Mhz *`.
fn top_clock(levels: &str) -> Option<u64> {
    levels.to_lowercase().split_ascii_whitespace().filter_map(|word| word.strip_suffix("mhz")?.parse().ok()).max()
}
