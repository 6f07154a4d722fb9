//! A line of a listing: one job, or the pending elements of an array.

use std::time::Duration;

use highwater_common::units::Time;
use nix::unistd::{Group, getgid};

use crate::shims::notation::indices;
use crate::shims::notation::size::Units;
use crate::shims::spool::{Batch, Entry, Standing, State};

pub struct Row<'a> {
    pub batch: &'a Batch,
    pub standing: &'a Standing,
    /// The job's position, or the last of several.
    pub position: usize,
    /// The indices of the pending elements that share this row, as in `3-6%2`.
    pub range: Option<String>,
    pub now: Time,
}

/// Which of an array's elements share a row.
#[derive(Clone, Copy, PartialEq)]
pub enum Folding {
    None,
    /// The pending ones do.
    Pending,
    /// The pending ones among those that were named do. Slurm then leaves the throttle out.
    Named,
}

pub fn rows(entry: &Entry, positions: Vec<usize>, folding: Folding, now: Time) -> Vec<Row<'_>> {
    let batch = &entry.batch;
    let row =
        |position: usize, range| Row { batch, standing: &entry.standings[position], position, range, now };
    let is_folded = |position: &usize| {
        folding != Folding::None
            && batch.array.is_some()
            && entry.standings[*position].state == State::Pending
    };
    let (folded, single): (Vec<usize>, Vec<usize>) = positions.into_iter().partition(is_folded);
    let mut rows: Vec<Row> = single.into_iter().map(|position| row(position, None)).collect();
    match folded[..] {
        [] => {}
        [last] if batch.size() > 1 => rows.push(row(last, None)),
        [.., last] => {
            let mut range =
                indices::write(&folded.iter().filter_map(|at| batch.index(*at)).collect::<Vec<_>>());
            if let Some(most) =
                batch.array.as_ref().and_then(|array| array.throttle).filter(|_| folding == Folding::Pending)
            {
                range += &format!("%{most}");
            }
            rows.push(row(last, Some(range)));
        }
    }
    rows
}

impl Row<'_> {
    pub fn id(&self) -> String {
        match &self.range {
            Some(range) => format!("{}_[{range}]", self.batch.id),
            None => self.batch.shown_id(self.position),
        }
    }

    pub fn job_id(&self) -> u64 {
        self.batch.job_id(self.position)
    }

    /// Returns the index of an element, or the range of several.
    pub fn index(&self) -> Option<String> {
        self.range.clone().or(self.batch.index(self.position).map(|index| index.to_string()))
    }

    pub fn is_pending(&self) -> bool {
        self.standing.state == State::Pending
    }

    /// A job that may use several partitions is shown in the first once it has started.
    pub fn partition(&self) -> &str {
        let all = &self.batch.partition;
        if self.is_pending() { all } else { all.split(',').next().unwrap_or(all) }
    }

    pub fn node(&self) -> &str {
        self.standing.node.as_deref().unwrap_or_default()
    }

    pub fn reason(&self) -> &str {
        self.standing.reason.as_deref().unwrap_or("None")
    }

    pub fn elapsed(&self) -> Duration {
        self.standing.elapsed(self.now)
    }

    /// Returns when the job has ended, or else when its time will be up.
    pub fn end(&self) -> Option<Time> {
        self.standing.ended_at.or_else(|| Some(self.standing.started_at? + self.batch.time_limit?))
    }

    pub fn dependency(&self) -> Option<String> {
        let text =
            self.batch.gate.text.as_ref().filter(|_| self.is_pending() && self.reason() == "Dependency")?;
        Some(format!("{text}(unfulfilled)"))
    }

    pub fn path(&self, pattern: &str) -> String {
        self.batch.path(pattern, self.position, self.standing.node.as_deref().unwrap_or("%N"))
    }

    /// Returns the job's resources as Slurm lists them, such as `cpu=2,mem=1G,node=1`.
    pub fn resources(&self, units: Units) -> String {
        let gpus = (self.batch.gpus > 0).then(|| format!(",gres/gpu={}", self.batch.gpus));
        let memory = self.batch.memory.map(|size| format!(",mem={}", units.request(size)));
        format!("cpu={}{}{},node=1", self.batch.cpus(), gpus.unwrap_or_default(), memory.unwrap_or_default())
    }
}

pub fn group_name() -> String {
    Group::from_gid(getgid()).ok().flatten().map_or_else(|| getgid().to_string(), |group| group.name)
}

/// Slurm prints this for a text that is not set.
pub fn or_null(text: Option<&str>) -> String {
    text.unwrap_or("(null)").into()
}
