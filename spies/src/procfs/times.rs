//! The CPU lines of `/proc/stat`, and the arithmetic that keeps their counters from falling.

use std::sync::LazyLock;

use cairn_proto::Row;

use super::{Flaw, Line, Spec};

/// `busy`, `total`, and then the kernel's columns in its order.
pub const FIELDS: [Spec; 12] = [
    Spec::counter("busy", "ms", "Time not idle: `user + nice + system + irq + softirq + steal`."),
    Spec::counter("total", "ms", "All time: `busy + idle + iowait`. After `rate`, use is `100 * busy / total`."),
    Spec::counter("user", "ms", "Time in user code. It includes `guest`."),
    Spec::counter("nice", "ms", "Time in user code at a lowered priority. It includes `guest_nice`."),
    Spec::counter("system", "ms", "Time in the kernel."),
    Spec::counter("idle", "ms", "Time with nothing to do."),
    Spec::counter("iowait", "ms", "Idle time while a task waited for I/O. The kernel tells it from `idle` loosely."),
    Spec::counter("irq", "ms", "Time serving hardware interrupts."),
    Spec::counter("softirq", "ms", "Time serving software interrupts."),
    Spec::counter("steal", "ms", "Time that the hypervisor gave to other machines."),
    Spec::counter("guest", "ms", "Time running virtual machines."),
    Spec::counter("guest_nice", "ms", "Time running virtual machines at a lowered priority."),
];

const COLUMNS: usize = 10;
const IDLE: usize = 3;
const IOWAIT: usize = 4;
/// The columns that add up to `busy`. The guest columns are already part of the first two.
const BUSY: [usize; 6] = [0, 1, 2, 5, 6, 7];
/// The longest step back that is the kernel's imprecision rather than a restart.
const JITTER_MS: u64 = 3000;

/// Converts the kernel's clock ticks. Every common architecture has 100 a second.
pub fn to_ms(ticks: u64) -> u64 {
    static PER_SECOND: LazyLock<u64> = LazyLock::new(|| rustix::param::clock_ticks_per_second().max(1));
    ticks.saturating_mul(1000) / *PER_SECOND
}

/// The number in a label such as `cpu12`.
pub fn cpu_number(label: &[u8]) -> Option<u64> {
    super::number(label.strip_prefix(b"cpu")?)
}

/// One CPU line, in milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    ms: [u64; COLUMNS],
    /// How many columns this kernel has. The rest are zero here and null in the record.
    present: usize,
}

impl Times {
    /// Reads what follows the label.
    pub fn parse(line: &mut Line<'_>) -> Result<Times, Flaw> {
        let mut times = Times::default();
        for (ms, spec) in times.ms.iter_mut().zip(&FIELDS[2..]) {
            if times.present > IDLE && line.rest.is_empty() {
                break;
            }
            *ms = to_ms(line.number(spec.name)?);
            times.present += 1;
        }
        Ok(times)
    }

    fn busy(&self) -> u64 {
        BUSY.iter().fold(0, |sum, &at| sum.saturating_add(self.ms[at]))
    }

    /// The kernel moves time between these two columns after the fact, so only their sum can be trusted.
    fn resting(&self) -> u64 {
        self.ms[IDLE].saturating_add(self.ms[IOWAIT])
    }

    fn total(&self) -> u64 {
        self.busy().saturating_add(self.resting())
    }

    /// These times with no column below the one `before`, unless the source has started again.
    pub fn held_above(self, before: &Times) -> Times {
        let plunged = |now: u64, before: u64| before.saturating_sub(now) > JITTER_MS;
        let restarted = self.total() < before.total() / 2
            || plunged(self.resting(), before.resting())
            || BUSY.iter().any(|&at| plunged(self.ms[at], before.ms[at]));
        if restarted {
            return self;
        }
        let mut ms: [u64; COLUMNS] = std::array::from_fn(|at| self.ms[at].max(before.ms[at]));
        let rested = self.resting().saturating_sub(before.resting());
        let waited = (ms[IOWAIT] - before.ms[IOWAIT]).min(rested);
        ms[IOWAIT] = before.ms[IOWAIT] + waited;
        ms[IDLE] = before.ms[IDLE].saturating_add(rested - waited);
        Times { ms, ..self }
    }

    /// Adds the values of [`FIELDS`].
    pub fn write(&self, row: &mut Row<'_>) {
        row.push_all([Some(self.busy()), Some(self.total())]);
        row.push_all(self.ms.iter().enumerate().map(|(at, &ms)| (at < self.present).then_some(ms)));
    }
}
