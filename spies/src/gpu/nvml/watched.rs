//! What is kept for one GPU from sample to sample: its events, its counters, and how far its processes have been read.

use std::collections::{BTreeMap, HashMap};

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::gpm_metrics_get;
use nvml_wrapper::{Device, EventSet, GpmSample};

use super::{raw, readings};
use crate::gpu::{EVENTS, MIG, PROCS};
use crate::probe::{Found, Item};

/// NVML renews its counters this often, in nanoseconds. Two samples that are closer give no metric.
const REFRESH: u64 = 100_000_000;
/// The most Xid errors of one GPU in a sample. The driver keeps the rest for the next.
const MAX_EVENTS: usize = 256;

const METRICS: [(&str, GpmMetricId); 4] = [
    ("sm_activity", GpmMetricId::SmUtil),
    ("sm_occupancy", GpmMetricId::SmOccupancy),
    ("pcie_tx", GpmMetricId::PcieTxPerSec),
    ("pcie_rx", GpmMetricId::PcieRxPerSec),
];

pub struct Watched<'n> {
    pub uuid: String,
    device: Device<'n>,
    events: Option<EventSet<'n>>,
    has_counters: bool,
    /// The last counters of the GPU and of each MIG instance, and when they were taken.
    counters: HashMap<Option<u32>, (GpmSample<'n>, u64)>,
    /// The time of the latest sample of a process, in microseconds.
    processes_seen: u64,
}

