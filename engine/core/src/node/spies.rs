//! When each spy is read, and what state it is in.

use std::sync::Arc;
use std::time::Duration;

use cairn_proto::units::Span;
use cairn_proto::wire::{self, spy_report::State};
use cairn_proto::{Batch, Mono, Now, Time, column};
use cairn_spies::{Pace, Sample, SpyError};

use super::builtin::Own;
use super::env::{Env, Post};
use super::switches::Setting;
use super::{Effect, Level, Plan, Read, SpyId};
use crate::graph::{Fingerprint, SpyDef};

/// A read has stalled when it takes longer than this and than the spy's interval.
const STALL: Duration = Duration::from_secs(2);
/// A spy whose first tick is further off than this is read at once.
const FIRST_SAMPLE: Duration = Duration::from_secs(1);
/// How long after an error a spy with no ticks is tried again, and any spy whose source the host lacks.
const RETRY: Duration = Duration::from_secs(1);
const RETRY_UNSUPPORTED: Duration = Duration::from_secs(10);
/// How long the records of a live spy may take from its thread to the node, before they count as late.
const HANDOVER: Duration = Duration::from_millis(100);
/// Capability records are sent again this often, or a store that forgets old records would have none.
const INFO_AGAIN: Duration = Duration::from_secs(24 * 3600);
/// How many complaints about its input a spy may log in a minute. The rest are only counted.
const COMPLAINTS: u32 = 20;

/// Whether a spy is held back when a spool is full, so that none of its records is dropped.
pub(super) fn waits_for_room(def: &SpyDef) -> bool {
    def.blueprint.outline.pace == Pace::Stream || def.every.is_zero()
}

/// Gives records the present time.
pub(super) fn restamp(batch: Batch, now: Now) -> Batch {
    let (schema, mut parts) = (batch.schema().clone(), batch.into_parts());
    for row in 0..parts.rows {
        parts.set(column::TIME, row, Some(now.wall.0.cast_unsigned()));
        parts.set(column::CLOCK, row, Some(now.mono.0));
    }
    Batch::from_parts(schema, parts)
}

/// One spy of the node's plan that is placed on this host.
pub(super) struct Runner {
    pub id: SpyId,
    pub fingerprint: Fingerprint,
    plan: Arc<Plan>,
    pub index: usize,
    pub own: Option<Own>,
    setting: Setting,
    /// Whether it was told to go faster than the host allows.
    held_back: bool,
    /// The next tick, on both clocks.
    next: Option<(Time, Mono)>,
    /// The last tick, and the interval then.
    last: Option<(Time, Duration)>,
    /// The read in flight, and when it began.
    reading: Option<(Time, Mono)>,
    not_before: Mono,
    /// What it is when it is switched on.
    state: State,
    complaints: (Mono, u32),
    /// Its last capability records, for readers that come later.
    pub info: Vec<Batch>,
    info_due: Mono,
    counts: wire::SpyReport,
}

impl Runner {
    pub fn new(plan: &Arc<Plan>, index: usize, env: &mut Env) -> Runner {
        let def = &plan.graph.spies[index];
        Runner {
            id: SpyId(env.next_id()),
            fingerprint: def.fingerprint,
            plan: plan.clone(),
            index,
            own: Own::of(def),
            setting: Setting::default(),
            held_back: false,
            next: None,
            last: None,
            reading: None,
            not_before: Mono(0),
            state: State::Running,
            complaints: (Mono(0), 0),
            info: Vec::new(),
            info_due: Mono(0),
            counts: wire::SpyReport { name: def.name.clone(), kind: def.kind.into(), ..Default::default() },
        }
    }

    pub fn def(&self) -> &SpyDef {
        &self.plan.graph.spies[self.index]
    }

    pub fn replan(&mut self, plan: &Arc<Plan>, index: usize) {
        (self.plan, self.index) = (plan.clone(), index);
    }

    pub fn pace(&self) -> Pace {
        self.def().blueprint.outline.pace
    }

    fn is_stream(&self) -> bool {
        self.pace() == Pace::Stream
    }

    pub fn is_on(&self) -> bool {
        self.setting.every.is_some() && self.state != State::Ended
    }

    /// Its interval, if it is read on ticks.
    fn ticks(&self) -> Option<Duration> {
        let ticks = self.is_on() && self.pace().has_ticks() && !self.own.is_some_and(Own::is_event);
        self.setting.every.filter(|every| ticks && !every.is_zero())
    }

    /// Its interval, if it keeps to that itself.
    fn own_interval(&self) -> Option<Duration> {
        self.setting.every.filter(|_| self.def().blueprint.outline.is_paced)
    }

