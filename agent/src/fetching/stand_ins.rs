//! A private folder that looks like a run's folder would with the files that other nodes have, as far as one probe
//! reads it.
//!
//! A file that is elsewhere has an empty stand-in of its size and time, which takes no room on the disk. Only sheets
//! and files of lines are really fetched. A file that is here has a link.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use highwater_common::content::{Form, Item};
use highwater_common::link::{FetchFailure, FileList, Probe, WantedFile, Workdir};
use highwater_common::workflow::{Input, MAX_LISTING_BYTES, Source};

use super::delivery::Delivery;
use super::means::Means;
use super::sources::{Sources, unstorable};
use super::tally::Tally;
use crate::content::{Beneath, Staging, folders_above, inside, join, resolve, set_time};
use crate::files::is_own_folder;
use crate::listing::glob;
use crate::task_user::{TaskUser, acting_as};

const NAME: &str = "stand-ins for the files of other nodes";

pub struct StandIns {
    /// Dropping it removes the stand-ins.
    _staging: Staging,
    root: PathBuf,
    real_root: PathBuf,
    /// The task's working directory, from either root.
    workdir: String,
    /// The outputs that are elsewhere. What this node has at their paths is incomplete or out of date.
    replaced: HashSet<String>,
}

/// The paths from the run's folder that a probe reads.
struct Reads {
    /// Of a glob, this has the folder before its first wildcard.
    starts: BTreeSet<String>,
    /// The files whose content is needed.
    texts: Vec<String>,
}

impl Reads {
    fn of(probe: &Probe, workdir: &str) -> Self {
        let folder_of = |pattern: &str| resolve(workdir, &glob::split_at_wildcard(pattern).0);
        let mut reads = Self { starts: BTreeSet::new(), texts: Vec::new() };
        for input in &probe.paths {
            reads.starts.extend(match input {
                Input::Path(path) => resolve(workdir, path),
                Input::Glob { glob } => folder_of(glob),
            });
        }
        for source in &probe.sources {
            match source {
                Source::Glob(glob) => reads.starts.extend(folder_of(glob)),
                Source::Lines(path) | Source::Sheet { path, .. } => {
                    reads.texts.extend(resolve(workdir, path))
                }
            }
        }
        reads.starts.extend(reads.texts.iter().cloned());
        reads
    }

    fn may_reach(&self, path: &str) -> bool {
        let folder = format!("{path}/");
        folders_above(path).chain(["", path]).any(|above| self.starts.contains(above))
            || self.starts.range(folder.clone()..).next().is_some_and(|start| start.starts_with(&folder))
    }
}

impl StandIns {
    /// Makes the stand-ins for the files of a list. Call it with the agent's rights.
    pub fn make(
        means: &Means,
        user: Option<&TaskUser>,
        probe: &Probe,
        list: &FileList,
    ) -> Result<Self, FetchFailure> {
        let tally = Tally::default();
        let delivery = Delivery { means, user, list, tally: &tally, is_cancelled: &|| false };
        let staging = delivery.prepare()?;
        let workdir = match &probe.workdir {
            Workdir::Fresh(path) | Workdir::FreshOf(_, path) => resolve("", &path.to_string_lossy()),
            Workdir::At(_) => None,
        };
        let (root, workdir) = (staging.new_path(), workdir.unwrap_or_default());
        let made = acting_as(user, || fs::create_dir_all(root.join(&workdir))).flatten();
        made.map_err(|error| unstorable(NAME, &error))?;
        let reads = Reads::of(probe, &workdir);
        let add = |wanted: &WantedFile| match reads.may_reach(&wanted.placed.path) {
            true => add_stand_ins(&delivery, &staging, &root, wanted, &reads),
            false => Ok(()),
        };
        delivery
            .for_each_file(add)
            .map_err(|failure| FetchFailure { bad_copies: tally.bad_copies(), ..failure })?;
        let outputs = list.files.iter().filter(|wanted| !wanted.is_uploaded);
        let replaced = outputs.map(|wanted| wanted.placed.path.clone()).collect();
        Ok(Self { _staging: staging, root, real_root: means.state.run_folder(list.run), workdir, replaced })
    }

