//! What the scans of many commands can share, if they have one caller and no file changes meanwhile.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_common::link::Caller;
use highwater_common::units::Bytes;
use highwater_common::workflow::normalize;

use super::command::{Command, is_system, may_be_program};
use super::data::{Data, DataFiles};
use super::lookups::{Kind, Lookups};
use super::variables::{CallerIndex, Mentioned, may_read_variables};
use super::words;
use crate::files::{Stat, is_own_folder};

/// A longer file is not read for what it mentions.
const LONGEST_SCRIPT: Bytes = Bytes::mib(1);
/// A table is emptied when it has this many entries, since most of them then belong to a single task.
const MOST_REMEMBERED: usize = 2048;

/// A text file that a command names.
#[derive(Debug)]
pub struct Text {
    pub mentioned: Mentioned,
    pub may_read_variables: bool,
    /// The content, if the file is a script.
    pub script: Option<String>,
    /// The names that follow a `$` in the script.
    expanded_names: BTreeSet<String>,
}

/// The words of a script. Only the lines with a variable that the workflow sets can differ from task to task.
#[derive(Debug)]
struct ScriptWords {
    /// The variables in the script that the workflow sets.
    own_names: Vec<String>,
    varying_lines: String,
    /// The words of the other lines.
    fixed: BTreeSet<String>,
    modules: BTreeSet<String>,
    /// Any word may be a program.
    is_shell: bool,
    /// The script may have added a folder to its own `sys.path`.
    may_extend_path: bool,
}

/// What is known for one working directory, `PATH` and `PYTHONPATH`.
#[derive(Debug, Default)]
struct Surroundings {
    workdir: PathBuf,
    /// The values that the workflow gives the two variables.
    own_paths: [Option<String>; 2],
    programs: Vec<String>,
    /// For each word, the paths at which it is found on the `PATH`.
    on_path: HashMap<String, Vec<String>>,
    python_modules: Vec<String>,
    /// For each script, the files that its fixed lines name.
    named: HashMap<String, (Arc<ScriptWords>, Arc<[String]>)>,
    data: HashMap<String, Option<DataFiles>>,
    is_output: HashMap<String, bool>,
}

#[derive(Debug)]
pub struct Cache {
    caller: CallerIndex,
    lookups: Lookups,
    here: Surroundings,
    /// The key's flag is true for a script.
    texts: HashMap<(Stat, bool), Option<Arc<Text>>>,
    /// The key's flag is true for a shell script of the project.
    script_words: HashMap<(Stat, bool), Arc<ScriptWords>>,
    /// The newest change in each container folder that has been looked at.
    container_folders: HashMap<PathBuf, i64>,
}

fn make_room<K, V>(table: &mut HashMap<K, V>) {
    if table.len() >= MOST_REMEMBERED {
        table.clear();
    }
}

pub fn joined(folder: &str, name: &str) -> String {
    if folder.is_empty() || name.starts_with('/') { name.into() } else { format!("{folder}/{name}") }
}

impl Cache {
    pub fn new(caller: &Caller) -> Self {
        Self {
            caller: CallerIndex::of(caller),
            lookups: Lookups::default(),
            here: Surroundings::default(),
            texts: HashMap::new(),
            script_words: HashMap::new(),
            container_folders: HashMap::new(),
        }
    }

    /// Call it before the other methods are used for a command.
    pub(super) fn enter(&mut self, command: &Command) {
        let own_paths = ["PATH", "PYTHONPATH"].map(|name| command.own_variable(name).map(String::from));
        if self.here.workdir.as_os_str() != command.workdir.as_os_str() || self.here.own_paths != own_paths {
            self.lookups.forget_relative_paths();
            self.here = Surroundings {
                workdir: command.workdir.into(),
                own_paths,
                programs: command.search_path("PATH"),
                python_modules: command.search_path("PYTHONPATH"),
                ..Surroundings::default()
            };
        }
    }

