//! Finds the runs that must not overlap: those of one name under `overlap: false`, and those that could write the same
//! outputs. Of two such runs, the one that was queued later waits. Indexes keep the cost of a run's arrival and end
//! from growing with the number of live runs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Included, Unbounded};

use highwater_common::ids::RunId;
use highwater_common::units::Time;

use super::Run;

/// A run is indexed under at most this many paths. One with more is indexed under the start that they have in common.
const MOST_PATHS: usize = 16;

/// A run's position in the order of queueing.
type Position = (Time, RunId);

fn position(run: &Run) -> Position {
    (run.record.queued_at, run.id())
}

/// An earlier run that has to end before a run can start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocker {
    SameOutputs(RunId),
    SameName(RunId),
}

/// The live runs of one owner and name.
#[derive(Default)]
struct Namesakes {
    all: BTreeSet<Position>,
    /// Those with `overlap: false`.
    exclusive: BTreeSet<Position>,
}

impl Namesakes {
    /// Lists the later runs for which the run at `own` could be the nearest blocker.
    fn affected_by(&self, own: Position, is_exclusive: bool) -> Vec<RunId> {
        let next_exclusive = self.exclusive.range((Excluded(own), Unbounded)).next();
        let later = self.all.range((Excluded(own), next_exclusive.map_or(Unbounded, |next| Included(*next))));
        later.take(if is_exclusive { usize::MAX } else { 1 }).map(|(_, id)| *id).collect()
    }
}

/// Runs by how their paths start. Two paths can be the same only if the start of one begins with that of the other.
#[derive(Default)]
struct PathIndex(BTreeMap<String, BTreeSet<Position>>);

impl PathIndex {
    fn insert(&mut self, starts: Vec<&str>, run: Position) {
        for start in starts {
            self.0.entry(start.into()).or_default().insert(run);
        }
    }

    fn remove(&mut self, starts: Vec<&str>, run: Position) {
        for start in starts {
            let Some(runs) = self.0.get_mut(start) else { continue };
            runs.remove(&run);
            if runs.is_empty() {
                self.0.remove(start);
            }
        }
    }

    fn near<'a>(&'a self, start: &'a str) -> impl Iterator<Item = &'a BTreeSet<Position>> {
        let shorter = (0..start.len()).filter_map(|length| self.0.get(start.get(..length)?));
        let longer = self.0.range::<str, _>((Included(start), Unbounded));
        shorter.chain(longer.take_while(move |(other, _)| other.starts_with(start)).map(|(_, runs)| runs))
    }
}

#[derive(Default)]
pub(super) struct Overlaps {
    namesakes: HashMap<(String, String), Namesakes>,
    writers: PathIndex,
    gatherers: PathIndex,
    /// For each run that waits: the latest earlier run that could write the same outputs.
    waits_for: HashMap<RunId, RunId>,
    /// The same pairs, with the earlier run first.
    awaited_by: BTreeSet<(RunId, RunId)>,
}

fn name_of(run: &Run) -> (String, String) {
    (run.record.owner.clone(), run.record.name.clone())
}

impl Overlaps {
    pub fn blocker_of(&self, run: &Run) -> Option<Blocker> {
        if let Some(earlier) = self.waits_for.get(&run.id()) {
            return Some(Blocker::SameOutputs(*earlier));
        }
        let namesakes = self.namesakes.get(&name_of(run))?;
        let blocking = if run.record.no_overlap { &namesakes.all } else { &namesakes.exclusive };
        blocking.range(..position(run)).next_back().map(|(_, earlier)| Blocker::SameName(*earlier))
    }

    /// Takes in a run that is in `runs`, and returns the other runs whose blocker may have changed. Runs are added
    /// out of order after a restart.
    pub fn add(&mut self, run: &Run, runs: &BTreeMap<RunId, Box<Run>>) -> Vec<RunId> {
        let own = position(run);
        let namesakes = self.namesakes.entry(name_of(run)).or_default();
        namesakes.all.insert(own);
        if run.record.no_overlap {
            namesakes.exclusive.insert(own);
        }
        let mut affected = namesakes.affected_by(own, run.record.no_overlap);

        self.writers.insert(run.footprint.written_starts(MOST_PATHS), own);
        self.gatherers.insert(run.footprint.gathered_starts(MOST_PATHS), own);
        let later = self.near(run).flat_map(|near| near.range((Excluded(own), Unbounded)));
        let free: BTreeSet<RunId> =
            later.map(|(_, id)| *id).filter(|id| !self.waits_for.contains_key(id)).collect();
        for id in free.into_iter().filter(|id| runs[id].footprint.meets(&run.footprint)) {
            self.wait(id, run.id());
            affected.push(id);
        }
        self.find_earlier_writer(run, runs);
        affected
    }

    /// Forgets a run that has left `runs`, and returns the runs whose blocker may have changed.
    pub fn remove(&mut self, run: &Run, runs: &BTreeMap<RunId, Box<Run>>) -> Vec<RunId> {
        let (id, own, name) = (run.id(), position(run), name_of(run));
        let mut affected = Vec::new();
        if let Some(namesakes) = self.namesakes.get_mut(&name) {
            namesakes.all.remove(&own);
            namesakes.exclusive.remove(&own);
            affected = namesakes.affected_by(own, run.record.no_overlap);
            if namesakes.all.is_empty() {
                self.namesakes.remove(&name);
            }
        }

        self.writers.remove(run.footprint.written_starts(MOST_PATHS), own);
        self.gatherers.remove(run.footprint.gathered_starts(MOST_PATHS), own);
        self.stop_waiting(id);
        let from_first = self.awaited_by.range((id, RunId(uuid::Uuid::nil()))..);
        let waiting: Vec<RunId> =
            from_first.take_while(|(earlier, _)| *earlier == id).map(|(_, later)| *later).collect();
        for later in waiting {
            self.stop_waiting(later);
            self.find_earlier_writer(&runs[&later], runs);
            affected.push(later);
        }
        affected
    }

    /// Lists sets of runs that together have every run whose paths could meet this one's.
    fn near<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = &'a BTreeSet<Position>> {
        let written = run.footprint.written_starts(MOST_PATHS).into_iter();
        let gathered = run.footprint.gathered_starts(MOST_PATHS).into_iter();
        let near_written =
            written.flat_map(|start| self.writers.near(start).chain(self.gatherers.near(start)));
        near_written.chain(gathered.flat_map(|start| self.writers.near(start)))
    }

    /// A run waits for the latest earlier run that it meets, and looks again when that one has ended.
    fn find_earlier_writer(&mut self, run: &Run, runs: &BTreeMap<RunId, Box<Run>>) {
        let meets = |(_, other): &&Position| runs[other].footprint.meets(&run.footprint);
        let latest = self.near(run).filter_map(|near| near.range(..position(run)).rfind(meets)).max();
        if let Some(&(_, earlier)) = latest {
            self.wait(run.id(), earlier);
        }
    }

    fn wait(&mut self, later: RunId, earlier: RunId) {
        self.waits_for.insert(later, earlier);
        self.awaited_by.insert((earlier, later));
    }

    fn stop_waiting(&mut self, later: RunId) {
        if let Some(earlier) = self.waits_for.remove(&later) {
            self.awaited_by.remove(&(earlier, later));
        }
    }
}
