//! Turns a group of writes into one atomic batch, and commits it.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::Ordering;

use highwater_scheduler::records::{Record, RunRecord};

use super::kv::Batch;
use super::variable_files::Line;
use super::{Store, StoreError, Write, caller_files, keys, recovery};

impl Store {
    /// Returns when all the writes are on disk. After a crash, either all of them are or none is.
    pub fn commit(&self, writes: &[Write]) -> Result<(), StoreError> {
        self.keep_variables(writes)?;
        let first = self.count.fetch_add(writes.len() as u64, Ordering::Relaxed);
        let (mut batch, mut ended) = (Batch::default(), Vec::<&RunRecord>::new());
        // Go through the writes backwards, so that a record which a later write replaces is never encoded.
        let mut written = HashSet::new();
        for (position, write) in writes.iter().enumerate().rev() {
            let sequence = keys::sequence(self.epoch, first + position as u64);
            let Some(key) = key_of(write, sequence) else { continue };
            if !written.insert(key.clone()) {
                continue;
            }
            match write {
                Write::Record(Record::Run(run)) => {
                    if run.state.has_ended() {
                        recovery::unmark_live(&mut batch, run.id);
                        ended.push(run);
                    }
                    batch.put(key, run)?;
                }
                Write::Record(Record::Workflow(id, workflow)) => {
                    batch.put(key, &**workflow)?;
                    batch.put(keys::order(&sequence), id)?;
                    if !ended.iter().any(|run| run.id == *id) {
                        batch.put(keys::live(*id), id)?;
                    }
                }
                Write::Record(Record::Task(_, _, task)) => batch.put(key, task)?,
                Write::Record(Record::Expansion(_, expansion)) => batch.put(key, expansion)?,
                Write::Record(Record::Job(_, _, job)) => batch.put(key, job)?,
                Write::Record(Record::JobVariables(..)) => {}
                Write::Record(Record::JobEnd(_, _, job)) => batch.put(key, job)?,
                Write::Record(Record::Attempt(attempt)) => batch.put(key, attempt)?,
                Write::Record(Record::NoAttempt(_)) => self.kv.remove_all(&mut batch, &key)?,
                Write::Record(Record::Node(node)) => batch.put(key, node)?,
                Write::Record(Record::NoNode(_)) => self.kv.remove_named(&mut batch, &key)?,
                Write::Record(Record::Observation(_, observation)) => batch.put(key, observation)?,
                Write::Record(Record::Booking(booking)) => batch.put(key, booking)?,
                Write::Record(Record::NoBooking(_)) => self.kv.remove_all(&mut batch, &key)?,
                Write::Record(Record::Dataset(dataset)) => batch.put(key, dataset)?,
                Write::Record(Record::NoDataset(_)) => self.kv.remove_all(&mut batch, &key)?,
                Write::Listed(run) => batch.put(key, run)?,
                Write::Idempotency { owner, key: name, request } => {
                    batch.put(key, request)?;
                    batch.put(keys::started_by(request.run), &(owner, name))?;
                }
                Write::Token { identity, .. } => batch.put(key, identity)?,
            }
        }
        self.kv.commit(batch)?;
        // An error here must not fail the commit, or the writer would repeat it. A file that stays is removed at
        // the next start, or when its run expires.
        for run in ended {
            let dropped = if caller_files::is_kept(run) { Ok(()) } else { self.callers.remove(run.id) };
            let variables = if run.open.is_some() { self.variables.remove(run.id) } else { Ok(()) };
            if let Err(error) = dropped.and(variables).and(self.cancels.remove(run.id)) {
                tracing::warn!("{error}");
            }
        }
        Ok(())
    }

    /// Writes jobs' variables to their files. They must be on disk before the jobs that refer to them.
    fn keep_variables(&self, writes: &[Write]) -> Result<(), StoreError> {
        let mut by_run = BTreeMap::<_, Vec<Line>>::new();
        for write in writes {
            if let Write::Record(Record::JobVariables(run, first, variables)) = write {
                by_run.entry(*run).or_default().push((*first, variables));
            }
        }
        by_run.iter().try_for_each(|(run, lines)| self.variables.append(*run, lines))
    }
}

/// Returns `None` for what is kept outside the database.
fn key_of(write: &Write, sequence: keys::Sequence) -> Option<Vec<u8>> {
    Some(match write {
        Write::Record(Record::JobVariables(..)) => return None,
        Write::Record(Record::Job(run, task, _)) => keys::job(*run, *task),
        Write::Record(Record::JobEnd(run, position, _)) => keys::job_end(*run, *position),
        Write::Record(Record::Run(run)) => keys::run(run.id),
        Write::Record(Record::Workflow(run, _)) => keys::workflow(*run),
        Write::Record(Record::Task(run, task, _)) => keys::task(*run, *task),
        Write::Record(Record::Expansion(run, it)) => keys::expansion(*run, it.first, it.group),
        Write::Record(Record::Attempt(attempt)) => keys::attempt(attempt.id),
        Write::Record(Record::NoAttempt(attempt)) => keys::attempt(*attempt),
        Write::Record(Record::Node(node)) => keys::node(&node.name),
        Write::Record(Record::NoNode(name)) => keys::node(name),
        Write::Record(Record::Observation(kind, _)) => keys::observation(kind, sequence),
        Write::Record(Record::Booking(booking)) => keys::booking(&booking.id),
        Write::Record(Record::NoBooking(id)) => keys::booking(id),
        Write::Record(Record::Dataset(dataset)) => keys::dataset(dataset.id),
        Write::Record(Record::NoDataset(id)) => keys::dataset(*id),
        Write::Listed(_) => keys::order(&sequence),
        Write::Idempotency { owner, key, .. } => keys::idempotency(owner, key),
        Write::Token { hash, .. } => keys::token(hash),
    })
}
