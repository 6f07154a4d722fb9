//! All the declared outputs of one attempt, from before its start to after its end.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use highwater_common::ids::AttemptId;
use highwater_common::link::{Filing, Notice, Topic};
use highwater_common::workflow::Input;

use super::contents::OriginEvidence;
use super::early_reads::{Resolver, early_reader};
use super::inputs::Inputs;
use super::output::{Kept, Output};
use super::record::{AsideKind, Handling, Lock, Pending, Record, Records};
use crate::files::{entry_of, is_absent};

/// How long an attempt waits for an earlier one of its task to end.
const FENCING_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Request<'a> {
    pub attempt: AttemptId,
    pub task: &'a str,
    pub workdir: &'a Path,
    pub inputs: &'a [Input],
    pub outputs: &'a [String],
    pub filing: &'a Filing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Debug)]
pub struct Outputs {
    records: Records,
    /// Each output with its name as declared. An output that lies inside another comes before it.
    all: Vec<(String, Output)>,
    /// The digest of the inputs with which a lost attempt of the same task and run began.
    inputs_when_lost: Option<u64>,
    _lock: Lock,
}

/// Devices and named pipes are written to, never replaced.
pub fn is_special(path: &Path) -> bool {
    let is_system =
        ["/dev", "/proc", "/sys"].iter().any(|top| path.starts_with(top)) && !path.starts_with("/dev/shm");
    is_system || fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// Returns the path with links followed, except in its last component.
fn entry_path(path: &Path) -> Option<PathBuf> {
    Some(fs::canonicalize(path.parent()?).ok()?.join(path.file_name()?))
}

/// Returns the real paths of the inputs that are not globs, and the paths of the links by which they are named.
fn real_inputs(request: &Request) -> HashSet<PathBuf> {
    let named = request.inputs.iter().filter(|input| matches!(input, Input::Path(_)));
    let paths = named.map(|input| entry_of(request.workdir, input.text()));
    paths.flat_map(|path| [entry_path(&path), fs::canonicalize(&path).ok()]).flatten().collect()
}

impl Outputs {
    /// Locks the outputs for this attempt. Returns `None` while another attempt has one of them.
    pub fn try_claim(records: &Records, request: &Request, waited: Duration) -> Option<Self> {
        let paths = request.outputs.iter().map(|name| (name.clone(), entry_of(request.workdir, name)));
        let mut paths: Vec<_> = paths.filter(|(_, path)| !is_special(path)).collect();
        paths.sort_by_cached_key(|(_, path)| std::cmp::Reverse(records.name(path)));
        paths.dedup_by_key(|(_, path)| records.name(path));
        let first = paths.first().map(|(_, path)| path.clone());
        let lock = match &first {
            Some(first) => Self::lock(records, first, request.attempt, waited)?,
            None => Lock::try_exclusive(None)?,
        };
        let locked = records.stored(&first.unwrap_or_default());
        let found: Vec<Record> =
            paths.iter().map(|(_, path)| records.read(path).unwrap_or_default()).collect();
        let pendings = || found.iter().filter_map(|record| record.pending.as_ref());
        let is_ours = |pending: &Pending| pending.attempt.run == request.attempt.run;
        if pendings().any(|it| !is_ours(it) && it.locked != locked && records.is_alive(it) == Some(true)) {
            return None;
        }
        let inputs_when_lost = pendings().filter(|it| is_ours(it)).find_map(|pending| pending.inputs);
        let own_clock =
            || SystemTime::UNIX_EPOCH.elapsed().ok().and_then(|now| now.as_nanos().try_into().ok());
        let pending = Pending {
            attempt: request.attempt,
            task: request.task.into(),
            locked,
            since_ns: lock.now_ns().or_else(own_clock).unwrap_or(i64::MAX),
            handling: Handling::Remade,
            follows_link: false,
            may_fail: request.filing.may_fail,
            inputs: None,
        };
        let all = paths.into_iter().zip(found).map(|((name, path), record)| {
            let record = Record { path: records.stored(&path), ..Output::recover(records, record) };
            (name, Output { path, record, pending: pending.clone(), present: None })
        });
        Some(Self { records: records.clone(), all: all.collect(), inputs_when_lost, _lock: lock })
    }

    /// Locks an output's record. The holder may be an earlier attempt of the same task that still runs on a node that
    /// is cut off. That attempt is asked to end. If it has not after a timeout, the record's file is replaced, which
    /// leaves its lock on the old file.
    fn lock(records: &Records, output: &Path, attempt: AttemptId, waited: Duration) -> Option<Lock> {
        if let Some(lock) = records.try_lock(output) {
            return Some(lock);
        }
        let record = records.read(output)?;
        let earlier = record.pending.as_ref()?.attempt;
        if (earlier.run, earlier.task) != (attempt.run, attempt.task) || earlier.number >= attempt.number {
            return None;
        }
        _ = records.open(&records.request_to_end(earlier));
        if waited < FENCING_TIMEOUT {
            return None;
        }
        fs::remove_file(records.file(output)).ok()?;
        let lock = records.try_lock(output)?;
        _ = records.write(&record);
        Some(lock)
    }

    /// Returns true if the outputs can be restored as the task's last attempt left them, which its checkpoint relies
    /// on.
    pub fn can_resume(&self) -> bool {
        self.all.iter().all(|(_, output)| output.has_all_unfinished(&self.records))
    }

    /// Moves what is at the outputs out of the way. `has_checkpoint` is true if the task resumes from a checkpoint.
    pub fn set_aside(&mut self, request: &Request, has_checkpoint: bool) -> Result<(), String> {
        let inputs = std::cell::LazyCell::new(|| real_inputs(request));
        let is_input =
            |path: &Path| !inputs.is_empty() && entry_path(path).is_some_and(|it| inputs.contains(&it));
        let updated: HashSet<&String> = request.filing.updated.iter().collect();
        let mut outcome = Ok(());
        for (name, output) in &mut self.all {
            output.pending.follows_link = output.record.is_users_link(name, &output.path);
            if updated.contains(name) || (!is_absent(&output.path) && is_input(&output.path)) {
                output.pending.handling = Handling::InPlace;
            } else if outcome.is_ok() {
                outcome = output.set_aside(&self.records, is_input).map_err(|error| {
                    format!(
                        "its output {name} cannot be set aside: {error}. To have it changed in place, give it \
                         `update: true`"
                    )
                });
            }
            if let Some(unfinished) = output.unfinished().filter(|_| has_checkpoint) {
                output.pending.since_ns = unfinished.since_ns;
            }
            output.open(&self.records, has_checkpoint);
        }
        outcome
    }

    /// Moves in what the task had written up to a checkpoint that has come from another node. Call it after
    /// [`Self::set_aside`].
    pub fn take_unfinished(&mut self, request: &Request, brought: &Path) -> Result<(), String> {
        let positions: HashMap<&String, usize> = request.outputs.iter().zip(0..).collect();
        for (name, output) in &mut self.all {
            let Some(position) = positions.get(name) else { continue };
            output.take_unfinished(&self.records, &brought.join(position.to_string())).map_err(|error| {
                format!("what it had written of {name} up to its checkpoint cannot be put in place: {error}")
            })?;
        }
        _ = fs::remove_dir(brought);
        Ok(())
    }

    /// Records that the attempt has begun. Call it last before the command starts.
    pub fn begin(&mut self, inputs: &Inputs) -> Result<(), String> {
        let digest = inputs.digest();
        if self.inputs_when_lost.is_some_and(|then| then != digest) {
            return Err(
                "its inputs have changed since the start of an attempt that was lost. Put them right, and \
                 then use `highwater retry`"
                    .into(),
            );
        }
        let mut resolver = Resolver::new(&self.records);
        for (name, output) in &mut self.all {
            let Pending { attempt, task, handling, .. } = &output.pending;
            if *handling == Handling::Remade
                && !output.record.entries.is_empty()
                && let Some(reader) = early_reader(&self.records, attempt.run, task, &output.path)
            {
                return Err(format!(
                    "{reader} has already read its output {name}, as an earlier run left it. Have that task wait \
                     for this one with `after`, or give it `leftovers: true`"
                ));
            }
            resolver.note_alias(&output.path);
            output.pending.inputs = Some(digest);
            let noted = output.note(&self.records);
            noted.map_err(|error| format!("the record of its output {name} cannot be written: {error}"))?;
        }
        Ok(())
    }

    /// Returns true if a later attempt has taken the outputs over, so that this attempt must not touch them.
    pub fn is_superseded(&self) -> bool {
        self.all.first().is_some_and(|(_, output)| {
            let record = self.records.read(&output.path);
            let is_other =
                |it: &Record| it.pending.as_ref().is_none_or(|it| it.attempt != output.pending.attempt);
            output.pending.inputs.is_some() && record.as_ref().is_some_and(is_other)
        })
    }

    /// Accepts the outputs, or rolls them back. The error says why an attempt that seemed to succeed has failed.
    pub fn finalize(
        mut self,
        ending: Ending,
        mut evidence: OriginEvidence,
    ) -> (Result<(), String>, Vec<Notice>) {
        let records = &self.records;
        if let Some((_, output)) = self.all.first().filter(|_| ending != Ending::Succeeded) {
            _ = fs::remove_file(records.request_to_end(output.pending.attempt));
        }
        let (mut changes, mut outcome) = (Vec::new(), Ok(()));
        for (name, output) in self.all.iter().filter(|_| ending == Ending::Succeeded) {
            evidence.since_ns = output.pending.since_ns;
            let (new, changed) = output.changes(&evidence);
            let is_untouched =
                output.pending.handling == Handling::Remade && new.is_empty() && changed.is_empty();
            if is_untouched && output.has_only_unknown_files() {
                outcome = Err(format!(
                    "it wrote nothing into its output {name}, which holds only files that were there before. If that \
                     is in order, give the output `update: true`"
                ));
            }
            if let Some(inner) = output.misplaced_into(&new) {
                outcome = Err(format!(
                    "it put its output {name} inside itself, as {}. The folder was there already, since it holds \
                     files that no task made. Move those away",
                    inner.display()
                ));
            }
            changes.push((new, changed));
        }
        let has_succeeded = ending == Ending::Succeeded && outcome.is_ok();
        let mut kept = Vec::new();
        if has_succeeded {
            kept.extend(
                self.all.iter_mut().zip(changes).flat_map(|((_, it), changes)| it.accept(records, changes)),
            );
        } else {
            for (_, output) in &mut self.all {
                evidence.since_ns = output.pending.since_ns;
                let puts_back = !output.pending.may_fail || ending == Ending::Cancelled;
                kept.extend(output.roll_back(records, &evidence, puts_back));
            }
        }
        (outcome, notices(&kept, has_succeeded))
    }
}

fn notices(kept: &[Kept], has_succeeded: bool) -> Vec<Notice> {
    let places = |kind: AsideKind| {
        let mut places = kept.iter().filter(|it| it.kind == kind);
        let last = places.next_back()?.place.display();
        Some(match places.count() {
            0 => last.to_string(),
            more => format!("{last} and {more} more"),
        })
    };
    let earlier = places(AsideKind::Earlier).map(|places| match has_succeeded {
        true => format!(
            "files that were in its way, and that it may not be able to make again, are kept in {places}."
        ),
        false => format!("what was at its outputs before is set aside in {places}."),
    });
    let failed = places(AsideKind::Failed).map(|places| match has_succeeded {
        true => format!("files that appeared during an attempt that failed are kept in {places}."),
        false => format!("what it wrote before it ended is set aside in {places}."),
    });
    let failed_topic = if has_succeeded { Topic::KeptFiles } else { Topic::FailedOutputs };
    let earlier = earlier.map(|text| Notice { topic: Topic::KeptFiles, text });
    earlier.into_iter().chain(failed.map(|text| Notice { topic: failed_topic, text })).collect()
}
