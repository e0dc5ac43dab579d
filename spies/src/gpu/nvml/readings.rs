//! What is asked of one GPU, with nothing to remember. A call that a GPU or driver does not offer leaves a null.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{
    Clock, ComputeMode, EccCounter, MemoryError, PcieUtilCounter, TemperatureSensor,
};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::sys_exports::field_id as id;

use super::raw::{self, ALL_LINKS};
use crate::gpu::{THROTTLES, pci_address};
use crate::probe::Item;

const CLOCKS: [(Clock, &str, &str); 3] = [
    (Clock::Graphics, "graphics_clock", "max_graphics_clock"),
    (Clock::SM, "sm_clock", "max_sm_clock"),
    (Clock::Memory, "memory_clock", "max_memory_clock"),
];

/// Well above the 18 of any GPU so far.
const MOST_LINKS: u32 = 128;

fn thousandths(number: Option<impl Into<u64>>) -> Option<f64> {
    number.map(|number| number.into() as f64 / 1000.0)
}

pub fn is_loss(error: &NvmlError) -> bool {
    matches!(error, NvmlError::GpuLost | NvmlError::ResetRequired)
}

/// Fills a GPU's record. An error says why it has no readings at all.
pub fn sample(device: &Device<'_>, item: &mut Item) -> Result<(), NvmlError> {
    let (memory, temperature) = (device.memory_info(), device.temperature(TemperatureSensor::Gpu));
    let memory = match memory {
        Err(error) if is_loss(&error) => return Err(error),
        Err(error @ (NvmlError::Unknown | NvmlError::Uninitialized | NvmlError::DriverNotLoaded))
            if temperature.is_err() =>
        {
            return Err(error);
        }
        memory => memory.ok(),
    };
    let temperature = match temperature {
        Err(error) if is_loss(&error) => return Err(error),
        temperature => temperature.ok(),
    };
    item.set("memory_used", memory.as_ref().map(|it| it.used)).set("memory_total", memory.map(|it| it.total));
    let busy = device.utilization_rates().ok();
    item.set("utilization", busy.as_ref().map(|it| it.gpu)).set("memory_utilization", busy.map(|it| it.memory));

    let [instant, average, memory_temperature, sent, received, links] = raw::fields(
        device,
        [
            (id::NVML_FI_DEV_POWER_INSTANT, 0),
            (id::NVML_FI_DEV_POWER_AVERAGE, 0),
            (id::NVML_FI_DEV_MEMORY_TEMP, 0),
            (id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, ALL_LINKS),
            (id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, ALL_LINKS),
            (id::NVML_FI_DEV_NVLINK_LINK_COUNT, 0),
        ],
    );
    item.set("power", thousandths(instant).or_else(|| thousandths(device.power_usage().ok())));
    item.set("power_average", thousandths(average)).set("power_limit", thousandths(device.enforced_power_limit().ok()));
    item.set("energy", thousandths(device.total_energy_consumption().ok()));
    item.set("temperature", temperature).set("memory_temperature", memory_temperature);
    let from_kibibytes = |count: Option<u64>| count?.checked_mul(1024);
    item.set("nvlink_tx_bytes", from_kibibytes(sent)).set("nvlink_rx_bytes", from_kibibytes(received));
    item.set("nvlink_errors", links.and_then(|links| link_errors(device, links)));

    item.set("pstate", device.performance_state().ok().map(|state| state.as_c()));
    CLOCKS.into_iter().for_each(|(clock, field, _)| _ = item.set(field, device.clock_info(clock).ok()));
    if let Ok(reasons) = device.current_throttle_reasons() {
        THROTTLES.iter().zip(0..).for_each(|((field, _), bit)| _ = item.set(field, reasons.bits() >> bit & 1 == 1));
    }
    for (field, kind) in [("ecc_corrected", MemoryError::Corrected), ("ecc_uncorrected", MemoryError::Uncorrected)] {
        item.set(field, device.total_ecc_errors(kind, EccCounter::Volatile).ok());
    }
    // Each of these waits for 20 ms.
    for (field, counter) in [("pcie_tx", PcieUtilCounter::Send), ("pcie_rx", PcieUtilCounter::Receive)] {
        if item.get(field).is_none() {
            item.set(field, from_kibibytes(device.pcie_throughput(counter).ok().map(u64::from)));
        }
    }
    item.set("pcie_replays", device.pcie_replay_counter().ok());
    item.set("pcie_generation", device.current_pcie_link_gen().ok())
        .set("pcie_width", device.current_pcie_link_width().ok());
    Ok(())
}

/// Each generation of NVLink has its own counters, and may answer 0 for those of an earlier one. So the newest count.
fn link_errors(device: &Device<'_>, links: u64) -> Option<u64> {
    fn sum<const N: usize>(device: &Device<'_>, ids: [u32; N], links: u32) -> Option<u64> {
        let counts = (0..links).flat_map(|link| raw::fields(device, ids.map(|id| (id, link))));
        counts.flatten().reduce(u64::saturating_add)
    }
    let links = u32::try_from(links).ok().filter(|links| (1..=MOST_LINKS).contains(links))?;
    let blackwell = [id::NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS, id::NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS];
    let hopper = [
        id::NVML_FI_DEV_NVLINK_ERROR_DL_CRC,
        id::NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
        id::NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
    ];
    let totals = [
        id::NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL,
        id::NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL,
        id::NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL,
        id::NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL,
    ];
    sum(device, blackwell, links).or_else(|| sum(device, hopper, links)).or_else(|| sum(device, totals, 1))
}

/// Fills a capability record.
pub fn facts(device: &Device<'_>, mut item: Item) -> Item {
    let mode = device.compute_mode().ok().map(|mode| match mode {
        ComputeMode::Default => "default",
        ComputeMode::ExclusiveThread => "exclusive_thread",
        ComputeMode::Prohibited => "prohibited",
        ComputeMode::ExclusiveProcess => "exclusive_process",
    });
    CLOCKS.into_iter().for_each(|(clock, _, field)| _ = item.set(field, device.max_clock_info(clock).ok()));
    item.with("vendor", "nvidia")
        .with("model", device.name().ok())
        .with("serial", device.serial().ok())
        .with("driver", device.nvml().sys_driver_version().ok())
        .with("pci", device.pci_info().ok().map(|pci| pci_address(&pci.bus_id)))
        .with("minor", device.minor_number().ok())
        .with("memory_total", device.memory_info().ok().map(|memory| memory.total))
        .with("power_limit", thousandths(device.enforced_power_limit().ok()))
        .with("compute_mode", mode)
        .with("mig", device.mig_mode().ok().map(|mode| mode.current == 1))
}
