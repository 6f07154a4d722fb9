//! Puts a success together: what the task reads is taken before it runs, and what it made afterwards.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use highwater_common::ids::RunId;
use highwater_common::link::{FileRole, Provenance};
use highwater_common::workflow::Root;
use xxhash_rust::xxh3::xxh3_64;

use super::content::Budget;
use super::entry::{FileState, Role, Story, Success, Tracked};
use super::list::order_at;
use super::site::Site;
use super::states::{self, Found};
use crate::environments::with_included_files;
use crate::files::FileStamp;
use crate::mentions::{Command, Named, NamedFiles, Scan, may_be_credential};

pub fn now_ns() -> i64 {
    order_at(SystemTime::now()).cast_signed()
}

/// Returns a variable's value as the list has it. Of a credential it has only a digest.
pub fn listed_value(name: &str, value: &str) -> String {
    match may_be_credential(name) {
        true => format!("(hidden, with the digest {:08x})", xxh3_64(value.as_bytes()) >> 32),
        false => value.into(),
    }
}

pub fn role_of(named: &Named) -> Role {
    match named.role {
        FileRole::Script => Role::Script,
        FileRole::Image => Role::Image,
        FileRole::Data => Role::Data,
    }
}

pub fn files_of(site: &Site, named: &Named) -> Vec<Found> {
    match &named.files {
        NamedFiles::One(stat) => vec![Found::file(site, Path::new(&named.path), *stat)],
        NamedFiles::Many(files) => {
            states::in_order(files.iter().map(|(path, stat)| Found::file(site, path, *stat)).collect())
        }
    }
}

fn states_of(site: &Site, found: Vec<Found>, budget: &mut Budget) -> Vec<FileState> {
    found.into_iter().map(|file| file.state(site, budget)).collect()
}

/// A task that is about to run, or to be taken as done.
pub struct Subject<'a> {
    pub task: &'a str,
    pub run: RunId,
    pub provenance: &'a Provenance,
    pub command: &'a Command<'a>,
    pub scan: &'a Scan,
    pub environment_files: &'a [String],
    /// Leftovers that are in place, but that the task is not given.
    pub withheld: &'a [PathBuf],
}

impl Subject<'_> {
    /// Returns the success that the task would have, without its outputs and its cost.
    pub fn draft(&self, site: &Site) -> Success {
        let Self { provenance, command, scan, .. } = *self;
        let mut budget = Budget::default();
        let mut track = |name: &str, role, found| Tracked {
            name: site.name(name),
            role,
            files: states_of(site, found, &mut budget),
        };
        // These files come before the inputs, so that large inputs do not use up the budget for hashing them.
        let mut named = Vec::new();
        for path in &with_included_files(site.workdir(), self.environment_files) {
            named.push(track(path, Role::Environment, states::find(site, path)));
        }
        named.extend(scan.files.iter().map(|file| track(&file.path, role_of(file), files_of(site, file))));
        let withheld: HashSet<&Path> = self.withheld.iter().map(PathBuf::as_path).collect();
        let inputs = command.inputs.iter().map(|input| {
            let mut found = states::find_input(site, input);
            found
                .retain(|file| withheld.is_empty() || !file.full.ancestors().any(|it| withheld.contains(it)));
            Arc::new(track(input.text(), Role::Input, found))
        });
        let params = scan.params(command).into_iter().filter_map(|name| {
            let value = listed_value(&name, command.param(&name)?);
            Some((name, value))
        });
        let caller_variables = scan
            .inherited_names(command)
            .filter_map(|name| Some((name.into(), command.digest_of_inherited(name, Some(site.root()))?)));
        Success {
            task: self.task.into(),
            run: self.run,
            result: provenance.result,
            upstream: provenance.upstream,
            recipe: provenance.recipe,
            ended_ns: 0,
            params: params.collect(),
            caller_variables: caller_variables.collect(),
            inputs: inputs.collect(),
            script_inputs: scan.script_inputs.clone(),
            named: named.into(),
            outputs: Vec::new(),
            group: provenance.group.clone(),
            story: self.story(site),
        }
    }

    fn story(&self, site: &Site) -> Story {
        let variables = self.command.env.iter().filter(|(name, _)| !name.starts_with("param_"));
        Story {
            workflow: self.provenance.workflow.clone(),
            command: self.provenance.command.clone(),
            workdir: site.workdir_from_root(),
            variables: variables.map(|(name, value)| (name.clone(), listed_value(name, value))).collect(),
            container: self.command.container.map(|container| match &container.root {
                Root::Image(root) | Root::Folder(root) => root.clone(),
            }),
            ..Story::default()
        }
    }
}

impl Success {
    /// Adds the outputs as they are now, and the time. `is_temporary` takes an output's index.
    pub(crate) fn complete(&mut self, site: &Site, outputs: &[String], is_temporary: impl Fn(usize) -> bool) {
        let mut budget = Budget::default();
        let track = |(index, name): (usize, &String)| Tracked {
            name: site.name(name),
            role: Role::Output {
                path: site.project_path(Path::new(name)),
                is_temporary: is_temporary(index),
            },
            files: states_of(site, states::find(site, name), &mut budget),
        };
        self.outputs = outputs.iter().enumerate().map(track).collect();
        self.ended_ns = now_ns();
    }

    /// Leaves out the named data that has changed since the draft, since such data is not merely an input.
    /// `files_in` returns the present number of files in a glob or a folder.
    pub(crate) fn drop_changed_data(&mut self, site: &Site, scan: &Scan, files_in: impl Fn(&str) -> usize) {
        let is_changed = |named: &&Named| {
            let is_same = |found: &Found| {
                fs::metadata(&found.full).is_ok_and(|now| FileStamp::of(&now) == found.stat.stamp())
            };
            let has_other_count =
                matches!(&named.files, NamedFiles::Many(files) if files.len() != files_in(&named.path));
            has_other_count || !files_of(site, named).iter().all(is_same)
        };
        let data = scan.files.iter().filter(|named| named.role == FileRole::Data);
        let changed: Vec<String> = data.filter(is_changed).map(|named| site.name(&named.path)).collect();
        if !changed.is_empty() {
            let is_kept = |file: &&Tracked| file.role != Role::Data || !changed.contains(&file.name);
            self.named = self.named.iter().filter(is_kept).cloned().collect();
        }
    }
}
