//! An attempt's objects in S3: its inputs are in place before it starts, and its outputs are uploaded before its
//! success counts.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use highwater_common::attempt::Outcome;
use highwater_common::link::{AttemptResult, Caller, Feed, Launch, ObjectOrder, part_file};
use highwater_common::s3::{Cause, Fault, Folders, Found, Object, S3_MODE, Work};
use highwater_common::workflow::Input;

use super::installers::Installers;
use super::verdict::{NotStarted, Stop};
use crate::files::is_absent;
use crate::objects::{ObjectMakers, S3Process, Supplied, Supply, Surroundings, Tries};
use crate::outputs::{Lock, Records};
use crate::task_user::{TaskUser, acting_as};

/// What the launcher needs in order to start an S3 process for an attempt.
pub struct ProcessSetup {
    pub installers: Arc<Installers>,
    pub caller: Arc<Caller>,
    pub run_as: Option<TaskUser>,
    /// It is set when the attempt is stopped.
    pub is_stopped: Arc<AtomicBool>,
}

pub struct AttemptObjects {
    setup: ProcessSetup,
    surroundings: Surroundings,
    folders: Folders,
    records: Records,
    pub supplied: Supplied,
    _hold: Lock,
}

impl fmt::Debug for AttemptObjects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AttemptObjects").finish_non_exhaustive()
    }
}

impl ProcessSetup {
    fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }

    /// Does `work` with a new S3 process.
    fn with_process<T>(
        &self,
        surroundings: &Surroundings,
        work: impl FnOnce(&mut S3Process) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let is_stopped = || self.is_stopped();
        let mut process = S3Process::start_with(surroundings, &is_stopped, |stdin| {
            let entries =
                surroundings.variables.iter().map(|(name, value)| format!("{name}={value}").into_bytes());
            let (arguments, run_as) = (vec![S3_MODE.into()], self.run_as.as_ref());
            let spawned = self.installers.spawn_own(
                arguments,
                entries.collect(),
                "/".into(),
                &self.caller,
                run_as,
                stdin,
            );
            spawned.map(|answers| (answers, None)).map_err(|failure| failure.reason)
        })?;
        work(&mut process)
    }
}

impl AttemptObjects {
    /// Call it with the launcher's own rights, before the outputs are set aside. `project` is the run directory.
    pub fn prepare(
        setup: ProcessSetup,
        launch: &Launch,
        order: &ObjectOrder,
        (project, workdir): (&Path, &Path),
    ) -> Result<Self, NotStarted> {
        let (ids, run_as) = ((launch.attempt.run, launch.attempt.task), setup.run_as.as_ref());
        let surroundings =
            Surroundings::new(workdir, &order.access, order.caller.as_deref(), &setup.caller, run_as);
        let prepare = || {
            let (supply, hold, receipt, has_joined) = acting_as(run_as, || {
                let supply = Supply::new(order, ids, project, workdir, setup.caller.umask);
                let (hold, receipt) = (supply.hold_copies()?, supply.take_receipt());
                // A join whose result was lost finds no parts, and its output must stay to show that it has run.
                let has_joined = matches!(&launch.wrap.stdin, Some(Feed::Parts { folder, .. })
                    if is_absent(&workdir.join(part_file(folder, 0))));
                Ok::<_, Fault>((supply, hold, receipt, has_joined))
            })??;
            let supplied = match receipt {
                Some(supplied) => supplied,
                None if !order.has_anything_to_fetch() => Supplied::default(),
                None => setup.with_process(&surroundings, |process| supply.get(process, run_as, |_| {}))?.0,
            };
            if !order.outputs.is_empty() && !has_joined {
                let read = supplied.found.iter().flat_map(|(_, found)| &found.matches).cloned();
                let work = Work::MakeWay {
                    folders: supply.folders(),
                    outputs: order.outputs.clone(),
                    kept: read.collect(),
                };
                setup.with_process(&surroundings, |process| process.ask::<()>(Tries::Some, work))?;
            }
            Ok::<_, Fault>((supply.folders(), supply.records, supplied, hold))
        };
        match prepare() {
            Ok((folders, records, supplied, _hold)) => {
                Ok(Self { setup, surroundings, folders, records, supplied, _hold })
            }
            Err(_) if setup.is_stopped() => Err(Stop::Cancelled.into()),
            Err(fault) if fault.cause == Cause::Node => Err(NotStarted::node_trouble(fault)),
            Err(fault) => Err(NotStarted::because(fault)),
        }
    }

    /// Returns the flag that cancels the upload.
    pub fn stop_flag(&self) -> Arc<AtomicBool> {
        self.setup.is_stopped.clone()
    }

    /// Uploads the outputs of a command that has succeeded, and returns their objects. If that fails, so does the
    /// attempt. Call it with the launcher's own rights.
    pub fn upload(&self, launch: &Launch, result: &mut AttemptResult) -> Vec<(Input, Found)> {
        let Some(order) = launch.objects.as_deref().filter(|order| !order.outputs.is_empty()) else {
            return Vec::new();
        };
        let (folders, outputs, in_place) =
            (self.folders.clone(), order.outputs.clone(), order.in_place.clone());
        let uploaded = self.setup.with_process(&self.surroundings, |process| {
            let objects: Vec<Vec<Object>> =
                process.ask(Tries::Many, Work::Upload { folders, outputs, in_place })?;
            let makers = ObjectMakers::new(&self.records, launch.attempt.run);
            let found_at = |(output, mut objects): (&String, Vec<Object>)| {
                makers.note(&launch.task_name, output, &objects);
                objects.sort_by(|one, other| one.path.cmp(&other.path));
                (Input::Path(output.clone()), Found { matches: vec![output.clone()], objects })
            };
            Ok(acting_as(self.setup.run_as.as_ref(), || {
                order.outputs.iter().zip(objects).map(found_at).collect()
            })?)
        });
        uploaded.unwrap_or_else(|fault| {
            (result.outcome, result.reason) = match self.setup.is_stopped() {
                true => (Outcome::Cancelled, Some("was cancelled during its upload".into())),
                false => (Outcome::Failed, Some(format!("exited with status 0, but {fault}"))),
            };
            Vec::new()
        })
    }
}
