//! Collects the paths in a project that a workflow's tasks, or the user's flags, ask for.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use highwater_agent::project::{
    Mention, MentionKind, MentionSearch, TaskCommand, expand_glob, glob_matcher, included_by_environment,
};
use highwater_common::workflow::{Input, Secret, TaskView, Workflow, normalize, remote};

use super::flags::UploadArgs;
use super::items::{active_tasks, as_input, from_root, with_wildcards};
use super::notes::{Notes, Remark};
use super::old_outputs::{OldOutputs, Reader};
use crate::failure::Failure;

/// Why a file or a folder is wanted.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Some task needs it without declaring it, so every task must see it.
    pub is_for_all: bool,
    /// Its own path is given somewhere, and not only a glob that matches it.
    pub is_named: bool,
    /// It is the root of a container, whose links are relative to that root.
    pub is_container: bool,
    pub is_included: bool,
    pub readers: BTreeSet<Reader>,
}

#[derive(Default)]
pub struct Requests {
    /// The paths start from the project's folder, which is itself the empty path.
    pub by_path: BTreeMap<PathBuf, Request>,
    /// The folders that commands name, and that are not sent just for that.
    pub named_folders: BTreeSet<PathBuf>,
    /// The device and inode of each file of `secrets`, by which it is known under any name.
    pub secrets: HashSet<(u64, u64)>,
    excluded: Vec<String>,
}

impl Requests {
    pub fn gather(
        workflow: &Workflow,
        root: &Path,
        flags: &UploadArgs,
        has_targets: bool,
        old_outputs: &OldOutputs,
        notes: &mut Notes,
    ) -> Result<Self, Failure> {
        let excluded = flags.exclude.iter().map(|path| in_project(root, path).to_string_lossy().into_owned());
        let requests = Self { excluded: excluded.collect(), ..Self::default() };
        let (search, globs) = (MentionSearch::new(root), HashMap::new());
        let mut gathering = Gathering { root, has_targets, old_outputs, notes, requests, search, globs };
        for task in active_tasks(workflow) {
            gathering.add_task(task, workflow, Reader::of(task))?;
        }
        let end_run = workflow.for_end_run(BTreeMap::new());
        for task in active_tasks(&end_run) {
            gathering.add_task(task, workflow, Reader::OnEnd)?;
        }
        for path in &flags.include {
            gathering.include(path)?;
        }
        Ok(gathering.requests)
    }

    pub fn is_excluded(&self, path: &Path) -> bool {
        self.excluded.iter().any(|pattern| {
            let matches = glob_matcher(pattern);
            path.starts_with(pattern) || path.ancestors().filter_map(Path::to_str).any(matches)
        })
    }
}

/// Spells a path of the command line from the project's folder. As with a target, one that leads there from the
/// current folder is taken in that way.
fn in_project(root: &Path, path: &Path) -> PathBuf {
    let from_here = normalize(&std::env::current_dir().unwrap_or_default().join(path));
    from_here.strip_prefix(root).map_or_else(|_| normalize(path), Path::to_owned)
}

struct Gathering<'a> {
    root: &'a Path,
    has_targets: bool,
    old_outputs: &'a OldOutputs<'a>,
    notes: &'a mut Notes,
    requests: Requests,
    search: MentionSearch,
    /// The matches of each glob that has been expanded for a reader.
    globs: HashMap<(String, Reader), Rc<HashSet<PathBuf>>>,
}

