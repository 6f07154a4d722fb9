//! Checks and records a task's outputs, or rolls them back, once no process of the task is left. This may hang on a
//! network file system, so it is always run as a job.

use std::fs;
use std::path::{Path, PathBuf};

use highwater_common::attempt::Outcome;
use highwater_common::link::{AttemptResult, Feed, FileFacts, Launch, Notice, part_file};
use highwater_common::units::Bytes;

use super::attempt_objects::AttemptObjects;
use super::checkpoint;
use super::listed_attempt::ListedAttempt;
use super::tmpdir::{self, Spares};
use super::verdict::{NotStarted, Stop, describe_file_error};
use crate::content::Publication;
use crate::files::{FileInspector, entry_of};
use crate::mentions::Data;
use crate::outputs::{Ending, Inputs, Outputs, Records, VisibilityLock, note_links_in};
use crate::state_dir::StateDir;
use crate::task_user::{TaskUser, acting_as};

/// The state of a task's files before it ran, and its locks on them while it runs.
#[derive(Debug, Default)]
pub struct TaskFiles {
    /// The facts of each of the task's inputs, in order. An input that was missing has `None`.
    pub inputs: Vec<Option<FileFacts>>,
    pub input_files: Inputs,
    pub listed: Option<Box<ListedAttempt>>,
    pub records: Option<Records>,
    pub outputs: Option<Outputs>,
    pub objects: Option<Box<AttemptObjects>>,
    pub visibility: Option<VisibilityLock>,
    /// Leftovers that stay in place, but are left out of the task's paths.
    pub withheld: Vec<PathBuf>,
    pub notices: Vec<Notice>,
    /// The temporary folder that was made for the attempt.
    pub tmpdir: Option<PathBuf>,
}

impl TaskFiles {
    /// Keeps an unused temporary folder as a spare, and returns its new path, or else removes the folder if it is
    /// empty.
    pub fn release_empty_tmpdir(&mut self, run_as: Option<&TaskUser>, spares: &Spares) -> Option<PathBuf> {
        let folder = self.tmpdir.as_deref()?;
        let spare = if run_as.is_none() { spares.keep(folder) } else { None };
        if spare.is_some() || acting_as(run_as, || tmpdir::remove_if_empty(folder)).flatten().is_ok() {
            self.tmpdir = None;
        }
        spare
    }

    pub fn input_size(&self) -> Option<Bytes> {
        self.inputs.iter().flatten().map(|facts| facts.size).reduce(|total, size| total + size)
    }

    /// Returns the records if the attempt has moved files, which would have to be put back after a crash.
    pub fn records_in_use(&self) -> Option<&Records> {
        self.records.as_ref().filter(|_| self.outputs.is_some() || self.visibility.is_some())
    }

    /// Returns true if [`finalize`] would touch any file besides the temporary folder.
    pub fn needs_worker(&self, launch: &Launch, result: &AttemptResult) -> bool {
        self.outputs.is_some()
            || self.objects.is_some()
            || self.visibility.is_some()
            || launch.checkpoint.is_some()
            || launch.publishing.is_some()
            || !self.input_files.named.is_empty()
            || (depends_on_changed_inputs(result) && !self.input_files.declared.is_empty())
    }
}

fn depends_on_changed_inputs(result: &AttemptResult) -> bool {
    result.outcome != Outcome::Succeeded || result.shape.is_some()
}

/// Makes the result final: a success that lacks an output becomes a failure.
pub fn finalize(
    launch: &Launch,
    state: &StateDir,
    workdir: &Path,
    run_as: Option<&TaskUser>,
    files: TaskFiles,
    result: &mut AttemptResult,
) {
    result.input_size = files.input_size();
    upload_objects(launch, workdir, run_as, &files, result);
    let mut publication = Publication::of(launch, state);
    if let Err(error) =
        acting_as(run_as, || finalize_as_user(launch, workdir, files, publication.as_mut(), result))
    {
        result.outcome = Outcome::Lost;
        result.reason = Some(error.to_string());
    }
    match publication.map(Publication::save) {
        Some(Ok(published)) => result.published = published,
        Some(Err(error)) if result.outcome == Outcome::Succeeded => {
            result.outcome = Outcome::Lost;
            result.reason =
                Some(format!("ended, but its node could not note the hashes of its outputs: {error}"));
            result.outputs.clear();
        }
        _ => {}
    }
}

