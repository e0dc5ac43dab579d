//! The `edac` spy: memory errors, from `/sys/devices/system/edac`.

use std::path::Path;

use cairn_proto::Type;
use cairn_proto::kind::{About, Problems};

use crate::plugin::Place;
use crate::probe::{self, Found, Item, Part, Probe, files};
use crate::procfs::{Root, RootOnly, Spec};
use crate::{Outline, SpyError};

const CONTROLLER: Spec = Spec::key("controller", Type::U64, "The memory controller's number.");
const CORRECTED: Spec = Spec::total("corrected", "", "Errors that ECC mended.");
const UNCORRECTED: Spec = Spec::total("uncorrected", "", "Errors that it could not.");
const DIMMS: Part = Part {
    suffix: "dimms",
    fields: &[
        CONTROLLER,
        Spec::key("dimm", Type::Str, "The kernel's name, such as `dimm3`, `rank1` or `csrow0/ch1`."),
        Spec::text("label", "Its place on the board, if the firmware or the site has said."),
        CORRECTED,
        UNCORRECTED,
    ],
    events: false,
};

pub struct Edac(Root);

impl Probe for Edac {
    type Config = RootOnly;
    const ABOUT: About = About {
        name: "edac",
        text: "The memory errors of each controller, and in `NAME.dimms` of each module. It reads \
               `/sys/devices/system/edac`, which needs the EDAC driver for the processor.",
        keys: &[Root::KEY],
    };
    const FIELDS: &'static [Spec] = &[
        CONTROLLER,
        CORRECTED,
        UNCORRECTED,
        Spec::total("corrected_unplaced", "", "Corrected errors whose module is not known."),
        Spec::total("uncorrected_unplaced", "", "The same of uncorrected ones."),
    ];
    const MORE: &'static [Part] = &[DIMMS];
    const EVERY: u64 = 10;

    fn check(config: &RootOnly, outline: &mut Outline) -> Result<(), Problems> {
        probe::rooted(&config.root, false, outline)
    }

    fn open(config: &RootOnly, _: &Place) -> Result<Edac, SpyError> {
        Ok(Edac(config.root.clone()))
    }

    fn read(&mut self, found: &mut Found) -> Result<(), SpyError> {
        let top = self.0.sys("devices/system/edac/mc");
        for (controller, dir) in files::numbered(found.list(&top), "mc") {
            let mut item = Item::of("controller", controller);
            for (spec, file) in Edac::FIELDS[1..].iter().zip(["ce", "ue", "ce_noinfo", "ue_noinfo"]) {
                item.set(spec.name, found.number::<u64>(dir.join(format!("{file}_count"))));
            }
            found.rows.push(item);
            dimms(controller, &dir, found);
        }
        found.or_none(format_args!("{} lists no memory controller", top.display()))
    }
}

/// Older kernels count only by row and channel. Newer ones do both, and the two must not be added.
fn dimms(controller: u64, dir: &Path, found: &mut Found) {
    let (entries, mut places) = (found.list(dir), Vec::new());
    for (name, path) in &entries {
        if (name.starts_with("dimm") || name.starts_with("rank")) && path.join("dimm_ce_count").exists() {
            places.push((name.clone(), path.clone(), "dimm".to_owned(), "dimm_label".to_owned()));
        }
    }
    if places.is_empty() {
        for (row, path) in files::numbered(entries, "csrow") {
            for channel in found.list(&path).iter().filter_map(|(name, _)| name.strip_suffix("_ce_count")) {
                places.push((
                    format!("csrow{row}/{channel}"),
                    path.clone(),
                    channel.into(),
                    format!("{channel}_dimm_label"),
                ));
            }
        }
    }
    for (dimm, dir, prefix, label) in places {
        let item = Item::of("controller", controller)
            .with("dimm", dimm)
            .with("label", files::text(dir.join(label)))
            .with("corrected", found.number::<u64>(dir.join(format!("{prefix}_ce_count"))))
            .with("uncorrected", found.number::<u64>(dir.join(format!("{prefix}_ue_count"))));
        found.add(DIMMS, item);
    }
}
