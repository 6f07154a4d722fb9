//! The local copies of objects in one folder. Each has a note that says which version it is, and shows whether it has
//! been changed since.

use std::collections::HashSet;
use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use highwater_common::content::Digest;
use highwater_common::s3::{Folders, Object, notes_folder};
use highwater_common::workflow::remote::OBJECTS_FOLDER;
use serde::{Deserialize, Serialize};

const LOCK_PAUSE: Duration = Duration::from_millis(50);
/// The file among a run directory's notes that lists the other working directories with copies, as lines of JSON.
const WORKDIRS: &str = "workdirs";

#[derive(Clone, Serialize, Deserialize)]
pub struct Note {
    pub object: Object,
    /// The copy's time of modification, as seconds and nanoseconds.
    modified: (i64, i64),
    /// A digest of the credentials that were last seen to be allowed to read the object.
    pub reader: Digest,
}

#[derive(Clone, PartialEq)]
pub struct Copies {
    pub root: PathBuf,
}

/// Opens the copies of the run directory, and those of the task's working directory. They may be the same.
pub fn open_both(folders: &Folders) -> io::Result<(Copies, Copies)> {
    let ((project, _), (own, is_new)) = (Copies::open(&folders.project)?, Copies::open(&folders.workdir)?);
    if is_new && own != project {
        let line = serde_json::to_string(own.root.strip_prefix(&project.root).unwrap_or(&own.root))? + "\n";
        File::options()
            .create(true)
            .append(true)
            .open(project.notes().join(WORKDIRS))?
            .write_all(line.as_bytes())?;
    }
    Ok((project, own))
}

/// Waits for a file's lock. On a file system that has no locks, every lock is granted.
pub async fn lock(path: &Path) -> io::Result<File> {
    let file = File::options().create(true).truncate(false).read(true).write(true).open(path)?;
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        tokio::time::sleep(LOCK_PAUSE).await;
    }
    Ok(file)
}

fn time_of(metadata: &Metadata) -> (i64, i64) {
    (metadata.mtime(), metadata.mtime_nsec())
}

impl Copies {
    /// The flag is true if the folder had no copies before.
    fn open(root: &Path) -> io::Result<(Self, bool)> {
        let is_new = !notes_folder(root).exists();
        fs::create_dir_all(notes_folder(root))?;
        if is_new {
            _ = fs::write(root.join(OBJECTS_FOLDER).join(".gitignore"), "*\n");
        }
        Ok((Self { root: root.canonicalize()? }, is_new))
    }

    pub fn notes(&self) -> PathBuf {
        notes_folder(&self.root)
    }

    pub fn other_workdirs(&self) -> Vec<Self> {
        let text = fs::read_to_string(self.notes().join(WORKDIRS)).unwrap_or_default();
        let lines: HashSet<&str> = text.lines().collect();
        let paths = lines.into_iter().filter_map(|line| serde_json::from_str::<PathBuf>(line).ok());
        paths.map(|path| Self { root: self.root.join(path) }).collect()
    }

