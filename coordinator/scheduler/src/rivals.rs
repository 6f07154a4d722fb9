//! Runs that could write the same outputs take turns, in the order in which they were queued.

use highwater_common::ids::RunId;
use highwater_common::units::Time;

use crate::Scheduler;
use crate::run::Run;

fn order(run: &Run) -> (Time, RunId) {
    (run.record.queued_at, run.record.id)
}

impl Scheduler {
    /// For a run that has arrived. After a restart, runs arrive in any order.
    pub(crate) fn line_up_with_rivals(&mut self, id: RunId) {
        let Some(new) = self.runs.get(&id).filter(|run| !run.footprint.is_empty()) else { return };
        let is_overtaken = |run: &&Run| {
            run.rival.is_none() && order(run) > order(new) && run.footprint.meets(&new.footprint)
        };
        let later: Vec<RunId> = self.runs.values().filter(is_overtaken).map(|run| run.record.id).collect();
        later.into_iter().chain([id]).for_each(|run| self.find_rival(run));
    }

    /// For a run that has ended and been removed.
    pub(crate) fn release_rivals(&mut self, ended: &Run) {
        if !ended.footprint.is_empty() {
            let waiting = self.runs.values().filter(|run| run.rival == Some(ended.record.id));
            waiting
                .map(|run| run.record.id)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|run| self.find_rival(run));
        }
    }

    /// It waits for the latest earlier run that it meets, and looks again when that has ended.
    fn find_rival(&mut self, id: RunId) {
        let own = &self.runs[&id];
        let mut earlier: Vec<&Run> =
            self.runs.values().filter(|run| !run.footprint.is_empty() && order(run) < order(own)).collect();
        earlier.sort_unstable_by_key(|run| order(run));
        let rival =
            earlier.into_iter().rfind(|run| run.footprint.meets(&own.footprint)).map(|run| run.record.id);
        self.runs.entry(id).and_modify(|run| run.rival = rival);
        self.touched.insert(id);
    }
}
