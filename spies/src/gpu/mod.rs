//! The GPU spies. All three have the same streams, so a graph does not depend on the vendor or on how it is read.

mod amdgpu;
mod nvml;
mod roll;
mod smi;

use cairn_proto::Type;

pub use self::amdgpu::Amdgpu;
pub use self::nvml::Nvml;
use self::roll::{Roll, lost};
pub use self::smi::NvidiaSmi;
use crate::probe::Part;
use crate::procfs::Spec;

const UUID: Spec = Spec::key(
    "uuid",
    Type::Str,
    "The GPU's lasting name. One that was lost before it gave it is `lost-` and its `gpu_index`.",
);
const INDEX: Spec = Spec::gauge(
    "gpu_index",
    "",
    "Its number in the driver's list. That is not its `minor`, nor its number inside a job.",
);

// Drivers say "no value" with a number at the top of 32 or 64 bits, which these ranges leave out.
const fn bytes(name: &'static str, note: &'static str) -> Spec {
    Spec::gauge(name, "bytes", note).within(0.0, 1e14)
}

const fn watts(name: &'static str, note: &'static str) -> Spec {
    Spec::float(name, "W", note).within(0.0, 1e4)
}

const fn megahertz(name: &'static str, note: &'static str) -> Spec {
    Spec::gauge(name, "MHz", note).within(0.0, 5e4)
}

const fn total(name: &'static str, unit: &'static str, note: &'static str) -> Spec {
    Spec::total(name, unit, note).within(0.0, 9e18)
}

const fn small(name: &'static str, note: &'static str) -> Spec {
    Spec::gauge(name, "", note).within(0.0, 1e4)
}

const MEMORY_TOTAL: Spec = bytes("memory_total", "All of its memory.");
const POWER_LIMIT: Spec = watts("power_limit", "The limit that is enforced.");
const SM_ACTIVITY: Spec = Spec::percent(
    "sm_activity",
    "The share of multiprocessors that were busy since the last sample. Only `nvml` has it, from Hopper on.",
);
const SM_OCCUPANCY: Spec = Spec::percent("sm_occupancy", "The share of warps that were active, likewise.");
const GPU_INSTANCE: Spec = small("gpu_instance", "The MIG instance.");
const COMPUTE_INSTANCE: Spec = small("compute_instance", "The compute instance within it.");

const FIELDS: &[Spec] = &[
    UUID,
    INDEX,
    Spec::flag(
        "lost",
        "Whether it has fallen off the bus, needs a reset, or is no longer listed. It then has no readings.",
    ),
    Spec::gauge("gpus", "", "How many GPUs of this host are not lost."),
    Spec::percent("utilization", "The share of the time in which some kernel ran. Null under MIG."),
    Spec::percent("memory_utilization", "The share of the time in which memory was read or written."),
    SM_ACTIVITY,
    SM_OCCUPANCY,
    bytes("memory_used", "Memory in use, without what NVIDIA's driver reserves from version 510 on."),
    MEMORY_TOTAL,
    watts("power", "Its draw just now. A driver or GPU that has only a mean gives that."),
    watts("power_average", "Its mean draw, on NVIDIA over the last second."),
    POWER_LIMIT,
    total("energy", "J", "Since the driver was loaded. Only `nvml` has it.").of(Type::F64).within(0.0, 1e13),
    Spec::celsius("temperature", "The die's temperature."),
    Spec::celsius("memory_temperature", "The memory's.").within(1.0, 200.0),
    Spec::gauge("pstate", "", "The performance state, from 0, the fastest, to 15.").within(0.0, 15.0),
    megahertz("graphics_clock", "The graphics clock."),
    megahertz("sm_clock", "The multiprocessors' clock."),
    megahertz("memory_clock", "The memory's clock."),
    Spec::flag("throttle_idle", "Whether the clocks are lowered because nothing runs."),
    Spec::flag("throttle_app_clocks", "Whether that is because application clocks are set."),
    Spec::flag("throttle_power_cap", "Because of `power_limit`, which is usual at full load."),
    Spec::flag("throttle_hw_slowdown", "Because the hardware has halved them or more, for heat or power."),
    Spec::flag("throttle_sync_boost", "Because another GPU of its group is slower."),
    Spec::flag("throttle_sw_thermal", "Because the driver finds it too hot."),
    Spec::flag("throttle_hw_thermal", "Because the hardware does."),
    Spec::flag("throttle_power_brake", "Because the power supply has asked for it."),
    total("ecc_corrected", "", "Memory errors that ECC mended, since the driver was loaded."),
    total("ecc_uncorrected", "", "Those that it could not."),
    Spec::gauge(
        "pcie_tx",
        "bytes/s",
        "Data sent over PCIe: since the last sample if there is `sm_activity`, or else in 20 ms.",
    )
    .within(0.0, 1e12),
    Spec::gauge("pcie_rx", "bytes/s", "Data received, likewise.").within(0.0, 1e12),
    total("pcie_replays", "", "PCIe packets that had to be sent again.").within(0.0, 4_294_967_294.0),
    small("pcie_generation", "The PCIe generation in use, which falls while it is idle."),
    small("pcie_width", "The lanes in use."),
    total("nvlink_tx_bytes", "bytes", "Data sent over all of its NVLinks. Only `nvml` has this and the next two."),
    total("nvlink_rx_bytes", "bytes", "Data received."),
    total("nvlink_errors", "", "CRC errors, replays and recoveries on them."),
];

