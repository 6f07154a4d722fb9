//! Compares one task with its successes in the list.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_common::link::{Done, Examinee, FileRole, Finding, NEVER_SUCCEEDED, Stale};
use highwater_common::units::Bytes;
use highwater_common::workflow::Root;
use highwater_common::workflow::remote::{is_object, url_or_path};

use super::known_outputs::OutputSearch;
use super::shelf::Shelf;
use super::worker::{Case, Worker};
use crate::files::entry_of;
use crate::mentions::{Declared, Named, NamedFiles, Scan};
use crate::outputs;
use crate::successes::comparison::{Comparison, Excuses, compare};
use crate::successes::draft::{files_of, listed_value};
use crate::successes::format::{Depth, Encoded};
use crate::successes::list::{Event, Slot};
use crate::successes::site::Site;
use crate::successes::states::{self, Found};
use crate::successes::{FileState, Role, Success, Tracked};

pub const CALLER_CHANGED: &str = "a variable that it takes from its caller changed";

/// Why a success does not stand for a task, as a phrase.
pub type Objection = String;

/// The differences that are no change, among the files of one input, output or named path.
struct Allowance<'a> {
    shelf: &'a Shelf,
    site: &'a Site,
    /// Set if the files are those of the task's own output with this project path.
    own_output: Option<&'a str>,
    is_temporary: bool,
    /// True if a new file counts only when no task has made it. The results of the task's parents cover the others.
    ignores_outputs: bool,
    search: Option<OutputSearch<'a>>,
}

impl<'a> Allowance<'a> {
    fn strict(case: &Case<'a>) -> Self {
        let Case { shelf, site, .. } = *case;
        Self { shelf, site, own_output: None, is_temporary: false, ignores_outputs: false, search: None }
    }
}

impl Excuses for Allowance<'_> {
    fn may_be_gone(&mut self, file: &FileState) -> bool {
        let is_own = self.own_output == Some(file.path.trim_end_matches('/'));
        let is_temporary = match self.own_output {
            // The list may call the output temporary, where the workflow does not.
            Some(own) => !is_own && !self.shelf.is_temporary(own) && self.shelf.is_temporary(&file.path),
            None => self.shelf.is_temporary(&file.path),
        };
        self.is_temporary || is_temporary
    }

    fn may_be_new(&mut self, found: &Found) -> bool {
        // Nothing is ever removed from S3, so a prefix may hold more than its task has put there.
        if self.own_output.is_some_and(is_object) {
            return true;
        }
        let known = self.shelf.known_outputs();
        // A folder is left empty when the temporary outputs in it are removed.
        if found.is_folder()
            && (self.is_temporary
                || known.has_outputs_in(&found.path)
                || self.shelf.is_temporary(&found.path))
        {
            return true;
        }
        let search = self.search.get_or_insert_with(|| self.shelf.output_search(self.site));
        let is_anothers = |output: String| {
            self.own_output.is_none_or(|own| output != own && Path::new(&output).starts_with(own))
        };
        self.ignores_outputs
            && search.in_list(found).or_else(|| search.in_records(found)).is_some_and(is_anothers)
    }
}

/// A success that is being compared with the task as it is now.
struct Trial<'a> {
    case: &'a Case<'a>,
    worker: &'a mut Worker,
    /// It gets the present times of the files that are confirmed by their content.
    success: Success,
    is_outdated: bool,
    restamped_outputs: Vec<usize>,
    /// The indexes of the temporary outputs that are not whole.
    missing: Vec<usize>,
    /// An input or an output is more than a single file.
    may_have_folders: bool,
    /// A file that may name others is a temporary output that has been removed, so a scan cannot find those.
    lacks_a_script: bool,
}

fn objection(role: &str, name: &str, comparison: &Comparison) -> Objection {
    let name = url_or_path(name);
    match comparison {
        Comparison::Missing => format!("its {role} {name} is missing"),
        _ => format!("its {role} {name} changed"),
    }
}

pub fn word_for(role: FileRole) -> &'static str {
    match role {
        FileRole::Script => "script",
        FileRole::Image => "image",
        FileRole::Data => "file",
    }
}

fn word_for_role(role: &Role) -> &'static str {
    match role {
        Role::Script => word_for(FileRole::Script),
        Role::Image => word_for(FileRole::Image),
        Role::Environment => "environment file",
        _ => word_for(FileRole::Data),
    }
}