    pub fn set(&mut self, mut setting: Setting, env: &mut Env) {
        self.held_back = setting.every.is_some_and(|every| every < env.min_interval);
        setting.every = setting.every.map(|every| every.max(env.min_interval));
        let before = std::mem::replace(&mut self.setting, setting).every;
        if before == self.setting.every {
            return;
        }
        self.align(env.now);
        if before.is_some() && self.own_interval().is_some() {
            env.effects.push_back(Effect::Nudge);
        }
        if before.is_none() && self.next.is_some_and(|(_, due)| due > env.now.mono + FIRST_SAMPLE) {
            self.next = Some((env.now.wall, env.now.mono));
        }
        // One that has a place in its input keeps it, or it would repeat records.
        if self.setting.every.is_none() && !self.is_stream() && self.def().kind != "sequence" {
            env.effects.push_back(Effect::DropSpy(self.id));
            (self.id, self.last, self.reading) = (SpyId(env.next_id()), None, None);
            (self.state, self.not_before) = (State::Running, Mono(0));
            self.counts.why.clear();
        }
    }

    /// Aims at the next tick of the wall clock. Ticks that were missed are not made up for.
    fn align(&mut self, now: Now) {
        self.aim(now.wall, now);
    }

    /// A step is often seen only on waking for a tick. That tick is still read, with the clock's new time.
    pub fn clock_stepped(&mut self, now: Now) {
        match &mut self.next {
            Some((tick, due)) if *due <= now.mono => *tick = now.wall,
            _ => self.align(now),
        }
    }

    fn aim(&mut self, after: Time, now: Now) {
        self.next = self.ticks().map(|every| after.floor(every) + every).map(|tick| (tick, now.mono_at(tick)));
    }

    /// The read to make now, if a tick has come.
    pub fn tick(&mut self, has_room: impl FnOnce() -> bool, env: &mut Env) -> Option<Read> {
        let now = env.now;
        if self.stalls_at().is_some_and(|due| due <= now.mono) {
            let (name, since) = (self.counts.name.clone(), self.reading.map_or(now.wall, |read| read.0));
            (self.state, self.counts.why) = (State::Stalled, format!("the read for {since} has not returned"));
            env.event(Level::Warning, "spy stalled", &name, format!("spy `{name}` has stalled: {}", self.counts.why));
        }
        let (every, (tick, _)) = self.ticks().zip(self.next.filter(|(_, due)| *due <= now.mono))?;
        let time = tick.max(now.wall.floor(every));
        self.aim(time, now);
        if self.reading.is_some() || now.mono < self.not_before || waits_for_room(self.def()) && !has_room() {
            return None;
        }
        // Each sample stands for the time since the one before, so a change of pace counts no moment twice.
        let since_last = self.last.replace((time, every)).map(|(last, then)| time.since(last).min(every.max(then)));
        Some(self.read(time, Some(since_last.filter(|since| !since.is_zero()).unwrap_or(every)), now))
    }

    /// Whether it is read as fast as the graph takes its records, and is ready for the next read.
    pub fn is_eager(&self) -> bool {
        self.is_on()
            && self.next.is_none()
            && self.own.is_none()
            && self.reading.is_none()
            && self.pace() != Pace::Pushed
    }

    pub fn read_eagerly(&mut self, now: Now) -> Option<Read> {
        (self.not_before <= now.mono).then(|| self.read(now.wall, self.own_interval(), now))
    }

    /// The way in for one record of an application, if it is switched on.
    pub fn opening(&self, now: Now) -> Option<Read> {
        let (plan, index) = (self.plan.clone(), self.index);
        self.is_on().then_some(Read { spy: self.id, time: now.wall, interval: None, plan, index })
    }

    fn read(&mut self, time: Time, interval: Option<Duration>, now: Now) -> Read {
        self.reading = Some((time, now.mono));
        Read { spy: self.id, time, interval, plan: self.plan.clone(), index: self.index }
    }

    fn stalls_at(&self) -> Option<Mono> {
        let (_, since) = self.reading.filter(|_| self.state != State::Stalled && self.pace().has_ticks())?;
        Some(since + self.setting.every.unwrap_or_default().max(STALL))
    }

