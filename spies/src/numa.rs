//! The `numa` spy: the memory of each NUMA node, from `/sys/devices/system/node`.

use cairn_proto::Type;
use cairn_proto::kind::{About, Problems};

use crate::plugin::Place;
use crate::probe::{self, Found, Item, Probe, files};
use crate::procfs::{Root, RootOnly, Spec};
use crate::{Outline, SpyError};

/// The kernel's label for each field.
const LABELS: &[(&str, &str)] = &[
    ("MemTotal", "total"),
    ("MemFree", "free"),
    ("FilePages", "file_pages"),
    ("AnonPages", "anon_pages"),
    ("Shmem", "shmem"),
    ("Slab", "slab"),
    ("Dirty", "dirty"),
    ("AnonHugePages", "anon_huge_pages"),
    ("HugePages_Total", "huge_pages_total"),
    ("HugePages_Free", "huge_pages_free"),
];

pub struct Numa(Root);

impl Probe for Numa {
    type Config = RootOnly;
    const ABOUT: About = About {
        name: "numa",
        text: "The memory of each NUMA node, and how often pages come from another. It reads \
               `/sys/devices/system/node`.",
        keys: &[Root::KEY],
    };
    const FIELDS: &'static [Spec] = &[
        Spec::key("node", Type::U64, "The NUMA node's number."),
        Spec::gauge("total", "bytes", "Its usable memory."),
        Spec::gauge("free", "bytes", "Memory that holds nothing, not even cache."),
        Spec::gauge("file_pages", "bytes", "The page cache, with `shmem`."),
        Spec::gauge("anon_pages", "bytes", "Processes' own memory."),
        Spec::gauge("shmem", "bytes", "Shared memory and tmpfs."),
        Spec::gauge("slab", "bytes", "The kernel's own objects."),
        Spec::gauge("dirty", "bytes", "Data that waits to be written."),
        Spec::gauge("anon_huge_pages", "bytes", "Memory in transparent huge pages."),
        Spec::gauge("huge_pages_total", "", "Reserved huge pages of the default size."),
        Spec::gauge("huge_pages_free", "", "Those not in use."),
        Spec::counter("numa_hit", "", "Pages that were wanted here, and taken here."),
        Spec::counter("numa_miss", "", "Pages that were wanted elsewhere, and taken here."),
        Spec::counter("numa_foreign", "", "Pages that were wanted here, and taken elsewhere."),
        Spec::counter("interleave_hit", "", "Interleaved pages that were wanted here, and taken here."),
        Spec::counter("local_node", "", "Pages taken here by a process on this node."),
        Spec::counter("other_node", "", "Pages taken here by a process on another."),
    ];
    const INFO: &'static [Spec] = &[Numa::FIELDS[0], Spec::text("cpus", "Its CPUs, such as `0-15,64-79`.")];

    fn check(config: &RootOnly, outline: &mut Outline) -> Result<(), Problems> {
        probe::rooted(&config.root, true, outline)
    }

    fn open(config: &RootOnly, _: &Place) -> Result<Numa, SpyError> {
        Ok(Numa(config.root.clone()))
    }

    fn read(&mut self, found: &mut Found) -> Result<(), SpyError> {
        let top = self.0.sys("devices/system/node");
        for (node, dir) in files::numbered(found.list(&top), "node") {
            let mut item = Item::of("node", node);
            // `Node 0 MemTotal:  134182340 kB`
            found.lines_of(&dir.join("meminfo"), |mut line| {
                line.skip(2);
                let label = line.label()?.trim_ascii();
                if let Some((label, field)) = LABELS.iter().find(|(known, _)| known.as_bytes() == label) {
                    item.set(field, line.scaled(label, if label.starts_with("HugePages") { 1 } else { 1024 })?);
                }
                Ok(())
            });
            found.lines_of(&dir.join("numastat"), |mut line| {
                let label = line.word();
                if let Some(spec) = Numa::FIELDS.iter().find(|spec| spec.name.as_bytes() == label) {
                    item.set(spec.name, line.number(spec.name)?);
                }
                Ok(())
            });
            found.rows.push(item);
            if found.wants_info {
                found.info.push(Item::of("node", node).with("cpus", files::text(dir.join("cpulist"))));
            }
        }
        found.or_none(format_args!("{} lists no NUMA node", top.display()))
    }
}
