//! Subscriptions. Records are chosen where their stream is, so that unwanted ones never cross the network.

use std::collections::VecDeque;

use cairn_proto::{Batch, Role, Schema, wire};

use super::Effect;
use super::env::Me;
use crate::expr::{Condition, Expr, PerSchema};
use crate::graph::HostSet;

struct Tap {
    id: u64,
    stream: String,
    hosts: Option<HostSet>,
    condition: Option<Condition>,
    carried: String,
    fields: Vec<String>,
    narrow: PerSchema<Option<Schema>>,
}

impl Tap {
    /// The ranger has checked it, so it fails only if the ranger is of a newer version.
    fn new(tap: &wire::Tap) -> Option<Tap> {
        let hosts = if tap.hosts.is_empty() { None } else { Some(HostSet::parse_listed(&tap.hosts).ok()?) };
        let condition = if tap.condition.is_empty() { None } else { Some(Expr::parse(&tap.condition).ok()?) };
        let wire::Tap { id, stream, carried, fields, .. } = tap.clone();
        let (condition, narrow) = (condition.map(Condition::new), PerSchema::default());
        Some(Tap { id, stream, hosts, condition, carried, fields, narrow })
    }

    fn offer(&mut self, batch: &Batch, me: &Me, effects: &mut VecDeque<Effect>) {
        if !self.carried.is_empty() && batch.schema().name() != self.carried {
            return;
        }
        let mut rows: Vec<u32> = match &mut self.condition {
            Some(condition) => condition.select(batch).into(),
            None => (0..batch.len() as u32).collect(),
        };
        if let Some(hosts) = &self.hosts {
            let wanted = |host: &str| if host == &*me.name { me.is_in(hosts) } else { hosts.contains(host) };
            rows.retain(|&row| wanted(batch.record(row as usize).host()));
        }
        if rows.is_empty() {
            return;
        }
        let narrow = self.narrow.get(batch.schema(), |schema| {
            let kept = schema.fields().iter().filter(|it| it.role == Role::Key || self.fields.contains(&it.name));
            Schema::new(schema.name(), kept.cloned()).ok().filter(|_| !self.fields.is_empty())
        });
        let chosen = narrow.as_ref().map_or_else(|| batch.take(&rows), |schema| batch.narrowed(schema).take(&rows));
        effects.push_back(Effect::Tapped(self.id, chosen));
    }
}

#[derive(Default)]
pub(super) struct Taps(Vec<Tap>);

impl Taps {
    /// Replaces the subscriptions. A new one starts with the records that `held` gives for its stream.
    pub fn set<'a>(
        &mut self,
        taps: &[wire::Tap],
        held: impl Fn(&str) -> &'a [Batch],
        me: &Me,
        effects: &mut VecDeque<Effect>,
    ) {
        self.0.retain(|old| taps.iter().any(|tap| tap.id == old.id));
        for tap in taps {
            if let Some(mut tap) = Tap::new(tap).filter(|tap| self.0.iter().all(|old| old.id != tap.id)) {
                held(&tap.stream).iter().for_each(|batch| tap.offer(batch, me, effects));
                self.0.push(tap);
            }
        }
    }

    #[inline]
    pub fn observe(&mut self, stream: &str, batch: &Batch, me: &Me, effects: &mut VecDeque<Effect>) {
        self.0.iter_mut().filter(|tap| tap.stream == stream).for_each(|tap| tap.offer(batch, me, effects));
    }
}
