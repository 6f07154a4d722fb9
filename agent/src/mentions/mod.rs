//! Finds what a command depends on besides its declared inputs, so that `--resume` notices when that changes: the
//! scripts and files that it names, the scripts that those name, its container, and variables that they mention.

mod data;
mod words;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fs::{self, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use highwater_common::link::{Caller, FileFacts, FileRole, Mentions, NamedFile};
use highwater_common::units::Bytes;
use highwater_common::workflow::{Container, Input, normalize};

pub use self::data::Data;
use crate::files::{FileInspector, FileStamp, SMALL_FILE, digest, is_own_folder};
use crate::outputs::Records;

/// The most files that are noted for one task. The command's own come first.
const MOST_FILES: usize = 512;
/// A command may `cd`, so its paths are also tried from up to this many folders that it names.
const MOST_FOLDERS: usize = 8;
/// A longer file is not read for what it mentions.
const LONGEST_SCRIPT: Bytes = Bytes::mib(1);
/// Files in these folders belong to the machine, and not to the workflow.
const SYSTEM_FOLDERS: [&str; 13] = [
    "/bin",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/proc",
    "/run",
    "/sbin",
    "/sys",
    "/usr/bin",
    "/usr/lib",
    "/usr/sbin",
    "/usr/share",
];
/// These variables differ from one shell or node to the next, and do not affect a result.
const SESSION_VARIABLES: [&str; 15] = [
    "_",
    "COLUMNS",
    "CUDA_VISIBLE_DEVICES",
    "DISPLAY",
    "HOME",
    "HOSTNAME",
    "LINES",
    "LOGNAME",
    "OLDPWD",
    "PATH",
    "PWD",
    "SHLVL",
    "TERM",
    "TMPDIR",
    "USER",
];
const SESSION_PREFIXES: [&str; 5] = ["HIGHWATER_", "SLURM_", "SSH_", "TMUX", "XDG_"];
/// A variable with one of these words in its name may be a credential, of which not even a digest is stored.
const CREDENTIAL_WORDS: [&str; 8] =
    ["ACCESS_KEY", "API_KEY", "CREDENTIAL", "PASSWD", "PASSWORD", "PRIVATE_KEY", "SECRET", "TOKEN"];
/// If a command has one of these programs, a bare word that names a folder is assumed to be read.
const FOLDER_READERS: [&str; 7] = ["cp", "find", "grep", "ls", "rsync", "tar", "zip"];

pub struct Command<'a> {
    pub workdir: &'a Path,
    pub texts: &'a [String],
    /// What the workflow sets, on top of the caller's environment.
    pub env: &'a [(String, String)],
    pub caller: &'a Caller,
    pub container: Option<&'a Container>,
    pub inputs: &'a [Input],
    pub outputs: &'a [String],
}

/// The newest change in each container folder that has been looked at. Many tasks share one.
pub type FolderTimes = HashMap<PathBuf, i64>;

#[derive(Default)]
pub struct Scan {
    files: BTreeMap<String, NamedFile>,
    identifiers: BTreeSet<String>,
    /// The command runs a project's program that cannot be read, or builds the names of params at run time.
    may_read_any_param: bool,
    /// Each file of the data that the command names.
    pub data_files: Vec<(PathBuf, FileStamp)>,
}

