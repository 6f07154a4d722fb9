//! Gets a task the objects that it reads. A fetch does that, and leaves a receipt for the attempt. An attempt that
//! finds no receipt, or finds that a copy has gone since, gets them itself.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use highwater_common::ids::{RunId, TaskId};
use highwater_common::link::ObjectOrder;
use highwater_common::s3::{
    Cause, Download, Downloaded, Fault, Folders, Found, Object, Work, notes_folder, use_lock,
};
use highwater_common::workflow::Input;
use highwater_common::workflow::remote::url_or_path;
use serde::{Deserialize, Serialize};

use super::makers::ObjectMakers;
use super::process::{S3Process, Tries};
use crate::files::FileStamp;
use crate::outputs::{Lock, Records};
use crate::task_user::{TaskUser, acting_as};

/// An object that keeps changing while it is fetched is looked at this many times.
const MOST_LOOKS: usize = 3;

/// The objects that are in a task's working directory for it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Supplied {
    /// What was found at each input, and at each output that is changed in place.
    pub found: Vec<(Input, Found)>,
    pub leftovers: Vec<String>,
    /// The size and time of each copy.
    stamps: BTreeMap<String, FileStamp>,
}

impl Supplied {
    /// Returns what each glob matches. The folders may also hold files that tasks have put beside their inputs.
    pub fn glob_matches(&self) -> HashMap<String, Vec<String>> {
        let globs = self.found.iter().filter(|(input, _)| matches!(input, Input::Glob { .. }));
        globs.map(|(glob, found)| (glob.text().to_owned(), found.matches.clone())).collect()
    }
}

/// Its methods need the rights of the task's user.
pub struct Supply<'a> {
    order: &'a ObjectOrder,
    run: RunId,
    pub records: Records,
    workdir: &'a Path,
    receipt: PathBuf,
}

fn stamp_of(file: &Path) -> io::Result<FileStamp> {
    // Opening the file makes an NFS client ask for its present size and time.
    Ok(FileStamp::of(&File::open(file)?.metadata()?))
}

impl<'a> Supply<'a> {
    pub fn new(
        order: &'a ObjectOrder,
        (run, task): (RunId, TaskId),
        project: &Path,
        workdir: &'a Path,
        umask: u32,
    ) -> Self {
        let records = Records::new(project, workdir, &order.workflow, umask).for_run(run);
        let receipt = notes_folder(&records.root).join(format!("{run}-{}.fetched", task.0));
        Self { order, run, records, workdir, receipt }
    }

    pub fn folders(&self) -> Folders {
        Folders { project: self.records.root.clone(), workdir: self.workdir.into() }
    }

    /// Keeps `highwater clean` from removing any copy.
    pub fn hold_copies(&self) -> io::Result<Lock> {
        self.records.make_folders(&notes_folder(&self.records.root))?;
        Ok(Lock::shared(self.records.open(&use_lock(&self.records.root)).ok()))
    }

    /// Asks S3 what the task's inputs stand for.
    fn look(&self, process: &mut S3Process) -> Result<Supplied, Fault> {
        let (order, makers) = (self.order, ObjectMakers::new(&self.records, self.run));
        let in_place = order.in_place.iter().map(|output| (Input::Path(output.clone()), false));
        let all: Vec<_> =
            order.inputs.iter().map(|it| (it.clone(), order.inputs_required)).chain(in_place).collect();
        let mut looks = process.look(Tries::Some, all.iter().map(|(input, _)| input.clone()));
        let mut supplied = Supplied::default();
        for (input, is_required) in all {
            let Some(mut found) = looks.remove(&input).transpose()? else { continue };
            let leftovers = makers.take_leftovers(order, &input, &mut found);
            if found.matches.is_empty() && is_required {
                let fault = match &input {
                    _ if !leftovers.is_empty() => {
                        "was made only by an earlier run. `leftovers: true` takes it"
                    }
                    Input::Path(_) => "is missing",
                    Input::Glob { .. } => "matches nothing",
                };
                return Err(Fault::new(
                    Cause::Task,
                    format!("its input {} {fault}", url_or_path(input.text())),
                ));
            }
            supplied.leftovers.extend(leftovers);
            supplied.found.push((input, found));
        }
        Ok(supplied)
    }

    /// Looks at the inputs and downloads them, and also returns the objects that it asked for. `before` sees those
    /// first. Unlike the other methods, this is called with the node's own rights.
    pub fn get(
        &self,
        process: &mut S3Process,
        run_as: Option<&TaskUser>,
        mut before: impl FnMut(&[Object]),
    ) -> Result<(Supplied, Vec<Object>, Downloaded), Fault> {
        let mut looks_left = MOST_LOOKS;
        loop {
            let mut supplied = acting_as(run_as, || self.look(process))??;
            let mut paths = HashSet::new();
            let all = supplied.found.iter().flat_map(|(_, found)| &found.objects);
            let objects: Vec<Object> = all.filter(|object| paths.insert(&object.path)).cloned().collect();
            before(&objects);
            let mirrored = supplied.found.iter().flat_map(|(input, found)| match input {
                Input::Path(path) => std::slice::from_ref(path),
                Input::Glob { .. } => &found.matches[..],
            });
            let download = Download {
                folders: self.folders(),
                objects: objects.clone(),
                mirrored: mirrored.chain(&supplied.leftovers).cloned().collect(),
                left_out: supplied.leftovers.clone(),
                in_place: self.order.in_place.clone(),
            };
            looks_left -= 1;
            let downloaded = match process.ask(Tries::Some, Work::Download(download)) {
                Err(fault) if fault.cause == Cause::Changed && looks_left > 0 => continue,
                downloaded => downloaded?,
            };
            let stamp =
                |Object { path, .. }: &Object| Ok((path.clone(), stamp_of(&self.workdir.join(path))?));
            supplied.stamps = acting_as(run_as, || objects.iter().map(stamp).collect::<io::Result<_>>())??;
            return Ok((supplied, objects, downloaded));
        }
    }

    /// Without a receipt, the attempt only asks S3 again.
    pub fn leave_receipt(&self, supplied: &Supplied) {
        _ = serde_json::to_vec(supplied).map(|json| fs::write(&self.receipt, json));
    }

    /// Returns what a fetch has supplied, if all of that is still there. A receipt serves one attempt.
    pub fn take_receipt(&self) -> Option<Supplied> {
        let json = fs::read(&self.receipt).ok()?;
        _ = fs::remove_file(&self.receipt);
        let supplied: Supplied = serde_json::from_slice(&json).ok()?;
        let inputs: HashSet<&Input> = supplied.found.iter().map(|(input, _)| input).collect();
        let is_there = |(path, then): (&String, &FileStamp)| {
            stamp_of(&self.workdir.join(path)).is_ok_and(|it| it == *then)
        };
        let holds = self.order.inputs.iter().all(|input| inputs.contains(input))
            && supplied.stamps.iter().all(is_there);
        holds.then_some(supplied)
    }
}
