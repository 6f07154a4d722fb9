//! Looks at a project on the user's own machine with a node's eyes, for `submit --upload` and `download`.

use std::io;
use std::path::{Path, PathBuf};

use highwater_common::ids::RunId;
use highwater_common::link::{Caller, FileRole};
use highwater_common::workflow::{Input, Packages, normalize};

use crate::environments::Definition;
pub use crate::files::is_own_folder;
pub use crate::listing::glob::{expand as expand_glob, matcher as glob_matcher};
use crate::mentions::{Cache, Command, NamedFiles};
pub use crate::outputs::own_folder;
use crate::outputs::{RecordSearch, Records, set_aside_file};

/// A task's command, with what the workflow says about it.
pub struct TaskCommand<'a> {
    /// The path from the project's folder.
    pub workdir: &'a Path,
    pub texts: &'a [String],
    pub env: &'a [(String, String)],
    pub inputs: &'a [Input],
    pub outputs: &'a [String],
}

/// Something that a command or one of its scripts names.
#[derive(Debug, PartialEq, Eq)]
pub struct Mention {
    /// The path is absolute, or starts from the project's folder.
    pub path: PathBuf,
    pub kind: MentionKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MentionKind {
    Script,
    Data,
    /// A file that a glob matches, or that lies in a folder which the command reads.
    Match,
    /// A folder, of which the command may or may not read anything.
    Folder,
}

/// Finds the files that commands name. It goes by the workflow's own variables alone, as the environment of the nodes
/// is not known.
pub struct MentionSearch {
    root: PathBuf,
    caller: Caller,
    cache: Cache,
}

impl MentionSearch {
    pub fn new(root: &Path) -> Self {
        let caller = Caller::default();
        Self { root: root.into(), cache: Cache::new(&caller), caller }
    }

    pub fn mentions(&mut self, task: &TaskCommand) -> Vec<Mention> {
        let workdir = normalize(&self.root.join(task.workdir));
        let command = Command {
            workdir: &workdir,
            texts: task.texts,
            param_variables: &[],
            env: task.env,
            caller: &self.caller,
            container: None,
            has_packages: false,
            inputs: task.inputs,
            outputs: task.outputs,
        };
        let words = command.relative_words();
        let from_root = |path: &Path| normalize(&task.workdir.join(path));
        // No `..` leads out of a folder that a node has yet to make, so such paths are tried from the project's own.
        if !workdir.is_dir() && !task.workdir.as_os_str().is_empty() {
            let texts: Vec<String> =
                words.iter().map(|word| from_root(word.as_ref()).display().to_string()).collect();
            let workdir = Path::new("");
            return self.mentions(&TaskCommand {
                workdir,
                texts: &texts,
                env: task.env,
                inputs: &[],
                outputs: &[],
            });
        }
        let mut found = Vec::new();
        let mut add = |path: &Path, kind| found.push(Mention { path: from_root(path), kind });
        let scan = command.scan(None, &mut self.cache, None);
        for named in &scan.files {
            match &named.files {
                NamedFiles::One(_) if named.role == FileRole::Script => {
                    add(named.path.as_ref(), MentionKind::Script)
                }
                NamedFiles::One(_) => add(named.path.as_ref(), MentionKind::Data),
                NamedFiles::Many(files) => files.iter().for_each(|(path, _)| add(path, MentionKind::Match)),
            }
        }
        let is_declared = |word: &str| task.inputs.iter().any(|input| input.text() == word);
        for word in words.iter().filter(|word| scan.file(word).is_none() && !is_declared(word)) {
            // A scan leaves out the globs that match many files, and those with `**`.
            if word.contains(['*', '?']) && word.contains(['.', '/']) && !word.contains(' ') {
                let matches = expand_glob(&workdir, word).unwrap_or_default();
                matches.iter().for_each(|path| add(path.as_ref(), MentionKind::Match));
            } else if workdir.join(word).is_dir() {
                add(word.as_ref(), MentionKind::Folder);
            }
        }
        found
    }
}

/// Returns the files and folders that an environment's file refers to, as absolute paths.
pub fn included_by_environment(workdir: &Path, packages: &Packages) -> Vec<PathBuf> {
    Definition::read(workdir, packages).map(|read| [read.included, read.folders].concat()).unwrap_or_default()
}

/// The outputs that runs of one workflow have made in the project's own folder.
pub struct LocalOutputs {
    records: Records,
    search: RecordSearch,
}

impl LocalOutputs {
    pub fn new(root: &Path, workflow: &str) -> Self {
        Self { records: Records::new(root, root, workflow, 0o022), search: RecordSearch::default() }
    }

    /// Returns true if a task made the file at this path from the project's folder, and it has not changed since.
    pub fn is_as_made(&mut self, path: &Path) -> bool {
        let file = self.records.root.join(path);
        let output = self.search.output_with(&self.records, &file);
        // What a task has changed in place cannot be made again.
        output.and_then(|output| self.records.read(output)).is_some_and(|record| !record.is_updated)
    }

    /// Moves a file or a folder to where `highwater clean` finds it, and returns that place.
    pub fn set_aside(&self, run: RunId, path: &Path) -> io::Result<PathBuf> {
        set_aside_file(&self.records, run, &self.records.root.join(path))
    }
}
