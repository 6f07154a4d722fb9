//! A node: the real reconciler in a loop like the agent's, and its launcher.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use highwater_agent::protocol::Command;
use highwater_agent::reconcile::{Identity, Reconciler};
use highwater_common::api::NodeSpec;
use highwater_common::ids::NodeName;
use highwater_common::link::{Fetch, FetchId, Orders, Report, Stamp};
use highwater_common::units::{Bytes, Time};
use uuid::Uuid;

use super::audit::Audit;
use super::clock::{Clock, Event};
use super::launcher::Launcher;
use crate::folders;
use crate::generate::one_in;

const MOST_EXCHANGES: usize = 3;
/// Above the longest that the coordinator holds back an answer.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(4500);

/// One request of an agent.
#[derive(Clone)]
pub struct Exchange {
    pub machine: usize,
    pub stamp: Stamp,
    /// The agent still waits for its answer.
    pub is_open: Rc<Cell<bool>>,
}

pub struct Machine {
    pub spec: NodeSpec,
    pub launcher: Launcher,
    pub cut_off_until: Time,
    index: usize,
    /// `None` while the agent is down.
    reconciler: Option<Reconciler>,
    /// It changes when the machine loses its state directory.
    agent: Uuid,
    starts: u32,
    fetches: BTreeMap<FetchId, Fetch>,
    exchanges: Vec<Exchange>,
    commands: VecDeque<Command>,
    /// Until then the agent is down, or waits after a failed exchange.
    idle_until: Time,
}

impl Machine {
    pub fn new(index: usize, spec: NodeSpec, clock: &mut Clock) -> Self {
        let (exchanges, commands, cut_off_until) = Default::default();
        let launcher = Launcher::new(index, spec.memory_bytes, clock);
        let idle_until = clock.soon(3000, Event::Agent(index));
        Self {
            spec,
            launcher,
            cut_off_until,
            index,
            reconciler: None,
            agent: Uuid::nil(),
            starts: 0,
            fetches: BTreeMap::new(),
            exchanges,
            commands,
            idle_until,
        }
    }

    /// Follows every event on this machine. Gives the report to send, if one is due.
    pub fn act(&mut self, clock: &mut Clock) -> Option<(Exchange, Report)> {
        if self.reconciler.is_some() && !(self.commands.is_empty() && self.launcher.outbox.is_empty()) {
            let longest = if one_in(&mut clock.rng, 8) { 500 } else { 3 };
            clock.soon(longest, Event::Socket(self.index));
        }
        if clock.now < self.idle_until {
            return None;
        }
        let reconciler = self.reconciler.get_or_insert_with(|| {
            self.starts += 1;
            let NodeSpec { name: node, cpus, resources, .. } = self.spec.clone();
            let identity = Identity { node, agent: self.agent, epoch: self.starts, cpus, resources };
            Reconciler::new(identity, self.launcher.connect(clock.now))
        });
        self.exchanges.retain(|exchange| exchange.is_open.get());
        if !self.exchanges.is_empty() && (!reconciler.has_news() || self.exchanges.len() == MOST_EXCHANGES) {
            return None;
        }
        let mut report = reconciler.report();
        report.data.offer = Some(folders::offer(&self.spec.name));
        let exchange =
            Exchange { machine: self.index, stamp: report.stamp, is_open: Rc::new(Cell::new(true)) };
        self.exchanges.push(exchange.clone());
        clock.at(clock.now + ANSWER_TIMEOUT, Event::Failure(exchange.clone()));
        Some((exchange, report))
    }

