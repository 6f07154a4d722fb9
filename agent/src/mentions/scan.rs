//! What a command has been found to depend on.

use std::path::{Path, PathBuf};

use highwater_common::link::{FileFacts, FileRole, Mentions, NamedFile};

use super::cache::Cache;
use super::command::Command;
use super::data::{Data, DataFiles};
use super::variables::Mentioned;
use crate::files::{FileInspector, FileStamp, SMALL_FILE, Stat};

/// A file, a glob or a folder that a command or one of its scripts names.
#[derive(Clone, Debug)]
pub struct Named {
    /// The path is absolute, or relative to the working directory.
    pub path: String,
    pub role: FileRole,
    pub files: NamedFiles,
}

#[derive(Clone, Debug)]
pub enum NamedFiles {
    One(Stat),
    Many(DataFiles),
}

#[derive(Debug, Default)]
pub struct Scan {
    /// They are sorted by path.
    pub files: Vec<Named>,
    /// The indexes of the declared inputs that were searched as scripts.
    pub script_inputs: Vec<usize>,
    /// The root of the container, if that is a folder.
    pub container_folder: Option<String>,
    pub(super) mentioned: Mentioned,
    /// The command runs a project's program that cannot be read.
    pub(super) may_read_any_param: bool,
}

impl Scan {
    pub fn file(&self, path: &str) -> Option<&Named> {
        self.files.binary_search_by(|named| named.path.as_str().cmp(path)).ok().map(|at| &self.files[at])
    }

    /// Returns each file of the data that the command names.
    pub fn data_files(&self, workdir: &Path) -> Vec<(PathBuf, FileStamp)> {
        let mut all = Vec::new();
        for named in self.files.iter().filter(|named| named.role == FileRole::Data) {
            match &named.files {
                NamedFiles::One(stat) => all.push((workdir.join(&named.path), stat.stamp())),
                NamedFiles::Many(files) => {
                    all.extend(files.iter().map(|(path, stat)| (workdir.join(path), stat.stamp())));
                }
            }
        }
        all
    }

    /// Returns the names of the params that the command may read, sorted.
    pub fn params(&self, command: &Command) -> Vec<String> {
        let mut names = self.mentioned.params.clone();
        if self.may_read_any_param || names.iter().any(String::is_empty) {
            let given = command.own_variables().filter_map(|(name, _)| name.strip_prefix("param_"));
            names.extend(given.map(String::from));
            names.sort_unstable();
            names.dedup();
        }
        names
    }

    /// Returns the names of the mentioned variables that the command takes from its caller.
    pub fn inherited_names<'a>(&self, command: &Command<'a>) -> impl Iterator<Item = &'a str> {
        let names =
            self.mentioned.variables.iter().map(|index| command.caller.environment[*index].0.as_bytes());
        names.filter_map(|name| str::from_utf8(name).ok()).filter(|name| command.own_variable(name).is_none())
    }

    /// Returns what was found, in the form in which a store of format 1 has it.
    pub fn mentions(&self, command: &Command, cache: &mut Cache) -> Mentions {
        let mut inspector = FileInspector::new(command.workdir);
        let with_facts = |Named { path, role, files }: &Named| {
            let mut facts = match files {
                NamedFiles::One(_) => inspector.facts(path).ok()?,
                NamedFiles::Many(files) => Data::facts_of_all(files),
            };
            // A small script counts by its content, so that a checkout or a copy on another node changes nothing.
            if *role == FileRole::Script && facts.size <= SMALL_FILE {
                facts.digest = facts.identity;
            }
            Some(NamedFile { path: path.clone(), role: *role, facts })
        };
        let mut files: Vec<_> = self.files.iter().filter_map(with_facts).collect();
        if let Some(root) = &self.container_folder {
            let modified_ns = cache.newest_change(&command.workdir.join(root));
            let facts = FileFacts { modified_ns, ..FileFacts::default() };
            files.push(NamedFile { path: root.clone(), role: FileRole::Image, facts });
        }
        let digests =
            self.inherited_names(command).filter_map(|name| command.digest_of_inherited(name, None));
        Mentions { files, variables: digests.fold(0, u64::wrapping_add) }
    }
}
