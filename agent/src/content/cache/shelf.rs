//! The cache's folder, and the thread that fills it and keeps it within its bounds.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use highwater_common::content::Digest;
use highwater_common::units::Bytes;
use nix::sys::statvfs::statvfs;

use super::index::{Cached, Index, Room};
use super::keepsake::{Keepsake, reflink};
use crate::content::claims::owned;
use crate::content::digests::hash;
use crate::content::partial::{Fault, Partial};
use crate::files::FileStamp;

/// Without `--cache-size`, the cache takes at most one in so many bytes of its file system, and at most
/// `MOST_BY_DEFAULT`.
const DEFAULT_SHARE: u64 = 10;
const MOST_BY_DEFAULT: Bytes = Bytes::gib(200);
/// It leaves one in so many bytes of the file system free, or `MOST_KEPT_FREE` if that is less.
const FREE_SHARE: u64 = 20;
const MOST_KEPT_FREE: Bytes = Bytes::gib(10);
/// How often the thread checks whether tasks have filled the disk.
const CHECK_EVERY: Duration = Duration::from_secs(5);
const MOST_WAITING: usize = 1_000_000;
const MOST_WAITING_OPEN: usize = 64;
/// The thread gives way to tasks and transfers.
const NICENESS: i32 = 10;

#[derive(Default)]
struct State {
    is_loaded: bool,
    has_thread: bool,
    index: Index,
    /// The files that are on their way in. One that is being copied just now has `None`.
    waiting: HashMap<Digest, Option<Keepsake>>,
    order: VecDeque<Digest>,
    waiting_open: usize,
}

impl State {
    fn take_waiting(&mut self, name: Digest) -> Option<Keepsake> {
        let keepsake = self.waiting.get_mut(&name)?.take()?;
        self.waiting_open -= usize::from(keepsake.open.is_some());
        Some(keepsake)
    }
}

struct Shelf {
    folder: PathBuf,
    limit: Option<Bytes>,
    state: Mutex<State>,
    changed: Condvar,
}

pub struct Cache(Arc<Shelf>);

impl Cache {
    /// This touches no file yet.
    pub fn new(folder: PathBuf, limit: Option<Bytes>) -> Self {
        Self(Arc::new(Shelf { folder, limit, state: Mutex::default(), changed: Condvar::new() }))
    }

    /// Takes up what an earlier agent left, and keeps that within the bounds from then on.
    pub fn resume(&self) {
        if self.0.folder.exists() {
            self.start_thread(&mut self.0.state());
            self.make_room(0);
        }
    }

    /// Gives up files if the disk would otherwise be too full after so many more bytes.
    pub fn make_room(&self, coming: u64) {
        self.0.make_room(coming);
    }

    /// Opens a cached file, and returns it with its size. Its content is not checked.
    pub fn open(&self, owner: &str, key: Digest) -> Option<(File, u64)> {
        self.0.open(owned(owner, key)).map(|(file, cached)| (file, cached.size))
    }

    /// Returns true if the cache has the file. It waits for a copy that is on its way in.
    pub fn has(&self, owner: &str, key: Digest) -> bool {
        let name = owned(owner, key);
        let mut state = self.0.state();
        if let Some(keepsake) = state.take_waiting(name) {
            drop(state);
            self.0.take_in(name, keepsake);
            state = self.0.state();
        }
        let settled = self.0.changed.wait_while(state, |state| state.waiting.contains_key(&name));
        settled.unwrap_or_else(PoisonError::into_inner).index.has(name)
    }

    /// Fills an empty file from the cache. Returns false, and leaves the file empty, if there is no sound copy.
    pub fn restore(&self, owner: &str, key: Digest, into: &File) -> io::Result<bool> {
        let name = owned(owner, key);
        let Some((file, cached)) = self.has(owner, key).then(|| self.0.open(name)).flatten() else {
            return Ok(false);
        };
        let digest = if reflink(&file, into) {
            hash(&file, cached.size).ok()
        } else {
            let mut partial = Partial::default();
            match partial.fill(into, cached.size, &mut &file, &|| false) {
                Err(Fault::Disk(error)) => return Err(error),
                filled => filled.ok().map(|()| partial.digest()),
            }
        };
        if digest != Some(cached.digest) {
            tracing::warn!("{} is damaged, and is dropped from the cache", self.0.path(&cached).display());
            let damaged = self.0.state().index.remove(name);
            self.0.delete(damaged);
            into.set_len(0)?;
        }
        Ok(digest == Some(cached.digest))
    }

    /// Has a whole file copied in, in the background, unless it changes first.
    pub fn keep_open(&self, owner: &str, key: Digest, file: File) {
        if let Ok(found) = file.metadata() {
            let stamp = FileStamp::of(&found);
            self.keep(owner, key, Keepsake { digest: None, stamp, open: Some(file), place: None });
        }
    }

