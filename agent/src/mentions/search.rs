//! Tries the words of a command as paths, and searches the scripts among them in turn.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::path::Path;

use highwater_common::link::FileRole;

use super::cache::{Cache, joined};
use super::command::{Command, is_glob, is_system, may_be_program};
use super::data::Data;
use super::lookups::Kind;
use super::scan::{Named, NamedFiles, Scan};
use super::variables::CallerIndex;
use super::words;
use crate::files::{SMALL_FILE, Stat};
use crate::outputs::Records;

/// The most files that are noted for one task. The command's own come first.
const MOST_FILES: usize = 512;
/// A command may `cd`, so its paths are also tried from up to this many folders that it names.
const MOST_FOLDERS: usize = 8;
/// If a command has one of these programs, a bare word that names a folder is assumed to be read.
const FOLDER_READERS: [&str; 7] = ["cp", "find", "grep", "ls", "rsync", "tar", "zip"];

/// What is already known of a command's inputs and outputs, so that a scan need not look at them again.
#[derive(Clone, Copy)]
pub struct Declared<'a> {
    /// The [`Scan::script_inputs`] of an earlier scan, since which the inputs have not changed.
    pub script_inputs: &'a [usize],
    /// False if each input and output is a single file, or is missing.
    pub may_have_folders: bool,
}

impl Command<'_> {
    /// Returns the scan of a command that names no file, or `None` if a full [`Self::scan`] is needed. It looks only
    /// where starting the command would look too.
    pub fn quick_scan(&self) -> Option<Scan> {
        let words = self.words();
        let is_elsewhere =
            |word: &String| (word.starts_with('/') && !is_system(Path::new(word))) || is_glob(word);
        let is_there = |path: &str| !is_system(Path::new(path)) && self.workdir.join(path).exists();
        let is_on_path =
            |word: &str| self.search_path("PATH").iter().any(|folder| is_there(&joined(folder, word)));
        if self.container.is_some()
            || words.iter().any(is_elsewhere)
            || words.iter().any(|word| is_there(word) || (may_be_program(word) && is_on_path(word)))
        {
            return None;
        }
        let mut scan = Scan::default();
        if !self.texts.is_empty() {
            scan.mentioned = CallerIndex::of(self.caller).mentioned_in(self.caller, &self.texts.join(" "));
        }
        Some(scan)
    }

    pub fn scan(&self, records: Option<&Records>, cache: &mut Cache, declared: Option<Declared>) -> Scan {
        cache.enter(self);
        let words = self.words();
        let inputs = self.inputs.iter().enumerate().map(|(index, input)| (self.name(input.text()), index));
        let mut search = Search {
            command: self,
            data: Data { workdir: self.workdir, records },
            cache,
            declared,
            inputs: inputs.collect(),
            outputs: self.outputs.iter().map(|output| self.name(output)).collect(),
            due: VecDeque::new(),
            tried: HashSet::new(),
            scan: Scan::default(),
        };
        for text in self.texts {
            search.scan.mentioned.add(&search.cache.mentioned_in(self.caller, text));
        }
        search.queue_own_paths(&words);
        while let Some((path, is_direct)) = search.due.pop_front() {
            search.try_path(&path, is_direct);
        }
        search.note_container();
        let mut scan = search.scan;
        scan.files.sort_by(|one, other| one.path.cmp(&other.path));
        scan.files.dedup_by(|one, other| one.path == other.path);
        scan
    }
}

struct Search<'a> {
    command: &'a Command<'a>,
    data: Data<'a>,
    cache: &'a mut Cache,
    declared: Option<Declared<'a>>,
    /// The name of each input, with its index.
    inputs: HashMap<Cow<'a, str>, usize>,
    outputs: BTreeSet<Cow<'a, str>>,
    /// The paths to try, each with whether the command itself names it.
    due: VecDeque<(Cow<'a, str>, bool)>,
    /// The files that have been found.
    tried: HashSet<String>,
    scan: Scan,
}

