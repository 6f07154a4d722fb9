//! Decides which files travel to a task: those that it declares, those that its command names, all outputs of a parent
//! of which it declares none, what its own earlier attempts have left, and the uploads.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use highwater_common::api::TaskState;
use highwater_common::content::Form;
use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use highwater_common::workflow::{Input, Pattern, Role, Source, SplitHeader, TaskView, Workflow};

use super::ancestors::{Ancestors, leaves};
use super::words::possible_paths;
use crate::provenance::is_made_in_one_piece;
use crate::records::{FileStatus, RunFile};
use crate::run::Run;
use crate::run::catalogue::{Hit, Origin, Query};

/// A file that must be in the run's folder on a node before a task can start there.
#[derive(Debug)]
pub struct NeededFile<'a> {
    pub file: &'a RunFile,
    /// If this is not empty, the task needs only these parts of a folder.
    pub parts: Vec<Input>,
}

/// A file of the run, with the task that has left it.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub file: &'a RunFile,
    /// `None` for a file that the run was given.
    pub maker: Option<TaskId>,
    /// False for an output of a success that no longer stands.
    pub is_current: bool,
}

/// A file that a task reads, whether or not any node has it.
pub struct Need<'a> {
    pub found: Found<'a>,
    parts: Vec<Input>,
    /// Whether the task goes without the file, if no node has it.
    pub is_optional: bool,
}

fn can_hold_paths(file: &RunFile) -> bool {
    matches!(file.placed.content.form, Form::Folder | Form::Link)
}

fn source_as_input(source: Source) -> Input {
    match source {
        Source::Glob(glob) => Input::Glob { glob },
        Source::Lines(path) | Source::Sheet { path, .. } => Input::Path(path),
    }
}

/// Whether an input of a group's member is its own, and not one that all the items share.
fn depends_on_item(workflow: &Workflow, task: TaskView, input: &Input) -> bool {
    let Some(group) = task.group() else { return false };
    match (task.role(), group.pattern()) {
        (Some(Role::Item), _) => !group.inputs().contains(input),
        (Some(Role::Used), Some(Pattern::Use(written))) if group.role() == Some(&Role::Item) => {
            let first = workflow.tasks[group.id().index()].members.as_ref().map_or(0, |ids| ids.start);
            let written = written.get((task.id().0 - first) as usize);
            written.and_then(|it| it.settings.inputs.as_deref()).is_some_and(|inputs| !inputs.contains(input))
        }
        (Some(Role::Used), _) => false,
        _ => depends_on_item(workflow, group, input),
    }
}

/// Returns a part of a folder together with the indexes that may lie beside it, such as `a.bam.bai` for `a.bam`.
fn with_companions(part: Input) -> Vec<Input> {
    match &part {
        Input::Path(path) if !path.contains(['*', '?', '[']) => {
            vec![Input::Glob { glob: format!("{path}.*") }, part]
        }
        _ => vec![part],
    }
}

