//! The `mem` spy: the use of memory and swap, from `/proc/meminfo`.

use cairn_proto::kind::{About, Problems};
use cairn_proto::{BatchBuilder, Field, Type};

use crate::procfs::named::Named;
use crate::procfs::{self, Flaw, Line, Root, RootOnly, Source, Spec};
use crate::{Outline, Sample, Spy, SpyError, SpyKind};

const fn size(label: &'static str, name: &'static str, note: &'static str) -> (&'static str, Spec) {
    (label, Spec::gauge(name, "bytes", note))
}

const ESTIMATE: &str = "True if the kernel gives no `MemAvailable`, as before Linux 3.14. `available` is then \
                        `free + buffers + cached + slab_reclaimable - shmem`.";

/// Each field with the kernel's label, which is empty if it is computed. [`derive`] relies on the first twelve.
const FIELDS: &[(&str, Spec)] = &[
    size("MemTotal", "total", "Usable memory."),
    size("", "used", "`total - available`, so cache that can be freed does not count."),
    size("MemAvailable", "available", "What new work could take without swapping."),
    ("", Spec::gauge("available_estimated", "", ESTIMATE).of(Type::Bool)),
    size("MemFree", "free", "Memory that holds nothing, not even cache."),
    size("Buffers", "buffers", "Cached blocks of devices."),
    size("Cached", "cached", "Cached files, `shmem` included."),
    size("Shmem", "shmem", "Shared memory and tmpfs files."),
    size("SReclaimable", "slab_reclaimable", "The part of `slab` that can be freed."),
    size("SwapTotal", "swap_total", "Swap space."),
    size("", "swap_used", "`swap_total - swap_free`."),
    size("SwapFree", "swap_free", "Swap space that is not in use."),
    size("SwapCached", "swap_cached", "Memory that also has a copy in swap."),
    size("Active", "active", "Memory used lately."),
    size("Inactive", "inactive", "Memory not used lately."),
    size("Active(anon)", "active_anon", "The part of `active` that no file backs."),
    size("Inactive(anon)", "inactive_anon", "The part of `inactive` that no file backs."),
    size("Active(file)", "active_file", "The part of `active` that files back."),
    size("Inactive(file)", "inactive_file", "The part of `inactive` that files back."),
    size("Unevictable", "unevictable", "Memory that cannot be paged out."),
    size("Mlocked", "mlocked", "Memory that programs have locked."),
    size("Zswap", "zswap", "Memory that holds compressed swap."),
    size("Zswapped", "zswapped", "The size of that data before compression."),
    size("Dirty", "dirty", "Cached data that is not yet written."),
    size("Writeback", "writeback", "Cached data that is being written."),
    size("AnonPages", "anon_pages", "Programs' memory that no file backs."),
    size("Mapped", "mapped", "Files mapped into programs."),
    size("KReclaimable", "kernel_reclaimable", "Kernel memory that can be freed, `slab_reclaimable` included."),
    size("Slab", "slab", "The kernel's small objects."),
    size("SUnreclaim", "slab_unreclaimable", "The part of `slab` that cannot be freed."),
    size("KernelStack", "kernel_stack", "Threads' kernel stacks."),
    size("ShadowCallStack", "shadow_call_stack", "The kernel's guarded copies of return addresses."),
    size("PageTables", "page_tables", "Page tables."),
    size("SecPageTables", "secondary_page_tables", "Page tables for virtual machines and IOMMUs."),
    size("NFS_Unstable", "nfs_unstable", "Data sent to an NFS server and not yet committed. Zero on recent kernels."),
    size("Bounce", "bounce", "Bounce buffers of block devices."),
    size("WritebackTmp", "writeback_tmp", "FUSE's write buffers."),
    size("CommitLimit", "commit_limit", "What may be allocated when overcommit is off."),
    size("Committed_AS", "committed", "What has been allocated, touched or not."),
    size("VmallocTotal", "vmalloc_total", "The kernel's vmalloc address space."),
    size("VmallocUsed", "vmalloc_used", "The part of that in use."),
    size("VmallocChunk", "vmalloc_chunk", "Its largest free block. Zero on recent kernels."),
    size("Percpu", "percpu", "The kernel's data for each CPU."),
    size("EarlyMemtestBad", "early_memtest_bad", "Memory that failed the test at boot."),
    size("HardwareCorrupted", "hardware_corrupted", "Memory taken out of use after errors."),
    size("AnonHugePages", "anon_huge_pages", "The part of `anon_pages` in transparent huge pages."),
    size("ShmemHugePages", "shmem_huge_pages", "The part of `shmem` in huge pages."),
    size("ShmemPmdMapped", "shmem_pmd_mapped", "The part of that which is mapped as huge pages."),
    size("FileHugePages", "file_huge_pages", "Cached files in huge pages."),
    size("FilePmdMapped", "file_pmd_mapped", "The part of that which is mapped as huge pages."),
    size("CmaTotal", "cma_total", "Memory set aside for contiguous allocations."),
    size("CmaFree", "cma_free", "The part of that which is free."),
    size("Unaccepted", "unaccepted", "Memory that a confidential guest has not yet accepted."),
    size("Balloon", "balloon", "Memory handed back to the hypervisor."),
    size("GPUActive", "gpu_active", "Host memory that GPU drivers use."),
    size("GPUReclaim", "gpu_reclaim", "Host memory that GPU drivers hold and can free."),
    (
        "HugePages_Total",
        Spec::gauge("huge_pages_total", "", "The number of huge pages in the pool of the default size."),
    ),
    ("HugePages_Free", Spec::gauge("huge_pages_free", "", "How many of those are not allocated.")),
    ("HugePages_Rsvd", Spec::gauge("huge_pages_reserved", "", "How many are promised and not yet allocated.")),
    ("HugePages_Surp", Spec::gauge("huge_pages_surplus", "", "How many are beyond the pool's set size.")),
    size("Hugepagesize", "huge_page_size", "The default size of a huge page."),
    size("Hugetlb", "hugetlb", "The pools of huge pages of all sizes."),
    size("DirectMap4k", "direct_map_4k", "Memory that the kernel maps in 4 KiB pages."),
    size("DirectMap64k", "direct_map_64k", "The same in 64 KiB pages."),
    size("DirectMap2M", "direct_map_2m", "The same in 2 MiB pages."),
    size("DirectMap1G", "direct_map_1g", "The same in 1 GiB pages."),
];
const TOTAL: usize = 0;
const SWAP_TOTAL: usize = 9;
const INFO: [Spec; 2] = [FIELDS[TOTAL].1, FIELDS[SWAP_TOTAL].1];

