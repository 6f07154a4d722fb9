//! Compares a task with a success that only the coordinator's store knows of, and moves that success into the list.

use std::path::Path;

use highwater_common::link::{Done, FileFacts, FileRole, Mentions, NamedFile, StoredSuccess};
use highwater_common::units::Time;
use highwater_common::workflow::Input;

use super::examination::{CALLER_CHANGED, Objection, Objections, done, gone, word_for};
use super::worker::{Case, Worker};
use crate::files::FileInspector;
use crate::successes::format::Encoded;
use crate::successes::states;

fn ended_ns(stored: &StoredSuccess) -> i64 {
    (stored.ended_at - Time::EPOCH).as_nanos().try_into().unwrap_or(i64::MAX)
}

/// The ranks in the list are times in nanoseconds, so one in microseconds is below them all.
fn rank(stored: &StoredSuccess) -> u64 {
    ended_ns(stored).unsigned_abs() / 1000
}

fn check(role: &str, name: &str, now: Option<FileFacts>, then: Option<FileFacts>) -> Result<(), Objection> {
    match (now, then) {
        (None, None) => Ok(()),
        (Some(now), Some(then)) if now.is_unchanged_since(then) => Ok(()),
        (Some(_), _) => Err(format!("its {role} {name} changed")),
        (None, _) => Err(format!("its {role} {name} is missing")),
    }
}

impl Case<'_> {
    /// Works like [`Self::find_success`]. `stored` has the task's successes with the latest first, and `objections`
    /// are those to its successes in the list.
    pub fn find_stored_success(
        &self,
        worker: &mut Worker,
        stored: &[StoredSuccess],
        mut objections: Objections,
        lines: &mut Vec<Encoded>,
    ) -> Result<Done, Objections> {
        let is_in_list = !self.shelf.list.of_task(&self.task.name).is_empty();
        // Without outputs, only the task's last attempt counts.
        let count = if self.task.outputs.is_empty() { usize::from(!is_in_list) } else { stored.len() };
        for stored in stored.iter().take(count) {
            if let Some(objection) =
                self.check_stored(worker, stored).err().or(self.general_objection(rank(stored)))
            {
                objections.to_latest.get_or_insert(objection);
                continue;
            }
            let mut success = self.present_success(worker, stored.run, &stored.provenance);
            success.ended_ns = ended_ns(stored);
            let missing = (0..success.outputs.len()).filter(|index| success.outputs[*index].files.is_empty());
            let mut done = done(&success, missing.collect());
            done.input_size =
                stored.inputs.iter().flatten().map(|facts| facts.size).reduce(|sum, size| sum + size);
            lines.push(Encoded::success(&success, Some(rank(stored))));
            self.shelf.added().insert(success.task.clone(), success);
            return Ok(done);
        }
        Err(objections)
    }

    fn check_stored(&self, worker: &mut Worker, stored: &StoredSuccess) -> Result<(), Objection> {
        let Self { task, command, site, shelf } = self;
        if let Some(part) = stored.provenance.recipe.difference(&task.recipe) {
            return Err(format!("its {part} changed"));
        }
        let scan = command.scan(Some(&shelf.records), &mut worker.mentions, None);
        let has_changed = |name: &String| stored.params.get(name).map(String::as_str) != command.param(name);
        if let Some(name) = scan.params(command).into_iter().find(has_changed) {
            return Err(format!("its param {name} changed"));
        }
        let mut inspector = FileInspector::new(site.workdir());
        for (index, input) in task.inputs.iter().enumerate() {
            let then = stored.inputs.get(index).copied().flatten();
            let now = inspector.look(input).ok().map(|(facts, _)| facts);
            let is_unchanged = check("input", input.text(), now, then);
            if is_unchanged.is_err() && (now.is_some() || !self.is_temporary(input)) {
                let now = self.facts_without_leftovers(input, stored).or(now);
                check("input", input.text(), now, then)?;
            }
        }
        for (index, name) in task.outputs.iter().enumerate() {
            let now = inspector.facts(name).ok();
            if now.is_some() || !task.temporary.contains(&index) {
                check("output", name, now, Some(stored.outputs.get(index).copied().unwrap_or_default()))?;
            }
        }
        check_mentions(&scan.mentions(command, &mut worker.mentions), stored)
    }

    /// Returns true if the input is a temporary output, or is a glob over such outputs.
    fn is_temporary(&self, input: &Input) -> bool {
        let folder_of =
            |glob: &str| self.site.project_path(Path::new(glob).parent().unwrap_or(Path::new("")));
        match input {
            Input::Path(path) => self.shelf.is_temporary(&self.site.project_path(Path::new(path))),
            Input::Glob { glob } => self.shelf.has_noted_temporary_in(&folder_of(&glob.replace("[[]", "["))),
        }
    }

    /// Returns the facts of an input without the outputs that the stored success's run neither made nor reused.
    fn facts_without_leftovers(&self, input: &Input, stored: &StoredSuccess) -> Option<FileFacts> {
        let is_leftover = |path: &Path| {
            let mut records = path.ancestors().filter_map(|it| self.shelf.records.read(it));
            records.next().is_some_and(|record| !record.runs.contains(&stored.run))
        };
        let mut inspector = FileInspector::new(self.site.workdir());
        let found = states::find_input(self.site, input).into_iter().map(|found| found.full);
        inspector.left_out.extend(found.filter(|path| !self.task.takes_leftovers && is_leftover(path)));
        inspector.look(input).ok().map(|(facts, _)| facts)
    }
}

fn check_mentions(now: &Mentions, stored: &StoredSuccess) -> Result<(), Objection> {
    let find =
        |among: &Mentions, path: &str| among.files.iter().find(|it| it.path == path).map(|it| it.facts);
    for NamedFile { path, role, facts } in &stored.mentions.files {
        let found = find(now, path).ok_or_else(|| gone(word_for(*role), path))?;
        check(word_for(*role), path, Some(found), Some(*facts))?;
    }
    let is_newer = |file: &&NamedFile| {
        file.role != FileRole::Data
            && find(&stored.mentions, &file.path).is_none()
            && file.facts.modified_ns > ended_ns(stored)
    };
    match now.files.iter().find(is_newer) {
        Some(file) => Err(format!("its {} {} changed", word_for(file.role), file.path)),
        None if now.variables != stored.mentions.variables => Err(CALLER_CHANGED.into()),
        None => Ok(()),
    }
}