impl Gathering<'_> {
    fn add_task(&mut self, task: TaskView, workflow: &Workflow, reader: Reader) -> Result<(), Failure> {
        if Path::new(&from_root(task.workdir(), &".".into()).text()).starts_with("..") {
            return Err(outside(task, Path::new(task.workdir())));
        }
        for source in task.sources() {
            self.declare(task, reader, &as_input(&source))?;
        }
        if task.is_expanded() {
            return Ok(());
        }
        let mut declared = Vec::new();
        for input in task.inputs() {
            declared.push(self.declare(task, reader, input)?);
        }
        let (named, matched): (Vec<_>, Vec<_>) = declared.into_iter().partition(|paths| paths.len() <= 1);
        let named: HashSet<&Path> =
            named.iter().flat_map(|paths| paths.iter()).map(PathBuf::as_path).collect();
        let is_declared =
            |path: &Path| named.contains(path) || matched.iter().any(|paths| paths.contains(path));
        for Mention { path, kind } in self.mentions(task, workflow) {
            if !path.ancestors().any(is_declared) {
                self.add_mention(task, reader, path, kind)?;
            }
        }
        self.add_surroundings(task, reader)
    }

    /// Adds what a task needs besides its inputs and its scripts.
    fn add_surroundings(&mut self, task: TaskView, reader: Reader) -> Result<(), Failure> {
        let mut paths = task.updated_outputs();
        paths.retain(|path| self.root.join(task.workdir()).join(path).exists());
        if let Some(environment) = task.environment() {
            paths.extend(environment.files());
            self.add_packages(task, reader)?;
        }
        let container = task.container().and_then(|container| container.root.path());
        for path in paths.iter().map(String::as_str).chain(container) {
            for found in self.declare(task, reader, &path.into())?.iter() {
                let request = self.request(found.clone(), reader);
                request.is_for_all = true;
                request.is_container |= Some(path) == container;
            }
        }
        for Secret::File(file) in task.secrets().into_values() {
            let file = from_root(task.workdir(), &Input::Path(file));
            for path in self.existing(&file).unwrap_or_default() {
                let found = fs::metadata(self.root.join(&path));
                self.requests.secrets.extend(found.map(|found| (found.dev(), found.ino())));
                if path.is_relative() {
                    self.notes.add(Remark::Secret, path.display());
                }
            }
        }
        Ok(())
    }

    fn add_packages(&mut self, task: TaskView, reader: Reader) -> Result<(), Failure> {
        let Some(packages) = task.environment().and_then(|it| it.packages.as_ref()) else { return Ok(()) };
        // All the items of a group most often share one file.
        let key = (format!("{packages:?} in {}", task.workdir()), reader);
        if self.globs.insert(key, Rc::default()).is_some() {
            return Ok(());
        }
        for path in included_by_environment(&self.root.join(task.workdir()), packages) {
            match path.strip_prefix(self.root) {
                Ok(inside) if inside.as_os_str().is_empty() => self.notes.add(Remark::Folder, "."),
                Ok(inside) => self.add_mention(task, reader, inside.into(), MentionKind::Data)?,
                Err(_) => self.notes.add(Remark::Absolute, path.display()),
            }
        }
        Ok(())
    }

    fn mentions(&mut self, task: TaskView, workflow: &Workflow) -> Vec<Mention> {
        if task.workdir().starts_with('/') {
            return Vec::new();
        }
        let params = workflow.params.iter().map(|(name, value)| (format!("param_{name}"), value.clone()));
        let named_inputs = task.named_paths().into_iter().filter_map(|named| match &named.values[..] {
            [only] => {
                Some((format!("input_{}", named.name.strip_prefix("inputs.")?), only.text().to_owned()))
            }
            _ => None,
        });
        let of_steps = task.steps().flat_map(TaskView::step_env);
        let env = params.chain(task.variables()).chain(named_inputs).chain(task.env()).chain(of_steps);
        let env: Vec<_> = env.map(|(name, value)| (name, with_wildcards(&value))).collect();
        let texts: Vec<_> = task.command_texts().iter().map(|text| with_wildcards(text)).collect();
        let workdir = normalize(Path::new(&with_wildcards(task.workdir())));
        let (inputs, outputs) = (task.inputs(), task.outputs());
        self.search.mentions(&TaskCommand { workdir: &workdir, texts: &texts, env: &env, inputs, outputs })
    }

    fn add_mention(
        &mut self,
        task: TaskView,
        reader: Reader,
        path: PathBuf,
        kind: MentionKind,
    ) -> Result<(), Failure> {
        if self.requests.is_excluded(&path) || path.to_str().is_some_and(remote::is_remote) {
            return Ok(());
        } else if path.is_absolute() {
            if path.starts_with(self.root) {
                self.notes.add(Remark::Absolute, path.display());
            }
            return Ok(());
        } else if kind == MentionKind::Folder {
            self.requests.named_folders.insert(path);
            return Ok(());
        } else if path.starts_with("..") {
            return Err(outside(task, &path));
        }
        // A package may import its modules by names that it works out, so all of them go with it.
        if let Some(package) = path.parent().filter(|_| path.ends_with("__init__.py"))
            && !package.as_os_str().is_empty()
            && !self.requests.by_path.get(&path).is_some_and(|known| known.is_for_all)
        {
            for module in expand_glob(&self.root.join(package), "**/*.py").unwrap_or_default() {
                self.request(package.join(module), reader).is_for_all = true;
            }
        }
        let request = self.request(path, reader);
        request.is_for_all = true;
        request.is_named |= kind != MentionKind::Match;
        Ok(())
    }

    fn request(&mut self, path: PathBuf, reader: Reader) -> &mut Request {
        let request = self.requests.by_path.entry(path).or_default();
        request.readers.insert(reader);
        request
    }

    /// Returns what there is at a path or a glob from the project's folder.
    fn existing(&self, input: &Input) -> Result<Vec<PathBuf>, Failure> {
        match input {
            Input::Path(path) => {
                let is_absent = self.root.join(path).try_exists().is_ok_and(|exists| !exists);
                Ok(if is_absent { Vec::new() } else { vec![normalize(Path::new(path))] })
            }
            Input::Glob { glob } => match expand_glob(self.root, glob) {
                Ok(matches) => Ok(matches.iter().map(|path| normalize(Path::new(path))).collect()),
                Err(error) => Err(Failure::BadInput(format!("`{glob}` cannot be expanded: {error}"))),
            },
        }
    }

    /// Asks for something that a task declares, and returns the paths that it stands for here.
    fn declare(
        &mut self,
        task: TaskView,
        reader: Reader,
        written: &Input,
    ) -> Result<Rc<HashSet<PathBuf>>, Failure> {
        let input = from_root(task.workdir(), written);
        let (path, is_named) = (Path::new(input.text()), matches!(input, Input::Path(_)));
        let key = (input.text().to_owned(), reader);
        if let Some(known) = self.globs.get(&key).filter(|_| !is_named) {
            return Ok(known.clone());
        } else if remote::is_remote(written.text()) || self.requests.is_excluded(path) {
            return Ok(Rc::default());
        } else if path.starts_with("..") {
            return Err(outside(task, path));
        } else if path.is_absolute() {
            if !self.old_outputs.touches(&input) {
                self.notes.add(Remark::Absolute, path.display());
            }
            return Ok(Rc::default());
        } else if matches!(written, Input::Path(_))
            && !is_named
            && input.text().chars().all(|c| "*/".contains(c))
        {
            self.notes.add(Remark::UnknownInput, format_args!("the inputs of {}", task.stem()));
            return Ok(Rc::default());
        }
        let found = self.existing(&input)?;
        if found.is_empty() && !self.old_outputs.touches(&input) {
            self.report_missing(task, path)?;
        } else if is_named && written.text().contains("..") {
            self.require_same_file(task, written.text(), path)?;
        }
        for path in &found {
            self.request(path.clone(), reader).is_named |= is_named;
        }
        let found = Rc::new(HashSet::from_iter(found));
        if !is_named {
            self.globs.insert(key, found.clone());
        }
        Ok(found)
    }

    /// Refuses a run in which a task is sure to fail. A parent may make a file without declaring it.
    fn report_missing(&mut self, task: TaskView, path: &Path) -> Result<(), Failure> {
        let has_parents = task.lineage().any(|task| !task.written_parents().is_empty());
        if has_parents || self.has_targets || task.failure_is_allowed() || task.is_handler() {
            self.notes.add(Remark::Missing, path.display());
            return Ok(());
        }
        Err(Failure::BadInput(format!(
            "{} needs {}, which is not in {}, and which no task makes",
            task.name(),
            path.display(),
            self.root.display()
        )))
    }

    /// On the nodes a link to a folder is a folder, so a `..` after it would lead elsewhere.
    fn require_same_file(&self, task: TaskView, written: &str, resolved: &Path) -> Result<(), Failure> {
        match self.root.join(task.workdir()).join(written).canonicalize() {
            Ok(real) if self.root.join(resolved).canonicalize().ok().as_ref() != Some(&real) => {
                Err(Failure::BadInput(format!(
                    "{} needs {written}, which goes through a link and then `..`. Write its path without that",
                    task.name()
                )))
            }
            _ => Ok(()),
        }
    }

    fn include(&mut self, given: &Path) -> Result<(), Failure> {
        let path = in_project(self.root, given);
        let refuse = |cause: &str| {
            Failure::BadInput(format!("--include {}: {cause} {}", given.display(), self.root.display()))
        };
        if path.is_absolute() || path.starts_with("..") {
            return Err(refuse("it is outside the project. Make a link to it in"));
        }
        let text = path.to_string_lossy().into_owned();
        let found = match self.root.join(&path).exists() {
            true => vec![path],
            false => self.existing(&Input::Glob { glob: text })?,
        };
        if found.is_empty() {
            return Err(refuse("there is no such file in"));
        }
        for path in found {
            let request = self.requests.by_path.entry(path).or_default();
            *request = Request { is_for_all: true, is_named: true, is_included: true, ..request.clone() };
        }
        Ok(())
    }
}

fn outside(task: TaskView, path: &Path) -> Failure {
    Failure::BadInput(format!(
        "{} names {1}, which is outside the project's folder and so cannot be sent. Make a link to it inside that \
         folder, and name the link. If the task does not need it, give --exclude {1}",
        task.name(),
        path.display()
    ))
}
