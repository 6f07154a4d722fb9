//! Says which files a node is to hash after an attempt, and enters those in the catalogue.

use highwater_common::content::{Form, Placed};
use highwater_common::ids::TaskId;
use highwater_common::link::Publishing;
use highwater_common::units::Bytes;
use highwater_common::workflow::{Role, TaskView};

use crate::records::{FileStatus, Home, RunFile};
use crate::run::Run;
use crate::run::catalogue::{Origin, Query, Step};

/// Returns a task's path from the run's folder, or `None` if it does not lie inside that.
pub fn path_in_folder(task: TaskView, path: &str) -> Option<String> {
    Some(Query::new(task.workdir(), path, false)?.path()).filter(|path| !path.is_empty())
}

fn log_of(task: TaskView) -> Option<String> {
    path_in_folder(task, &task.log()?)
}

fn origin_of(task: TaskView) -> Origin {
    if let Some(Role::Part(_)) = task.role() { Origin::Part(task.id()) } else { Origin::Made(task.id()) }
}

fn is_same(one: &Placed, other: &Placed) -> bool {
    (one.content.digest, one.content.form) == (other.content.digest, other.content.form)
}

impl Run {
    /// Whether files of this run can travel between nodes.
    pub fn moves_files(&self) -> bool {
        self.record.moves_files()
    }

    /// Returns what a node is to hash after an attempt of this task, or `None` if there is nothing.
    pub fn publishing(&self, id: TaskId) -> Option<Box<Publishing>> {
        let task = self.workflow.task(id);
        if !self.moves_files() || task.is_sandboxed() || self.record.reports_on.is_some() {
            return None;
        }
        let generation = self.task(id).record.setbacks().files.generation;
        let checkpoint = task.checkpoint().map(|_| Publishing::checkpoint_folder(self.id(), id, generation));
        let in_folder = |paths: &[String]| {
            let mut paths: Vec<String> =
                paths.iter().filter_map(|path| path_in_folder(task, path)).chain(log_of(task)).collect();
            paths.sort_unstable();
            paths.dedup();
            paths
        };
        let outputs = in_folder(task.outputs());
        let kept_on_failure = in_folder(&[task.updated_outputs(), Vec::from_iter(checkpoint)].concat());
        let has_any = !outputs.is_empty() || !kept_on_failure.is_empty();
        has_any.then(|| {
            Box::new(Publishing { owner: self.record.owner.clone(), outputs, kept_on_failure, generation })
        })
    }

    /// Enters the files of the records that the run has been loaded with.
    pub fn index_stored_files(&mut self) {
        for (task, id) in self.tasks.iter().zip(self.workflow.task_ids()) {
            let record = &task.record;
            for file in record.made_files().iter().chain(&record.setbacks().files.unfinished) {
                self.files.enter(file, origin_of(self.workflow.task(id)));
                self.files.is_unchecked = true;
            }
            self.files.visited.extend(record.proof.as_ref().and_then(|proof| proof.node.clone()));
        }
    }

    /// Gives an end run the files of the run that it reports on.
    pub fn inherit_files(&mut self, files: Vec<(RunFile, bool)>) {
        self.files.has_inherited = true;
        for (file, is_for_all) in files {
            self.files.give(file, is_for_all);
        }
        for task in self.workflow.task_ids() {
            self.recheck(task);
        }
    }

    pub fn has_inherited_files(&self) -> bool {
        self.files.has_inherited
    }

    /// Notes that an attempt has ended on this node. It may have changed the copies that its task had there, and
    /// the uploads that it updates.
    pub fn on_attempt_left(&mut self, id: TaskId, node: &Home) {
        self.files.visited.insert(node.node.clone());
        let task = self.workflow.task(id);
        for path in task.updated_outputs().iter().filter_map(|path| path_in_folder(task, path)) {
            for origin in self.files.tree.at(&path) {
                if let Origin::Given(position) = origin {
                    self.files.given[*position].holders.retain(|holder| holder != node);
                }
            }
        }
        if self.task(id).record.all_files().any(|file| file.holders.contains(node)) {
            for file in self.task_record_mut(id).all_files_mut() {
                file.holders.retain(|holder| holder != node);
            }
        }
    }

    /// Takes in what an attempt that did not succeed has left for the next one, and for handlers.
    pub fn keep_unfinished(&mut self, id: TaskId, published: Vec<Placed>, node: &Home) {
        for file in self.new_files(id, published, FileStatus::Unfinished, node) {
            self.files.enter(&file, origin_of(self.workflow.task(id)));
            let unfinished = &mut self.task_record_mut(id).setbacks_mut().files.unfinished;
            match unfinished.binary_search_by(|known| known.placed.path.cmp(&file.placed.path)) {
                Ok(position) => unfinished[position] = file,
                Err(position) => unfinished.insert(position, file),
            }
        }
    }

