//! Names the selected files and folders by their content. A file that has not changed since the last upload is not
//! read again.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant, SystemTime};

use highwater_common::api::LARGEST_MANIFEST;
use highwater_common::content::{Content, Digest, Form, Item, Manifest, ManifestEntry, Placed, Upload};
use highwater_common::units::Bytes;

use super::selection::{LocalFile, Member, Selected, Shape};
use crate::failure::Failure;
use crate::print::meter::Meter;
use crate::transfer_records::{self, Hashed, Stamp};

const MOST_THREADS: usize = 8;
/// Some file systems keep times only this exactly, so a younger file could change again without a new stamp.
const SETTLING: Duration = Duration::from_secs(2);
/// The digests so far are saved this often, so that a second start need not read the same files.
const BETWEEN_SAVES: Duration = Duration::from_secs(10);
const STEP: Bytes = Bytes::mib(16);

/// All the content that a run is submitted with.
pub struct Parcel {
    pub root: PathBuf,
    pub contents: HashMap<Digest, Source>,
    /// The digest and size of each file, by its path from the project's folder.
    pub files: BTreeMap<String, (Digest, Bytes)>,
}

pub enum Source {
    File(LocalFile),
    Manifest(Vec<u8>),
}

impl Source {
    pub fn size(&self) -> Bytes {
        match self {
            Self::File(file) => Bytes(file.stamp.size),
            Self::Manifest(json) => Bytes(json.len() as u64),
        }
    }
}

impl LocalFile {
    pub fn open(&self, root: &Path) -> Result<File, Failure> {
        File::open(root.join(&self.path)).map_err(|error| Failure::file(&root.join(&self.path), error))
    }

    pub fn require_unchanged(&self, root: &Path) -> Result<(), Failure> {
        match root.join(&self.path).metadata() {
            Ok(found) if Stamp::of(&found) == self.stamp => Ok(()),
            _ => Err(Failure::BadInput(format!("{} changed during the upload. Submit again", self.path))),
        }
    }

    fn digest(&self, root: &Path, meter: &Meter) -> Result<Digest, Failure> {
        let (file, mut hasher) = (self.open(root)?, blake3::Hasher::new());
        while hasher.count() < self.stamp.size {
            let before = hasher.count();
            let read = hasher.update_reader(std::io::Read::take(&file, STEP.0));
            read.map_err(|error| Failure::file(&root.join(&self.path), error))?;
            if hasher.count() == before {
                break;
            }
            meter.add(Bytes(hasher.count() - before));
        }
        self.require_unchanged(root)?;
        Ok(Digest(hasher.finalize()))
    }
}

pub fn hash(root: &Path, selected: Vec<Selected>) -> Result<(Vec<Upload>, Parcel), Failure> {
    let mut files = Vec::new();
    for upload in &selected {
        match &upload.shape {
            Shape::File(file) => files.push(file),
            Shape::Folder(members) => files.extend(members.iter().filter_map(|(_, member)| match member {
                Member::File(file) => Some(file),
                _ => None,
            })),
        }
    }
    let mut parcel = Parcel { root: root.into(), contents: HashMap::new(), files: digests_of(root, files)? };
    let mut uploads = Vec::new();
    for Selected { path, is_for_all, shape } in selected {
        let content = match shape {
            Shape::File(file) => parcel.add_file(file),
            Shape::Folder(members) => parcel.add_folder(&path, members)?,
        };
        uploads.push(Upload { placed: Placed { path, content }, only_if_declared: !is_for_all });
    }
    Ok((uploads, parcel))
}

impl Parcel {
    fn add_file(&mut self, file: LocalFile) -> Content {
        let ((digest, size), modified_ns) = (self.files[&file.path], file.stamp.modified_ns);
        let form = if file.is_executable { Form::Executable } else { Form::File };
        self.contents.insert(digest, Source::File(file));
        Content { digest, size, form, modified_ns }
    }

    fn add_folder(&mut self, folder: &str, members: Vec<(String, Member)>) -> Result<Content, Failure> {
        let (mut manifest, mut size, mut modified_ns) = (Manifest::default(), Bytes::ZERO, 0);
        for (path, member) in members {
            let item = match member {
                Member::EmptyFolder => Item::Folder,
                Member::Link(target) => Item::Link { target },
                Member::File(file) => {
                    let content = self.add_file(file);
                    (size, modified_ns) = (size + content.size, modified_ns.max(content.modified_ns));
                    let executable = content.form == Form::Executable;
                    Item::File { digest: content.digest, size_bytes: content.size, executable }
                }
            };
            manifest.entries.push(ManifestEntry { path, item });
        }
        let json = serde_json::to_vec(&manifest).map_err(Failure::internal)?;
        if json.len() as u64 > LARGEST_MANIFEST.0 {
            return Err(Failure::BadInput(format!(
                "the list of the files in {folder} is longer than {LARGEST_MANIFEST}. Pack some into an archive"
            )));
        }
        let digest = Digest::of(&json);
        self.contents.insert(digest, Source::Manifest(json));
        Ok(Content { digest, size, form: Form::Folder, modified_ns })
    }
}

fn digests_of(root: &Path, files: Vec<&LocalFile>) -> Result<BTreeMap<String, (Digest, Bytes)>, Failure> {
    let (mut records, mut digests, mut due) =
        (transfer_records::of_uploads(root), BTreeMap::new(), Vec::new());
    for file in files {
        match records.by_path.get(&file.path).filter(|known| known.stamp == file.stamp) {
            Some(known) => _ = digests.insert(file.path.clone(), (known.digest, Bytes(file.stamp.size))),
            None => due.push(file),
        }
    }
    // Another workflow of the project may need the other records.
    records.by_path.retain(|path, _| digests.contains_key(path) || root.join(path).exists());
    let settled = (SystemTime::now() - SETTLING).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let settled_ns = i64::try_from(settled.as_nanos()).unwrap_or_default();
    let meter = Meter::new("Hashing", due.iter().map(|file| Bytes(file.stamp.size)).sum());
    let (due, (sender, results)) = (Mutex::new(due), mpsc::channel());
    let remaining = || due.lock().unwrap_or_else(PoisonError::into_inner);
    let outcome = std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS) {
            let (sender, meter) = (sender.clone(), &meter);
            scope.spawn(move || {
                for file in std::iter::from_fn(|| remaining().pop()) {
                    _ = sender.send((file, file.digest(root, meter)));
                }
            });
        }
        drop(sender);
        let mut saved_at = Instant::now();
        for (LocalFile { path, stamp, .. }, digest) in results {
            let digest = digest.inspect_err(|_| remaining().clear())?;
            digests.insert(path.clone(), (digest, Bytes(stamp.size)));
            if stamp.changed_ns < settled_ns {
                records.by_path.insert(path.clone(), Hashed { stamp: *stamp, digest });
            }
            if saved_at.elapsed() > BETWEEN_SAVES {
                records.save();
                saved_at = Instant::now();
            }
        }
        Ok(())
    });
    records.save();
    outcome.map(|()| digests)
}