    /// Repeated and overdue answers are taken too, which is more than HTTP would deliver.
    pub fn on_orders(&mut self, exchange: &Exchange, orders: Orders, clock: &mut Clock, audit: &mut Audit) {
        exchange.is_open.set(false);
        let Some(reconciler) = self.reconciler.as_mut().filter(|_| exchange.stamp.epoch == self.starts)
        else {
            return;
        };
        let work = reconciler.on_orders(exchange.stamp, orders);
        self.commands.extend(work.commands);
        let answers = work.probes.iter().map(|probe| {
            let answer = crate::rig::answer(probe, &[("big", Bytes::mib(64))].into());
            audit.folders.answer(&self.spec.name, probe, answer)
        });
        reconciler.on_probed(answers.collect());
        self.fetches.retain(|id, _| !work.fetches.cancel.contains(id));
        for fetch in work.fetches.start {
            let longest = [5, 100, 3000][clock.rng.usize(..3)];
            clock.soon(longest, Event::Fetched(self.index, fetch.id));
            self.fetches.insert(fetch.id, fetch);
        }
    }

    /// Whether other nodes can fetch from it.
    pub fn can_be_reached(&self, now: Time) -> bool {
        self.reconciler.is_some() && self.cut_off_until <= now
    }

    pub fn end_fetch(&mut self, id: FetchId, reachable: &[NodeName], audit: &mut Audit) {
        let (Some(reconciler), Some(fetch)) = (&mut self.reconciler, self.fetches.remove(&id)) else {
            return;
        };
        let own = &self.spec.name;
        let fetched =
            audit.folders.fetch(own, &fetch, |peer| reachable.contains(own) && reachable.contains(peer));
        audit.note(match &fetched.failure {
            None => "fetched",
            Some(failure) if failure.bad_copies.is_empty() => "fetch failed",
            Some(_) => "bad copy",
        });
        reconciler.on_fetched(fetched);
    }

    /// Call it while the agent is down. The agent comes back as a stranger under the same name.
    pub fn lose_state(&mut self, clock: &mut Clock, audit: &mut Audit) {
        self.agent = Uuid::from_u128(clock.rng.u128(..));
        audit.folders.wipe(&self.spec.name);
    }

    pub fn on_failure(&mut self, exchange: &Exchange, clock: &mut Clock) {
        if let Some(reconciler) = self.reconciler.as_mut().filter(|_| exchange.is_open.replace(false)) {
            reconciler.on_failure();
            self.idle_until = clock.soon(800, Event::Agent(self.index));
        }
    }

    pub fn on_socket(&mut self, clock: &mut Clock, audit: &mut Audit) {
        let Some(reconciler) = &mut self.reconciler else { return };
        self.launcher.outbox.pop_front().into_iter().for_each(|event| reconciler.on_event(event));
        self.commands.pop_front().into_iter().for_each(|command| self.launcher.obey(command, clock, audit));
    }

    pub fn crash_agent(&mut self, until: Time, clock: &mut Clock) {
        self.exchanges.drain(..).for_each(|exchange| exchange.is_open.set(false));
        self.commands.clear();
        self.fetches.clear();
        (self.reconciler, self.idle_until) = (None, until);
        clock.at(until, Event::Agent(self.index));
    }

    /// Its processes go with it: the next launcher sweeps them before it offers their memory.
    pub fn kill_launcher(&mut self, clock: &mut Clock) {
        self.commands.clear();
        self.launcher = Launcher::new(self.index, self.spec.memory_bytes, clock);
        self.reconciler.iter_mut().for_each(|it| it.on_launcher(self.launcher.connect(clock.now)));
    }

    /// Ends every attempt, as an agent that is asked to stop does. Gives its last report.
    pub fn leave(&mut self, clock: &mut Clock, audit: &mut Audit) -> Option<(Exchange, Report)> {
        let reconciler = self.reconciler.as_mut()?;
        self.commands.drain(..).chain([Command::Leave]).for_each(|it| self.launcher.obey(it, clock, audit));
        self.launcher.outbox.drain(..).for_each(|event| reconciler.on_event(event));
        let report = reconciler.last_report();
        Some((Exchange { machine: self.index, stamp: report.stamp, is_open: Rc::default() }, report))
    }
}