pub struct Mem {
    source: Source,
    named: Named,
    info: BatchBuilder,
    /// The values of the last capability record.
    described: [Option<u64>; 2],
}

impl SpyKind for Mem {
    type Config = RootOnly;
    const ABOUT: About = About {
        name: "mem",
        text: "The use of memory and swap. It reads `/proc/meminfo`. A line that this kernel lacks is null. A line \
               that is not listed here becomes a further field in snake case, which reaches sinks but cannot be \
               named in a graph file. `NAME.info` has `total` and `swap_total`, at the start and when they change.",
        keys: &[Root::KEY],
    };

    fn check(name: &str, config: &RootOnly) -> Result<Outline, Problems> {
        let fields: Vec<Spec> = FIELDS.iter().map(|&(_, spec)| spec).collect();
        Ok(procfs::outline(name, &config.root, &fields, &INFO)?)
    }

    fn build(name: &str, config: &RootOnly) -> Result<Box<dyn Spy>, SpyError> {
        Ok(Box::new(Mem {
            source: Source::new(&config.root, "meminfo"),
            named: Named::new(name, FIELDS.iter().copied())?,
            info: BatchBuilder::new(procfs::info_schema(name, &INFO)?),
            described: [None; 2],
        }))
    }
}

impl Spy for Mem {
    fn sample(&mut self, out: &mut Sample) -> Result<(), SpyError> {
        let text = self.source.read()?;
        text.each_line(out, |line, _| {
            let (label, value, unit) = parse(line)?;
            self.named.set(&line, label, value, |name| Field::gauge(name, Type::U64).unit(unit))
        });
        let values = &mut self.named.values;
        if values.iter().all(Option::is_none) {
            return Err(text.lacks("line"));
        }
        derive(values);
        let totals = [values[TOTAL], values[SWAP_TOTAL]];
        if std::mem::replace(&mut self.described, totals) != totals {
            self.info.row(out.stamp()).push(totals[0]).push(totals[1]);
            out.info.push(self.info.finish());
        }
        out.emit(self.named.finish(out.stamp())?);
        Ok(())
    }
}

/// Reads a line like `MemFree: 100 kB` as a label, a value and its unit. The kernel's kB is 1024 bytes.
fn parse(mut line: Line<'_>) -> Result<(&[u8], u64, &'static str), Flaw> {
    let (label, word) = (line.label()?, line.word());
    let (factor, unit) = match line.word() {
        b"kB" => (1024, "bytes"),
        b"" if label.starts_with(b"HugePages_") || FIELDS.iter().all(|(known, _)| known.as_bytes() != label) => (1, ""),
        other => return Err(line.wrong(&format!("the unit of {}", procfs::to_text(label)), other, "kB")),
    };
    let value = procfs::number(word).and_then(|value| value.checked_mul(factor));
    Ok((label, value.ok_or_else(|| line.wrong(&procfs::to_text(label), word, "a whole number in range"))?, unit))
}

/// Fills in the computed fields.
fn derive(values: &mut [Option<u64>]) {
    let [total, used, available, estimated, free, buffers, cached, shmem, slab, swap_total, swap_used, swap_free, ..] =
        values
    else {
        return;
    };
    let less = |whole: Option<u64>, part: Option<u64>| Some(whole?.saturating_sub(part?));
    let estimate = || {
        let files = less(*cached, shmem.or(Some(0)))?;
        let sum = [(*free)?, buffers.unwrap_or(0), files, slab.unwrap_or(0)].into_iter().fold(0, u64::saturating_add);
        Some(sum.min((*total)?))
    };
    let given = *available;
    *available = given.or_else(estimate);
    *estimated = available.map(|_| given.is_none().into());
    *used = less(*total, *available);
    *swap_used = less(*swap_total, *swap_free);
}
