//! Keeps the uploads within their limit and their disk, by evicting what no run needs and refusing the rest.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use highwater_common::content::Digest;
use highwater_common::units::Bytes;
use highwater_common::wording::counted;

use super::error::UploadError;
use super::index::{Entry, Name, Usage};
use super::pins::Pins;
use super::state::{Accounts, Uploads};

/// This bounds the memory of the index.
const MOST_FILES: u64 = 2_000_000;
/// For this long, an upload that waits for its run to be submitted does not make room for another user's.
const GRACE: Duration = Duration::from_secs(3600);
const MOST_RUNS_NAMED: usize = 5;

/// Room that a transfer holds until it is dropped.
pub(super) struct Room<'a> {
    uploads: &'a Uploads,
    owner: &'a str,
    held: Usage,
    unwritten: Bytes,
    /// How many of the owner's uploads have made way for it.
    pub evicted: u64,
}

impl Room<'_> {
    /// Makes the room as large as `whole`, of which `written` is on the disk already. It also fails if other programs
    /// have taken the disk space that the room counted on.
    pub fn resize(&mut self, whole: Usage, written: Bytes) -> Result<(), UploadError> {
        let mut accounts = self.uploads.accounts();
        self.release(&mut accounts);
        let need = Need { whole, unwritten: whole.bytes - written };
        let victims = self.uploads.victims(&accounts, self.owner, need, &HashSet::new())?;
        self.evicted += victims.iter().filter(|(owner, _)| owner == self.owner).count() as u64;
        self.uploads.evict(&mut accounts, victims)?;
        (self.held, self.unwritten) = (need.whole, need.unwritten);
        accounts.reserved = accounts.reserved + self.held;
        accounts.unwritten += self.unwritten;
        Ok(())
    }

    pub fn release(&mut self, accounts: &mut Accounts) {
        accounts.reserved = accounts.reserved - std::mem::take(&mut self.held);
        accounts.unwritten -= std::mem::take(&mut self.unwritten);
    }
}

impl Drop for Room<'_> {
    fn drop(&mut self) {
        if !self.held.is_nothing() {
            self.release(&mut self.uploads.accounts());
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Need {
    /// What is to be added to the accounts.
    pub whole: Usage,
    /// What is to be added to the disk.
    pub unwritten: Bytes,
}

/// What must be freed before a need can be met.
struct Shortfall {
    over_limit: Usage,
    on_disk: Usage,
}

impl Shortfall {
    fn larger(&self) -> Usage {
        Usage {
            bytes: self.over_limit.bytes.max(self.on_disk.bytes),
            files: self.over_limit.files.max(self.on_disk.files),
        }
    }
}

impl Uploads {
    pub(super) fn empty_room<'a>(&'a self, owner: &'a str) -> Room<'a> {
        Room { uploads: self, owner, held: Usage::default(), unwritten: Bytes::ZERO, evicted: 0 }
    }

    fn shortfall(&self, accounts: &Accounts, need: Need) -> Shortfall {
        let limit = Usage { bytes: self.limit, files: MOST_FILES };
        let on_disk = self.disk.free_space().map(|disk| Usage {
            bytes: disk.margin + accounts.unwritten + need.unwritten - disk.free,
            files: (accounts.reserved.files + need.whole.files).saturating_sub(disk.files),
        });
        Shortfall {
            over_limit: accounts.index.used() + accounts.reserved + need.whole - limit,
            on_disk: on_disk.unwrap_or_default(),
        }
    }

    /// Returns the uploads that must go to meet an owner's need, or says why it cannot be met. The owner's uploads in
    /// `kept` stay.
    pub(super) fn victims(
        &self,
        accounts: &Accounts,
        owner: &str,
        need: Need,
        kept: &HashSet<Digest>,
    ) -> Result<Vec<(String, Name)>, UploadError> {
        let shortfall = self.shortfall(accounts, need);
        if shortfall.larger().is_nothing() {
            return Ok(Vec::new());
        }
        let (pins, now) = (self.pins()?, self.clock.now());
        let may_go = |holder: &str, name: Name, entry: &Entry| {
            let is_awaited = match holder == owner {
                true => kept.contains(&name.digest),
                false => entry.awaits_run && now < entry.used_at + GRACE,
            };
            !is_awaited && pins.runs_with(holder, name).is_empty()
        };
        match accounts.index.choose_to_evict(shortfall.larger(), may_go) {
            (victims, lacking) if lacking.is_nothing() => Ok(victims),
            (_, lacking) => Err(self.refusal(owner, need, &shortfall, lacking, &pins)),
        }
    }

    fn refusal(
        &self,
        owner: &str,
        need: Need,
        shortfall: &Shortfall,
        lacking: Usage,
        pins: &Pins,
    ) -> UploadError {
        let (size, limit) = (need.whole.bytes, self.limit);
        let mut detail = if size > limit {
            return UploadError::NoRoom(format!(
                "the upload needs {size}, and the coordinator's --upload-space is {limit}. Have an operator raise it"
            ));
        } else if lacking.bytes == Bytes::ZERO {
            format!("the coordinator has no room for {}", counted(need.whole.files, "more uploaded file"))
        } else if shortfall.on_disk.bytes > shortfall.over_limit.bytes {
            format!(
                "the upload needs {size}, which is {} more than the coordinator's disk can spare. Have an operator \
                 free space on it",
                lacking.bytes
            )
        } else {
            format!(
                "the upload needs {size}, which is {} more than is free of the coordinator's --upload-space of \
                 {limit}. Runs need the rest. Wait for them, or have an operator raise it",
                lacking.bytes
            )
        };
        let runs: Vec<String> =
            pins.runs_of(owner).iter().take(MOST_RUNS_NAMED).map(|run| run.short()).collect();
        if !runs.is_empty() {
            detail += &format!(
                ". Uploads are also kept for runs of yours, such as {}, until you discard those",
                runs.join(", ")
            );
        }
        UploadError::NoRoom(detail)
    }

    fn evict(&self, accounts: &mut Accounts, victims: Vec<(String, Name)>) -> Result<(), UploadError> {
        let mut by_owner = BTreeMap::<String, (u64, Bytes)>::new();
        for (owner, name) in victims {
            self.disk.remove(&owner, name)?;
            let size = accounts.index.remove(&owner, name).map_or(Bytes::ZERO, |entry| entry.size);
            let (files, bytes) = by_owner.entry(owner).or_default();
            (*files, *bytes) = (*files + 1, *bytes + size);
        }
        for (owner, (files, bytes)) in by_owner {
            tracing::info!("evicted {} of {owner} ({bytes}), which no run needs", counted(files, "upload"));
        }
        Ok(())
    }

    /// Gives cached uploads up when the disk has filled by other means, or the limit has been lowered.
    pub fn trim(&self) -> Result<(), UploadError> {
        let mut accounts = self.accounts();
        let wanted = self.shortfall(&accounts, Need::default()).larger();
        if wanted.is_nothing() || accounts.index.used().is_nothing() {
            return Ok(());
        }
        let pins = self.pins()?;
        let (victims, _) =
            accounts.index.choose_to_evict(wanted, |owner, name, _| pins.runs_with(owner, name).is_empty());
        self.evict(&mut accounts, victims)
    }
}
