//! One declared output on its way through an attempt: set aside, made, and then accepted or rolled back.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::aside::{self, places};
use super::contents::{self, Entry, Origin, OriginEvidence, is_born_since};
use super::record::{Aside, AsideKind, Handling, Pending, Record, Records, keep_latest};
use super::stored_path::StoredPath;
use crate::files::FileStamp;

#[derive(Debug)]
pub struct Output {
    pub path: PathBuf,
    pub record: Record,
    pub pending: Pending,
    /// What was at the path when the command started. `None` for an attempt that was lost.
    pub present: Option<HashMap<PathBuf, FileStamp>>,
}

/// Files that stay set aside, and that their user should know of.
pub struct Kept {
    pub kind: AsideKind,
    pub place: PathBuf,
}

/// Reads an output's record, after rolling back any attempt that died before it was finalized.
pub fn read_recovered(records: &Records, output: &Path) -> Option<Record> {
    let record = records.read(output)?;
    if record.pending.as_ref().is_none_or(|pending| records.is_alive(pending) != Some(false)) {
        return Some(record);
    }
    let Some(_lock) = records.try_lock(output) else { return Some(record) };
    Some(Output::recover(records, records.read(output)?))
}

impl Output {
    /// Rolls back an attempt whose end nobody saw, as if it had failed.
    pub fn recover(records: &Records, mut record: Record) -> Record {
        let Some(pending) = record.pending.take() else { return record };
        let evidence = OriginEvidence {
            since_ns: pending.since_ns,
            is_irreplaceable: true,
            ..OriginEvidence::default()
        };
        let (path, puts_back) = (records.absolute(&record.path), !pending.may_fail);
        let mut output = Self { path, record, pending, present: None };
        output.roll_back(records, &evidence, puts_back);
        output.record
    }

    /// Writes the record, marked as belonging to an attempt in progress.
    pub fn note(&self, records: &Records) -> io::Result<()> {
        records.write(&Record { pending: Some(self.pending.clone()), ..self.record.clone() })
    }

    fn list(&self) -> Vec<(PathBuf, fs::Metadata)> {
        contents::list(&self.path, self.pending.follows_link)
    }

    /// Clears the path. A file is moved whole, and from a folder only what its task has made. A file in a folder
    /// stays if `is_input` is true for it.
    pub fn set_aside(&mut self, records: &Records, is_input: impl Fn(&Path) -> bool) -> io::Result<()> {
        let recorded: HashMap<&Path, &Entry> =
            self.record.entries.iter().map(|it| (&*it.name.0, it)).collect();
        let in_the_way = |(name, found): (PathBuf, fs::Metadata)| {
            let (known, is_whole) = (recorded.get(&*name), name.as_os_str().is_empty() && !found.is_dir());
            let origin = match known {
                Some(entry) if entry.describes(&found) => entry.origin,
                _ if found.is_dir() || !(is_whole || known.is_some_and(|it| !it.origin.stays())) => {
                    return None;
                }
                _ => Origin::Precious,
            };
            let entry = Entry { name: StoredPath(name), mark: FileStamp::of(&found), origin };
            (is_whole || !(origin.stays() || is_input(&entry.within(&self.path)))).then_some(entry)
        };
        let entries = self.list().into_iter().filter_map(in_the_way).collect();
        self.move_aside(records, AsideKind::Earlier, entries)
    }