impl<'n> Watched<'n> {
    pub fn new(device: Device<'n>) -> Result<Watched<'n>, NvmlError> {
        // Each has a set of its own, since one that refuses frees the set.
        let events = device.nvml().create_event_set().ok();
        Ok(Watched {
            uuid: device.uuid()?,
            events: events.and_then(|set| device.register_events(EventTypes::CRITICAL_XID_ERROR, set).ok()),
            has_counters: device.gpm_support().unwrap_or(false),
            device,
            counters: HashMap::new(),
            processes_seen: 0,
        })
    }

    pub fn read(&mut self, index: u32, found: &mut Found) -> Result<(), NvmlError> {
        // The Xid error that says why it is lost comes first.
        self.xids(found);
        let key = Item::of("uuid", self.uuid.clone()).with("gpu_index", index);
        let mut item = key.clone();
        self.metrics(None, &mut item, found.instant);
        readings::sample(&self.device, &mut item)?;
        found.rows.push(item);
        if found.wants_info {
            found.info.push(readings::facts(&self.device, key));
        }
        let is_divided = self.device.mig_mode().is_ok_and(|mode| mode.current == 1);
        let places = if is_divided { self.device.mig_device_count().unwrap_or(0) } else { 0 };
        let parts: Vec<_> = (0..places).filter_map(|at| self.device.mig_device_by_index(at).ok()).collect();
        self.instances(&parts, found);
        self.processes(&parts, found);
        Ok(())
    }

    fn xids(&self, found: &mut Found) {
        for event in self.events.iter().flat_map(|set| std::iter::from_fn(|| set.wait(0).ok())).take(MAX_EVENTS) {
            let xid = if let Some(XidError::Value(xid)) = event.event_data { Some(xid) } else { None };
            let item = Item::of("uuid", self.uuid.clone()).with("what", "xid").with("xid", xid);
            found.add(EVENTS, item.with("detail", xid.and_then(meaning)));
        }
    }

    /// Adds what the counters of the GPU or of one instance show since they were last taken.
    fn metrics(&mut self, instance: Option<u32>, item: &mut Item, now: u64) {
        if !self.has_counters || self.counters.get(&instance).is_some_and(|(_, then)| now.abs_diff(*then) <= REFRESH) {
            return;
        }
        let before = self.counters.remove(&instance);
        let Ok(after) = instance.map_or_else(|| self.device.gpm_sample(), |id| self.device.gpm_mig_sample(id)) else {
            return;
        };
        let wanted = &METRICS[..if instance.is_some() { 2 } else { METRICS.len() }];
        let ids: Vec<_> = wanted.iter().map(|(_, id)| *id).collect();
        let results = before.and_then(|(before, _)| gpm_metrics_get(self.device.nvml(), &before, &after, &ids).ok());
        for ((field, _), result) in wanted.iter().zip(results.unwrap_or_default()) {
            let value = result.ok().map(|metric| metric.value).filter(|value| *value >= 0.0);
            match field.starts_with("pcie") {
                true => item.set(field, value.map(|mebibytes| (mebibytes * f64::from(1 << 20)) as u64)),
                false => item.set(field, value),
            };
        }
        self.counters.insert(instance, (after, now));
    }

    fn instances(&mut self, parts: &[Device<'_>], found: &mut Found) {
        let mut shared: HashMap<Option<u32>, Item> = HashMap::new();
        for part in parts {
            let ([gpu, compute], memory) = (raw::instance(part), part.memory_info().ok());
            let item = shared.entry(gpu).or_insert_with(|| {
                let mut item = Item::of("uuid", self.uuid.clone()).with("gpu_instance", gpu);
                gpu.inspect(|_| self.metrics(gpu, &mut item, found.instant));
                item
            });
            let item = (item.clone().with("compute_instance", compute).with("mig_uuid", part.uuid().ok()))
                .with("multiprocessors", part.attributes().ok().map(|it| it.multiprocessor_count))
                .with("memory_used", memory.as_ref().map(|it| it.used))
                .with("memory_total", memory.map(|it| it.total));
            found.add(MIG, item);
        }
        self.counters.retain(|instance, _| instance.is_none() || shared.contains_key(instance));
    }

    /// Under MIG only root may ask the whole GPU, so each instance is asked.
    fn processes(&mut self, parts: &[Device<'_>], found: &mut Found) {
        let devices = if parts.is_empty() { std::slice::from_ref(&self.device) } else { parts };
        let lists = devices.iter().flat_map(|it| [it.running_graphics_processes(), it.running_compute_processes()]);
        let processes: BTreeMap<u32, _> = lists.flatten().flatten().map(|process| (process.pid, process)).collect();
        if processes.is_empty() {
            return;
        }
        let mut samples = self.device.process_utilization_stats(self.processes_seen).unwrap_or_default();
        samples.sort_by_key(|sample| sample.timestamp);
        self.processes_seen = samples.last().map_or(self.processes_seen, |sample| sample.timestamp);
        for (pid, process) in processes {
            // The driver lists only those that were busy. With no list at all, it may just have no new sample yet.
            let busy = samples.iter().rfind(|sample| sample.pid == pid).map_or(0, |sample| sample.sm_util);
            let memory = if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory { Some(bytes) } else { None };
            let item = (Item::of("uuid", self.uuid.clone()).with("pid", pid).with("memory_used", memory))
                .with("gpu_instance", process.gpu_instance_id)
                .with("compute_instance", process.compute_instance_id)
                .with("name", self.device.nvml().sys_process_name(pid, 256).ok())
                .with("utilization", (!samples.is_empty()).then_some(busy));
            found.add(PROCS, item);
        }
    }
}

fn meaning(xid: u64) -> Option<&'static str> {
    Some(match xid {
        13 => "a fault in the graphics engine, often an application's",
        31 => "a page fault in GPU memory, often an application's",
        43 => "an application's work was stopped after its fault",
        45 => "work was cleaned up after an earlier error or a kill",
        48 => "a memory error that ECC could not mend",
        63 => "a page or row of memory was marked for retirement",
        64 => "a page or row of memory could not be retired",
        74 => "an NVLink error",
        79 => "the GPU has fallen off the bus",
        92 => "a high rate of corrected memory errors",
        94 => "an uncorrected memory error, contained to one application",
        95 => "an uncorrected memory error that was not contained",
        119 | 120 => "the GPU's system processor has timed out or failed",
        _ => return None,
    })
}