    pub(super) fn mentioned_in(&self, caller: &Caller, text: &str) -> Mentioned {
        self.caller.mentioned_in(caller, text)
    }

    pub(super) fn kind(&mut self, path: &str) -> Kind {
        self.lookups.kind(&self.here.workdir, path)
    }

    /// Returns the paths at which the words are found on the `PATH`.
    pub(super) fn programs(&mut self, words: &BTreeSet<String>) -> Vec<String> {
        let mut found = Vec::new();
        for word in words.iter().filter(|word| may_be_program(word)) {
            let Surroundings { workdir, programs, on_path, .. } = &mut self.here;
            if !on_path.contains_key(word) {
                make_room(on_path);
                let has_it = |folder: &&String| self.lookups.kind_in(workdir, folder, word) != Kind::Other;
                on_path.insert(
                    word.clone(),
                    programs.iter().filter(has_it).map(|it| joined(it, word)).collect(),
                );
            }
            found.extend(on_path[word].iter().cloned());
        }
        found
    }

    /// Works like [`Data::files_in`].
    pub(super) fn files_in(&mut self, data: &Data, word: &str) -> Option<DataFiles> {
        make_room(&mut self.here.data);
        self.here.data.entry(word.into()).or_insert_with(|| data.files_in(word).map(Arc::from)).clone()
    }

    /// Returns true if the path is, or lies in, the recorded output of any task.
    pub(super) fn is_in_output(&mut self, data: &Data, path: &str) -> bool {
        make_room(&mut self.here.is_output);
        let look = || Path::new(path).ancestors().any(|it| data.is_output(it));
        *self.here.is_output.entry(path.into()).or_insert_with(look)
    }

    /// Returns `None` for a file that is too long, or is not text.
    pub(super) fn text(
        &mut self,
        caller: &Caller,
        path: &str,
        stat: Stat,
        is_script: bool,
    ) -> Option<Arc<Text>> {
        make_room(&mut self.texts);
        let read = || {
            let content = text_of(&self.here.workdir.join(path), stat)?;
            let mentioned = self.caller.mentioned_in(caller, &content);
            let may_read_variables = may_read_variables(&content);
            let script = (is_script || content.starts_with("#!")).then_some(content);
            let expanded_names =
                script.iter().flat_map(|it| words::expanded_names(it)).map(String::from).collect();
            Some(Arc::new(Text { mentioned, may_read_variables, script, expanded_names }))
        };
        self.texts.entry((stat, is_script)).or_insert_with(read).clone()
    }

    /// Returns the files that a script names for every task, and the paths that it may name for this command alone.
    pub(super) fn named_by_script(
        &mut self,
        command: &Command,
        path: &str,
        stat: Stat,
        text: &Text,
    ) -> (Arc<[String]>, Vec<String>) {
        let own_names = text.expanded_names.iter().filter(|name| command.own_variable(name).is_some());
        let own_names: Vec<&String> = own_names.collect();
        let known =
            self.here.named.get(path).filter(|(words, _)| words.own_names.iter().eq(own_names.clone()));
        let (script, files) = known.cloned().unwrap_or_else(|| {
            let script = self.script_words(command, path, stat, text, &own_names);
            let mut files = self.places(path, &script, &script.fixed, &script.modules);
            files.retain(|file| !is_system(Path::new(file)) && matches!(self.kind(file), Kind::File { .. }));
            let found = (script, Arc::from(files));
            make_room(&mut self.here.named);
            self.here.named.insert(path.into(), found.clone());
            found
        });
        if script.varying_lines.is_empty() {
            return (files, Vec::new());
        }
        let varying =
            words::paths_in_script(&script.varying_lines, script.is_shell, &|it| command.variable(it));
        let modules = if script.may_extend_path { &script.modules } else { &BTreeSet::new() };
        (files, self.places(path, &script, &varying, modules))
    }