    pub fn keep(&self, owner: &str, key: Digest, mut keepsake: Keepsake) {
        let (name, mut state) = (owned(owner, key), self.0.state());
        let is_known = state.index.has(name) || state.waiting.contains_key(&name);
        if is_known || self.0.limit == Some(Bytes::ZERO) || state.order.len() >= MOST_WAITING {
            return;
        }
        let has_too_many_open = state.waiting_open >= MOST_WAITING_OPEN && keepsake.open.is_some();
        if has_too_many_open && keepsake.place.is_none() {
            state.waiting.insert(name, None);
            drop(state);
            return self.0.take_in(name, keepsake);
        }
        keepsake.open.take_if(|_| has_too_many_open);
        state.waiting_open += usize::from(keepsake.open.is_some());
        state.waiting.insert(name, Some(keepsake));
        state.order.push_back(name);
        self.start_thread(&mut state);
        self.0.changed.notify_all();
    }

    fn start_thread(&self, state: &mut State) {
        if state.has_thread {
            return;
        }
        let shelf = Arc::downgrade(&self.0);
        let work = move || {
            // SAFETY: the call takes only numbers. On Linux, the id 0 means the calling thread alone.
            unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, NICENESS) };
            while let Some(shelf) = shelf.upgrade() {
                shelf.do_next();
            }
        };
        state.has_thread = std::thread::Builder::new().name("cache".into()).spawn(work).is_ok();
    }
}

impl Shelf {
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if !state.is_loaded {
            state.is_loaded = true;
            state.index = load(&self.folder);
        }
        state
    }

    fn path(&self, cached: &Cached) -> PathBuf {
        self.folder.join(format!("{}-{}", cached.name, cached.digest))
    }

    fn delete(&self, files: impl IntoIterator<Item = Cached>) {
        for cached in files {
            _ = fs::remove_file(self.path(&cached));
        }
    }

    // The types of the fields differ between platforms.
    #[allow(clippy::useless_conversion)]
    fn room(&self) -> Option<Room> {
        let disk = statvfs(&self.folder).ok()?;
        let bytes = |blocks| u64::from(blocks).saturating_mul(disk.fragment_size().into());
        let whole = bytes(disk.blocks());
        Some(Room {
            limit: self.limit.unwrap_or(Bytes(whole / DEFAULT_SHARE).min(MOST_BY_DEFAULT)).0,
            free: bytes(disk.blocks_available()),
            kept_free: (whole / FREE_SHARE).min(MOST_KEPT_FREE.0),
        })
    }

    fn make_room(&self, coming: u64) {
        if let Some(room) = self.room() {
            let evicted = self.state().index.shrink(coming, room);
            self.delete(evicted);
        }
    }

    fn open(&self, name: Digest) -> Option<(File, Cached)> {
        let cached = self.state().index.use_now(name)?;
        let Ok(file) = File::open(self.path(&cached)) else {
            let lost = self.state().index.remove(name);
            self.delete(lost);
            return None;
        };
        // After a restart, the files' times give their order.
        _ = file.set_modified(SystemTime::now());
        Some((file, cached))
    }

    fn do_next(&self) {
        let waited =
            self.changed.wait_timeout_while(self.state(), CHECK_EVERY, |state| state.order.is_empty());
        let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
        let next = state.order.pop_front().map(|name| (name, state.take_waiting(name)));
        drop(state);
        match next {
            Some((name, Some(keepsake))) => self.take_in(name, keepsake),
            Some((_, None)) => {}
            None => self.make_room(0),
        }
    }

    fn take_in(&self, name: Digest, keepsake: Keepsake) {
        let size = keepsake.stamp.size;
        let room = self.room().or_else(|| {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder).ok()?;
            self.room()
        });
        let evicted = room.and_then(|room| self.state().index.admit(size, room));
        let copied = evicted.map(|evicted| {
            self.delete(evicted);
            self.copy(name, keepsake).inspect_err(|error| tracing::debug!("a file was not cached: {error}"))
        });
        let mut state = self.state();
        if let Some(copied) = copied {
            state.index.release(size);
            if let Ok(cached) = copied {
                state.index.insert(cached);
            }
        }
        state.waiting.remove(&name);
        self.changed.notify_all();
    }

    fn copy(&self, name: Digest, keepsake: Keepsake) -> io::Result<Cached> {
        let (draft, size, known) =
            (self.folder.join(format!("{name}.new")), keepsake.stamp.size, keepsake.digest);
        let file =
            File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        let copied = keepsake.copy_into(&file).and_then(|()| {
            let cached = Cached { name, digest: known.map_or_else(|| hash(&file, size), Ok)?, size };
            fs::rename(&draft, self.path(&cached)).map(|()| cached)
        });
        copied.inspect_err(|_| _ = fs::remove_file(&draft))
    }
}

/// Reads the names of the cache's files, and removes the drafts that a crash has left.
fn load(folder: &Path) -> Index {
    let read = |entry: &fs::DirEntry| {
        let (file_name, found) = (entry.file_name(), entry.metadata().ok()?);
        let (name, digest) = file_name.to_str()?.split_once('-')?;
        let cached = Cached { name: name.parse().ok()?, digest: digest.parse().ok()?, size: found.len() };
        Some((FileStamp::of(&found).modified_ns, cached))
    };
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match read(&entry) {
            Some(file) => files.push(file),
            None => _ = fs::remove_file(entry.path()),
        }
    }
    files.sort_unstable_by_key(|(used_ns, _)| *used_ns);
    let mut index = Index::default();
    for (_, cached) in files {
        index.insert(cached);
    }
    index
}