impl Run {
    /// Lists the files that a queued task needs, for its start or for its probe. A run with a `workdir` has none.
    pub fn needed_files(&self, task: TaskId) -> Vec<NeededFile<'_>> {
        let needs = self.needs(task, self.phase(task).is_probing()).into_iter();
        let usable = needs.filter(|need| need.found.is_current && self.files.can_be_had(need.found.file));
        usable.map(|need| NeededFile { file: need.found.file, parts: need.parts }).collect()
    }

    /// Lists what a task reads, in order of path. Of a group, and for a probe, it lists only what is declared.
    pub(super) fn needs(&self, id: TaskId, is_for_probe: bool) -> Vec<Need<'_>> {
        let task = self.workflow.task(id);
        if self.files.tree.is_empty() || task.workdir().starts_with('/') {
            return Vec::new();
        }
        let mut search = Search::new(self, task);
        search.add_declared();
        if !is_for_probe && task.pattern().is_none() {
            search.add_surroundings();
            search.add_outputs_of_other_parents();
            search.add_named();
            search.add_own_and_given();
        }
        search.needs.into_values().collect()
    }

    /// Returns the file that has this origin and path.
    pub(super) fn find_file(&self, origin: Origin, path: &str) -> Option<Found<'_>> {
        let maker = match origin {
            Origin::Given(position) => {
                return Some(Found { file: &self.files.given[position], maker: None, is_current: true });
            }
            Origin::Made(maker) | Origin::Part(maker) => maker,
        };
        let record = &self.task(maker).record;
        let has_succeeded = record.state == TaskState::Succeeded;
        let found = |files: &'_ [RunFile]| files.binary_search_by(|file| file.placed.path[..].cmp(path)).ok();
        let unfinished = &record.setbacks().files.unfinished;
        if let Some(position) = found(unfinished).filter(|_| record.state.has_ended() && !has_succeeded) {
            return Some(Found { file: &unfinished[position], maker: Some(maker), is_current: true });
        }
        let file = &record.made_files()[found(record.made_files())?];
        Some(Found { file, maker: Some(maker), is_current: has_succeeded })
    }

    /// Lists the files at a path that a search has found, without the parts of a `split`.
    pub(super) fn files_at<'a>(&'a self, hit: &Hit<'a, '_>) -> impl Iterator<Item = Found<'a>> + use<'a> {
        let (path, leads_inside) = (hit.path, hit.leads_inside());
        let origins = hit.origins.iter().filter(|origin| !matches!(origin, Origin::Part(_)));
        let files = origins.filter_map(move |origin| self.find_file(*origin, path));
        files.filter(move |found| !leads_inside || can_hold_paths(found.file))
    }

    /// Returns the size of an input, if it consists of whole files and folders that the catalogue has.
    pub fn size_in_catalogue(&self, task: TaskView, input: &Input) -> Option<Bytes> {
        if self.files.tree.is_empty() || self.affinity.shares_undeclared_files(task.id()) {
            return None;
        }
        if let (Some(Role::Join(_)), Some(group)) = (task.role(), task.group()) {
            let parts = group.members()?.filter(|member| *member != task.id());
            let size_of = |part| Some(self.task(part).record.made_files().first()?.placed.content.size);
            return parts.map(size_of).sum();
        }
        let query = Query::of(task.workdir(), input).filter(Query::is_exact)?;
        let mut total = None;
        for hit in self.files.tree.search(&query) {
            let is_there = |found: &Found| found.is_current && found.file.status != FileStatus::Removed;
            let Some(Found { file, .. }) = self.files_at(&hit).filter(is_there).last() else { continue };
            if hit.leads_inside() || file.placed.content.form == Form::Link {
                return None;
            }
            total = Some(total.unwrap_or(Bytes::ZERO) + file.placed.content.size);
        }
        total
    }

    /// Returns the files that the tasks of this run's end run may need, each with whether all of them do. They are the
    /// uploads, and the outputs that their commands name.
    pub fn files_for_end_run(&self, end_run: &Self) -> Vec<(RunFile, bool)> {
        let mut files = BTreeMap::new();
        for (position, file) in self.files.given.iter().enumerate() {
            files.insert(&file.placed.path, (file, self.files.given_to_all.binary_search(&position).is_ok()));
        }
        for task in end_run.workflow.task_ids().map(|id| end_run.workflow.task(id)) {
            self.for_each_named(task.workdir(), &end_run.words_of(task), |hit| {
                let is_at_hand = |found: &Found| {
                    let has_holder = found.file.holders.iter().any(|holder| self.files.is_up(holder));
                    found.is_current && self.files.can_be_had(found.file) && has_holder
                };
                if let Some(Found { file, .. }) = self.files_at(hit).filter(is_at_hand).last() {
                    files.insert(&file.placed.path, (file, true));
                }
            });
        }
        files.into_values().map(|(file, is_for_all)| (file.clone(), is_for_all)).collect()
    }

    fn words_of(&self, task: TaskView) -> BTreeSet<String> {
        possible_paths(&task.command_texts(), &self.task_env(task.id()))
    }

    /// Visits the paths that these words name or match. A folder that only holds outputs does not count, since commands
    /// name such folders in order to make them.
    pub(super) fn for_each_named<'a>(
        &'a self,
        workdir: &str,
        words: &BTreeSet<String>,
        mut visit: impl FnMut(&Hit<'a, '_>),
    ) {
        for word in words {
            let Some(mut query) = Query::new(workdir, word, word.contains(['*', '?'])) else { continue };
            query.takes_contents = false;
            self.files.tree.search(&query).iter().for_each(&mut visit);
        }
    }
}