    /// The new place is written to the record before anything is moved there.
    fn move_aside(&mut self, records: &Records, kind: AsideKind, entries: Vec<Entry>) -> io::Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let Pending { attempt, since_ns, .. } = self.pending;
        let label = if kind == AsideKind::Earlier { "earlier" } else { "failed" };
        let mut first_error = None;
        for place in places(records, attempt.run, label, &self.path.clone(), &self.path.clone()) {
            let stored = records.stored(&place.path);
            self.record.asides.push(Aside {
                kind,
                place: stored,
                entries: entries.clone(),
                attempt,
                since_ns,
            });
            _ = self.note(records);
            let Err(error) = place.take_entries(records, &self.path, &entries) else { return Ok(()) };
            self.put_back_last(records, kind);
            aside::prune(&place.path);
            first_error.get_or_insert(error);
        }
        first_error.map_or(Ok(()), Err)
    }

    /// Puts back the files of a kind that this run has last set aside, as far as their paths are free.
    fn put_back_last(&mut self, records: &Records, kind: AsideKind) {
        let is_meant = |aside: &Aside| aside.kind == kind && aside.attempt.run == self.pending.attempt.run;
        let Some(at) = self.record.asides.iter().rposition(is_meant) else { return };
        let mut aside = self.record.asides.remove(at);
        aside.entries = aside::put_entries_back(&records.absolute(&aside.place), &self.path, aside.entries);
        if !aside.entries.is_empty() {
            self.record.asides.insert(at, aside);
        }
    }

    fn own_aside(&self, kind: AsideKind) -> Option<&Aside> {
        self.record.asides.iter().rfind(|aside| aside.kind == kind && aside.attempt == self.pending.attempt)
    }

    /// What the task's last attempt in this run had written when it ended.
    pub fn unfinished(&self) -> Option<&Aside> {
        let run = self.pending.attempt.run;
        let last =
            self.record.asides.iter().rfind(|it| it.kind == AsideKind::Failed && it.attempt.run == run);
        last.filter(|_| self.unfinished_count() > 0)
    }

    fn unfinished_count(&self) -> usize {
        let own = self.record.unfinished.iter().find(|(run, _)| *run == self.pending.attempt.run);
        own.map_or(0, |(_, count)| *count)
    }

    /// Whether all of [`Self::unfinished`] is still there. `highwater clean` or another run may have removed it.
    pub fn has_all_unfinished(&self, records: &Records) -> bool {
        let whole = |aside: &Aside| {
            let place = records.absolute(&aside.place);
            aside.entries.iter().filter(|entry| !entry.is_folder() && entry.is_unchanged_in(&place)).count()
        };
        // A record that names no task has been lost, with what it said.
        !self.record.task.is_empty() && self.unfinished().map_or(0, whole) == self.unfinished_count()
    }

    /// Notes what is at the path as the command starts. A task that resumes from a checkpoint then gets back its
    /// [`Self::unfinished`] files, which count as new.
    pub fn open(&mut self, records: &Records, continues: bool) {
        self.present =
            Some(self.list().into_iter().map(|(name, found)| (name, FileStamp::of(&found))).collect());
        if continues && self.unfinished().is_some() {
            self.put_back_last(records, AsideKind::Failed);
        }
    }

    /// Returns the entries that are new since the attempt began, and those that it has changed.
    pub fn changes(&self, evidence: &OriginEvidence) -> (Vec<Entry>, Vec<Entry>) {
        let (mut new, mut changed) = (Vec::new(), Vec::new());
        for (name, found) in self.list() {
            let mark = FileStamp::of(&found);
            let entry = |origin| Entry { name: StoredPath(name.clone()), mark, origin };
            match self.present.as_ref().map(|present| present.get(&name)) {
                None if !is_born_since(&found, evidence.since_ns) => {}
                None | Some(None) => new.push(entry(evidence.origin(&found))),
                Some(Some(before)) if *before == mark || found.is_dir() => {}
                Some(Some(_)) => changed.push(entry(Origin::Precious)),
            }
        }
        (new, changed)
    }

    /// Removes the entries that are declared outputs of other tasks, which keep their own records.
    fn without_others(&self, records: &Records, mut entries: Vec<Entry>) -> Vec<Entry> {
        let mut theirs: Vec<PathBuf> = Vec::new();
        entries.retain(|entry| {
            let is_declared = || {
                let record = records.read(&entry.within(&self.path));
                record.is_some_and(|it| it.pending.is_some() || it.runs.contains(&self.pending.attempt.run))
            };
            let name = &entry.name.0;
            let is_theirs = theirs.iter().any(|folder| name.starts_with(folder))
                || (!name.as_os_str().is_empty() && is_declared());
            if is_theirs && entry.is_folder() {
                theirs.push(name.clone());
            }
            !is_theirs
        });
        entries
    }

    /// Returns true if the folder has files, and no task is known to have put any of them there.
    pub fn has_only_unknown_files(&self) -> bool {
        let is_shown = |name: &Path| name.iter().all(|part| !part.as_encoded_bytes().starts_with(b"."));
        let has_known =
            self.record.entries.iter().any(|it| !it.is_folder() && it.is_unchanged_in(&self.path));
        !has_known && self.list().iter().any(|(name, found)| !found.is_dir() && is_shown(name))
    }

    /// Detects an output that was put inside itself, and returns the inner folder. That folder holds all of `new`,
    /// laid out as the output was before. `mv a b` and `cp -r a b` do this when `b` exists, as it does if it holds a
    /// file that no task made.
    pub fn misplaced_into<'a>(&self, new: &'a [Entry]) -> Option<&'a Path> {
        let earlier = &self.own_aside(AsideKind::Earlier)?.entries;
        let (top, inner) = new.split_first().filter(|(top, _)| top.is_folder() && !top.is_whole())?;
        let inner = inner.iter().map(|it| it.name.0.strip_prefix(&top.name.0).ok());
        let inner: HashSet<&Path> = inner.collect::<Option<_>>()?;
        let had_made_folder = earlier.first().is_some_and(Entry::is_whole);
        let is_known = |name: &Path| earlier.iter().any(|it| it.name.0 == name);
        let is_repeated = earlier.iter().any(|it| !it.is_folder() && inner.contains(&*it.name.0));
        (had_made_folder && is_repeated && !is_known(&top.name.0)).then_some(&top.name.0)
    }

    /// Sets the record's entries to those that are still unchanged, plus `newer`.
    fn record_entries(&mut self, newer: impl IntoIterator<Item = Entry>) {
        let earlier =
            std::mem::take(&mut self.record.entries).into_iter().filter(|it| it.is_unchanged_in(&self.path));
        let by_name: BTreeMap<_, _> = earlier.chain(newer).map(|entry| (entry.name.clone(), entry)).collect();
        self.record.entries = by_name.into_values().collect();
    }

    /// For an output that is changed in place, only the files that the task made are recorded.
    fn record_in_place(&mut self, new: Vec<Entry>, mut changed: Vec<Entry>) {
        let recorded: BTreeMap<_, _> = self.record.entries.iter().map(|it| (&it.name, ())).collect();
        changed.retain(|entry| recorded.contains_key(&entry.name));
        let precious = |it: Entry| if it.is_folder() { it } else { Entry { origin: Origin::Precious, ..it } };
        self.record_entries(new.into_iter().chain(changed).map(precious));
    }

    /// Records what a successful attempt has made, and deletes the set-aside files that this supersedes.
    pub fn accept(&mut self, records: &Records, (new, changed): (Vec<Entry>, Vec<Entry>)) -> Vec<Kept> {
        let (new, changed) = (self.without_others(records, new), self.without_others(records, changed));
        if self.pending.handling == Handling::InPlace {
            self.record_in_place(new.clone(), changed);
        } else {
            // Backdated files stay in place only for a retry. After a success there is none, so the next run may set
            // them aside.
            let read_recovered = |it: &Entry| match it.origin {
                Origin::Backdated => Entry { origin: Origin::Unpacked, ..it.clone() },
                _ => it.clone(),
            };
            self.record_entries(new.iter().map(read_recovered).chain(changed));
        }
        self.record.retire_runs();
        self.record.add_run(self.pending.attempt.run);
        self.close(records, &new, |_| true)
    }

    /// Sets aside what an unsuccessful attempt wrote, and puts back what was there before if `puts_back` is true.
    pub fn roll_back(&mut self, records: &Records, evidence: &OriginEvidence, puts_back: bool) -> Vec<Kept> {
        let (new, changed) = self.changes(evidence);
        let (new, run) = (self.without_others(records, new), self.pending.attempt.run);
        let (mut staying, written): (Vec<_>, Vec<_>) = new.into_iter().partition(Entry::outlasts_failure);
        if self.pending.handling == Handling::InPlace {
            self.record_in_place([staying, written].concat(), changed);
            self.record.retire_runs();
            self.record.forget_run(run);
            return self.close(records, &[], |_| false);
        }
        // An attempt that never started has not touched what the previous attempt wrote.
        if self.pending.inputs.is_some() || !written.is_empty() {
            self.record.unfinished.retain(|(other, _)| *other != run);
            self.record.unfinished.push((run, written.iter().filter(|entry| !entry.is_folder()).count()));
            keep_latest(&mut self.record.unfinished);
        }
        if self.move_aside(records, AsideKind::Failed, written.clone()).is_err() {
            // The files are recorded as made by no run, so that no task is given them.
            staying.extend(written.iter().cloned());
        }
        if puts_back && self.own_aside(AsideKind::Earlier).is_some() {
            self.put_back_last(records, AsideKind::Earlier);
        }
        if self.own_aside(AsideKind::Earlier).is_some() {
            self.record.retire_runs();
        }
        self.record_entries(staying);
        self.record.forget_run(run);
        let attempt = self.pending.attempt;
        self.close(records, &written, |aside| aside.kind == AsideKind::Failed && aside.attempt != attempt)
    }

    /// Writes the final record. From the asides that `is_chosen` selects, it deletes the files that `newer`
    /// supersedes.
    fn close(&mut self, records: &Records, newer: &[Entry], is_chosen: impl Fn(&Aside) -> bool) -> Vec<Kept> {
        let newer: HashMap<&Path, &Entry> = newer.iter().map(|entry| (&*entry.name.0, entry)).collect();
        let mut to_delete = Vec::new();
        for aside in &mut self.record.asides {
            let (place, is_chosen) = (records.absolute(&aside.place), is_chosen(aside));
            aside.entries.retain(|entry| {
                let Ok(found) = fs::symlink_metadata(entry.within(&place)) else { return false };
                let is_superseded = newer.get(&*entry.name.0).is_some_and(|new| entry.is_superseded_by(new));
                let is_to_delete = is_chosen && is_superseded && entry.describes(&found);
                if is_to_delete {
                    to_delete.push(entry.within(&place));
                }
                !is_to_delete
            });
        }
        self.record.asides.retain(|aside| aside.entries.iter().any(|entry| !entry.is_folder()));
        self.record.task.clone_from(&self.pending.task);
        self.record.is_updated = self.pending.handling == Handling::InPlace;
        _ = records.write(&self.record);
        for path in &to_delete {
            _ = aside::delete(path);
        }
        let of_this_run =
            self.record.asides.iter().filter(|aside| aside.attempt.run == self.pending.attempt.run);
        of_this_run.map(|aside| Kept { kind: aside.kind, place: aside.place.0.clone() }).collect()
    }
}
