//! Gives each run its turn, until one of them can start a task.

use highwater_common::ids::RunId;
use highwater_common::units::{Cpus, Time};

use super::scan::{Findings, Scan};
use super::{Lineups, PlanCache, Start};
use crate::cluster::Cluster;
use crate::kinds::Kinds;
use crate::queue::{Queue, Wait};
use crate::run::Runs;

/// Between two starts, freed room wakes waiting runs at most this often for each node. The rest is left to the next
/// dispatch, so that holds which never settle cannot stop the coordinator.
const WAKES_PER_NODE: usize = 16;

/// It changes holds, ready queues and turns. It only decides on starts: the caller carries them out.
pub struct Placer<'a> {
    pub now: Time,
    pub runs: &'a Runs,
    pub cluster: &'a mut Cluster,
    pub queue: &'a mut Queue,
    pub kinds: &'a mut Kinds,
    pub is_dry_run: bool,
    pub plan_cache: &'a mut PlanCache,
}

impl Placer<'_> {
    /// Returns `None` when nothing more can start.
    pub fn next_start(&mut self) -> Option<Start> {
        let mut wakes_left = WAKES_PER_NODE * (self.cluster.node_count() + 1);
        loop {
            // A hold that is given up frees room too, so this is checked before every turn.
            if self.cluster.has_freed_room() {
                debug_assert!(wakes_left > 0, "tasks keep taking holds and giving them up");
                if wakes_left > 0 {
                    wakes_left -= 1;
                    self.queue.wake_for_freed_room(self.cluster);
                }
            }
            if self.cluster.is_full() && !self.queue.has_inputs_to_fetch() {
                return None;
            }
            let id = self.queue.turns.next_run()?;
            if let Some(start) = self.take_turn(id) {
                return Some(start);
            }
        }
    }

    fn take_turn(&mut self, id: RunId) -> Option<Start> {
        if self.queue[id].bounds().free().cpus == Cpus::ZERO {
            self.cluster.drop_holds_if(id, |_, _, _| true);
            self.queue.pass(id, Wait::ForItself, &[]);
            return None;
        }
        self.plan_cache.take_if(|(cached, _)| *cached != id);
        let is_idle = self.queue[id].running().is_empty();
        let mut scan = Scan {
            now: self.now,
            run: &self.runs[id],
            follows_plan: self.queue[id].has_plan(),
            cluster: self.cluster,
            queue: self.queue,
            kinds: self.kinds,
            is_dry_run: self.is_dry_run,
            plan_cache: self.plan_cache,
            findings: Findings::default(),
            lineups: Lineups::default(),
        };
        let mut start = scan.find_start();
        // The plan is no guide if a task that it calls for cannot start. Nor may it leave its run with nothing
        // running, since then no event might come to end the wait.
        let has_refused_step = scan.plan_cache.as_ref().is_some_and(|(_, steps)| !steps.due.is_empty());
        if start.is_none() && scan.findings.was_deferred_by_plan && (has_refused_step || is_idle) {
            scan.follows_plan = false;
            scan.findings = Findings::default();
            scan.lineups = Lineups::default();
            start = scan.find_start();
        }
        let blocked = std::mem::take(&mut scan.findings.blocked_queues);
        if start.is_some() {
            self.queue.put_to_sleep(id, &blocked);
        } else {
            let wait = scan.wait();
            self.queue.pass(id, wait, &blocked);
        }
        start
    }
}
