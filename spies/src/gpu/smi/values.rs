//! The values that nvidia-smi prints, and where each generation of it puts them.

use cairn_proto::Value;

use crate::file::shown;
use crate::gpu::{THROTTLES, lost, pci_address};
use crate::probe::{Found, Item};

#[derive(Clone, Copy)]
pub enum Form {
    Text,
    Whole,
    Float,
    /// Mebibytes, unless it says otherwise.
    Size,
    /// Kibibytes a second.
    Flow,
    State,
    Switch,
    Mode,
    Address,
}

/// A field, its form, its columns in CSV, and its elements in XML. Of several, the first with a value counts.
pub type Place = (&'static str, Form, &'static str, &'static str);

const MEMORY_TOTAL: Place = ("memory_total", Form::Size, "memory.total", "fb_memory_usage/total");
const POWER_LIMIT: Place = (
    "power_limit",
    Form::Float,
    "enforced.power.limit power.limit",
    "gpu_power_readings/current_power_limit power_readings/enforced_power_limit power_readings/power_limit",
);

pub const READINGS: &[Place] = &[
    ("utilization", Form::Float, "utilization.gpu", "utilization/gpu_util"),
    ("memory_utilization", Form::Float, "utilization.memory", "utilization/memory_util"),
    ("memory_used", Form::Size, "memory.used", "fb_memory_usage/used"),
    MEMORY_TOTAL,
    (
        "power",
        Form::Float,
        "power.draw.instant power.draw",
        "gpu_power_readings/instant_power_draw gpu_power_readings/power_draw power_readings/power_draw \
         gpu_power_readings/average_power_draw",
    ),
    ("power_average", Form::Float, "power.draw.average", "gpu_power_readings/average_power_draw"),
    POWER_LIMIT,
    ("temperature", Form::Float, "temperature.gpu", "temperature/gpu_temp"),
    ("memory_temperature", Form::Float, "temperature.memory", "temperature/memory_temp"),
    ("pstate", Form::State, "pstate", "performance_state"),
    ("graphics_clock", Form::Whole, "clocks.current.graphics", "clocks/graphics_clock"),
    ("sm_clock", Form::Whole, "clocks.current.sm", "clocks/sm_clock"),
    ("memory_clock", Form::Whole, "clocks.current.memory", "clocks/mem_clock"),
    ("ecc_corrected", Form::Whole, "ecc.errors.corrected.volatile.total", "ecc_errors/volatile/single_bit/total"),
    ("ecc_uncorrected", Form::Whole, "ecc.errors.uncorrected.volatile.total", "ecc_errors/volatile/double_bit/total"),
    ("pcie_tx", Form::Flow, "", "pci/tx_util"),
    ("pcie_rx", Form::Flow, "", "pci/rx_util"),
    ("pcie_replays", Form::Whole, "", "pci/replay_counter"),
    ("pcie_generation", Form::Whole, "pcie.link.gen.current", "pci/pci_gpu_link_info/pcie_gen/current_link_gen"),
    ("pcie_width", Form::Whole, "pcie.link.width.current", "pci/pci_gpu_link_info/link_widths/current_link_width"),
];

pub const FACTS: &[Place] = &[
    ("model", Form::Text, "name", "product_name"),
    ("serial", Form::Text, "serial", "serial"),
    ("driver", Form::Text, "driver_version", "../driver_version"),
    ("pci", Form::Address, "pci.bus_id", "pci/pci_bus_id"),
    ("minor", Form::Whole, "", "minor_number"),
    MEMORY_TOTAL,
    POWER_LIMIT,
    ("max_graphics_clock", Form::Whole, "clocks.max.graphics", "max_clocks/graphics_clock"),
    ("max_sm_clock", Form::Whole, "clocks.max.sm", "max_clocks/sm_clock"),
    ("max_memory_clock", Form::Whole, "clocks.max.memory", "max_clocks/mem_clock"),
    ("compute_mode", Form::Mode, "compute_mode", "compute_mode"),
    ("mig", Form::Switch, "mig.mode.current", "mig_mode/current_mig"),
];

/// Whether the text stands where a value is missing. CSV puts all such in brackets, and XML none.
fn is_placeholder(text: &str) -> bool {
    let words = ["N/A", "Not Supported", "Insufficient Permissions", "Unknown", "Requested functionality", "ERR!"];
    text.is_empty()
        || text.starts_with('[') && text.ends_with(']')
        || words.iter().any(|word| text.starts_with(word))
        || is_loss(text)
}

fn is_loss(text: &str) -> bool {
    matches!(text.trim_matches(['[', ']']), "GPU is lost" | "GPU requires reset")
}

impl Form {
    /// Null for a placeholder, and for anything else that is not of this form.
    pub fn read(self, text: &str) -> Value<'static> {
        let text = text.trim();
        let (number, unit) = text.split_once(' ').unwrap_or((text, ""));
        let whole = number.trim_end_matches('x').parse::<u64>().ok();
        match self {
            _ if is_placeholder(text) => Value::Null,
            Form::Text => text.to_owned().into(),
            Form::Whole => whole.into(),
            Form::Float => number.parse::<f64>().ok().into(),
            Form::Size | Form::Flow => {
                let shift = match (self, unit) {
                    (Form::Flow, "KB/s" | "KiB/s") | (Form::Size, "KiB") => Some(10),
                    (Form::Flow, "MB/s" | "MiB/s") | (Form::Size, "MiB" | "") => Some(20),
                    (Form::Size, "GiB") => Some(30),
                    _ => None,
                };
                whole.zip(shift).and_then(|(whole, shift)| whole.checked_mul(1 << shift)).into()
            }
            Form::State => text.strip_prefix('P').and_then(|state| state.parse::<u64>().ok()).into(),
            Form::Switch => match text {
                "Active" | "Enabled" => true.into(),
                "Not Active" | "Disabled" => false.into(),
                _ => Value::Null,
            },
            Form::Mode => text.to_lowercase().replace(' ', "_").into(),
            Form::Address => pci_address(text).into(),
        }
    }
}

