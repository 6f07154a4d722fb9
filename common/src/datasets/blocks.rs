//! How a dataset is cut into blocks, and sets of blocks.

use std::ops::Range;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::units::Bytes;

/// The length of every block but the last. It is that of a huge page on most machines.
pub const BLOCK_BYTES: usize = 2 << 20;
pub const LARGEST_DATASET: Bytes = Bytes::gib(1024);
/// What a node's files for a dataset take, however small the dataset is.
const LEAST_MEMORY: Bytes = Bytes::kib(16);

/// An empty dataset has one empty block, so that it too has a place and a checksum.
pub fn block_count(size: Bytes) -> u32 {
    u32::try_from(size.0.div_ceil(BLOCK_BYTES as u64)).unwrap_or(u32::MAX).max(1)
}

pub fn block_offset(block: u32) -> u64 {
    u64::from(block) * BLOCK_BYTES as u64
}

pub fn block_length(size: Bytes, block: u32) -> usize {
    usize::try_from(size.0.saturating_sub(block_offset(block)))
        .map_or(BLOCK_BYTES, |left| left.min(BLOCK_BYTES))
}

/// The numbers of some of a dataset's blocks. As text, it has 16 hexadecimal digits for each 64 blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BlockSet {
    /// The last word is never zero, so that equal sets have equal words.
    words: Vec<u64>,
}

impl BlockSet {
    /// Returns all the blocks of a dataset of this size.
    pub fn whole(size: Bytes) -> Self {
        (0..block_count(size)).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub fn count(&self) -> u32 {
        self.words.iter().map(|word| word.count_ones()).sum()
    }

    pub fn contains(&self, block: u32) -> bool {
        self.word(block as usize / 64) >> (block % 64) & 1 == 1
    }

    pub fn insert(&mut self, block: u32) {
        let position = block as usize / 64;
        self.words.resize(self.words.len().max(position + 1), 0);
        self.words[position] |= 1 << (block % 64);
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        let firsts = (0..).step_by(64).zip(&self.words).filter(|(_, word)| **word != 0);
        firsts
            .flat_map(|(first, _)| Range { start: first, end: first + 64 })
            .filter(|block| self.contains(*block))
    }

    pub fn with(&self, other: &Self) -> Self {
        self.combine(other, |own, others| own | others)
    }

    pub fn without(&self, other: &Self) -> Self {
        self.combine(other, |own, others| own & !others)
    }

    /// Returns the bytes in these blocks of a dataset of this size.
    pub fn bytes(&self, size: Bytes) -> Bytes {
        let last = block_count(size) - 1;
        let shortfall = if self.contains(last) { BLOCK_BYTES - block_length(size, last) } else { 0 };
        Bytes(block_offset(self.count()) - shortfall as u64)
    }

    /// Returns the memory that a node reserves for these blocks.
    pub fn memory(&self, size: Bytes) -> Bytes {
        if self.is_empty() { Bytes::ZERO } else { self.bytes(size).max(LEAST_MEMORY) }
    }

    fn word(&self, position: usize) -> u64 {
        self.words.get(position).copied().unwrap_or(0)
    }

    fn combine(&self, other: &Self, join: impl Fn(u64, u64) -> u64) -> Self {
        let positions = 0..self.words.len().max(other.words.len());
        Self::of_words(positions.map(|position| join(self.word(position), other.word(position))).collect())
    }

    fn of_words(mut words: Vec<u64>) -> Self {
        while words.pop_if(|last| *last == 0).is_some() {}
        Self { words }
    }
}

impl FromIterator<u32> for BlockSet {
    fn from_iter<I: IntoIterator<Item = u32>>(blocks: I) -> Self {
        let mut set = Self::default();
        blocks.into_iter().for_each(|block| set.insert(block));
        set
    }
}

impl Serialize for BlockSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer
            .serialize_str(&self.words.iter().map(|word| format!("{word:016x}")).collect::<Vec<_>>().concat())
    }
}

impl<'de> Deserialize<'de> for BlockSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let word = |start: usize| u64::from_str_radix(text.get(start..start + 16)?, 16).ok();
        let words: Option<Vec<u64>> = (0..text.len()).step_by(16).map(word).collect();
        words.map(Self::of_words).ok_or_else(|| serde::de::Error::custom("this is not a set of blocks"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_blocks_of_a_dataset_add_up_to_its_size() {
        let block = BLOCK_BYTES as u64;
        for size in [0, 1, block - 1, block, block + 1, 64 * block, 130 * block + 7].map(Bytes) {
            let whole = BlockSet::whole(size);
            assert_eq!(whole.bytes(size), size);
            assert_eq!(whole.iter().map(|block| block_length(size, block) as u64).sum::<u64>(), size.0);
            assert!(whole.memory(size) > Bytes::ZERO);
        }
    }

    #[test]
    fn a_set_equals_itself_after_subtraction_and_after_json() {
        let (few, more) = (BlockSet::from_iter([0, 63]), BlockSet::from_iter([64, 1000]));
        let all = few.with(&more);
        assert_eq!(Vec::from_iter(all.iter()), [0, 63, 64, 1000]);
        assert_eq!(all.without(&more), few);
        assert_eq!(serde_json::from_value::<BlockSet>(serde_json::to_value(&all).unwrap()).unwrap(), all);
        assert!(serde_json::from_str::<BlockSet>("\"12\"").is_err());
    }
}
