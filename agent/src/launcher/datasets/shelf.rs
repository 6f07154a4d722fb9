//! The datasets that the node has room for, and the attempts that use them. Its calls go only to tmpfs and to the state
//! directory, so the event loop makes them.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use highwater_common::datasets::BlockSet;
use highwater_common::ids::AttemptId;
use highwater_common::link::{Launch, Sample, Share, TaskDatasets};
use highwater_common::units::Bytes;
use highwater_common::workflow::remote::DATASETS_FOLDER;
use uuid::Uuid;

use super::memory_folder::{self, ATTEMPTS, MemoryFolder};
use super::rewriting::rewrite;
use super::views::{Fingerprint, InputView, Views, Way, fingerprint};
use crate::datasets::{Blocks, Paths};
use crate::launcher::scratch::folder::TMPFS;
use crate::launcher::verdict::NotStarted;
use crate::protocol::DatasetRoom;
use crate::removal::remove_tree;
use crate::state_dir::StateDir;

#[derive(Debug)]
pub struct Shelf {
    paths: Paths,
    /// It is made for the node's first dataset.
    folder: Option<MemoryFolder>,
    rooms: HashMap<Uuid, DatasetRoom>,
    reserved: Bytes,
    /// How many attempts read each of these files, which must stay for that long.
    readers: HashMap<PathBuf, (usize, Fingerprint)>,
    attempts: HashMap<AttemptId, Arc<Views>>,
}

impl Shelf {
    /// Takes over the blocks that an earlier launcher has left. The copies on the disk go, since they are never synced.
    pub fn take_over(state: &StateDir) -> Self {
        let paths = Paths::of(state);
        let (rooms, readers, attempts) = Default::default();
        let mut shelf = Self {
            folder: MemoryFolder::find(&paths),
            paths,
            rooms,
            reserved: Bytes::ZERO,
            readers,
            attempts,
        };
        let Some(folder) = &shelf.folder else {
            memory_folder::remove_all(&shelf.paths.on_disk);
            return shelf;
        };
        memory_folder::remove_all_attempts(&folder.path);
        memory_folder::remove_all_attempts(&shelf.paths.on_disk);
        remove_tree(&shelf.paths.all_gathered());
        for dataset in Paths::list(&shelf.paths.all_blocks()) {
            let found = Blocks::open(&shelf.paths, dataset).map(|blocks| (blocks.size, blocks.present()));
            match found.ok().filter(|(_, blocks)| !blocks.is_empty()) {
                Some((size, blocks)) => shelf.set_room(DatasetRoom { dataset, size, blocks, refusal: None }),
                None => Blocks::remove(&shelf.paths, dataset),
            }
        }
        shelf
    }

    /// Removes the node's folders as the launcher exits. With `keeps_datasets`, blocks stay for the next launcher.
    pub fn close(&self, keeps_datasets: bool) {
        if keeps_datasets && !self.rooms.is_empty() {
            return;
        }
        if let Some(folder) = self.folder.as_ref().filter(|folder| folder.is_in_place()) {
            memory_folder::remove_all(&folder.path);
        }
        memory_folder::remove_all(&self.paths.on_disk);
    }

    pub fn reserved(&self) -> Bytes {
        self.reserved
    }

    pub fn rooms(&self) -> Vec<DatasetRoom> {
        self.rooms.values().cloned().collect()
    }

    pub fn room_of(&self, dataset: Uuid) -> DatasetRoom {
        self.rooms.get(&dataset).cloned().unwrap_or(DatasetRoom { dataset, ..DatasetRoom::default() })
    }

    pub fn set_room(&mut self, room: DatasetRoom) {
        let earlier = self.rooms.remove(&room.dataset).unwrap_or_default();
        self.reserved = self.reserved - earlier.blocks.memory(earlier.size) + room.blocks.memory(room.size);
        if !room.blocks.is_empty() {
            self.rooms.insert(room.dataset, room);
        }
    }

    fn folder(&mut self) -> io::Result<&MemoryFolder> {
        let folder = self.folder.take().filter(MemoryFolder::is_in_place);
        Ok(self.folder.insert(folder.map_or_else(|| MemoryFolder::create(&self.paths), Ok)?))
    }

    /// Makes sure that a share's files exist, and that tmpfs would take `extra` more. The error is a phrase that follows
    /// the node's name.
    pub fn make_files(&mut self, share: &Share, extra: Bytes) -> Result<(), String> {
        let cannot = |error: io::Error| format!("cannot make files in {TMPFS}: {error}");
        let reserved = self.reserved;
        let room = self.folder().map_err(cannot)?.room(reserved);
        if extra > room {
            return Err(format!(
                "has room for only {room} in {TMPFS}, and its share is {extra}. Enlarge that"
            ));
        }
        let opened = Blocks::open(&self.paths, share.dataset);
        opened.or_else(|_| Blocks::create(&self.paths, share.dataset, share.size)).map(drop).map_err(cannot)
    }

    /// Removes what a share leaves out, unless an attempt reads it. The coordinator then asks again.
    pub fn remove_unwanted(&mut self, share: &Share) {
        let (blocks, gathered) = (self.paths.blocks(share.dataset), self.paths.gathered(share.dataset));
        if share.blocks.is_empty() && !self.readers.contains_key(&blocks) {
            self.remove_blocks(share.dataset);
        }
        if !share.keeps_gathered && !self.readers.contains_key(&gathered) {
            _ = fs::remove_file(gathered);
        }
    }

    pub fn remove_blocks(&mut self, dataset: Uuid) {
        Blocks::remove(&self.paths, dataset);
        self.set_room(DatasetRoom { dataset, blocks: BlockSet::default(), ..DatasetRoom::default() });
    }