/// Collects the needs of one task.
struct Search<'a> {
    run: &'a Run,
    task: TaskView<'a>,
    ancestors: Ancestors<'a>,
    needs: BTreeMap<&'a str, Need<'a>>,
    /// The makers of the declared inputs, and their groups.
    declared_makers: HashSet<TaskId>,
}

impl<'a> Search<'a> {
    fn new(run: &'a Run, task: TaskView<'a>) -> Self {
        let ancestors = Ancestors::of(&run.workflow, task.id());
        Self { run, task, ancestors, needs: BTreeMap::new(), declared_makers: HashSet::new() }
    }

    /// Chooses among the files at one path: that of the task's latest ancestor, or else the upload.
    fn choose(&mut self, hit: &Hit<'a, '_>) -> Option<Found<'a>> {
        let (run, own) = (self.run, self.task.id());
        let is_visible =
            |found: &Found| found.maker.is_none_or(|maker| maker != own && self.ancestors.contains(maker));
        run.files_at(hit).filter(is_visible).reduce(|best, next| match (best.maker, next.maker) {
            (None, _) => next,
            (Some(earlier), Some(later)) if Ancestors::of(&run.workflow, later).contains(earlier) => next,
            _ => best,
        })
    }

    /// With no `parts`, the whole file or folder is needed.
    fn add(&mut self, found: Found<'a>, parts: Vec<Input>, is_optional: bool) {
        match self.needs.entry(&found.file.placed.path) {
            Entry::Vacant(entry) => _ = entry.insert(Need { found, parts, is_optional }),
            Entry::Occupied(entry) => {
                let need = entry.into_mut();
                if parts.is_empty() || need.parts.is_empty() {
                    need.parts.clear();
                } else {
                    need.parts.extend(parts);
                }
                need.is_optional &= is_optional;
            }
        }
    }

    fn add_declared(&mut self) {
        let (run, task) = (self.run, self.task);
        if let (Some(Role::Join(_)), Some(group)) = (task.role(), task.group()) {
            return self.add_for_join(group);
        }
        for input in task.inputs().iter().filter(|_| is_made_in_one_piece(task)) {
            self.add_input(input, true, || depends_on_item(&run.workflow, task, input));
        }
        for source in task.sources() {
            self.add_input(&source_as_input(source), true, || false);
        }
    }

    fn add_for_join(&mut self, group: TaskView<'a>) {
        let (run, task) = (self.run, self.task);
        for part in group.members().into_iter().flatten().filter(|member| *member != task.id()) {
            self.add_outputs_of(part);
        }
        // The file that was split is the last input. The join reads it only for its header.
        let reads_header = matches!(task.wrap().header.as_deref(), Some(SplitHeader::OfInput { .. }));
        for (position, input) in group.inputs().iter().enumerate() {
            let is_read = reads_header || position + 1 < group.inputs().len();
            self.add_input(input, is_read, || depends_on_item(&run.workflow, group, input));
        }
    }

    /// Notes who makes a declared input, and adds its files if the task reads them.
    fn add_input(&mut self, input: &Input, is_read: bool, wants_only_part: impl Fn() -> bool) {
        let run = self.run;
        let Some(query) = Query::of(self.task.workdir(), input) else { return };
        for hit in run.files.tree.search(&query) {
            let Some(found) = self.choose(&hit) else { continue };
            if let Some(maker) = found.maker {
                self.declared_makers.extend(run.workflow.task(maker).lineage().map(TaskView::id));
            }
            if !is_read {
                continue;
            }
            let is_folder = found.file.placed.content.form == Form::Folder;
            let part = hit.part().filter(|_| is_folder && wants_only_part());
            self.add(found, part.map(with_companions).unwrap_or_default(), false);
            if found.maker.is_some() && !is_folder {
                self.add_companions(found);
            }
        }
    }

    /// Tools look for an index beside the file that they are given, so that travels too if the same task has made it.
    fn add_companions(&mut self, found: Found<'a>) {
        let run = self.run;
        for hit in run.files.tree.companions(&found.file.placed.path) {
            let is_companion =
                |other: &Found| other.maker == found.maker && other.file.status != FileStatus::Log;
            for other in run.files_at(&hit).filter(is_companion) {
                self.add(other, Vec::new(), false);
            }
        }
    }

    /// Adds the files of the task's `environment` and `container`, and what it is to update in place.
    fn add_surroundings(&mut self) {
        let (run, task) = (self.run, self.task);
        let mut paths = task.updated_outputs();
        paths.extend(task.environment().into_iter().flat_map(|environment| environment.files()));
        paths.extend(task.container().and_then(|container| container.root.path()).map(String::from));
        for query in paths.iter().filter_map(|path| Query::new(task.workdir(), path, false)) {
            for hit in run.files.tree.search(&query) {
                if let Some(found) = self.choose(&hit) {
                    self.add(found, Vec::new(), false);
                }
            }
        }
    }

    fn add_outputs_of_other_parents(&mut self) {
        let workflow = &*self.run.workflow;
        let is_part = |id: &TaskId| matches!(workflow.task(*id).role(), Some(Role::Part(_)));
        for parent in self.ancestors.parents() {
            if !self.declared_makers.contains(&parent) && workflow.task(parent).has_any_output() {
                leaves(workflow, parent).filter(|id| !is_part(id)).for_each(|id| self.add_outputs_of(id));
            }
        }
    }

    fn add_outputs_of(&mut self, maker: TaskId) {
        let run = self.run;
        let (record, view) = (&run.task(maker).record, run.workflow.task(maker));
        let files = record.made_files().iter().chain(record.files_left(view));
        for file in files.filter(|file| file.status != FileStatus::Log) {
            let path = &file.placed.path[..];
            let hit = Hit::whole(path, run.files.tree.at(path));
            // A later ancestor may have an output at the same path.
            let latest = if hit.origins.len() > 1 { self.choose(&hit) } else { None };
            if let Some(found) = latest.or_else(|| run.find_file(Origin::Made(maker), path)) {
                self.add(found, Vec::new(), false);
            }
        }
    }

    fn add_named(&mut self) {
        let run = self.run;
        run.for_each_named(self.task.workdir(), &run.words_of(self.task), |hit| {
            let Some(found) = self.choose(hit) else { return };
            let parts = self.needs.get(hit.path).map_or(&[][..], |need| &need.parts);
            let is_a_declared_part = hit.part().is_some_and(|named| {
                let named = named.text();
                // A word may be cut short at a space, or be a file beside the part.
                parts.iter().any(|part| part.text().starts_with(named) || named.starts_with(part.text()))
            });
            // Only a parent's temporary output is kept for the task, so no other is made again for it.
            let is_optional = match found.file.status {
                FileStatus::Log => true,
                FileStatus::Removed => !found.maker.is_some_and(|maker| self.ancestors.has_as_parent(maker)),
                _ => false,
            };
            if !is_a_declared_part {
                self.add(found, Vec::new(), is_optional);
            }
        });
    }

    fn add_own_and_given(&mut self) {
        let (run, id) = (self.run, self.task.id());
        let unfinished = run.task(id).record.setbacks().files.unfinished.iter();
        for file in
            unfinished.filter(|file| file.status == FileStatus::Unfinished && run.files.can_be_had(file))
        {
            let found = Found { file, maker: Some(id), is_current: true };
            self.needs.insert(&file.placed.path, Need { found, parts: Vec::new(), is_optional: true });
        }
        for file in run.files.given_to_all.iter().map(|position| &run.files.given[*position]) {
            // A fetch of the upload would replace the output that a task has made at its path.
            if !file.is_uploaded || run.files.tree.at(&file.placed.path).len() == 1 {
                self.add(Found { file, maker: None, is_current: true }, Vec::new(), true);
            }
        }
    }
}
