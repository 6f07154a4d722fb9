//! Finds the run directory that knows a path.

use std::fs;
use std::path::{Path, PathBuf};

use highwater_common::workflow::normalize;
use highwater_common::workflow::remote::{is_object, without_workdir};

use crate::outputs::own_folder;
use crate::successes::{FileState, Makers, Success, Tracked};

pub struct Project {
    pub directory: PathBuf,
    pub makers: Makers,
}

/// A path as one of the [`Projects`] spells it.
pub struct Subject {
    pub project: usize,
    pub path: String,
}

pub struct Projects {
    pub all: Vec<Project>,
    /// The run directories to try besides those that a path lies in.
    nearby: Vec<PathBuf>,
}

fn is_project(folder: &Path) -> bool {
    own_folder(folder).is_dir()
}

/// Resolves the links in a path whose last parts may be missing.
fn real_path(path: &Path) -> Option<PathBuf> {
    let (existing, real) = path.ancestors().find_map(|part| Some((part, fs::canonicalize(part).ok()?)))?;
    Some(normalize(&real.join(path.strip_prefix(existing).ok()?)))
}

pub fn read_files(success: &Success) -> impl Iterator<Item = &Tracked> {
    success.inputs.iter().map(|input| &**input).chain(success.named.iter())
}

impl Project {
    /// Lists the outputs that lie inside a folder, in order.
    pub fn outputs_in(&self, folder: &str) -> Vec<&str> {
        let outputs =
            self.makers.all().iter().flat_map(|success| &success.outputs).filter_map(Tracked::output_path);
        let is_inside = |path: &&str| match folder {
            "" | "." => !path.starts_with('/') && !path.starts_with("../"),
            _ => Path::new(path).starts_with(folder),
        };
        let mut inside: Vec<&str> = outputs.filter(is_inside).collect();
        inside.sort_unstable();
        inside.dedup();
        inside
    }

    /// Returns a file as the latest task that read it found it.
    pub fn last_read(&self, path: &str) -> Option<(&Tracked, &FileState)> {
        let reads = self.makers.all().iter().filter_map(|success| {
            let mut files =
                read_files(success).flat_map(|read| read.files.iter().map(move |file| (read, file)));
            Some((success.ended_ns, files.find(|(_, file)| file.path == path)?))
        });
        reads.max_by_key(|(ended_ns, _)| *ended_ns).map(|(_, read)| read)
    }
}

impl Projects {
    /// An output may lie outside its run directory. So the projects around `workdir` and directly inside it count too.
    pub fn new(workdir: Option<&Path>) -> Self {
        let mut nearby = Vec::new();
        if let Some(workdir) = workdir {
            let inside = fs::read_dir(workdir).into_iter().flatten().flatten();
            let folders = inside.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            nearby.extend(folders.map(|entry| entry.path()));
            nearby.sort();
            nearby.splice(..0, normalize(workdir).ancestors().map(PathBuf::from));
            nearby.retain(|folder| is_project(folder));
        }
        Self { all: Vec::new(), nearby }
    }

    fn open(&mut self, directory: &Path) -> usize {
        self.all.iter().position(|project| project.directory == directory).unwrap_or_else(|| {
            self.all.push(Project { directory: directory.into(), makers: Makers::read(directory) });
            self.all.len() - 1
        })
    }

    /// Prefers a project that made the path, then one that read it, and then the innermost that it lies in.
    pub fn locate(&mut self, path: &Path) -> Option<Subject> {
        let mut spellings = vec![normalize(path)];
        spellings.extend(real_path(path));
        spellings.dedup();
        let around = spellings.iter().flat_map(|path| path.ancestors()).filter(|folder| is_project(folder));
        let directories: Vec<PathBuf> = around.map(PathBuf::from).chain(self.nearby.clone()).collect();
        let mut subjects = Vec::new();
        for directory in directories {
            let project = self.open(&directory);
            let makers = &self.all[project].makers;
            for spelling in &spellings {
                // A workflow may name a file outside its run directory by an absolute or by a relative path.
                let object =
                    Some(without_workdir(&spelling.to_string_lossy()).to_owned()).filter(|it| is_object(it));
                for path in object
                    .into_iter()
                    .chain([makers.project_path(spelling), relative_path(&directory, spelling)])
                {
                    if !makers.of(&path).is_empty() {
                        return Some(Subject { project, path });
                    }
                    subjects.push(Subject { project, path });
                }
            }
        }
        let is_known = |subject: &Subject| {
            let project = &self.all[subject.project];
            project.last_read(&subject.path).is_some() || !project.outputs_in(&subject.path).is_empty()
        };
        let chosen = subjects.iter().position(is_known).unwrap_or(0);
        subjects.into_iter().nth(chosen)
    }
}

fn relative_path(from: &Path, path: &Path) -> String {
    let mut bases = from.ancestors().enumerate();
    let found = bases.find_map(|(steps, base)| Some((steps, path.strip_prefix(base).ok()?)));
    found.map_or(path.display().to_string(), |(steps, rest)| {
        format!("{}{}", "../".repeat(steps), rest.display())
    })
}