impl<'a> Search<'a> {
    fn queue_own_paths(&mut self, words: &'a BTreeSet<String>) {
        let is_folder = |word: &&String| !word.starts_with('/') && self.is_folder(word);
        let folders: Vec<&String> = words.iter().filter(is_folder).take(MOST_FOLDERS).collect();
        let mut own: Vec<Cow<str>> = words.iter().map(Cow::from).collect();
        own.extend(self.cache.programs(words).into_iter().map(Cow::from));
        for folder in &folders {
            own.extend(words.iter().map(|word| joined(folder, word).into()));
        }
        // A script among the inputs may be started as "${inputs[0]}".
        own.extend(self.command.inputs.iter().take(MOST_FILES).map(|input| input.text().into()));

        let reads_folders = || FOLDER_READERS.iter().any(|program| words.contains(*program));
        let is_read_folder =
            |word: &String| folders.contains(&word) && (word.contains('/') || reads_folders());
        for word in words.iter().filter(|word| is_glob(word) || is_read_folder(word)) {
            let name = self.command.name(word);
            let holds_output = self.outputs.iter().any(|output| Path::new(&**output).starts_with(&*name));
            if self.inputs.contains_key(&name) || holds_output {
                continue;
            }
            let Some(files) = self.cache.files_in(&self.data, word) else { continue };
            if is_glob(word) {
                let paths = files.iter().filter_map(|(path, _)| path.to_str());
                own.extend(paths.filter(|it| words::is_script_name(it)).map(|it| it.to_owned().into()));
            }
            self.note(word, FileRole::Data, NamedFiles::Many(files));
        }
        self.due.extend(own.into_iter().map(|path| (path, true)));
    }

    fn is_folder(&mut self, word: &str) -> bool {
        let name = self.command.name(word);
        let is_known_file = self.declared.is_some_and(|declared| !declared.may_have_folders)
            && (self.inputs.contains_key(&*name) || self.outputs.contains(&*name));
        !is_known_file && self.cache.kind(&name) == Kind::Folder
    }

    fn is_in_own_output(&self, name: &str) -> bool {
        Path::new(name).ancestors().filter_map(Path::to_str).any(|path| self.outputs.contains(path))
    }

    fn try_path(&mut self, path: &str, is_direct: bool) {
        let name = &*self.command.name(path);
        let input = self.inputs.get(name).copied();
        let is_plain_input =
            input.zip(self.declared).is_some_and(|(index, it)| !it.script_inputs.contains(&index));
        if is_plain_input || is_system(Path::new(name)) || self.is_in_own_output(name) {
            return;
        }
        let Kind::File { stat, is_executable } = self.cache.kind(name) else { return };
        if !self.tried.insert(name.into()) {
            return;
        } else if self.scan.files.len() >= MOST_FILES {
            self.scan.may_read_any_param = true;
            return self.due.clear();
        }
        let is_script = is_executable || words::is_script_name(name);
        // A script that many tasks share may name the outputs of them all.
        if !is_script && !is_direct && self.cache.is_in_output(&self.data, name) {
            return;
        }
        // A data file with no ending may be a script that an interpreter is given.
        let is_read = is_script
            || Path::new(name).extension().is_none()
            || (stat.size <= SMALL_FILE.0 && input.is_none());
        let is_searched = is_read && self.search_file(name, stat, is_script);
        match input {
            Some(index) => self.scan.script_inputs.extend(is_searched.then_some(index)),
            None if is_script => self.note(name, FileRole::Script, NamedFiles::One(stat)),
            None => self.note(name, FileRole::Data, NamedFiles::One(stat)),
        }
    }

    /// Notes what a file mentions, and queues the paths that it names. Returns false if it is mere data.
    fn search_file(&mut self, name: &str, stat: Stat, is_script: bool) -> bool {
        let Some(text) = self.cache.text(self.command.caller, name, stat, is_script) else {
            self.scan.may_read_any_param |= is_script && !name.starts_with('/');
            return is_script;
        };
        if text.script.is_some() {
            let (files, paths) = self.cache.named_by_script(self.command, name, stat, &text);
            self.due.extend(files.iter().cloned().chain(paths).map(|path| (path.into(), false)));
        } else if !text.may_read_variables && self.inputs.contains_key(name) {
            return false;
        }
        self.scan.mentioned.add(&text.mentioned);
        true
    }

    fn note(&mut self, path: &str, role: FileRole, files: NamedFiles) {
        self.scan.files.push(Named { path: path.into(), role, files });
    }

    fn note_container(&mut self) {
        let Some(root) = self.command.container.and_then(|container| container.root.path()) else { return };
        match self.cache.kind(root) {
            Kind::File { stat, .. } => {
                self.scan.files.retain(|named| named.path != root);
                self.note(root, FileRole::Image, NamedFiles::One(stat));
            }
            Kind::Folder => self.scan.container_folder = Some(root.into()),
            Kind::Other => {}
        }
    }
}