    pub fn file(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_end_matches('/'))
    }

    /// Returns a file among the notes that belongs to this path.
    pub fn beside_note(&self, path: &str, extension: &str) -> PathBuf {
        self.notes().join(format!("{}.{extension}", Digest::of(path.as_bytes())))
    }

    /// A copy and its note are changed only under this lock, by any process on any node.
    pub async fn lock(&self, path: &str) -> io::Result<File> {
        lock(&self.beside_note(path, "json")).await
    }

    pub fn note(&self, path: &str) -> Option<Note> {
        serde_json::from_slice(&fs::read(self.beside_note(path, "json")).ok()?).ok()
    }

    /// Returns the note of a copy that is still as it arrived.
    pub fn intact(&self, path: &str) -> Option<Note> {
        let (note, file) = (self.note(path)?, self.file(path));
        fs::symlink_metadata(&file).ok().filter(Metadata::is_file)?;
        // Opening the file makes an NFS client ask for its present size and time.
        let now = File::open(&file).ok()?.metadata().ok()?;
        (now.len() == note.object.size.0 && time_of(&now) == note.modified).then_some(note)
    }

    pub fn holds(&self, object: &Object) -> Option<Note> {
        self.intact(&object.path).filter(|note| note.object.identity() == object.identity())
    }

    /// Notes that `file` is, or is about to become, the copy of this object.
    pub fn write_note(&self, object: &Object, file: &Path, reader: Digest) -> io::Result<()> {
        let note = Note { object: object.clone(), modified: time_of(&fs::metadata(file)?), reader };
        fs::write(self.beside_note(&object.path, "json"), serde_json::to_vec(&note)?)
    }

    /// Renames a whole file to be the object's copy.
    pub fn install(&self, object: &Object, whole: &Path, reader: Digest) -> io::Result<()> {
        self.clear_way_to(&object.path)?;
        self.write_note(object, whole, reader)?;
        fs::rename(whole, self.file(&object.path))?;
        // A rename does nothing if both names are links to one file.
        _ = fs::remove_file(whole);
        Ok(())
    }

    /// Makes the object's copy from another, as a hard link if that is allowed and possible.
    pub fn take_from(&self, other: &Self, object: &Object, reader: Digest, may_link: bool) -> io::Result<()> {
        let (source, draft) = (other.file(&object.path), self.beside_note(&object.path, "draft"));
        _ = fs::remove_file(&draft);
        if !may_link || fs::hard_link(&source, &draft).is_err() {
            let copied = fs::copy(&source, &draft).and_then(|_| {
                let file = File::open(&draft)?;
                file.set_modified(fs::metadata(&source)?.modified()?)?;
                file.sync_data()
            });
            copied.inspect_err(|_| _ = fs::remove_file(&draft))?;
        }
        self.install(object, &draft, reader)
    }

    /// Makes real folders down to a copy. A link among them, which a task has left as its output, would lead the copy
    /// into other files. A key may also have been an object earlier and be a folder now, or the reverse.
    fn clear_way_to(&self, path: &str) -> io::Result<()> {
        let in_the_way = |other: &str| {
            let key = &other[OBJECTS_FOLDER.len()..];
            let text = format!(
                "{key} would have to be both a file and a folder. If S3 has only one of them, use `highwater clean --all`"
            );
            io::Error::new(ErrorKind::PermissionDenied, text)
        };
        let slashes =
            path.match_indices('/').map(|(slash, _)| slash).filter(|slash| *slash > OBJECTS_FOLDER.len());
        for folder in slashes.map(|slash| &path[..slash]) {
            match fs::symlink_metadata(self.file(folder)) {
                Ok(found) if found.is_dir() => continue,
                Ok(found) if found.is_symlink() || self.intact(folder).is_some() => self.remove(folder)?,
                Ok(_) => return Err(in_the_way(folder)),
                Err(_) => {}
            }
            fs::create_dir_all(self.file(folder))?;
        }
        if fs::symlink_metadata(self.file(path)).is_ok_and(|found| found.is_dir()) {
            for inner in self.noted_at(path).iter().filter(|inner| self.intact(inner).is_some()) {
                self.remove(inner)?;
            }
            self.remove_empty_folders(path);
            if self.file(path).exists() {
                return Err(in_the_way(path));
            }
        }
        Ok(())
    }

    /// Removes a copy. Its note is only emptied, since another process may be waiting for its lock.
    pub fn remove(&self, path: &str) -> io::Result<()> {
        match fs::remove_file(self.file(path)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => fs::write(self.beside_note(path, "json"), ""),
        }
    }

    /// Lists the files at and under a path, and the folders with each before what it holds. No link is followed.
    pub fn walk(&self, path: &str) -> (Vec<String>, Vec<String>) {
        let (mut files, mut folders, mut due) =
            (Vec::new(), Vec::new(), vec![path.trim_end_matches('/').to_owned()]);
        while let Some(path) = due.pop() {
            match fs::symlink_metadata(self.file(&path)) {
                Ok(found) if found.is_dir() => {
                    let entries = fs::read_dir(self.file(&path)).into_iter().flatten().flatten();
                    due.extend(
                        entries.filter_map(|entry| Some(format!("{path}/{}", entry.file_name().to_str()?))),
                    );
                    folders.push(path);
                }
                Ok(_) => files.push(path),
                Err(_) => {}
            }
        }
        (files, folders)
    }

    /// Lists the copies at and under a path, whether or not they have been changed.
    pub fn noted_at(&self, path: &str) -> Vec<String> {
        self.walk(path).0.into_iter().filter(|file| self.note(file).is_some()).collect()
    }

    pub fn remove_empty_folders(&self, path: &str) {
        for folder in self.walk(path).1.iter().rev() {
            _ = fs::remove_dir(self.file(folder));
        }
    }
}
