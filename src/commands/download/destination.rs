//! The local folder that a download writes to. A file gets its name only when it is whole, and no path that the
//! server names can lead out of the folder.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use highwater_agent::project::LocalOutputs;
use highwater_common::api::{LostOutput, OutputLink, RunFile, link_stays_inside};
use highwater_common::content::Digest;
use highwater_common::ids::RunId;
use highwater_common::link::is_plain_path;
use highwater_common::units::Time;

use super::draft::{self, Finished};
use crate::failure::Failure;
use crate::transfer_records::{self, Downloaded, Records, Stamp};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placed {
    Written,
    /// The local file that was in the way has been moved to this path.
    SetAside(PathBuf),
    /// The local file already had the same content.
    AlreadyThere,
}

/// What is done with a local file that differs.
pub enum Manner {
    /// It stays, unless it is an older version from the same run.
    Keep,
    Overwrite,
    /// As in a run on this machine, it is replaced if a task made it, and otherwise set aside.
    AsInARun(Box<LocalOutputs>),
}

enum Obstacle {
    None,
    Replaceable,
    ToSetAside,
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::cannot_write(path, error)
}

pub struct Destination {
    root: PathBuf,
    manner: Manner,
    /// The folders that may have new entries, each with the names of the drafts that earlier downloads left in it.
    used: BTreeMap<PathBuf, Vec<String>>,
    records: Option<Records<Downloaded>>,
}

impl Destination {
    pub fn new(root: PathBuf, manner: Manner) -> Self {
        Self { records: transfer_records::of_downloads(&root), root, manner, used: BTreeMap::new() }
    }

    /// Makes the folder at a plain path, and those above it. The empty path gives the root.
    pub fn make_folder(&mut self, path: &Path) -> Result<PathBuf, Failure> {
        let folder = self.root.join(path);
        if self.used.contains_key(&folder) {
            return Ok(folder);
        }
        match path.parent() {
            None => fs::create_dir_all(&self.root).map_err(cannot_write(&self.root))?,
            Some(parent) => {
                self.make_folder(parent)?;
                match fs::symlink_metadata(&folder) {
                    Ok(found) if found.is_dir() => {}
                    Ok(_) => {
                        let cause = format!("{} is a file or a link, and not a folder", folder.display());
                        return Err(Failure::BadInput(cause));
                    }
                    Err(_) => fs::create_dir(&folder).map_err(cannot_write(&folder))?,
                }
            }
        }
        let names = fs::read_dir(&folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|it| it.file_name().into_string().ok());
        self.used.insert(folder.clone(), names.filter(|name| name.starts_with(draft::PREFIX)).collect());
        Ok(folder)
    }

    /// Makes the folder in which a file belongs.
    pub fn folder_for(&mut self, path: &str) -> Result<PathBuf, Failure> {
        self.make_folder(Path::new(path).parent().unwrap_or(Path::new("")))
    }

    /// Returns true if the local file is known to have the listed content. Refuses, before anything is fetched, one that
    /// is sure to differ and may not be replaced.
    pub async fn has(&mut self, run: RunId, copies: &[RunFile]) -> Result<bool, Failure> {
        let RunFile { path, facts, digest, .. } = &copies[0];
        self.folder_for(path)?;
        let Ok(local) = fs::symlink_metadata(self.root.join(path)) else { return Ok(false) };
        if local.is_file() && local.len() == facts.size_bytes.0 {
            let Some(digest) = digest else {
                // A download gives a file the time that it has on its node, to the microsecond. A time of whole seconds
                // was probably set by hand or by an archive, and may be shared by other contents.
                let is_precise = (facts.modified_at - Time::EPOCH).subsec_micros() != 0;
                let is_same_time = local.modified().is_ok_and(|time| Time::from(time) == facts.modified_at);
                return Ok(copies.len() == 1 && is_precise && is_same_time);
            };
            if self.local_digest(path).await? == *digest {
                self.settle(run, &copies[0]);
                return Ok(true);
            }
        }
        self.obstacle(run, path).map(|_| false)
    }

    /// Returns true if the folder has this output already, so that its loss on the nodes does not matter.
    pub async fn has_lost(&self, LostOutput { path, digest, .. }: &LostOutput) -> bool {
        let is_file =
            is_plain_path(path) && self.root.join(path).symlink_metadata().is_ok_and(|it| it.is_file());
        is_file && digest.is_some() && self.local_digest(path).await.ok() == *digest
    }

    async fn local_digest(&self, path: &str) -> Result<Digest, Failure> {
        let (full, mut hasher) = (self.root.join(path), blake3::Hasher::new());
        let stamp = fs::symlink_metadata(&full).ok().map(|found| Stamp::of(&found));
        if let Some(record) = self.record_of(path).filter(|record| Some(record.stamp) == stamp) {
            return Ok(record.digest);
        }
        let file = File::open(&full).map_err(|error| Failure::file(&full, error))?;
        draft::hash_into(&mut hasher, &file).await.map_err(|error| Failure::file(&full, error))?;
        Ok(Digest(hasher.finalize()))
    }

    fn record_of(&self, path: &str) -> Option<Downloaded> {
        self.records.as_ref()?.by_path.get(path).copied()
    }