/// Nothing is uploaded for an attempt that lacks an output, or that a later attempt has replaced.
fn upload_objects(
    launch: &Launch,
    workdir: &Path,
    run_as: Option<&TaskUser>,
    files: &TaskFiles,
    result: &mut AttemptResult,
) {
    let Some(objects) = files.objects.as_ref().filter(|_| result.outcome == Outcome::Succeeded) else {
        return;
    };
    let may_succeed = || {
        launch.outputs.iter().all(|output| workdir.join(output).exists())
            && !files.outputs.as_ref().is_some_and(Outputs::is_superseded)
    };
    if acting_as(run_as, may_succeed).unwrap_or(false) {
        let uploaded = objects.upload(launch, result);
        if let Some(listed) = &files.listed {
            listed.add_objects(uploaded);
        }
    }
}

fn fail(result: &mut AttemptResult, cause: &str) {
    result.outcome = Outcome::Failed;
    result.reason = Some(format!("exited with status 0, but {cause}"));
    result.outputs.clear();
}

fn finalize_as_user(
    launch: &Launch,
    workdir: &Path,
    files: TaskFiles,
    mut publication: Option<&mut Publication>,
    result: &mut AttemptResult,
) {
    let TaskFiles { input_files, listed, records, outputs, visibility, notices, tmpdir, .. } = files;
    if let Some(folder) = &tmpdir {
        tmpdir::remove(folder);
    }
    result.notices.extend(notices);
    if outputs.as_ref().is_some_and(Outputs::is_superseded) {
        result.outcome = Outcome::Lost;
        result.reason = Some(NotStarted::from(Stop::Replaced).reason);
        return;
    }
    if result.outcome == Outcome::Succeeded {
        let mut inspector = FileInspector::new(workdir);
        let facts = |name: &String| {
            inspector.facts(name).map_err(|error| describe_file_error("output", name, &error))
        };
        match launch.outputs.iter().map(facts).collect() {
            Ok(facts) => result.outputs = facts,
            Err(cause) => fail(result, &cause),
        }
    }
    if let Some(publication) = publication.as_mut().filter(|_| result.outcome == Outcome::Succeeded) {
        match publication.hash_outputs(records.as_ref()) {
            Ok(notices) => result.notices.extend(notices),
            Err(cause) => fail(result, &cause),
        }
    }
    let must_check = outputs.is_some() || depends_on_changed_inputs(result);
    let changed = if must_check { input_files.changed() } else { Vec::new() };
    if let Some((outputs, records)) = outputs.zip(records.as_ref()) {
        let ending = match result.outcome {
            Outcome::Succeeded => Ending::Succeeded,
            Outcome::Cancelled => Ending::Cancelled,
            _ => Ending::Failed,
        };
        let (accepted, notices) = outputs.finalize(ending, input_files.evidence(records, &changed));
        result.notices.extend(notices);
        if let Err(cause) = accepted {
            fail(result, &cause);
        }
    }
    let data = Data { workdir, records: records.as_ref() };
    if let Some(listed) = listed {
        listed.end(launch, &data, result);
    }
    if let Some(records) = records.as_ref().filter(|_| result.outcome == Outcome::Succeeded) {
        remove_parts(launch, workdir, records);
        if launch.filing.as_ref().is_some_and(|filing| filing.has_temporary_files) {
            for name in &launch.outputs {
                note_links_in(records, &entry_of(workdir, name));
            }
        }
    }
    drop(visibility);
    if result.outcome == Outcome::Succeeded {
        checkpoint::discard(launch, workdir);
        // With no shapes its kind gets no forecasts, so no such task is ended halfway inside its reservation.
        result.shape.take_if(|_| !changed.is_empty());
    } else {
        let name =
            |(path, _): &&(PathBuf, _)| path.strip_prefix(workdir).unwrap_or(path).display().to_string();
        result.changed_input = changed.first().map(name);
        result.notices.extend(publication.into_iter().flat_map(|it| it.hash_remains(records.as_ref())));
    }
}

/// Removes the parts of a `split` once its join's output is on record. A part that cannot be removed is no reason to
/// fail.
fn remove_parts(launch: &Launch, workdir: &Path, records: &Records) {
    let Some(Feed::Parts { folder, parts }) = &launch.wrap.stdin else { return };
    for part in (0..*parts).map(|part| workdir.join(part_file(folder, part))) {
        _ = fs::remove_file(&part);
        _ = fs::remove_file(records.file(&part));
    }
    _ = fs::remove_dir(workdir.join(folder));
}