impl Command<'_> {
    fn variable(&self, name: &str) -> Option<String> {
        if name == "PWD" {
            return Some(".".into());
        }
        let own = self.env.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.clone());
        let inherited =
            self.caller.environment.iter().rev().filter(|(own, _)| own.as_bytes() == name.as_bytes());
        own.or_else(|| inherited.map(|(_, value)| String::from_utf8_lossy(value.as_bytes()).into()).next())
    }

    fn search_path(&self, name: &str) -> Vec<PathBuf> {
        let folders = self.variable(name).unwrap_or_default();
        folders
            .split(':')
            .filter(|it| !it.is_empty() && !is_system(Path::new(it)))
            .map(PathBuf::from)
            .collect()
    }

    fn words(&self) -> BTreeSet<String> {
        let mut all: BTreeSet<String> =
            self.texts.iter().flat_map(|text| words::paths(text, &|name| self.variable(name))).collect();
        let joined = self.texts.join(" ");
        if joined.contains("python") {
            all.extend(words::python_modules(&joined));
        }
        if all.contains("make") {
            all.extend(["GNUmakefile", "Makefile", "makefile"].map(String::from));
        }
        all
    }

    /// Returns each path that a word could mean, from the working directory or on the `PATH`.
    fn places(&self, words: &BTreeSet<String>) -> Vec<PathBuf> {
        let mut places: Vec<PathBuf> =
            words.iter().map(PathBuf::from).filter(|path| !is_system(path)).collect();
        let mut programs = words.iter().filter(|word| !word.contains(['/', ' '])).peekable();
        let folders = if programs.peek().is_some() { self.search_path("PATH") } else { Vec::new() };
        places.extend(programs.flat_map(|program| folders.iter().map(move |folder| folder.join(program))));
        places
    }

    /// Returns the mentions of a command that names no file, or `None` if a full [`Self::scan`] is needed. It looks
    /// only where starting the command would look too.
    pub fn quick_scan(&self) -> Option<Mentions> {
        let words = self.words();
        let is_elsewhere =
            |word: &String| (word.starts_with('/') && !is_system(Path::new(word))) || is_glob(word);
        let is_there = |path: &PathBuf| self.workdir.join(path).exists();
        if self.container.is_some()
            || words.iter().any(is_elsewhere)
            || self.places(&words).iter().any(is_there)
        {
            return None;
        }
        let mut scan = Scan::default();
        for text in self.texts {
            scan.read(text);
        }
        Some(scan.mentions(self))
    }

    /// A container's folder is searched for changes only if `folders` is given.
    pub fn scan(&self, records: Option<&Records>, folders: Option<&mut FolderTimes>) -> Scan {
        let (mut scan, mut inspector, words) =
            (Scan::default(), FileInspector::new(self.workdir), self.words());
        let data = Data { workdir: self.workdir, records };
        for text in self.texts {
            scan.read(text);
        }
        let declared = |path: &str| self.name(Path::new(path));
        let inputs: BTreeSet<PathBuf> = self.inputs.iter().map(|input| declared(input.text())).collect();
        let outputs: BTreeSet<PathBuf> = self.outputs.iter().map(|output| declared(output)).collect();
        let (bases, mut own) = (self.folders_among(&words), self.places(&words));
        own.extend(bases.iter().flat_map(|base| words.iter().map(move |word| base.join(word))));
        // A script among the inputs may be started as "${inputs[0]}".
        own.extend(inputs.iter().take(MOST_FILES).cloned());

        let reads_folders = FOLDER_READERS.iter().any(|program| words.contains(*program));
        let is_read_folder =
            |word: &str| (reads_folders || word.contains('/')) && bases.contains(&word.into());
        for word in words.iter().filter(|word| is_glob(word) || is_read_folder(word)) {
            let name = declared(word);
            let is_declared =
                inputs.contains(&name) || outputs.iter().any(|output| output.starts_with(&name));
            if let Some(files) = (!is_declared).then(|| data.files_in(word)).flatten() {
                let scripts = files
                    .iter()
                    .map(|(path, _)| path)
                    .filter(|it| words::is_script_name(&it.to_string_lossy()));
                own.extend(scripts.filter(|_| is_glob(word)).cloned());
                scan.note_all(self.workdir, word, files);
            }
        }

        // Each path comes with whether the command itself names it.
        let mut due: VecDeque<(PathBuf, bool)> = own.into_iter().map(|path| (path, true)).collect();
        let mut tried = BTreeSet::new();
        while let Some((path, is_direct)) = due.pop_front() {
            let name = self.name(&path);
            if is_system(&name)
                || name.ancestors().any(|it| outputs.contains(it))
                || !tried.insert(name.clone())
            {
                continue;
            }
            let found = fs::metadata(self.workdir.join(&name)).ok().filter(Metadata::is_file);
            let Some((found, spelt)) = found.zip(name.to_str()) else { continue };
            if scan.files.len() >= MOST_FILES {
                scan.may_read_any_param = true;
                break;
            }
            let is_script = words::is_script_name(spelt) || found.mode() & 0o111 != 0;
            // A script that many tasks share may name the outputs of them all.
            if !is_script && !is_direct && name.ancestors().any(|it| data.is_output(it)) {
                continue;
            }
            // A data file with no ending may be a script that an interpreter is given.
            let is_read = is_script
                || name.extension().is_none()
                || (found.len() <= SMALL_FILE.0 && !inputs.contains(&name));
            match is_read.then(|| text_of(&self.workdir.join(&name), &found)).flatten() {
                Some(text) => {
                    scan.read(&text);
                    if is_script || text.starts_with("#!") {
                        due.extend(self.named_by_script(&name, &text).into_iter().map(|path| (path, false)));
                    }
                }
                None => scan.may_read_any_param |= is_script && name.is_relative(),
            }
            if !inputs.contains(&name) {
                scan.note(&mut inspector, spelt, if is_script { FileRole::Script } else { FileRole::Data });
                if !is_script {
                    scan.data_files.push((self.workdir.join(&name), FileStamp::of(&found)));
                }
            }
        }
        if let Some(root) = self.container.and_then(|container| container.root.path()) {
            scan.note_image(&mut inspector, self.workdir, root, folders);
        }
        scan
    }

    /// The words that name folders by a relative path.
    fn folders_among(&self, words: &BTreeSet<String>) -> Vec<PathBuf> {
        let is_folder = |word: &&String| !word.starts_with('/') && self.workdir.join(word).is_dir();
        words.iter().filter(is_folder).take(MOST_FOLDERS).map(PathBuf::from).collect()
    }

    /// Returns the path relative to the working directory if it lies inside that.
    fn name(&self, path: &Path) -> PathBuf {
        let path: PathBuf = path.components().filter(|part| *part != std::path::Component::CurDir).collect();
        path.strip_prefix(normalize(self.workdir)).map(PathBuf::from).unwrap_or(path)
    }

    fn named_by_script(&self, script: &Path, text: &str) -> Vec<PathBuf> {
        let first_line = text.lines().next().unwrap_or_default();
        let is_shell = script.extension().is_some_and(|ending| ending.as_encoded_bytes().ends_with(b"sh"))
            || (first_line.starts_with("#!") && first_line.split(' ').any(|word| word.ends_with("sh")));
        // For a program that is installed elsewhere, only the files beside it count.
        let is_own = script.is_relative() || script.starts_with(self.workdir);
        let named = words::paths_in_script(text, is_shell && is_own, &|name| self.variable(name));
        let modules = words::python_modules(text);
        let mut near = vec![script.parent().map(PathBuf::from).unwrap_or_default()];
        if is_own {
            near.push(PathBuf::new());
        }
        near.dedup();
        let mut places = if is_shell && is_own { self.places(&named) } else { Vec::new() };
        let mut on_path = self.search_path("PYTHONPATH");
        for folder in &near {
            places.extend(named.iter().chain(&modules).map(|word| normalize(&folder.join(word))));
            // The script may have added a folder to its own `sys.path`.
            if text.contains("sys.path") {
                on_path.extend(
                    named.iter().map(|word| folder.join(word)).filter(|it| self.workdir.join(it).is_dir()),
                );
            }
        }
        places.extend(on_path.iter().flat_map(|folder| modules.iter().map(|module| folder.join(module))));
        places
    }
}

