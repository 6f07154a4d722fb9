//! Events about nodes: their reports and orders, drains, and their loss.

use highwater_common::api::NodeState;
use highwater_common::attempt::Outcome;
use highwater_common::ids::{AttemptId, NodeName, RunId};
use highwater_common::link::{AttemptResult, Cap, End, Ended, Orders, REVISION, Report, Stamp, Usage};
use highwater_common::units::{Bytes, Time};

use super::Scheduler;
use crate::amount::Amount;
use crate::cluster::{Delivery, NameTaken, NodeAttempt, NodeIndex, Supply, UnknownNode};
use crate::demand::{self, Want};
use crate::orders::{add_datasets, orders_for};
use crate::outbox::Batch;
use crate::records::NodeRecord;
use crate::timeline::Owner;

const OUTDATED: &str = "This node gets no new task, as it runs an older Highwater. Upgrade and reload its agent. \
                        It takes work again once its running tasks have ended.";

impl Scheduler {
    /// Takes in a node from the store. Nothing starts until it has reported or its lease has run out.
    pub fn restore_node(&mut self, now: Time, record: NodeRecord) {
        self.cluster.restore_node(now, record, &mut self.outbox);
    }

    /// A node's first report after the coordinator's restart must have all its unacknowledged results.
    pub fn on_report(&mut self, now: Time, mut report: Report) -> Result<(), NameTaken> {
        self.driving.now = now;
        if report.revision < REVISION {
            report.paused = true;
            report.offer.notice = Some(OUTDATED.into());
        }
        let index = self.cluster.identify(&report)?;
        let node = &self.cluster[index];
        // A report can be overtaken by a later one. Its results still count, but the rest of it is out of date.
        let is_latest = report.stamp > node.stamp;
        let has_new_launcher = is_latest && report.launcher != node.record.launcher;
        // Once a node has been given up, its tasks' parents may have run again, so its attempts cannot be adopted.
        let was_awaited = node.state == NodeState::Awaited;
        if has_new_launcher && !node.attempts.is_empty() {
            self.cluster.note_loss(now, index, "was restarted", &mut self.outbox);
        }
        if has_new_launcher && was_awaited {
            self.warn_of_unrecorded_starts(index);
        }
        if is_latest {
            self.cluster.renew_lease(now, index, &report, &mut self.outbox);
            let holdings = std::mem::take(&mut report.data.datasets);
            self.datasets.on_report(index, holdings, &mut self.cluster, &mut self.outbox);
        }
        let declined = self.on_ends(index, report.ended, was_awaited);
        for mut answer in self.cluster.close_probes(index, report.probed, &mut self.outbox) {
            if let Some(failure) = &answer.failure {
                self.on_fetch_failed(index, answer.run, answer.task, failure);
            } else if self.complete_probe(&mut answer)
                && let Some(run) = self.runs.get_mut(answer.run)
            {
                run.on_probed(answer);
            }
        }
        for fetched in &report.data.fetched {
            self.on_fetched(index, fetched);
        }
        if !is_latest {
            return Ok(());
        }
        report.data.fetching.retain(|fetch| fetch.epoch == self.driving.epoch);
        self.cluster.note_data_report(index, &report.data);
        if has_new_launcher {
            self.lose_work(index, &report.running, "its node's agent was restarted without it");
        }
        if was_awaited {
            for usage in &report.running {
                self.adopt(index, usage.attempt, usage.reserved, usage.age);
            }
        }
        let is_all_claimed = self.on_usage(index, &report.running);
        let has_declined_what_fits =
            declined.iter().any(|amount| amount.fits_in(&self.cluster[index].timeline.free_just_now()));
        self.cluster.set_holding_off(index, report.paused || has_declined_what_fits || !is_all_claimed);
        self.cluster.check_health(now, index, &mut self.outbox);
        self.cluster.evacuate(now, index, &mut self.outbox);
        if report.leaving {
            // A node's last report is complete, so an attempt that was ordered and is not in it never started.
            for attempt in self.attempts_on(index, |attempt| attempt.delivery == Delivery::Unconfirmed) {
                self.take_back(index, attempt, None);
            }
            self.take_down(index, "its node's agent was stopped");
        }
        Ok(())
    }

    /// Takes in the attempts that a node reports as ended. Returns what the declined ones needed to start.
    fn on_ends(&mut self, index: NodeIndex, mut ends: Vec<Ended>, may_adopt: bool) -> Vec<Amount> {
        let mut declined = Vec::new();
        // In the order of their starts, each attempt comes after the results that allowed it to start.
        ends.sort_by_key(|ended| (ended.attempt.epoch, ended.attempt.serial));
        for Ended { attempt, end } in ends {
            match end {
                End::Declined => declined.extend(self.take_back(index, attempt, Some(index))),
                End::Ran(result) => {
                    if may_adopt {
                        self.adopt(index, attempt, result.reserved, result.duration);
                    }
                    self.on_result(index, attempt, *result);
                }
            }
        }
        declined
    }