    /// For a program that is installed elsewhere, only the files beside it count.
    fn is_own(&self, script: &str) -> bool {
        !script.starts_with('/') || Path::new(script).starts_with(&self.here.workdir)
    }

    fn script_words(
        &mut self,
        command: &Command,
        path: &str,
        stat: Stat,
        text: &Text,
        own_names: &[&String],
    ) -> Arc<ScriptWords> {
        let content = text.script.as_deref().unwrap_or_default();
        let is_shell = self.is_own(path) && words::is_shell_script(path, content);
        let known = self.script_words.get(&(stat, is_shell));
        if let Some(known) = known.filter(|known| known.own_names.iter().eq(own_names.iter().copied())) {
            return known.clone();
        }
        let (fixed_lines, varying_lines) =
            words::divide_lines(content, |name| own_names.iter().any(|own| *own == name));
        let script = Arc::new(ScriptWords {
            own_names: own_names.iter().map(|name| name.to_string()).collect(),
            varying_lines,
            fixed: words::paths_in_script(&fixed_lines, is_shell, &|name| command.variable(name)),
            modules: words::python_modules(content),
            is_shell,
            may_extend_path: content.contains("sys.path"),
        });
        make_room(&mut self.script_words);
        self.script_words.insert((stat, is_shell), script.clone());
        script
    }

    /// Returns each path that the words and modules of the script at `path` could mean.
    fn places(
        &mut self,
        path: &str,
        script: &ScriptWords,
        named: &BTreeSet<String>,
        modules: &BTreeSet<String>,
    ) -> Vec<String> {
        let mut near = vec![Path::new(path).parent().and_then(Path::to_str).unwrap_or_default()];
        if self.is_own(path) {
            near.push("");
        }
        near.dedup();
        let mut places = Vec::new();
        if script.is_shell {
            places.extend(named.iter().cloned());
            places.extend(self.programs(named));
        }
        let mut on_path = self.here.python_modules.clone();
        for folder in near {
            let normalized =
                |word: &String| normalize(&Path::new(folder).join(word)).to_string_lossy().into();
            places.extend(named.iter().chain(modules).map(normalized));
            if script.may_extend_path {
                let folders = named.iter().map(|word| joined(folder, word));
                on_path.extend(folders.filter(|it| self.kind(it) == Kind::Folder));
            }
        }
        places.extend(on_path.iter().flat_map(|folder| modules.iter().map(|module| joined(folder, module))));
        places
    }

    /// Returns when anything in a container's folder last changed, in nanoseconds since the Unix epoch.
    pub fn newest_change(&mut self, folder: &Path) -> i64 {
        *self.container_folders.entry(folder.into()).or_insert_with(|| newest_change(folder))
    }
}

/// Returns `None` for a file that is too long, or is not text.
fn text_of(path: &Path, stat: Stat) -> Option<String> {
    let mut bytes = Vec::new();
    if stat.size > LONGEST_SCRIPT.0 {
        return None;
    }
    fs::File::open(path).ok()?.take(LONGEST_SCRIPT.0).read_to_end(&mut bytes).ok()?;
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

/// Returns when anything in a container's folder was last created, changed or renamed. Unlike the time of
/// modification, this is not set back by unpacking an archive. Links are not followed, and other file systems are not
/// entered.
fn newest_change(root: &Path) -> i64 {
    let changed = |found: &Metadata| Stat::of(found).changed_ns;
    let (Ok(link), Ok(top)) = (fs::symlink_metadata(normalize(root)), fs::metadata(root)) else { return 0 };
    let (mut newest, mut folders) = (changed(&link).max(changed(&top)), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let found = entry
                .metadata()
                .ok()
                .filter(|it| it.dev() == top.dev() && !is_own_folder(&entry.file_name()));
            newest = newest.max(found.as_ref().map_or(0, changed));
            if found.is_some_and(|found| found.is_dir()) {
                folders.push(entry.path());
            }
        }
    }
    newest
}