    /// Returns the file that has all of a dataset, and whether that is in memory.
    fn whole_file(&self, dataset: Uuid) -> Option<(PathBuf, bool)> {
        if Blocks::open(&self.paths, dataset).is_ok_and(|blocks| blocks.is_whole()) {
            return Some((self.paths.blocks(dataset), true));
        }
        Some((self.paths.gathered(dataset), false)).filter(|(path, _)| path.exists())
    }

    /// Whether the node has every input of an attempt whole.
    pub fn has_inputs(&self, datasets: &TaskDatasets) -> bool {
        datasets.inputs.iter().all(|(_, version)| version.is_some_and(|id| self.whole_file(id).is_some()))
    }

    /// Enters an attempt that has been admitted, and gives its order the paths of its own files.
    pub fn enter(&mut self, launch: &mut Launch, runs_as_root: bool) {
        let Some(datasets) = launch.datasets.take() else { return };
        let own = |folder: PathBuf| folder.join(ATTEMPTS).join(launch.attempt.to_string());
        let folder = self.folder().map(|folder| (folder.path.clone(), folder.can_lock));
        let trouble = |error| {
            NotStarted::node_trouble(format!("no folder for datasets can be made in {TMPFS}: {error}"))
        };
        let obstacle = folder
            .as_ref()
            .err()
            .map(trouble)
            .or_else(|| refusal(launch, &datasets).map(NotStarted::because));
        let (folder, can_lock) = folder.unwrap_or((self.paths.in_memory(), false));
        let (in_memory, on_disk) = (own(folder), own(self.paths.on_disk.clone()));
        let mut inputs = Vec::new();
        for (name, version) in datasets.inputs {
            let found = version.and_then(|dataset| Some((dataset, self.whole_file(dataset)?)));
            let Some((dataset, (source, is_in_memory))) = found else { continue };
            let Some(present) = fingerprint(&source) else { continue };
            let (readers, before) = self.readers.entry(source.clone()).or_insert((0, present));
            *readers += 1;
            let way = match take_sampled(launch, &name) {
                Some(sample) => Way::Sample(sample),
                None if !runs_as_root => Way::Link,
                None if is_in_memory && !can_lock => Way::Copy,
                None => Way::LockedLink,
            };
            let stays_in_memory = is_in_memory && matches!(way, Way::Link | Way::LockedLink);
            let view = if stays_in_memory { &in_memory } else { &on_disk }.join(&name);
            inputs.push(InputView {
                name,
                dataset,
                source,
                before: *before,
                view,
                way,
                given: OnceLock::new(),
            });
        }
        let views = Views {
            paths: self.paths.clone(),
            in_memory,
            on_disk,
            inputs,
            outputs: datasets.outputs,
            obstacle,
        };
        let by_name: HashMap<&str, &PathBuf> =
            views.inputs.iter().map(|input| (&input.name[..], &input.view)).collect();
        rewrite(launch, &|name| match by_name.get(name) {
            Some(view) => Some(view.display().to_string()),
            // A command may write under a longer name first, and then rename that to its output.
            None => (!views.outputs.is_empty()).then(|| views.in_memory.join(name).display().to_string()),
        });
        if let Some(container) = &mut launch.wrap.container {
            container.binds.extend(views.folders().map(|folder| folder.display().to_string()));
        }
        self.attempts.insert(launch.attempt, Arc::new(views));
    }

    pub fn views_of(&self, attempt: AttemptId) -> Option<Arc<Views>> {
        self.attempts.get(&attempt).cloned()
    }

    /// Removes an attempt's folders, with all that it has left in them.
    pub fn leave(&mut self, attempt: AttemptId) -> Option<Arc<Views>> {
        let views = self.attempts.remove(&attempt)?;
        self.remove_folders_of(attempt);
        for input in &views.inputs {
            self.readers.entry(input.source.clone()).and_modify(|(readers, _)| *readers -= 1);
        }
        self.readers.retain(|_, (readers, _)| *readers > 0);
        Some(views)
    }

    pub fn remove_folders_of(&self, attempt: AttemptId) {
        let Some(folder) = &self.folder else { return };
        for folder in [&folder.path, &self.paths.on_disk] {
            memory_folder::remove_attempt(&folder.join(ATTEMPTS).join(attempt.to_string()));
        }
    }
}

/// Says why a task cannot use its datasets as it asks to.
fn refusal(launch: &Launch, datasets: &TaskDatasets) -> Option<String> {
    let is_input = |name: &&String| datasets.inputs.iter().any(|(input, _)| input == *name);
    let updated = launch.filing.iter().flat_map(|filing| &filing.updated);
    let mut updated = updated.filter_map(|path| path.strip_prefix(DATASETS_FOLDER));
    if let Some(name) = datasets.outputs.iter().find(is_input).map(String::as_str).or_else(|| updated.next())
    {
        return Some(format!(
            "mem://{name} cannot be changed in place. Give the output a name of its own, without `update`"
        ));
    }
    let name = datasets.outputs.first().filter(|_| launch.checkpoint.is_some())?;
    Some(format!(
        "what it has written to mem://{name} would not be in its `checkpoint`. Write to a file instead"
    ))
}

/// If a run on a sample is to see only the first part of this dataset, takes that job from its sandbox.
fn take_sampled(launch: &mut Launch, name: &str) -> Option<Sample> {
    let sample = launch.wrap.sandbox.as_mut()?.sample.as_mut()?;
    let position = sample.paths.iter().position(|path| path.strip_prefix(DATASETS_FOLDER) == Some(name))?;
    sample.paths.remove(position);
    Some(sample.clone())
}
