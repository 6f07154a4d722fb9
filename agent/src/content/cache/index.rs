//! Which files the cache has, and which of them to give up first. It does no I/O.

use std::collections::{BTreeMap, HashMap};

use highwater_common::content::Digest;

/// The index is in memory, so the number of files has a limit too.
const MOST_FILES: usize = 500_000;
const BLOCK_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cached {
    /// The name under which it is asked for, which includes its owner.
    pub name: Digest,
    pub digest: Digest,
    pub size: u64,
}

/// The room that the cache may take.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub limit: u64,
    /// The free space on the disk, and how much of that the cache leaves alone.
    pub free: u64,
    pub kept_free: u64,
}

pub fn on_disk(size: u64) -> u64 {
    size.div_ceil(BLOCK_BYTES).saturating_mul(BLOCK_BYTES)
}

#[derive(Default)]
pub struct Index {
    by_use: BTreeMap<u64, Cached>,
    /// The key of each file in `by_use`.
    last_uses: HashMap<Digest, u64>,
    uses: u64,
    held: u64,
    /// The room of the files that are being copied in.
    promised: u64,
}

impl Index {
    pub fn has(&self, name: Digest) -> bool {
        self.last_uses.contains_key(&name)
    }

    /// Adds a file as the one that was used last.
    pub fn insert(&mut self, cached: Cached) {
        self.remove(cached.name);
        self.uses += 1;
        self.held += on_disk(cached.size);
        self.last_uses.insert(cached.name, self.uses);
        self.by_use.insert(self.uses, cached);
    }

    pub fn remove(&mut self, name: Digest) -> Option<Cached> {
        let cached = self.by_use.remove(&self.last_uses.remove(&name)?)?;
        self.held -= on_disk(cached.size);
        Some(cached)
    }

    pub fn use_now(&mut self, name: Digest) -> Option<Cached> {
        self.remove(name).inspect(|cached| self.insert(*cached))
    }

    /// Promises room for a new file, and returns the files that must go for it. Returns `None`, and gives up nothing,
    /// if the file would not fit anyway.
    pub fn admit(&mut self, size: u64, room: Room) -> Option<Vec<Cached>> {
        let promised = self.promised.saturating_add(on_disk(size));
        if promised > room.limit
            || promised.saturating_add(room.kept_free) > room.free.saturating_add(self.held)
        {
            return None;
        }
        self.promised = promised;
        Some(self.shrink(0, room))
    }

    /// Ends a promise of [`Self::admit`].
    pub fn release(&mut self, size: u64) {
        self.promised -= on_disk(size);
    }

    /// Gives up files until the cache is within its room, even after others have written `coming` bytes to the disk.
    pub fn shrink(&mut self, coming: u64, room: Room) -> Vec<Cached> {
        let needed = self.promised.saturating_add(coming).saturating_add(room.kept_free);
        let most_for_disk = room.free.saturating_add(self.held).saturating_sub(needed);
        let most = room.limit.saturating_sub(self.promised).min(most_for_disk);
        let mut evicted = Vec::new();
        while (self.held > most || self.by_use.len() >= MOST_FILES)
            && let Some(oldest) = self.by_use.values().next().map(|cached| cached.name)
        {
            evicted.extend(self.remove(oldest));
        }
        evicted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(name: u8) -> Cached {
        Cached { name: Digest::of(&[name]), digest: Digest::of(b""), size: BLOCK_BYTES }
    }

    fn three_files() -> Index {
        let mut index = Index::default();
        (1..=3).for_each(|name| index.insert(file(name)));
        index
    }

    #[test]
    fn the_file_that_was_used_longest_ago_goes_first_and_none_goes_in_vain() {
        let (mut index, room) =
            (three_files(), Room { limit: 3 * BLOCK_BYTES, free: u64::MAX, kept_free: 0 });
        index.use_now(file(1).name);
        assert_eq!(index.admit(3 * BLOCK_BYTES + 1, room), None);
        assert_eq!(index.admit(1, room), Some(vec![file(2)]));
        assert_eq!(index.admit(1, room), Some(vec![file(3)]));
    }

    #[test]
    fn the_cache_gives_way_when_the_disk_fills() {
        let room = |free| Room { limit: u64::MAX, free: free * BLOCK_BYTES, kept_free: 10 * BLOCK_BYTES };
        assert_eq!(three_files().shrink(0, room(10)), []);
        assert_eq!(three_files().shrink(0, room(9)), [file(1)]);
        assert_eq!(three_files().shrink(2 * BLOCK_BYTES, room(10)), [file(1), file(2)]);
        assert_eq!(three_files().admit(1, room(7)), None);
    }
}
