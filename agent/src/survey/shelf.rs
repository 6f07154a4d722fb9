//! What one survey knows of the list and the records that are kept in one folder.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use highwater_common::ids::RunId;
use highwater_common::link::{ResultId, Shape};

use super::known_outputs::{KnownOutputs, OutputSearch};
use crate::files::{Stat, entry_of};
use crate::outputs::{self, Records, VisibilityLock};
use crate::successes::format::{Decoder, Depth, Encoded};
use crate::successes::list::{self, List, Slot};
use crate::successes::site::{Site, with_folders_above};
use crate::successes::states::{Likeness, likeness};
use crate::successes::writer::Writer;
use crate::successes::{FileState, Success, Tracked, compaction};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// There is one for the run directory, or else one for each working directory if the user cannot write to that.
pub struct Shelf {
    pub records: Records,
    /// The list as it was when the survey began.
    pub list: List,
    pub is_dry_run: bool,
    writer: Arc<Writer>,
    known_outputs: OnceLock<KnownOutputs>,
    shapes: OnceLock<HashMap<String, Shape>>,
    /// For each slot, whether the records of its outputs are known to have the files' present times.
    is_up_to_date: Vec<AtomicBool>,
    /// The project paths of the outputs that are temporary, although the list does not say so.
    also_temporary: Mutex<BTreeSet<String>>,
    /// The successes that are done and that `list` lacks, by the name of their task.
    added: Mutex<HashMap<String, Success>>,
    claimed: Mutex<Option<HashSet<Slot>>>,
}

impl Shelf {
    pub fn open(records: Records, is_dry_run: bool) -> Self {
        if !is_dry_run {
            VisibilityLock::restore_hidden(&records);
        }
        let list = List::read(&list::folder_of(&records));
        Self {
            is_up_to_date: list.slots().map(|_| AtomicBool::new(false)).collect(),
            list,
            is_dry_run,
            writer: Writer::new(records.clone()),
            records,
            known_outputs: OnceLock::new(),
            shapes: OnceLock::new(),
            also_temporary: Mutex::default(),
            added: Mutex::default(),
            claimed: Mutex::default(),
        }
    }

    /// Does nothing in a dry run.
    pub fn append(&self, lines: &[Encoded]) -> io::Result<()> {
        if self.is_dry_run { Ok(()) } else { self.writer.append(lines) }
    }

    pub fn known_outputs(&self) -> &KnownOutputs {
        self.known_outputs.get_or_init(|| KnownOutputs::of(&self.list))
    }

    pub fn output_search<'a>(&'a self, site: &'a Site) -> OutputSearch<'a> {
        OutputSearch::new(&self.list, self.known_outputs(), &self.records, site)
    }

    pub fn note_temporary(&self, path: String) {
        lock(&self.also_temporary).insert(path);
    }

    /// Returns true if a project path is, or lies in, a temporary output.
    pub fn is_temporary(&self, path: &str) -> bool {
        let known = self.known_outputs();
        with_folders_above(path).any(|it| known.is_temporary(it) || lock(&self.also_temporary).contains(it))
    }

    /// Returns true if an output that was given to [`Self::note_temporary`] lies in the folder.
    pub fn has_noted_temporary_in(&self, folder: &str) -> bool {
        let start = format!("{}/", folder.trim_end_matches('/'));
        lock(&self.also_temporary).range(start.clone()..).next().is_some_and(|it| it.starts_with(&start))
    }

    /// Returns how a `split` or a `tune` was expanded for its latest success.
    pub fn shape_of(&self, group: &str) -> Option<Shape> {
        let read_all = || {
            let mut decoder = Decoder::default();
            let of_slot = |slot| {
                let (name, shape) = self.list.decode(slot, &mut decoder, Depth::Outputs)?.group?;
                Some((self.list.rank(slot), name, shape))
            };
            let mut all: Vec<_> = self.list.successes().filter_map(of_slot).collect();
            all.sort_by_key(|(rank, ..)| *rank);
            all.into_iter().map(|(_, name, shape)| (name, shape)).collect()
        };
        self.shapes.get_or_init(read_all).get(group).cloned()
    }

    pub fn added(&self) -> MutexGuard<'_, HashMap<String, Success>> {
        lock(&self.added)
    }

    /// Notes that a run reuses these successes, as far as they are on this shelf.
    pub fn claim(&self, run: RunId, successes: &[(String, ResultId)]) -> io::Result<()> {
        let (mut decoder, mut slots, mut outputs) = (Decoder::default(), Vec::new(), Vec::new());
        for (task, result) in successes {
            let decode = |slot| Some((Some(slot), self.list.decode(slot, &mut decoder, Depth::Outputs)?));
            let added = std::iter::once_with(|| Some((None, self.added().get(task)?.clone()))).flatten();
            let mut all = self.list.of_task(task).filter_map(decode).chain(added);
            let Some((slot, success)) = all.find(|(_, success)| success.result == *result) else { continue };
            slots.extend(slot);
            outputs.extend(success.outputs.iter().filter_map(|it| Some((self.path_of(it)?, success.run))));
        }
        lock(&self.claimed).get_or_insert_default().extend(slots);
        self.records.claim(run, &outputs)
    }

    /// Returns the slots that have been claimed, or `None` if the run has not asked to claim anything.
    pub fn take_claimed(&self) -> Option<HashSet<Slot>> {
        lock(&self.claimed).take()
    }

    fn path_of(&self, output: &Tracked) -> Option<PathBuf> {
        Some(entry_of(&self.records.root, output.output_path()?))
    }

    pub fn note_up_to_date(&self, slot: Slot) {
        self.is_up_to_date[slot].store(true, Ordering::Relaxed);
    }

    /// Gives the output's record the present time of each file that is still as the list has it.
    pub fn restamp_record(&self, output: &Tracked) {
        let Some(path) = self.path_of(output).filter(|_| !self.is_dry_run) else { return };
        let site = Site::new(&self.records.root, &self.records.root);
        let is_as_listed = |full: &Path| {
            let path = site.project_path(full.strip_prefix(site.workdir()).unwrap_or(full));
            let (Some(listed), Ok(now)) = (output.file(&path), fs::metadata(full)) else { return false };
            likeness(&site, listed, full, &Stat::of(&now)) != Likeness::Different
        };
        outputs::restamp(&self.records, &path, is_as_listed);
    }

    /// Brings the records up to date for the successes that were not found to be done. In a copied folder their
    /// outputs would otherwise pass for the user's own files, and would be neither hidden nor deleted.
    pub fn restamp_other_records(&self) {
        if self.is_dry_run {
            return;
        }
        let mut decoder = Decoder::default();
        let has_other_time = |file: &FileState| {
            let found = fs::metadata(self.records.root.join(&file.path)).map(|found| Stat::of(&found));
            found.is_ok_and(|now| now.is_file && now.size == file.size && now.modified_ns != file.modified_ns)
        };
        for slot in self.list.successes().filter(|it| !self.is_up_to_date[*it].swap(true, Ordering::Relaxed))
        {
            let outputs = self.list.decode(slot, &mut decoder, Depth::Outputs).map(|success| success.outputs);
            for output in outputs.iter().flatten().filter(|output| output.files.iter().any(has_other_time)) {
                self.restamp_record(output);
            }
        }
    }

    pub fn close(&self) {
        self.restamp_other_records();
        self.writer.close();
        if !self.is_dry_run {
            _ = compaction::compact(&self.records);
        }
    }
}