    /// Accounts for a read. What a stalled read brings back gets the present time.
    pub fn sampled(&mut self, sample: &mut Sample, error: Option<SpyError>, cpu: Duration, env: &mut Env) {
        let (now, name) = (env.now, self.counts.name.clone());
        if self.state == State::Stalled && !self.def().blueprint.outline.other_hosts {
            sample.batches = sample.batches.drain(..).map(|batch| restamp(batch, now)).collect();
            sample.more = sample.more.drain(..).map(|(at, batch)| (at, restamp(batch, now))).collect();
        }
        self.reading = None;
        self.counts.samples += 1;
        let batches = sample.batches.iter().chain(sample.more.iter().map(|(_, batch)| batch));
        self.counts.records += batches.map(|batch| batch.len() as u64).sum::<u64>();
        self.counts.rejected += sample.rejected;
        self.counts.cpu += cpu.as_nanos() as u64;
        if !sample.info.is_empty() {
            self.info.clone_from(&sample.info);
            self.info_due = now.mono + INFO_AGAIN;
        } else if self.info_due <= now.mono && error.is_none() {
            sample.info = self.info.iter().map(|batch| restamp(batch.clone(), now)).collect();
            self.info_due = now.mono + INFO_AGAIN;
        }
        let state = match &error {
            Some(SpyError::Unsupported(_)) => State::Unsupported,
            Some(_) => State::Failed,
            None => State::Running,
        };
        let before = std::mem::replace(&mut self.state, state);
        if let Some(error) = error {
            let pause = if state == State::Unsupported { RETRY_UNSUPPORTED } else { RETRY };
            self.not_before = if state == State::Failed && self.next.is_some() { now.mono } else { now.mono + pause };
            let is_news = std::mem::replace(&mut self.counts.why, error.to_string()) != self.counts.why;
            match state {
                _ if state == before && !(state == State::Failed && is_news && self.may_complain(now.mono)) => {}
                State::Failed => {
                    env.event(Level::Warning, "spy failed", &name, format!("spy `{name}` failed: {error}"))
                }
                _ => env.log(Level::Info, format!("spy `{name}` has nothing to read here: {error}")),
            }
        } else if before != State::Running {
            self.counts.why.clear();
            env.event(Level::Info, "spy recovered", &name, format!("spy `{name}` works again"));
        } else if sample.complaints.is_empty() && self.next.is_some() {
            self.counts.why.clear();
        }
        sample.complaints.drain(..).for_each(|complaint| self.complain(complaint, env));
        if sample.ended {
            (self.state, self.next) = (if state == State::Running { State::Ended } else { state }, None);
            self.not_before = Mono(u64::MAX);
            env.effects.push_back(Effect::DropSpy(self.id));
            if self.counts.rejected > 0 {
                let count = self.counts.rejected;
                env.log(Level::Warning, format!("spy `{name}` has ended; it could not read {count} of its lines"));
            }
        }
    }

    fn may_complain(&mut self, now: Mono) -> bool {
        let (until, count) = &mut self.complaints;
        if *until <= now {
            (*until, *count) = (now + Duration::from_secs(60), 0);
        }
        *count = count.saturating_add(1);
        *count <= COMPLAINTS
    }

    fn complain(&mut self, complaint: String, env: &mut Env) {
        if complaint != self.counts.why && self.may_complain(env.now.mono) {
            env.log(Level::Warning, format!("spy `{}`: {complaint}", self.counts.name));
        }
        if self.state == State::Running {
            self.counts.why = complaint;
        }
    }

    /// Counts records that needed no read.
    pub fn count(&mut self, records: usize) {
        self.counts.records += records as u64;
    }

    /// Whether it has had its say. `cairn run` does not wait for a file that cannot be read.
    pub fn is_over(&self, post: Post) -> bool {
        self.state == State::Ended || post == Post::Solo && self.is_stream() && self.state != State::Running
    }

    /// No record of this spy from before this time is still to come.
    pub fn progress(&self, now: Time) -> Time {
        match self.state {
            State::Ended => Time::MAX,
            // Its input says when its records are from.
            _ if self.is_stream() => Time::MIN,
            _ if self.pace() == Pace::Live => now - HANDOVER,
            State::Stalled => now,
            _ => [self.reading, self.next].into_iter().flatten().map(|(time, _)| time).fold(now, Time::min),
        }
    }

    pub fn deadline(&self, now: Mono) -> Option<Mono> {
        let retry = Some(self.not_before).filter(|&due| self.is_eager() && now < due && due != Mono(u64::MAX));
        [self.next.map(|(_, due)| due), self.stalls_at(), retry].into_iter().flatten().min()
    }

    pub fn report(&self, now: Mono) -> wire::SpyReport {
        let nanos = |span: Duration| span.as_nanos() as u64;
        let mut report = wire::SpyReport {
            state: if self.setting.every.is_some() { self.state } else { State::Off }.into(),
            every: self.ticks().or(self.own_interval()).map(nanos),
            set_by: self.setting.set_by.clone(),
            remaining: self.setting.until.map(|until| nanos(until.since(now))),
            ..self.counts.clone()
        };
        if report.why.is_empty() && self.held_back && self.ticks().is_some() {
            report.why = format!(
                "this host's --min-interval allows no interval below {}",
                Span(self.ticks().unwrap_or_default())
            );
        }
        report
    }
}