const INFO: &[Spec] = &[
    UUID,
    INDEX,
    Spec::text("vendor", "`nvidia` or `amd`."),
    Spec::text("model", "The product's name."),
    Spec::text("serial", "The board's serial number."),
    Spec::text("driver", "The driver's version."),
    Spec::text("pci", "Its bus address, as `lspci -D` writes it."),
    small("minor", "The number in `/dev/nvidiaN` or `/dev/dri/cardN`, by which a scheduler gives it to a job."),
    MEMORY_TOTAL,
    POWER_LIMIT,
    megahertz("max_graphics_clock", "The top graphics clock."),
    megahertz("max_sm_clock", "The top clock of the multiprocessors."),
    megahertz("max_memory_clock", "The top clock of the memory."),
    Spec::text("compute_mode", "`default`, `exclusive_process`, `exclusive_thread` or `prohibited`."),
    Spec::flag("mig", "Whether it is divided by MIG."),
];

const PROCS: Part = Part {
    suffix: "procs",
    fields: &[
        UUID,
        Spec::key("pid", Type::U64, "A process that uses the GPU."),
        GPU_INSTANCE,
        COMPUTE_INSTANCE,
        Spec::text("name", "Its program."),
        bytes("memory_used", "The GPU memory that it holds."),
        Spec::percent("utilization", "Its share of the GPU's time of late. Only `nvml` has it, and not under MIG."),
    ],
    events: false,
};

const MIG: Part = Part {
    suffix: "mig",
    fields: &[
        UUID,
        Spec::key("gpu_instance", Type::U64, "The MIG instance."),
        Spec::key(
            "compute_instance",
            Type::U64,
            "The compute instance within it. Those of one instance share its memory.",
        ),
        Spec::text("mig_uuid", "The name by which a job is given it. Only `nvml` has it."),
        small("multiprocessors", "How many it has."),
        bytes("memory_used", "The instance's memory in use."),
        MEMORY_TOTAL,
        SM_ACTIVITY,
        SM_OCCUPANCY,
    ],
    events: false,
};

const EVENTS: Part = Part {
    suffix: "events",
    fields: &[
        UUID,
        Spec::text("what", "`lost`, `back`, or from `nvml` also `xid`."),
        Spec::gauge("xid", "", "The number of the Xid error."),
        Spec::text("detail", "What it means, for the commoner ones."),
    ],
    events: true,
};

const MORE: &[Part] = &[PROCS, MIG, EVENTS];

/// The reasons for a lowered clock, in the order of NVML's bits, each with nvidia-smi's name for it.
const THROTTLES: [(&str, &str); 8] = [
    ("throttle_idle", "gpu_idle"),
    ("throttle_app_clocks", "applications_clocks_setting"),
    ("throttle_power_cap", "sw_power_cap"),
    ("throttle_hw_slowdown", "hw_slowdown"),
    ("throttle_sync_boost", "sync_boost"),
    ("throttle_sw_thermal", "sw_thermal_slowdown"),
    ("throttle_hw_thermal", "hw_thermal_slowdown"),
    ("throttle_power_brake", "hw_power_brake_slowdown"),
];

/// NVIDIA writes the domain with eight digits, and in capitals.
fn pci_address(text: &str) -> String {
    text.strip_prefix("0000").filter(|rest| rest.find(':') == Some(4)).unwrap_or(text).to_lowercase()
}