/// One GPU in either format.
pub trait Entry {
    /// The text of a column or element.
    fn text(&self, name: &str) -> Option<&str>;
    /// This format's names in a [`Place`].
    fn names(place: &Place) -> &'static str;
    /// This format's name for a throttle reason, when drivers call them `throttle` or `event` reasons.
    fn reason(word: &str, reason: &str) -> String;

    fn value(&self, form: Form, name: &str) -> Value<'static> {
        self.text(name).map(|text| form.read(text)).unwrap_or_default()
    }

    fn fill(&self, places: &[Place], mut item: Item) -> Item {
        for place in places {
            Self::names(place)
                .split_ascii_whitespace()
                .for_each(|name| _ = item.set(place.0, self.value(place.1, name)));
        }
        item
    }

    /// Adds its record and its capability record. Gives the former, unless it is lost.
    fn report<'f>(&self, index: Value<'static>, found: &'f mut Found) -> Option<&'f mut Item> {
        let uuid = self.value(Form::Text, "uuid");
        let mut names = READINGS.iter().flat_map(|place| Self::names(place).split_ascii_whitespace()).chain(["uuid"]);
        if names.any(|name| self.text(name).is_some_and(|text| is_loss(text.trim()))) {
            found.rows.push(lost(uuid.as_str().map(str::to_owned)).with("gpu_index", index));
            return None;
        }
        let Some(name) = uuid.as_str().filter(|name| name.contains(|c: char| c.is_ascii_alphanumeric())) else {
            found.reject("nvidia-smi lists a GPU with no UUID");
            return None;
        };
        if found.rows.iter().any(|row| row.text("uuid") == Some(name)) {
            found.reject(format_args!("nvidia-smi lists {} twice", shown(name)));
            return None;
        }
        for place in READINGS {
            let texts = Self::names(place).split_ascii_whitespace().filter_map(|name| self.text(name)).map(str::trim);
            for text in texts.filter(|text| !is_placeholder(text) && place.1.read(text).is_null()) {
                found.reject(format_args!("nvidia-smi gives `{}` for the {} of {}", shown(text), place.0, shown(name)));
            }
        }
        let key = Item::of("uuid", uuid).with("gpu_index", index);
        let mut item = self.fill(READINGS, key.clone());
        for (field, reason) in THROTTLES {
            ["event", "throttle"]
                .iter()
                .for_each(|word| _ = item.set(field, self.value(Form::Switch, &Self::reason(word, reason))));
        }
        found.info.push(self.fill(FACTS, key.with("vendor", "nvidia")));
        Some(found.rows.push_mut(item))
    }
}