    /// Adds what this node itself has of these inputs, and returns the folder that stands in for the task's working
    /// directory. Call it with the user's rights.
    pub fn with_local(&self, read: &[Input], left_out: &HashSet<PathBuf>) -> Result<PathBuf, FetchFailure> {
        self.add_local(read, left_out).map_err(|error| unstorable(NAME, &error))?;
        Ok(self.root.join(&self.workdir))
    }

    fn add_local(&self, read: &[Input], left_out: &HashSet<PathBuf>) -> io::Result<()> {
        let (mut folder, real_workdir) = (Beneath::new(&self.root)?, self.real_root.join(&self.workdir));
        let mut pending = Vec::new();
        for input in read.iter().filter(|input| !input.text().starts_with('/')) {
            let paths = match input {
                Input::Path(path) => vec![path.clone()],
                Input::Glob { glob } => glob::expand(&real_workdir, glob).unwrap_or_default(),
            };
            pending.extend(paths.iter().filter_map(|path| resolve(&self.workdir, path)));
        }
        let mut seen = HashSet::new();
        while let Some(path) = pending.pop() {
            let real = self.real_root.join(&path).components().collect::<PathBuf>();
            let is_replaced = folders_above(&path).chain([&*path]).any(|path| self.replaced.contains(path));
            let Ok(found) = fs::symlink_metadata(&real) else { continue };
            if is_replaced || left_out.contains(&real) || !seen.insert(path.clone()) {
                continue;
            }
            let added = if !found.is_dir() {
                folder.make_link(&path, &real)
            } else {
                let names =
                    fs::read_dir(&real).into_iter().flatten().flatten().map(|entry| entry.file_name());
                let names =
                    names.filter(|name| !is_own_folder(name)).filter_map(|name| name.into_string().ok());
                pending.extend(names.map(|name| join(&path, &name)));
                if path.is_empty() { Ok(()) } else { folder.make_folder(&path) }
            };
            added.or_else(unless_taken)?;
        }
        Ok(())
    }
}

/// A path that has a stand-in already keeps it.
fn unless_taken(error: io::Error) -> io::Result<()> {
    if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotADirectory) {
        Ok(())
    } else {
        Err(error)
    }
}

fn add_stand_ins(
    delivery: &Delivery,
    staging: &Staging,
    root: &Path,
    wanted: &WantedFile,
    reads: &Reads,
) -> Result<(), FetchFailure> {
    let Delivery { means, user, list, tally, is_cancelled } = *delivery;
    let (placed, mut sources) = (&wanted.placed, Sources::new(means, list, wanted, tally));
    let members = sources.members(is_cancelled)?;
    let parts: Vec<Input> = reads
        .texts
        .iter()
        .filter_map(|text| inside(&placed.path, text))
        .map(|it| Input::Path(it.into()))
        .collect();
    let is_whole_folder = |part: &Input| part.text().is_empty() && placed.content.form == Form::Folder;
    let mut texts = if parts.iter().all(is_whole_folder) { Vec::new() } else { members.select(&parts) };
    // A larger one is refused for its size alone.
    texts.retain(|position| match members.entries[*position].item {
        Item::File { size_bytes, .. } => size_bytes.0 <= MAX_LISTING_BYTES as u64,
        _ => false,
    });
    let fetched = sources.files(staging, &members, &texts, is_cancelled)?;
    let add_all = || {
        let mut folder = Beneath::new(root)?;
        if placed.content.form == Form::Folder {
            folder.make_folder(&placed.path).or_else(unless_taken)?;
        }
        for file in &fetched {
            let path = join(&placed.path, &members.entries[file.position].path);
            folder.move_in(&file.staged, &path).or_else(unless_taken)?;
        }
        for entry in members.select(&wanted.parts).into_iter().map(|position| &members.entries[position]) {
            let path = join(&placed.path, &entry.path);
            let added = match &entry.item {
                Item::Folder => folder.make_folder(&path),
                Item::Link { target } => folder.make_link(&path, Path::new(target)),
                Item::File { size_bytes, .. } => folder.make_file(&path).and_then(|file| {
                    file.set_len(size_bytes.0)?;
                    set_time(&file, placed.content.modified_ns)
                }),
            };
            added.or_else(unless_taken)?;
        }
        Ok(())
    };
    acting_as(user, add_all).flatten().map_err(|error| unstorable(&placed.path, &error))
}
