//! Opening and closing. A store is opened only once it is known to hold all that was acknowledged.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::caller_files::CallerFiles;
use super::cancel_files::CancelFiles;
use super::format::{FOLDER, FORMAT};
use super::inspection::{self, Finding};
use super::kv::{Batch, Kv};
use super::space::Space;
use super::witness::{Testimony, Witness};
use super::{Store, StoreError, files, keys};

impl Store {
    /// Opens the store, or makes it, and starts a new epoch.
    pub fn open(state_dir: &Path) -> Result<Self, StoreError> {
        let (folder, testimony) = (state_dir.join(FOLDER), Testimony::read(state_dir)?);
        check(state_dir, testimony)?;
        let is_new = !folder.exists();
        let is_unattested = !is_new && testimony.is_none();
        if is_unattested {
            tracing::warn!(
                "store.witness is missing or damaged, so a loss of the latest writes would not show"
            );
        }
        Space::of(state_dir).for_write(0)?;
        let testimony = testimony.unwrap_or(Testimony::BLANK);
        let witness = Witness::begin(state_dir, testimony)?;
        let kv = Kv::open(&folder)?.witnessed_by(witness);
        // The seal does not tell of damage that was done while the store was open.
        require_writes(state_dir, kv.writes(), testimony.writes)?;
        if is_new {
            files::sync_names(&folder).map_err(|error| StoreError::io(&folder, error))?;
        }

        let is_rewound = kv.get::<bool>(keys::REWOUND)?.is_some();
        let last = kv.get::<u32>(keys::EPOCH)?.unwrap_or(0).max(testimony.epoch);
        // The epochs of a past that is lost are unknown, but there were fewer than there have been seconds.
        let epoch = (last + 1).max(if is_rewound || is_unattested { unix_seconds() } else { 0 });
        let callers = CallerFiles::open(state_dir.join("callers"))?;
        let (cancels, (uncommitted, history_locks, expiring, count)) =
            (CancelFiles::of(state_dir), Default::default());
        let store = Self { kv, callers, cancels, uncommitted, history_locks, expiring, epoch, count };
        let mut batch = Batch::default();
        if is_rewound {
            store.review_live_runs(&mut batch)?;
            batch.remove(keys::REWOUND.into());
        }
        batch.put(keys::FORMAT.into(), &FORMAT)?;
        batch.put(keys::EPOCH.into(), &epoch)?;
        store.kv.commit(batch)?;
        store.kv.testify(|testimony| (testimony.format, testimony.epoch) = (FORMAT, epoch))?;
        Ok(store)
    }

    /// Spares the next opening its inspection, if the files are then as they are now.
    pub fn seal(&self) -> Result<(), StoreError> {
        self.kv.seal()
    }
}

/// Whether another process has sled's lock on the database.
pub fn is_open_elsewhere(state_dir: &Path) -> bool {
    let database = File::open(state_dir.join(FOLDER).join("db"));
    database.is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

fn unix_seconds() -> u32 {
    SystemTime::UNIX_EPOCH.elapsed().ok().and_then(|time| time.as_secs().try_into().ok()).unwrap_or(0)
}

/// Refuses a store that is newer or damaged, and leaves it as it is.
fn check(state_dir: &Path, testimony: Option<Testimony>) -> Result<(), StoreError> {
    let folder = state_dir.join(FOLDER);
    let Testimony { format, writes: acknowledged, seal, .. } = testimony.unwrap_or(Testimony::BLANK);
    let unreadable = |cause: &str| Err(StoreError::Unreadable(state_dir.into(), cause.into()));
    if format > FORMAT {
        return Err(StoreError::Newer { path: folder, found: format });
    } else if !folder.exists() {
        return if acknowledged == 0 { Ok(()) } else { unreadable("it is missing") };
    } else if seal.is_some() && seal == files::checksum(&folder).ok() {
        return Ok(());
    }
    match inspection::of(state_dir)? {
        // The first start was cut short.
        Finding::Empty if testimony.is_some() && acknowledged == 0 => Ok(()),
        Finding::Foreign if testimony.is_none() => Err(StoreError::Foreign(folder)),
        Finding::Empty | Finding::Foreign => unreadable("its records are gone"),
        Finding::Newer(found) => Err(StoreError::Newer { path: folder, found }),
        Finding::Unreadable(cause) => unreadable(&cause),
        Finding::Readable { writes, adds_up: true } => require_writes(state_dir, writes, acknowledged),
        Finding::Readable { .. } => {
            Err(StoreError::Incomplete(state_dir.into(), "some records are missing or out of date".into()))
        }
    }
}

fn require_writes(state_dir: &Path, found: u64, acknowledged: u64) -> Result<(), StoreError> {
    if found >= acknowledged {
        return Ok(());
    }
    let cause = format!("it has lost the last {} of its {acknowledged} writes", acknowledged - found);
    Err(StoreError::Incomplete(state_dir.into(), cause))
}

/// A loss that the operator has accepted.
pub struct Loss {
    pub what: String,
    /// Where the store is kept as it was found.
    pub kept_in: PathBuf,
}

/// Makes what is left of an incomplete store fit to be opened. `None` if it has lost nothing.
pub fn accept_loss(state_dir: &Path) -> Result<Option<Loss>, StoreError> {
    let (folder, testimony) = (state_dir.join(FOLDER), Testimony::read(state_dir)?);
    let what = match check(state_dir, testimony) {
        Err(StoreError::Incomplete(_, what)) => what,
        other => return other.map(|()| None),
    };
    let kept_in = state_dir.join(format!("store.damaged-{}", unix_seconds()));
    let failed = |error| StoreError::io(&kept_in, error);
    Space::of(state_dir).for_copy(files::size(&folder).map_err(failed)?)?;
    files::copy(&folder, &kept_in).map_err(failed)?;
    let mut kv = Kv::open(&folder)?;
    kv.recount()?;
    mark_rewound(state_dir, &kv)?;
    Ok(Some(Loss { what, kept_in }))
}

/// Notes that `kv` has gone back in time, and has the witness agree with it.
pub fn mark_rewound(state_dir: &Path, kv: &Kv) -> Result<(), StoreError> {
    let mut batch = Batch::default();
    batch.put(keys::REWOUND.into(), &true)?;
    kv.commit(batch)?;
    let epoch = Testimony::read(state_dir)?.map_or(0, |testimony| testimony.epoch);
    Witness::begin(state_dir, Testimony { epoch, writes: kv.writes(), ..Testimony::BLANK })?.sync()
}
