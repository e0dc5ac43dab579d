//! The `thermal` spy: temperatures, from `/sys/class/hwmon` and `/sys/class/thermal`.

use std::path::Path;

use cairn_proto::Type;
use cairn_proto::kind::{About, Problems};

use crate::plugin::Place;
use crate::probe::{self, Found, Item, Probe, files};
use crate::procfs::{Root, RootOnly, Spec};
use crate::{Outline, SpyError};

const DEVICE: Spec =
    Spec::key("device", Type::Str, "What the sensor is on, such as `coretemp.0`, `nvme0` or `thermal_zone1`.");
const SENSOR: Spec = Spec::key("sensor", Type::Str, "The kernel's name for it there, such as `temp1`.");
const MILLI: f64 = 1000.0;

pub struct Thermal(Root);

impl Probe for Thermal {
    type Config = RootOnly;
    const ABOUT: About = About {
        name: "thermal",
        text: "The temperature of each sensor. It reads `/sys/class/hwmon`, and the zones in `/sys/class/thermal` \
               that are not there too. It leaves out hard disks, which a read would keep awake.",
        keys: &[Root::KEY],
    };
    const FIELDS: &'static [Spec] = &[
        DEVICE,
        SENSOR,
        Spec::text("chip", "The driver or the zone's type, such as `k10temp`."),
        Spec::text("label", "What it measures, such as `Package id 0`, if the driver says."),
        Spec::celsius("temperature", "Null if the sensor is faulty, or reads below -60 or above 200."),
    ];
    const INFO: &'static [Spec] = &[
        DEVICE,
        SENSOR,
        Spec::celsius("high", "The highest that it should run at.").within(1.0, 200.0),
        Spec::celsius("critical", "Where the hardware or the kernel steps in.").within(1.0, 200.0),
    ];
    const EVERY: u64 = 10;

    fn check(config: &RootOnly, outline: &mut Outline) -> Result<(), Problems> {
        probe::rooted(&config.root, false, outline)
    }

    fn open(config: &RootOnly, _: &Place) -> Result<Thermal, SpyError> {
        Ok(Thermal(config.root.clone()))
    }

    fn read(&mut self, found: &mut Found) -> Result<(), SpyError> {
        let (monitors, mut devices, mut chips) = (self.0.sys("class/hwmon"), Vec::new(), Vec::new());
        for (name, dir) in found.list(&monitors) {
            let chip = files::text(dir.join("name"));
            // The numbers of `hwmon` change from boot to boot, so the device's name is the better key.
            let device = dir.join("device").read_link().ok();
            let device = device.and_then(|link| Some(link.file_name()?.to_string_lossy().into_owned()));
            let device = device.filter(|device| !devices.contains(device)).unwrap_or(name);
            if chip.as_deref() != Some("drivetemp") {
                monitor(&dir, &device, chip.clone(), found);
            }
            devices.push(device);
            chips.extend(chip);
        }
        for (number, dir) in files::numbered(found.list(self.0.sys("class/thermal")), "thermal_zone") {
            let chip = files::text(dir.join("type"));
            if chip.as_ref().is_none_or(|chip| !chips.contains(&chip.replace('-', "_"))) {
                zone(&dir, Item::of("device", format!("thermal_zone{number}")).with("sensor", "temp"), chip, found);
            }
        }
        found.or_none(format_args!("neither {} nor a thermal zone has a temperature", monitors.display()))
    }
}

fn monitor(dir: &Path, device: &str, chip: Option<String>, found: &mut Found) {
    let entries = found.list(dir);
    for sensor in entries.iter().filter_map(|(name, _)| name.strip_suffix("_input").filter(|it| it.starts_with("temp")))
    {
        let file = |what: &str| dir.join(format!("{sensor}_{what}"));
        let key = Item::of("device", device.to_owned()).with("sensor", sensor.to_owned());
        if found.wants_info {
            let (high, critical) = (found.scaled(file("max"), MILLI), found.scaled(file("crit"), MILLI));
            found.info.push(key.clone().with("high", high).with("critical", critical));
        }
        let works = found.number::<u64>(file("fault")).is_none_or(|fault| fault == 0);
        let temperature = found.scaled(file("input"), MILLI).filter(|_| works);
        let label = files::text(file("label"));
        found.rows.push(key.with("chip", chip.clone()).with("label", label).with("temperature", temperature));
    }
}

fn zone(dir: &Path, key: Item, chip: Option<String>, found: &mut Found) {
    if found.wants_info {
        let mut info = key.clone();
        for (trip, kind) in (0..).map_while(|at| Some((at, files::text(dir.join(format!("trip_point_{at}_type")))?))) {
            if let Some(field) = [("passive", "high"), ("critical", "critical")].iter().find(|it| it.0 == kind) {
                info.set(field.1, found.scaled(dir.join(format!("trip_point_{trip}_temp")), MILLI));
            }
        }
        found.info.push(info);
    }
    let temperature = found.scaled(dir.join("temp"), MILLI);
    found.rows.push(key.with("chip", chip).with("temperature", temperature));
}