pub fn gone(role: &str, name: &str) -> Objection {
    format!("its {role} {name} is gone, or another is found in its place")
}

fn is_single_file(site: &Site, spelt: &str, found: &[Found]) -> bool {
    matches!(found, [only] if !only.is_folder() && only.path == site.project_path(Path::new(spelt)))
}

impl Trial<'_> {
    fn check(&mut self) -> Result<(), Objection> {
        let Case { task, command, shelf, .. } = self.case;
        if let Some(part) = self.success.recipe.difference(&task.recipe) {
            return Err(format!("its {part} changed"));
        } else if (self.success.inputs.len(), self.success.outputs.len())
            != (task.inputs.len(), task.outputs.len())
        {
            return Err("its list of inputs or outputs changed".into());
        }
        self.check_params(self.success.params.iter().map(|(name, _)| name))?;
        self.check_inputs()?;
        self.check_outputs()?;
        let declared =
            Declared { script_inputs: &self.success.script_inputs, may_have_folders: self.may_have_folders };
        let scan = command.scan(Some(&shelf.records), &mut self.worker.mentions, Some(declared));
        self.check_named(&scan)?;
        self.check_newly_named(&scan)?;
        self.check_params(scan.params(command).iter())?;
        self.check_caller(&scan)
    }

    fn check_params<'n>(&self, mut names: impl Iterator<Item = &'n String>) -> Result<(), Objection> {
        let has_changed = |name: &&String| {
            let then = self.success.params.iter().find(|(own, _)| own == *name).map(|(_, value)| value);
            then != self.case.command.param(name).map(|value| listed_value(name, value)).as_ref()
        };
        names.find(has_changed).map_or(Ok(()), |name| Err(format!("its param {name} changed")))
    }

    fn check_inputs(&mut self) -> Result<(), Objection> {
        let Case { task, site, .. } = *self.case;
        for (index, (input, then)) in task.inputs.iter().zip(&mut self.success.inputs).enumerate() {
            let mut is_single = false;
            let comparison = self.worker.comparison(then, task.takes_leftovers, || {
                let found = states::find_input(site, input);
                is_single = is_single_file(site, input.text(), &found);
                let ignores_outputs = !is_single && !task.takes_leftovers;
                compare(
                    site,
                    then,
                    &found,
                    &mut Allowance { ignores_outputs, ..Allowance::strict(self.case) },
                )
            });
            self.may_have_folders |= !is_single;
            let Comparison::Unchanged { is_whole, restamped } = comparison else {
                return Err(objection("input", input.text(), &comparison));
            };
            self.lacks_a_script |= !is_whole && self.success.script_inputs.contains(&index);
            if let Some(restamped) = restamped {
                *then = Arc::new(restamped);
                self.is_outdated = true;
            }
        }
        Ok(())
    }

    fn check_outputs(&mut self) -> Result<(), Objection> {
        let Case { task, site, .. } = *self.case;
        for (index, (name, then)) in task.outputs.iter().zip(&mut self.success.outputs).enumerate() {
            let (found, is_temporary) = (states::find(site, name), task.temporary.contains(&index));
            self.may_have_folders |= !is_single_file(site, name, &found);
            let own_output = then.output_path();
            let mut allowance =
                Allowance { own_output, is_temporary, ignores_outputs: true, ..Allowance::strict(self.case) };
            let comparison = match found.is_empty() && !is_temporary {
                true => Comparison::Missing,
                false => compare(site, then, &found, &mut allowance),
            };
            let Comparison::Unchanged { is_whole, restamped } = comparison else {
                return Err(objection("output", name, &comparison));
            };
            if is_temporary && (found.is_empty() || !is_whole) {
                self.missing.push(index);
            }
            if let Some(restamped) = restamped {
                // An attempt that has not ended may have written the same again, and may yet be rolled back.
                if outputs::is_pending(&self.case.shelf.records, &entry_of(site.workdir(), name)) {
                    return Err(format!("another attempt has begun to make its output {name}"));
                }
                *then = restamped;
                self.restamped_outputs.push(index);
                self.is_outdated = true;
            }
            if let Role::Output { is_temporary: listed, .. } = &mut then.role {
                self.is_outdated |= std::mem::replace(listed, is_temporary) != is_temporary;
            }
        }
        Ok(())
    }

    /// Compares the files that the task used without declaring them.
    fn check_named(&mut self, scan: &Scan) -> Result<(), Objection> {
        let (site, listed) = (self.case.site, self.success.named.clone());
        // A file may fail to be named because a script has changed, which is then the better reason to give.
        let (mut first_gone, mut first_unnamed) = (None, None);
        for (index, then) in listed.iter().enumerate() {
            let (role, found) = (word_for_role(&then.role), self.named_now(scan, then));
            let is_named = found.is_some();
            let found = found.unwrap_or_else(|| states::find_listed(site, &then.files));
            match compare(site, then, &found, &mut Allowance::strict(self.case)) {
                Comparison::Unchanged { is_whole, restamped } => {
                    if !is_whole {
                        self.lacks_a_script = true;
                    } else if !is_named {
                        first_unnamed.get_or_insert_with(|| gone(role, &then.name));
                    }
                    if let Some(restamped) = restamped {
                        Arc::make_mut(&mut self.success.named)[index] = restamped;
                        self.is_outdated = true;
                    }
                }
                other if is_named => return Err(objection(role, &then.name, &other)),
                _ => _ = first_gone.get_or_insert_with(|| gone(role, &then.name)),
            }
        }
        first_gone.or(first_unnamed.filter(|_| !self.lacks_a_script)).map_or(Ok(()), Err)
    }

    /// Returns the present files of a named path, or `None` if nothing names it.
    fn named_now(&self, scan: &Scan, then: &Tracked) -> Option<Vec<Found>> {
        let Case { task, site, .. } = *self.case;
        let is_it =
            |spelt: &str| spelt == then.name || (spelt.starts_with('/') && site.name(spelt) == then.name);
        if then.role == Role::Environment {
            // Any other such file was included by one of these, and still is unless that one has changed.
            return Some(match task.environment_files.iter().find(|spelt| is_it(spelt)) {
                Some(spelt) => states::find(site, spelt),
                None => states::find_listed(site, &then.files),
            });
        }
        let named = scan.file(&then.name).or_else(|| scan.files.iter().find(|named| is_it(&named.path)));
        Some(files_of(site, named?))
    }

    /// Compares the caller's variables that were mentioned then, and those that are mentioned now.
    fn check_caller(&self, scan: &Scan) -> Result<(), Objection> {
        let (command, listed) = (&self.case.command, &self.success.caller_variables);
        let is_unchanged = |(name, then): &(String, u64)| {
            command.digest_of_inherited(name, Some(self.case.site.root())) == Some(*then)
        };
        let is_listed = |name: &str| listed.iter().any(|(own, _)| own == name);
        match listed.iter().all(is_unchanged) && scan.inherited_names(command).all(is_listed) {
            true => Ok(()),
            false => Err(CALLER_CHANGED.into()),
        }
    }

    /// An attempt does not list a container's folder, which would take long, nor a script that was not there. Such
    /// files count as changed if they are newer than the success.
    fn check_newly_named(&mut self, scan: &Scan) -> Result<(), Objection> {
        let (site, Success { ended_ns, named: listed, .. }) = (self.case.site, &self.success);
        let is_newer = |named: &&Named| {
            named.role != FileRole::Data
                && matches!(named.files, NamedFiles::One(stat) if stat.modified_ns > *ended_ns)
                && listed.iter().all(|then| then.name != site.name(&named.path))
        };
        if let Some(named) = scan.files.iter().find(is_newer) {
            return Err(format!("its {} {} changed", word_for(named.role), named.path));
        }
        match &scan.container_folder {
            Some(root) if self.worker.mentions.newest_change(&site.workdir().join(root)) > *ended_ns => {
                Err(format!("its image {root} changed"))
            }
            _ => Ok(()),
        }
    }

    /// Stores the present times of the files, so that their content need not be read again.
    fn store(self, slot: Slot, lines: &mut Vec<Encoded>) {
        let shelf = self.case.shelf;
        shelf.note_up_to_date(slot);
        if !self.is_outdated || shelf.is_dry_run {
            return;
        }
        for index in self.restamped_outputs {
            shelf.restamp_record(&self.success.outputs[index]);
        }
        if let Some(Success { story, .. }) = shelf.list.decode(slot, &mut self.worker.decoder, Depth::Whole) {
            lines.push(Encoded::success(&Success { story, ..self.success }, Some(shelf.list.rank(slot))));
        }
    }
}

