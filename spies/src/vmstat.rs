//! The `vmstat` spy: the memory manager's counters, from `/proc/vmstat`.

use cairn_proto::Field;
use cairn_proto::kind::{About, Problems};

use crate::procfs::named::Named;
use crate::procfs::{self, Root, RootOnly, Source, Spec};
use crate::{Outline, Sample, Spy, SpyError, SpyKind};

/// The fields that every record has, if only as nulls.
const FIELDS: &[Spec] = &[
    Spec::wrapping("pgfault", "", 64, "Page faults."),
    Spec::wrapping("pgmajfault", "", 64, "Page faults that had to wait for storage."),
    Spec::wrapping("pgpgin", "KiB", 64, "Data read from block devices."),
    Spec::wrapping("pgpgout", "KiB", 64, "Data written to block devices."),
    Spec::wrapping("pswpin", "pages", 64, "Memory read back from swap."),
    Spec::wrapping("pswpout", "pages", 64, "Memory written to swap."),
    Spec::wrapping("oom_kill", "", 64, "Processes killed for lack of memory. Null before Linux 4.13."),
    Spec::wrapping("numa_hit", "", 64, "Allocations that got the NUMA node that they wanted."),
    Spec::wrapping("numa_miss", "", 64, "Allocations that had to take another node."),
    Spec::gauge("nr_free_pages", "pages", "Memory that holds nothing."),
    Spec::gauge("nr_dirty", "pages", "Cached data that is not yet written."),
];

/// Names that start with `nr_` are levels, but for those that start like these.
const RUNNING_TOTALS: [&str; 6] = ["dirtied", "written", "throttled_written", "vmscan_", "foll_pin_", "tlb_"];

pub struct Vmstat {
    source: Source,
    named: Named,
}

impl SpyKind for Vmstat {
    type Config = RootOnly;
    const ABOUT: About = About {
        name: "vmstat",
        text: "The memory manager's counters: faults, paging, reclaim, NUMA and huge pages. Every line of \
               `/proc/vmstat` is a field with the kernel's own name and unit, so the fields vary with the kernel and \
               only the most used are listed here. Levels are gauges, and the rest are counters.",
        keys: &[Root::KEY],
    };

    fn check(name: &str, config: &RootOnly) -> Result<Outline, Problems> {
        let mut outline = procfs::outline(name, &config.root, FIELDS, &[])?;
        outline.shape.open = true;
        Ok(outline)
    }

    fn build(name: &str, config: &RootOnly) -> Result<Box<dyn Spy>, SpyError> {
        let named = Named::new(name, FIELDS.iter().map(|spec| (spec.name, *spec)))?;
        Ok(Box::new(Vmstat { source: Source::new(&config.root, "vmstat"), named }))
    }
}

impl Spy for Vmstat {
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        let text = self.source.read()?;
        text.each_line(out, |mut line, _| {
            if self.named.set_as_before(line) {
                return Ok(());
            }
            let (label, word) = (line.word(), line.word());
            let value =
                procfs::number(word).ok_or_else(|| line.wrong(&procfs::to_text(label), word, "a whole number"))?;
            self.named.set(&line, label, value, describe)
        });
        if self.named.values.iter().all(Option::is_none) {
            return Err(text.lacks("line"));
        }
        out.emit(self.named.finish(out.stamp())?);
        Ok(())
    }
}

fn describe(name: String) -> Field {
    let level = name.strip_prefix("nr_").filter(|rest| !RUNNING_TOTALS.iter().any(|total| rest.starts_with(total)));
    let spec = match level {
        Some("kernel_stack" | "shadow_call_stack") => Spec::gauge("", "KiB", ""),
        Some("indirectly_reclaimable") => Spec::gauge("", "bytes", ""),
        Some(huge) if huge.ends_with("hugepages") || huge.ends_with("pmdmapped") => Spec::gauge("", "", ""),
        Some(_) => Spec::gauge("", "pages", ""),
        None if name == "workingset_nodes" => Spec::gauge("", "", ""),
        None => Spec::wrapping("", "", 64, ""),
    };
    let mut field = spec.field();
    field.name = name;
    field
}