    /// Takes in what a node's attempts use. Returns false if some have grown by more than could be claimed yet.
    fn on_usage(&mut self, index: NodeIndex, running: &[Usage]) -> bool {
        self.cluster.note_usage(
            self.driving.now,
            index,
            running,
            &mut self.outbox,
            |attempt, before, used| {
                let queue = &mut self.queue[attempt.run];
                queue.used = queue.used - before + used;
                if let Some(cold_start) =
                    queue.running().get(&attempt.task).and_then(|running| running.cold_start)
                {
                    self.kinds.cold_starts.on_memory_seen(cold_start, used);
                }
            },
        );
        let mut is_all_claimed = self.follow_forecasts(index, running);
        for usage in running {
            if let Some((owner, delay)) = self.cluster.note_pauses(index, usage) {
                self.queue[usage.attempt.run].postpone_claim(owner, delay);
            }
            is_all_claimed &= self.claim_growth(index, usage);
        }
        is_all_claimed
    }

    /// Takes in what the node guarantees to its attempts that have a forecast. Returns false if some of that has gone
    /// to a start which the agent will decline.
    fn follow_forecasts(&mut self, index: NodeIndex, running: &[Usage]) -> bool {
        if !self.cluster[index].timeline.has_forecasts() {
            return true;
        }
        let has_forecast = |usage: &&Usage| {
            self.cluster[index]
                .attempts
                .get(&usage.attempt)
                .is_some_and(|attempt| attempt.record.forecast.is_some())
        };
        for usage in Vec::from_iter(running.iter().filter(has_forecast)) {
            let (owner, run) = (Owner::Attempt(usage.attempt), usage.attempt.run);
            self.cluster.follow_claim(index, owner, usage.reserved);
            self.queue[run].follow_claim(owner, usage.reserved);
            if self.runs[run].record().bounds.memory_bytes.is_some() {
                self.queue.line_up(run);
            }
        }
        let timeline = &self.cluster[index].timeline;
        timeline.guaranteed() <= timeline.capacity().memory
    }

    /// Claims what a learned attempt without a forecast has grown into. Returns false if some of that is not free.
    /// That part has gone to a start which the agent will decline, and it is claimed after that.
    fn claim_growth(&mut self, index: NodeIndex, usage: &Usage) -> bool {
        let (node, id) = (&self.cluster[index], usage.attempt);
        let Some(attempt) = node.attempts.get(&id) else { return true };
        let (owner, grown) = (attempt.claim, usage.reserved - node.claim_of(attempt).amount.memory);
        // An attempt with a forecast has had its claim raised already.
        if grown == Bytes::ZERO || !matches!(attempt.record.cap, Cap::Learned { .. }) {
            return true;
        }
        let mut claimed = grown.min(node.timeline.unguaranteed());
        // The agent enforces the run's bound only on its own node. So the bound counts here only if the agent can
        // still decline one of the run's starts. Otherwise growth may take the run past its bound.
        let is_on_its_way =
            |other: &NodeAttempt| other.record.id.run == id.run && other.delivery == Delivery::Unconfirmed;
        if node.attempts.values().any(is_on_its_way) {
            claimed = claimed.min(self.queue[id.run].bounds().unguaranteed());
        }
        self.queue[id.run].grow_claim(owner, claimed);
        self.cluster.grow_claim(index, owner, claimed);
        claimed == grown
    }

    /// Returns all that a node should be doing. [`crate::Links`] adds acknowledgements and requests for logs.
    pub fn orders(&mut self, now: Time, node: &NodeName) -> Orders {
        let Some(index) = self.cluster.find(node) else { return self.empty_orders() };
        let mut orders = orders_for(
            (now, self.driving.epoch),
            index,
            &mut self.cluster,
            &self.runs,
            &self.queue,
            &self.kinds.predictor,
        );
        add_datasets(&mut orders, index, &self.datasets, &self.cluster, &self.runs);
        Orders { stamp: self.empty_orders().stamp, ..orders }
    }

    /// Returns orders with a new stamp and nothing else.
    pub(crate) fn empty_orders(&mut self) -> Orders {
        let stamp = Stamp { epoch: self.driving.epoch, sequence: self.outbox.next_serial() };
        Orders { stamp, ..Orders::default() }
    }

    /// From now on the node gets no new work. Its running attempts finish, or move if they take checkpoints.
    pub fn drain(&mut self, node: &NodeName) -> Result<(), UnknownNode> {
        self.datasets.on_node_changed(node);
        self.cluster.set_draining(self.driving.now, node, true, &mut self.outbox)
    }

