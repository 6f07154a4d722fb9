//! The accounts of which uploads there are, and the choice of those that go to make room. Pure.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Add, Sub};

use highwater_common::content::Digest;
use highwater_common::units::{Bytes, Time};

/// A file counts in whole blocks, as it does on the disk.
const BLOCK: Bytes = Bytes::kib(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub digest: Digest,
    /// False for the start of a file whose transfer has not ended.
    pub is_whole: bool,
}

impl Name {
    pub fn whole(digest: Digest) -> Self {
        Self { digest, is_whole: true }
    }

    /// `label` is a digest, or any name under which a user sends a file whose digest they do not know.
    pub fn part(label: &str) -> Self {
        Self { digest: label.parse().unwrap_or_else(|_| Digest::of(label.as_bytes())), is_whole: false }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub size: Bytes,
    pub used_at: Time,
    /// It has been sent or asked about, and no run has been submitted with it since.
    pub awaits_run: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub bytes: Bytes,
    pub files: u64,
}

impl Usage {
    pub fn of_file(size: Bytes) -> Self {
        Self { bytes: Bytes(size.0.div_ceil(BLOCK.0).max(1).saturating_mul(BLOCK.0)), files: 1 }
    }

    pub fn of_files(sizes: impl Iterator<Item = Bytes>) -> Self {
        sizes.map(Self::of_file).fold(Self::default(), Add::add)
    }

    pub fn is_nothing(self) -> bool {
        self == Self::default()
    }
}

impl Add for Usage {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, files: self.files + other.files }
    }
}

impl Sub for Usage {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self { bytes: self.bytes - other.bytes, files: self.files.saturating_sub(other.files) }
    }
}

/// An owner is known by the name of their folder.
#[derive(Debug, Default)]
pub struct Index {
    owners: HashMap<String, BTreeMap<Name, Entry>>,
    used: Usage,
}

impl Index {
    pub fn used(&self) -> Usage {
        self.used
    }

    pub fn get_mut(&mut self, owner: &str, name: Name) -> Option<&mut Entry> {
        self.owners.get_mut(owner)?.get_mut(&name)
    }

    pub fn entries_of(&self, owner: &str) -> impl Iterator<Item = (Name, Entry)> {
        self.owners.get(owner).into_iter().flatten().map(|(name, entry)| (*name, *entry))
    }

    pub fn insert(&mut self, owner: &str, name: Name, entry: Entry) {
        self.remove(owner, name);
        self.used = self.used + Usage::of_file(entry.size);
        self.owners.entry(owner.into()).or_default().insert(name, entry);
    }

    pub fn remove(&mut self, owner: &str, name: Name) -> Option<Entry> {
        let entry = self.owners.get_mut(owner)?.remove(&name)?;
        self.used = self.used - Usage::of_file(entry.size);
        Some(entry)
    }

    /// Chooses the least recently used entries that free `wanted`. It also returns what would still be lacking
    /// without them, which is nothing if there are enough.
    pub fn choose_to_evict(
        &self,
        mut wanted: Usage,
        may_go: impl Fn(&str, Name, &Entry) -> bool,
    ) -> (Vec<(String, Name)>, Usage) {
        let mut candidates = Vec::new();
        for (owner, entries) in &self.owners {
            let free = entries.iter().filter(|(name, entry)| may_go(owner, **name, entry));
            candidates.extend(free.map(|(name, entry)| (owner, *name, entry)));
        }
        candidates.sort_by_key(|(_, _, entry)| entry.used_at);
        let mut chosen = Vec::new();
        for (owner, name, entry) in candidates {
            if wanted.is_nothing() {
                break;
            }
            wanted = wanted - Usage::of_file(entry.size);
            chosen.push((owner.clone(), name));
        }
        (chosen, wanted)
    }
}