fn why_never_reused(task: &Examinee) -> Option<Objection> {
    match &task.container.as_ref()?.root {
        root @ Root::Image(uri) if root.path().is_none() && !uri.contains("@sha256:") => Some(format!(
            "its image {uri} may have been rebuilt. Name it by its digest, or pull it into a file"
        )),
        _ => None,
    }
}

pub fn done(success: &Success, missing: Vec<usize>) -> Done {
    let Success { run, result, upstream, ended_ns, .. } = *success;
    Done { run, result, upstream, ended_ns, input_size: success.input_size(), missing }
}

/// Why none of a task's successes stands for it.
#[derive(Default)]
pub struct Objections {
    /// What speaks against the latest success, or `None` if the task has had no success.
    pub to_latest: Option<Objection>,
    /// The size of the inputs of that success.
    pub input_size: Option<Bytes>,
}

impl Case<'_> {
    /// Looks for a success in the list that stands for the task. Lines that are to be appended go into `lines`.
    pub fn find_success(&self, worker: &mut Worker, lines: &mut Vec<Encoded>) -> Result<Done, Objections> {
        let (list, mut objections) = (&self.shelf.list, Objections::default());
        for slot in list.of_task(&self.task.name) {
            let success = list.decode(slot, &mut worker.decoder, Depth::Files);
            let Some(success) = success.filter(|success| success.task == self.task.name) else { continue };
            let mut trial = Trial {
                case: self,
                worker,
                success,
                is_outdated: false,
                restamped_outputs: Vec::new(),
                missing: Vec::new(),
                may_have_folders: false,
                lacks_a_script: false,
            };
            match trial.check().err().or_else(|| self.general_objection(list.rank(slot))) {
                None => {
                    let done = done(&trial.success, std::mem::take(&mut trial.missing));
                    trial.store(slot, lines);
                    return Ok(done);
                }
                Some(objection) if objections.to_latest.is_none() => {
                    objections =
                        Objections { to_latest: Some(objection), input_size: trial.success.input_size() };
                }
                Some(_) => {}
            }
        }
        Err(objections)
    }

    /// Returns what speaks against a success of this rank, whatever its files are like.
    pub fn general_objection(&self, rank: u64) -> Option<Objection> {
        let may_have_run_since = self.task.outputs.is_empty() && self.shelf.list.is_damaged_after(rank);
        let lost = may_have_run_since.then(|| "the list of successes in .highwater is damaged".into());
        why_never_reused(self.task).or(lost)
    }

    fn output_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.task.outputs.iter().map(|name| entry_of(self.site.workdir(), name))
    }

    /// Rolls back an attempt of the task that has died. Returns true if there was one.
    pub fn recover(&self) -> bool {
        if self.shelf.is_dry_run {
            return false;
        }
        self.output_paths().filter(|path| outputs::recover(&self.shelf.records, path)).count() > 0
    }

    pub fn stale(&self, worker: &mut Worker, objections: Objections) -> Finding {
        let (task, list) = (self.task, &self.shelf.list);
        let setback = match list.of_task(&task.name).next().map(|slot| list.event(slot)) {
            Some(Event::Failed) => Some("it failed last time"),
            Some(Event::Begun) => Some("it was cut short last time"),
            Some(Event::Succeeded(_)) | None => None,
        };
        let sizes: Vec<_> = task.inputs.iter().map(|input| worker.size_of(self, input)).collect();
        let missing_input =
            sizes.iter().position(Option::is_none).map(|at| url_or_path(task.inputs[at].text()).into());
        let present_size = sizes.into_iter().sum::<Option<Bytes>>().filter(|_| !task.inputs.is_empty());
        let is_missing = |(index, name): &(usize, &String)| {
            let is_absent = || match is_object(name) {
                true => states::find(self.site, name).is_empty(),
                false => fs::metadata(self.site.workdir().join(name)).is_err(),
            };
            !task.temporary.contains(index) && is_absent()
        };
        Finding::Stale(Stale {
            has_succeeded: setback.is_none() && objections.to_latest.is_some(),
            because: setback.map(String::from).or(objections.to_latest).unwrap_or(NEVER_SUCCEEDED.into()),
            input_size: present_size.or(objections.input_size),
            missing_input,
            missing_output: task
                .outputs
                .iter()
                .enumerate()
                .find(is_missing)
                .map(|(_, name)| url_or_path(name).into()),
        })
    }
}