    /// Says what may be done with whatever is at a path now.
    fn obstacle(&mut self, run: RunId, path: &str) -> Result<Obstacle, Failure> {
        let (full, record) = (self.root.join(path), self.record_of(path));
        if fs::symlink_metadata(&full).is_err() {
            return Ok(Obstacle::None);
        }
        match &mut self.manner {
            Manner::Overwrite => Ok(Obstacle::Replaceable),
            Manner::Keep if record.is_some_and(|it| it.run == run && it.describes(&full)) => {
                Ok(Obstacle::Replaceable)
            }
            Manner::Keep => Err(differs(&full)),
            Manner::AsInARun(local) => {
                let is_made = record.is_some_and(|it| it.describes(&full))
                    || (!full.is_dir() && local.is_as_made(path.as_ref()));
                Ok(if is_made { Obstacle::Replaceable } else { Obstacle::ToSetAside })
            }
        }
    }

    /// Sets aside what is in the way, if it must be. Returns true if something is left there to be replaced.
    fn make_way(&mut self, run: RunId, path: &str) -> Result<(Placed, bool), Failure> {
        match (self.obstacle(run, path)?, &self.manner) {
            (Obstacle::ToSetAside, Manner::AsInARun(local)) => {
                let place = local.set_aside(run, path.as_ref());
                let place = place.map_err(|error| {
                    Failure::BadInput(format!("the local file cannot be set aside: {error}"))
                })?;
                Ok((Placed::SetAside(place), false))
            }
            (obstacle, _) => Ok((Placed::Written, matches!(obstacle, Obstacle::Replaceable))),
        }
    }

    pub async fn place(&mut self, run: RunId, remote: &RunFile, draft: Finished) -> Result<Placed, Failure> {
        let full = self.root.join(&remote.path);
        let is_same_size =
            fs::symlink_metadata(&full).is_ok_and(|it| it.is_file() && it.len() == remote.facts.size_bytes.0);
        // A declared output has been compared before it was fetched.
        if remote.digest.is_none() && is_same_size && self.local_digest(&remote.path).await? == draft.digest {
            return Ok(Placed::AlreadyThere);
        }
        let (placed, replaces) = self.make_way(run, &remote.path)?;
        match if replaces { draft.path.persist(&full) } else { draft.path.persist_noclobber(&full) } {
            Ok(()) => self.settle(run, remote),
            Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => return Err(differs(&full)),
            Err(failed) => return Err(Failure::cannot_write(&full, failed.error)),
        }
        Ok(placed)
    }

    /// Records a file that is in its place, and removes any drafts that are left of it.
    fn settle(&mut self, run: RunId, RunFile { path, digest, .. }: &RunFile) {
        let full = self.root.join(path);
        if let (Some(records), Some(digest), Ok(found)) =
            (&mut self.records, *digest, fs::symlink_metadata(&full))
        {
            records.by_path.insert(path.clone(), Downloaded { run, stamp: Stamp::of(&found), digest });
        }
        let Some((folder, drafts)) = full.parent().and_then(|folder| self.used.get_key_value(folder)) else {
            return;
        };
        for name in drafts.iter().filter(|name| name.starts_with(&draft::name_start(path))) {
            _ = fs::remove_file(folder.join(name));
        }
    }

    /// Call it after all files have been placed, so that none is written through a link.
    pub fn place_link(
        &mut self,
        run: RunId,
        OutputLink { path, target }: &OutputLink,
    ) -> Result<Placed, Failure> {
        if !link_stays_inside(path, target) {
            return Err(Failure::bad_input("the link leads out of the folder, so it is refused"));
        }
        self.folder_for(path)?;
        let full = self.root.join(path);
        if fs::read_link(&full).is_ok_and(|local| local == Path::new(target)) {
            return Ok(Placed::AlreadyThere);
        }
        let (placed, replaces) = self.make_way(run, path)?;
        if replaces {
            fs::remove_file(&full).map_err(cannot_write(&full))?;
        }
        std::os::unix::fs::symlink(target, &full).map_err(cannot_write(&full))?;
        Ok(placed)
    }

    /// Removes what an earlier download put in these output folders, if it is unchanged and not in `kept`.
    pub fn remove_former_members(&mut self, outputs: &HashSet<&Path>, kept: &HashSet<&str>) {
        let (Manner::AsInARun(_), Some(records)) = (&self.manner, &mut self.records) else { return };
        records.by_path.retain(|path, record| {
            let (full, mut folders) = (self.root.join(path), Path::new(path).ancestors().skip(1));
            let is_former = is_plain_path(path)
                && !kept.contains(path.as_str())
                && folders.any(|it| outputs.contains(it));
            !(is_former && record.describes(&full) && fs::remove_file(&full).is_ok())
        });
    }

    /// Waits until these drafts are on disk, with one call for each file system.
    pub fn sync_drafts<'a>(&self, drafts: impl Iterator<Item = &'a Finished>) -> Result<(), Failure> {
        let mut devices = BTreeSet::new();
        for draft in drafts.filter(|draft| devices.insert(draft.device)) {
            let synced = File::open(&draft.path).and_then(|file| Ok(nix::unistd::syncfs(&file)?));
            synced.map_err(cannot_write(&self.root))?;
        }
        Ok(())
    }

    /// Waits until the new names are on disk, since the user may go on to discard the only other copy.
    pub fn close(self) -> Result<PathBuf, Failure> {
        self.records.iter().for_each(Records::save);
        for folder in self.used.keys() {
            // A folder may be closed to reading, and some file systems cannot sync one.
            match File::open(folder).map(|opened| opened.sync_all()) {
                Ok(Err(error)) if error.kind() != ErrorKind::InvalidInput => {
                    return Err(Failure::cannot_write(folder, error));
                }
                _ => {}
            }
        }
        Ok(self.root)
    }
}

fn differs(file: &Path) -> Failure {
    Failure::BadInput(format!("{} exists and differs. --overwrite replaces it", file.display()))
}