/// A lone star is more often SQL or arithmetic, and `**` could lead through a whole file system.
fn is_glob(word: &str) -> bool {
    word.contains(['*', '?'])
        && word.contains(['.', '/'])
        && !word.contains("**")
        && !word.contains(' ')
        && !is_system(Path::new(word))
}

fn is_system(path: &Path) -> bool {
    let is_data = path.starts_with("/dev/shm") || path.starts_with("/run/media");
    path.is_absolute() && !is_data && SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// Returns `None` for a file that is too long, or is not text.
fn text_of(path: &Path, found: &Metadata) -> Option<String> {
    let mut bytes = Vec::new();
    if found.len() > LONGEST_SCRIPT.0 {
        return None;
    }
    fs::File::open(path).ok()?.take(LONGEST_SCRIPT.0).read_to_end(&mut bytes).ok()?;
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

impl Scan {
    fn read(&mut self, text: &str) {
        let identifiers: BTreeSet<&str> = words::identifiers(text).collect();
        self.may_read_any_param |= identifiers.contains("param_");
        self.identifiers.extend(identifiers.into_iter().map(String::from));
    }

    fn note(&mut self, inspector: &mut FileInspector, path: &str, role: FileRole) {
        if let Ok(mut facts) = inspector.facts(path) {
            // A small script counts by its content, so that a checkout or a copy on another node changes nothing.
            if role == FileRole::Script && facts.size <= SMALL_FILE {
                facts.digest = facts.identity;
            }
            self.files.insert(path.into(), NamedFile { path: path.into(), role, facts });
        }
    }

    /// Notes a glob or a folder as a single entry.
    fn note_all(&mut self, workdir: &Path, path: &str, files: Vec<(PathBuf, FileStamp)>) {
        let facts = Data::facts_of_all(&files);
        self.files.insert(path.into(), NamedFile { path: path.into(), role: FileRole::Data, facts });
        self.data_files.extend(files.into_iter().map(|(name, mark)| (workdir.join(name), mark)));
    }

    fn note_image(
        &mut self,
        inspector: &mut FileInspector,
        workdir: &Path,
        root: &str,
        folders: Option<&mut FolderTimes>,
    ) {
        let path = workdir.join(root);
        if !path.is_dir() {
            return self.note(inspector, root, FileRole::Image);
        }
        if let Some(folders) = folders {
            let modified_ns = *folders.entry(path).or_insert_with_key(|path| newest_change(path));
            let facts = FileFacts { modified_ns, ..FileFacts::default() };
            self.files.insert(root.into(), NamedFile { path: root.into(), role: FileRole::Image, facts });
        }
    }

    pub fn mentions(&self, command: &Command) -> Mentions {
        let counts = |name: &str| {
            self.identifiers.contains(name)
                && !SESSION_VARIABLES.contains(&name)
                && !SESSION_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                && !CREDENTIAL_WORDS.iter().any(|word| name.to_uppercase().contains(word))
                && command.env.iter().all(|(own, _)| own != name)
        };
        let mentioned = command
            .caller
            .environment
            .iter()
            .filter(|(name, _)| str::from_utf8(name.as_bytes()).is_ok_and(counts));
        let digests = mentioned.map(|(name, value)| digest(&[name.as_bytes(), b"=", value.as_bytes()]));
        Mentions {
            files: self.files.values().cloned().collect(),
            variables: digests.fold(0, u64::wrapping_add),
        }
    }

    pub fn params(&self, command: &Command) -> Vec<String> {
        let given = command.env.iter().map(|(name, _)| name).filter(|_| self.may_read_any_param);
        given
            .chain(&self.identifiers)
            .filter_map(|name| name.strip_prefix("param_"))
            .map(String::from)
            .collect()
    }
}

/// Returns when anything in a container's folder was last created, changed or renamed. Unlike the time of
/// modification, this is not set back by unpacking an archive. Links are not followed, and other file systems are not
/// entered.
fn newest_change(root: &Path) -> i64 {
    let changed =
        |found: &Metadata| found.ctime().saturating_mul(1_000_000_000).saturating_add(found.ctime_nsec());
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
