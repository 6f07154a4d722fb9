//! Follows files to the tasks that made them, and on through those tasks' inputs.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs;
use std::path::Path;
use std::time::Duration;

use highwater_common::api::{Lineage, TracedEnvironment, TracedFile, TracedRole, TracedState, TracedTask};
use highwater_common::units::{Bytes, Time};
use highwater_common::workflow::remote::is_object;

use super::objects::Versions;
use super::projects::{Project, Projects, Subject, read_files};
use crate::successes::{FileState, Role, Success, Tracked};

/// A file as the task that made it left it.
struct Made<'a> {
    success: &'a Success,
    output: &'a Tracked,
    file: &'a FileState,
}

pub struct Tracer<'a> {
    projects: &'a Projects,
    most_depth: Option<u32>,
    lineage: Lineage,
    /// The index of each success that has been met, by its project, workflow and task.
    indexes: HashMap<(usize, &'a str, &'a str), usize>,
    /// The successes that have been met and are not described yet, each with its project and depth.
    due: VecDeque<(&'a Success, usize, u32)>,
    /// Many tasks read the same file, and comparing it may mean reading it.
    comparisons: HashMap<(usize, &'a str, u64, i64), Option<bool>>,
    versions: &'a Versions,
    /// The objects that have been met, and that `versions` lacks.
    unchecked: HashSet<String>,
}

fn time(nanoseconds: i64) -> Time {
    Time::EPOCH + Duration::from_nanos(nanoseconds.try_into().unwrap_or(0))
}

fn is_temporary(output: &Tracked) -> bool {
    matches!(output.role, Role::Output { is_temporary: true, .. })
}

fn is_same_version(one: &FileState, other: &FileState) -> bool {
    match one.content.zip(other.content) {
        Some((one, other)) => one == other,
        None => (one.size, one.modified_ns) == (other.size, other.modified_ns),
    }
}

fn role_of(read: &Tracked) -> TracedRole {
    match read.role {
        Role::Input | Role::Output { .. } => TracedRole::Input,
        Role::Script => TracedRole::Script,
        Role::Data => TracedRole::Data,
        Role::Image => TracedRole::Image,
        Role::Environment => TracedRole::Environment,
    }
}

fn unmade(path: &str, role: TracedRole, size: Option<u64>, state: TracedState) -> TracedFile {
    TracedFile {
        path: path.into(),
        role,
        size_bytes: size.map(Bytes),
        state,
        made_by: None,
        made_by_index: None,
        made_again: false,
        edited: false,
    }
}

/// Lists the successes that wrote a file, with the newest first. A file that was put into an output folder by hand has
/// none.
fn makers_of<'a>(project: &'a Project, path: &str) -> Vec<Made<'a>> {
    let in_outputs = |success: &'a Success| {
        success.outputs.iter().find_map(|output| {
            let at = output.files.binary_search_by(|file| file.path.as_str().cmp(path)).ok()?;
            Some(Made { success, output, file: &output.files[at] })
        })
    };
    project.makers.of(path).into_iter().filter_map(in_outputs).collect()
}

impl<'a> Tracer<'a> {
    pub fn new(projects: &'a Projects, most_depth: Option<u32>, versions: &'a Versions) -> Self {
        let (indexes, due, comparisons, unchecked) = Default::default();
        Self {
            projects,
            most_depth,
            lineage: Lineage::default(),
            indexes,
            due,
            comparisons,
            versions,
            unchecked,
        }
    }

    /// Adds a path that was asked about. Returns false if it neither exists nor is known.
    pub fn add(&mut self, asked: &Path, subject: Option<&Subject>) -> bool {
        let mut files = subject.map(|subject| self.recorded(subject)).unwrap_or_default();
        if files.is_empty() {
            let Ok(found) = fs::metadata(asked) else { return false };
            let path = subject.map(|subject| subject.path.clone()).filter(|path| !path.is_empty());
            let (path, size) =
                (path.unwrap_or(asked.display().to_string()), found.is_file().then_some(found.len()));
            files.push(unmade(&path, TracedRole::Input, size, TracedState::Unrecorded));
        }
        self.lineage.files.extend(files);
        true
    }

    fn recorded(&mut self, subject: &Subject) -> Vec<TracedFile> {
        let (index, path) = (subject.project, subject.path.as_str());
        let project = &self.projects.all[index];
        if let Some(made) = self.made(index, path) {
            return vec![made];
        }
        if let Some((read, file)) = project.last_read(path) {
            return vec![unmade(path, role_of(read), Some(file.size), self.state(index, file, false))];
        }
        project.outputs_in(path).into_iter().filter_map(|output| self.made(index, output)).collect()
    }