    /// Whether this node has hashed the checkpoint that the task last left there, so that another can fetch it.
    pub fn has_published_checkpoint(&self, id: TaskId, node: &Home) -> bool {
        let mut unfinished = self.task(id).record.setbacks().files.unfinished.iter();
        unfinished.any(|file| file.status == FileStatus::Unfinished && file.holders.contains(node))
    }

    /// Takes in the files of a success, and returns them for its proof. Call it just before the task succeeds.
    pub fn take_in_outputs(
        &mut self,
        id: TaskId,
        published: Vec<Placed>,
        node: &Home,
        is_allocation: bool,
    ) -> Box<[RunFile]> {
        let mut files = self.new_files(id, published, FileStatus::Output, node);
        let is_first_success = self.task(id).record.proof.is_none();
        let mut changed = Vec::new();
        for earlier in self.task(id).record.made_files() {
            let position = files.binary_search_by(|file| file.placed.path.cmp(&earlier.placed.path));
            let Some(file) = position.ok().map(|position| &mut files[position]) else {
                changed.push(earlier.placed.path.clone());
                continue;
            };
            if earlier.status == FileStatus::Replaced {
                file.status = FileStatus::Replaced;
            }
            if !is_same(&file.placed, &earlier.placed) {
                changed.push(earlier.placed.path.clone());
            } else if earlier.status != FileStatus::Removed {
                earlier.holders.iter().for_each(|holder| file.add_holder(holder));
            }
        }
        for file in &mut files {
            file.allocation = is_allocation.then(|| node.node.clone());
            self.files.enter(file, origin_of(self.workflow.task(id)));
            self.displace_others(Some(id), &file.placed, node, is_first_success);
        }
        if !changed.is_empty() {
            self.queue_step(Step::Compare(id, changed));
        }
        self.retire_parts(id, node);
        files.into()
    }

    /// Returns the records for published files, in order of path.
    fn new_files(&self, id: TaskId, published: Vec<Placed>, status: FileStatus, node: &Home) -> Vec<RunFile> {
        if published.is_empty() {
            return Vec::new();
        }
        let task = self.workflow.task(id);
        let is_output =
            |path: &String| task.outputs().iter().any(|it| path_in_folder(task, it).as_ref() == Some(path));
        let log = log_of(task).filter(|log| !is_output(log));
        let new_file = |placed: Placed| {
            let status = if log.as_ref() == Some(&placed.path) { FileStatus::Log } else { status };
            RunFile { holders: vec![node.clone()], ..RunFile::new(placed, status) }
        };
        let mut files: Vec<RunFile> = published.into_iter().map(new_file).collect();
        files.sort_by(|one, other| one.placed.path.cmp(&other.placed.path));
        files
    }

    /// Notes that a node has this maker's file, or an upload, at a path, and so no longer has any other there. With
    /// `replaces`, the run does not have to keep the outputs of other tasks at that path any more.
    pub(super) fn displace_others(
        &mut self,
        maker: Option<TaskId>,
        placed: &Placed,
        node: &Home,
        replaces: bool,
    ) {
        for origin in self.files.tree.at(&placed.path).to_vec() {
            let other = match origin {
                Origin::Given(position) if !is_same(&self.files.given[position].placed, placed) => {
                    self.files.given[position].holders.retain(|holder| holder != node);
                    continue;
                }
                Origin::Made(other) if Some(other) != maker => other,
                _ => continue,
            };
            for file in self.task_record_mut(other).all_files_mut().filter(|it| it.placed.path == placed.path)
            {
                if !is_same(&file.placed, placed) {
                    file.holders.retain(|holder| holder != node);
                }
                if replaces && file.status == FileStatus::Output {
                    file.status = FileStatus::Replaced;
                }
            }
            self.on_copies_dropped(other);
        }
    }

    /// Once a join has succeeded, its parts are to go from all nodes. Its own node has removed them already.
    fn retire_parts(&mut self, id: TaskId, node: &Home) {
        let task = self.workflow.task(id);
        let (Some(Role::Join(_)), Some(group)) = (task.role(), task.group()) else { return };
        for part in group.members().into_iter().flatten().filter(|member| *member != id) {
            let files = self.task_record_mut(part).all_files_mut();
            for file in files.filter(|file| file.status == FileStatus::Output) {
                file.status = FileStatus::Removed;
                file.holders.retain(|holder| holder != node);
            }
            self.review_files_of(part);
        }
    }

    /// Returns the size of the file that a `split` cuts, if that has been made again since the parts were counted.
    pub fn size_of_remade_file(&self, task: TaskView, path: &str) -> Option<Bytes> {
        let path = path_in_folder(task, path).filter(|_| self.moves_files())?;
        let found =
            self.needs(task.id(), true).into_iter().find(|it| it.found.file.placed.path == path)?.found;
        let content = found.file.placed.content;
        let is_remade = self.task(found.maker?).record.setbacks().files.generation > 0;
        (is_remade && content.form != Form::Link).then_some(content.size)
    }
}