    /// Ends a drain, a back-off or a quarantine.
    pub fn resume(&mut self, node: &NodeName) -> Result<(), UnknownNode> {
        self.datasets.on_node_changed(node);
        self.cluster.set_draining(self.driving.now, node, false, &mut self.outbox)
    }

    /// From now on tasks are sized as if the largest allocation were there, and wait for one if they need it.
    pub fn set_supply(&mut self, supply: Supply) {
        self.cluster.set_supply(supply);
    }

    /// `notice` says in whole sentences how allocations are getting on. Runs that wait show it.
    pub fn set_supply_notice(&mut self, notice: Option<String>) {
        self.cluster.supply_notice = notice;
    }

    /// Lists the tasks that wait for a Slurm allocation. Returns `None` while nodes are awaited after a restart.
    pub fn waiting_work(&mut self, now: Time) -> Option<Vec<Want>> {
        // A task that can start now is not waiting.
        self.dispatch(now);
        demand::waiting_work(now, &self.cluster, &self.runs, &mut self.queue, &mut self.kinds)
    }

    /// Returns true if the node can be given up without disturbing a task. It then gets no more work.
    pub fn drain_if_idle(&mut self, name: &NodeName) -> bool {
        self.view().node_use(name).is_none_or(|node| !node.is_busy && self.drain(name).is_ok())
    }

    /// For a node that is gone for good. Its attempts are lost, and it is forgotten unless a booking names it.
    pub fn retire(&mut self, now: Time, name: &NodeName) {
        self.driving.now = now;
        let Some(index) = self.cluster.find(name) else { return };
        if self.cluster[index].state != NodeState::Down {
            self.take_down(index, "its node's allocation ended");
        }
        self.cluster.forget_if_unused(index, &mut self.outbox);
    }

    pub(super) fn on_node_silent(&mut self, index: NodeIndex) {
        if self.cluster[index].state == NodeState::Awaited {
            self.warn_of_unrecorded_starts(index);
        }
        self.cluster.note_loss(self.driving.now, index, "fell silent", &mut self.outbox);
        self.take_down(index, "its node fell silent");
    }

    fn take_down(&mut self, index: NodeIndex, reason: &str) {
        self.cluster.mark_down(self.driving.now, index, &mut self.outbox);
        self.datasets.on_node_down(index, &mut self.cluster);
        self.lose_work(index, &[], reason);
        self.lose_fetches(index);
        for (id, task) in self.cluster.take_all_probes(index) {
            let Some(run) = self.runs.get_mut(id) else { continue };
            run.on_removal_ended(task);
            if run.phase(task).is_probing() {
                run.admit(task);
            }
        }
    }

    /// Gives up a node's scratch, and all its attempts but the survivors.
    fn lose_work(&mut self, index: NodeIndex, survivors: &[Usage], reason: &str) {
        let is_lost =
            |attempt: &NodeAttempt| survivors.iter().all(|usage| usage.attempt != attempt.record.id);
        for id in self.attempts_on(index, is_lost) {
            if self.cluster[index]
                .attempts
                .get(&id)
                .is_some_and(|attempt| attempt.delivery == Delivery::Withheld)
            {
                self.take_back(index, id, None);
            } else {
                self.on_result(index, id, AttemptResult::unmeasured(Outcome::Lost, reason));
            }
        }
        if let Some(run) = self.cluster[index].scratch.and_then(|id| self.runs.get_mut(id)) {
            self.queue[run.id()].lose_scratch(run, &mut self.cluster, &mut self.outbox);
        }
    }

    fn attempts_on(&self, index: NodeIndex, is_meant: impl Fn(&NodeAttempt) -> bool) -> Vec<AttemptId> {
        self.cluster[index]
            .attempts
            .values()
            .filter(|attempt| is_meant(attempt))
            .map(|attempt| attempt.record.id)
            .collect()
    }

    /// For a node that was awaited after a restart, and has lost its own record too. Nobody then knows of the starts
    /// that had not reached the store, so each run that could have had one gets a notice.
    fn warn_of_unrecorded_starts(&mut self, node: NodeIndex) {
        let notice = format!(
            "The coordinator was restarted, and {} has lost its own record of attempts. A task that started there \
             just before may run again, with no earlier attempt shown.",
            self.cluster[node].name()
        );
        // A run that has arrived since the restart has started nothing yet, because nodes were still awaited.
        let restored: Vec<RunId> = self
            .runs
            .iter()
            .map(|run| run.id())
            .filter(|id| self.queue[*id].arrived_in == Batch::FIRST)
            .collect();
        for id in restored {
            if let Some(run) = self.runs.get_mut(id) {
                run.add_notice(&notice, usize::MAX);
            }
        }
    }
}