    /// Describes an output, or a file or folder in one.
    fn made(&mut self, index: usize, path: &str) -> Option<TracedFile> {
        let project = &self.projects.all[index];
        let mut found = Vec::new();
        for success in project.makers.of(path) {
            let holds =
                |output: &&Tracked| output.output_path().is_some_and(|own| Path::new(path).starts_with(own));
            let Some(output) = success.outputs.iter().find(holds) else { continue };
            let files: Vec<_> =
                output.files.iter().filter(|file| Path::new(&file.path).starts_with(path)).collect();
            if files.is_empty() && output.output_path() != Some(path) {
                continue;
            }
            let states: Vec<_> =
                files.iter().map(|file| self.state(index, file, is_temporary(output))).collect();
            let state = match states.first() {
                None => TracedState::Unchanged,
                Some(first) if states.iter().all(|state| state == first) => *first,
                Some(_) => TracedState::Changed,
            };
            found.push((success, state, files.iter().map(|file| file.size).sum()));
        }
        // Of several tasks that have made the path, the one whose file is still there counts.
        let chosen = found.iter().position(|(_, state, _)| *state == TracedState::Unchanged).unwrap_or(0);
        let (success, state, size) = *found.get(chosen)?;
        Some(self.link(unmade(path, TracedRole::Output, Some(size), state), success, index, 1))
    }

    fn state(&mut self, index: usize, file: &'a FileState, is_temporary: bool) -> TracedState {
        if is_object(&file.path) {
            return match self.versions.get(&file.path) {
                Some(Some(version)) if version.cast_signed() == file.modified_ns => TracedState::Unchanged,
                Some(Some(_)) => TracedState::Changed,
                Some(None) => TracedState::Missing,
                None => {
                    self.unchecked.insert(file.path.clone());
                    TracedState::Unchecked
                }
            };
        }
        let makers = &self.projects.all[index].makers;
        let comparison = self.comparisons.entry((index, &file.path, file.size, file.modified_ns));
        match comparison.or_insert_with(|| makers.is_unchanged(file)) {
            Some(true) => TracedState::Unchanged,
            Some(false) => TracedState::Changed,
            None if is_temporary => TracedState::Removed,
            None => TracedState::Missing,
        }
    }

    /// Names a file's maker, and has that described too unless it lies too deep.
    fn link(&mut self, file: TracedFile, maker: &'a Success, index: usize, depth: u32) -> TracedFile {
        let key = (index, maker.story.workflow.as_str(), maker.task.as_str());
        if !self.indexes.contains_key(&key) && self.most_depth.is_none_or(|most| depth <= most) {
            self.indexes.insert(key, self.indexes.len());
            self.due.push_back((maker, index, depth));
        }
        TracedFile {
            made_by: Some(maker.task.clone()),
            made_by_index: self.indexes.get(&key).copied(),
            ..file
        }
    }

    fn input(
        &mut self,
        reader: &Success,
        role: TracedRole,
        file: &'a FileState,
        index: usize,
        depth: u32,
    ) -> TracedFile {
        let mut makers = makers_of(&self.projects.all[index], &file.path);
        let is_readers_own = makers.iter().any(|made| std::ptr::eq(made.success, reader));
        makers.retain(|made| !std::ptr::eq(made.success, reader));
        let exact = makers.iter().find(|made| is_same_version(made.file, file));
        let maker = exact.or(makers.first());
        let mut state = self.state(index, file, maker.is_some_and(|made| is_temporary(made.output)));
        // A task that updates a file has changed it itself.
        if is_readers_own && state == TracedState::Changed {
            state = TracedState::Unchanged;
        }
        let traced = unmade(&file.path, role, Some(file.size), state);
        let Some(Made { success, .. }) = maker else { return traced };
        // Within a run the maker came first, whatever the clocks of two nodes say.
        let made_again = success.run != reader.run && success.ended_ns > reader.ended_ns;
        let edited = exact.is_none() && !made_again;
        self.link(TracedFile { made_again, edited, ..traced }, success, index, depth + 1)
    }

    fn describe(&mut self, success: &'a Success, index: usize, depth: u32) -> TracedTask {
        let (mut inputs, mut seen) = (Vec::new(), HashSet::new());
        for read in read_files(success) {
            for file in read.files.iter().filter(|file| seen.insert(&file.path)) {
                inputs.push(self.input(success, role_of(read), file, index, depth));
            }
        }
        let story = &success.story;
        let software = |kind: &'static str| {
            story.software.iter().filter(move |(own, _)| own == kind).map(|(_, name)| name.clone())
        };
        let environment = TracedEnvironment {
            conda: software("conda").next(),
            venv: software("venv").next(),
            modules: software("module").collect(),
        };
        TracedTask {
            task: success.task.clone(),
            workflow: story.workflow.clone(),
            run: success.run,
            directory: self.projects.all[index].directory.display().to_string(),
            workdir: story.workdir.clone(),
            command: story.command.clone(),
            params: success.params.iter().cloned().collect(),
            variables: story.variables.iter().cloned().collect(),
            environment: (!story.software.is_empty()).then_some(environment),
            container: story.container.clone(),
            adopted: story.is_adopted,
            node: story.node.clone(),
            started_at: story.started_ns.map(time),
            ended_at: time(success.ended_ns),
            duration_s: story.duration.map(|duration| duration.as_secs_f64()),
            cpu_time_s: story.cpu_time.map(|duration| duration.as_secs_f64()),
            peak_bytes: story.peak_bytes.map(Bytes),
            inputs,
            outputs: success.outputs.iter().filter_map(Tracked::output_path).map(String::from).collect(),
        }
    }

    /// Also returns the objects whose versions were not known.
    pub fn finish(mut self) -> (Lineage, HashSet<String>) {
        while let Some((success, index, depth)) = self.due.pop_front() {
            let task = self.describe(success, index, depth);
            self.lineage.tasks.push(task);
        }
        (self.lineage, self.unchecked)
    }
}
