//! Opens and closes the store. A store is opened only once it is known to hold every write that was acknowledged.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::caller_files::CallerFiles;
use super::cancel_files::CancelFiles;
use super::format::{FOLDER, FORMAT};
use super::inspection::{self, Finding};
use super::kv::{Batch, Kv};
use super::space::Space;
use super::variable_files::VariableFiles;
use super::witness::{Witness, WitnessRecord};
use super::{Store, StoreError, files, keys};

impl Store {
    /// Opens the store, or makes it, and starts a new epoch.
    pub fn open(state_dir: &Path) -> Result<Self, StoreError> {
        let (folder, record) = (state_dir.join(FOLDER), WitnessRecord::read(state_dir)?);
        check(state_dir, record)?;
        let is_new = !folder.exists();
        let lacks_witness = !is_new && record.is_none();
        if lacks_witness {
            tracing::warn!(
                "store.witness is missing or damaged, so a loss of the latest writes would not show"
            );
        }
        Space::of(state_dir).for_write(0)?;
        let record = record.unwrap_or(WitnessRecord::BLANK);
        let witness = Witness::begin(state_dir, record)?;
        let kv = Kv::open(&folder)?.with_witness(witness);
        // Check again, since a matching seal does not rule out damage that was done while the store was open.
        require_writes(state_dir, kv.writes(), record.writes)?;
        if is_new {
            files::sync_names(&folder).map_err(|error| StoreError::io(&folder, error))?;
        }

        let is_rewound = kv.get::<bool>(keys::REWOUND)?.is_some();
        let last = kv.get::<u32>(keys::EPOCH)?.unwrap_or(0).max(record.epoch);
        // After a loss the highest epoch that was used is unknown, but it is certainly below the Unix time in
        // seconds.
        let epoch = (last + 1).max(if is_rewound || lacks_witness { unix_seconds() } else { 0 });
        let callers = CallerFiles::open(state_dir.join("callers"))?;
        let store = Self {
            kv,
            callers,
            variables: VariableFiles::new(state_dir.join("variables")),
            cancels: CancelFiles::of(state_dir),
            uncommitted: Default::default(),
            history_locks: Default::default(),
            expiring: Default::default(),
            epoch,
            count: Default::default(),
        };
        let mut batch = Batch::default();
        if is_rewound {
            store.review_live_runs(&mut batch)?;
            batch.remove(keys::REWOUND.into());
        }
        batch.put(keys::FORMAT.into(), &FORMAT)?;
        batch.put(keys::EPOCH.into(), &epoch)?;
        store.kv.commit(batch)?;
        store.kv.update_witness(|record| (record.format, record.epoch) = (FORMAT, epoch))?;
        Ok(store)
    }

    /// Records the checksum of the store's files. If they still match at the next start, the inspection is skipped.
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
fn check(state_dir: &Path, record: Option<WitnessRecord>) -> Result<(), StoreError> {
    let folder = state_dir.join(FOLDER);
    let WitnessRecord { format, writes: acknowledged, seal, .. } = record.unwrap_or(WitnessRecord::BLANK);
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
        Finding::Empty if record.is_some() && acknowledged == 0 => Ok(()),
        Finding::Foreign if record.is_none() => Err(StoreError::Foreign(folder)),
        Finding::Empty | Finding::Foreign => unreadable("its records are gone"),
        Finding::Newer(found) => Err(StoreError::Newer { path: folder, found }),
        Finding::Unreadable(cause) => unreadable(&cause),
        Finding::Readable { writes, checksum_matches: true } => {
            require_writes(state_dir, writes, acknowledged)
        }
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

/// Repairs an incomplete store so that it can be opened. Returns `None` if it has lost nothing.
pub fn accept_loss(state_dir: &Path) -> Result<Option<Loss>, StoreError> {
    let (folder, record) = (state_dir.join(FOLDER), WitnessRecord::read(state_dir)?);
    let what = match check(state_dir, record) {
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

/// Marks `kv` as restored to an earlier state, and resets the witness file to match it.
pub fn mark_rewound(state_dir: &Path, kv: &Kv) -> Result<(), StoreError> {
    let mut batch = Batch::default();
    batch.put(keys::REWOUND.into(), &true)?;
    kv.commit(batch)?;
    let epoch = WitnessRecord::read(state_dir)?.map_or(0, |record| record.epoch);
    Witness::begin(state_dir, WitnessRecord { epoch, writes: kv.writes(), ..WitnessRecord::BLANK })?.sync()
}
