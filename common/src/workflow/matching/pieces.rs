//! A sorted table of pieces of text, for finding those that agree with a query at their start.

use std::collections::BTreeSet;
use std::ops::Range;

/// Suffixes are cut to this length, so that sorting them is quick even for long, repetitive names.
pub(super) const MAX_SUFFIX_BYTES: usize = 64;

#[derive(Debug)]
pub(super) struct Piece {
    /// The index of the pattern that the piece comes from.
    pub owner: usize,
    bytes: Range<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Pieces {
    text: Vec<u8>,
    sorted: Vec<Piece>,
    lengths: BTreeSet<usize>,
}

impl Pieces {
    /// Makes a table with one piece for each text.
    pub fn whole(texts: impl Iterator<Item = (usize, Vec<u8>)>) -> Self {
        let mut table = Self::default();
        for (owner, text) in texts {
            let start = table.text.len();
            table.text.extend(&text);
            table.sorted.push(Piece { owner, bytes: start..table.text.len() });
            table.lengths.insert(text.len());
        }
        table.sort()
    }

    /// Makes a table with every suffix of each text, so that [`Self::starting_with`] finds text anywhere in them.
    pub fn suffixes<'a>(texts: impl Iterator<Item = (usize, &'a str)>) -> Self {
        let mut table = Self::default();
        for (owner, text) in texts {
            let first = table.text.len();
            table.text.extend(text.as_bytes());
            let end = table.text.len();
            table.sorted.extend(
                (first..end).map(|start| Piece { owner, bytes: start..end.min(start + MAX_SUFFIX_BYTES) }),
            );
        }
        table.sort()
    }

    fn sort(mut self) -> Self {
        self.sorted.sort_unstable_by_key(|piece| &self.text[piece.bytes.clone()]);
        self
    }

    /// Returns the pieces from `query` onwards for as long as they pass `test`.
    fn run_from(&self, query: &[u8], test: impl Fn(&[u8]) -> bool) -> &[Piece] {
        let text = |piece: &Piece| &self.text[piece.bytes.clone()];
        let rest = &self.sorted[self.sorted.partition_point(|piece| text(piece) < query)..];
        &rest[..rest.partition_point(|piece| test(text(piece)))]
    }

    pub fn starting_with(&self, query: &[u8]) -> &[Piece] {
        self.run_from(query, |piece| piece.starts_with(query))
    }

    /// Returns the pieces that `query` starts with, as one run for each length.
    pub fn prefixes_of<'a>(&'a self, query: &[u8]) -> Vec<&'a [Piece]> {
        let prefixes = self.lengths.range(..=query.len()).map(|length| &query[..*length]);
        prefixes.map(|prefix| self.run_from(prefix, |piece| piece == prefix)).collect()
    }

    /// Returns the pieces that start with `query`, and the shorter pieces that `query` starts with.
    pub fn agreeing_with<'a>(&'a self, query: &[u8]) -> Vec<&'a [Piece]> {
        let mut runs = query.split_last().map(|(_, shorter)| self.prefixes_of(shorter)).unwrap_or_default();
        runs.push(self.starting_with(query));
        runs
    }
}
