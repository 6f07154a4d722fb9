//! A path with wildcards, and the test of whether two such paths overlap.

use crate::workflow::paths::join;

/// Stands for any text within one name. If a real name contains this character, the worst result is a needless wait.
pub(crate) const WILDCARD: char = '\u{1}';

/// Replaces each character of a glob's wildcards and classes with [`WILDCARD`].
pub(crate) fn mark_wildcards(glob: &str) -> String {
    let mut marked = String::with_capacity(glob.len());
    let mut is_in_class = false;
    for character in glob.chars() {
        marked.push(if is_in_class || "*?[".contains(character) { WILDCARD } else { character });
        is_in_class = character == '[' || (is_in_class && character != ']');
    }
    marked
}

/// Returns true for a name that was `**`, and so stands for any number of names.
pub(super) fn is_any_depth(name: &str) -> bool {
    name.len() == 2 && name.chars().all(|character| character == WILDCARD)
}

/// A normalised path. `?` and classes are treated like `*`, so a pattern may match more than its glob, but never less.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathPattern {
    /// Every name is followed by a slash.
    key: String,
    /// The path was written with a final slash.
    pub(super) is_folder: bool,
}

impl PathPattern {
    /// Makes the pattern of a path that has no wildcards, or in which they are already marked.
    pub fn of_path(workdir: &str, path: &str) -> Self {
        Self { key: join(&[workdir, path]), is_folder: path.ends_with('/') }
    }

    pub fn of_glob(workdir: &str, glob: &str) -> Self {
        Self::of_path(workdir, &mark_wildcards(glob))
    }

    /// Returns true if the pattern can cover more than one file.
    pub fn is_many(&self) -> bool {
        self.is_folder || self.key.contains(WILDCARD)
    }

    /// Returns the text before the first wildcard. Two patterns can overlap only if one's begins with the other's.
    pub fn fixed_start(&self) -> &str {
        self.key.split(WILDCARD).next().unwrap_or_default()
    }

    pub(super) fn names(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.key.split_terminator('/')
    }

    pub(super) fn has_any_depth(&self) -> bool {
        self.names().any(is_any_depth)
    }

    fn last_name(&self) -> &str {
        self.names().next_back().unwrap_or_default()
    }

    /// Returns the fixed text after the last name's last dot. A folder has no extension, nor has `.cache` or `v1.2`.
    pub(super) fn extension(&self) -> Option<&str> {
        let (stem, extension) = self.last_name().rsplit_once('.')?;
        let is_word = extension.contains(char::is_alphabetic) && !extension.contains(WILDCARD);
        (is_word && !stem.is_empty() && !self.is_folder).then_some(extension)
    }

    /// A path without a final slash may still be a folder, unless its last name has a wildcard.
    pub(super) fn may_be_folder(&self) -> bool {
        self.is_folder || !self.last_name().contains(WILDCARD)
    }

    /// Returns true if the two could be the same file, or one could be a folder that contains the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (mut own_names, mut other_names) = (self.names(), other.names());
        loop {
            match (own_names.next(), other_names.next()) {
                (None, None) => return true,
                (None, Some(_)) => return self.may_be_folder(),
                (Some(_), None) => return other.may_be_folder(),
                (Some(own), Some(theirs)) if is_any_depth(own) || is_any_depth(theirs) => {
                    return self.overlaps_at_any_depth(other);
                }
                (Some(own), Some(theirs)) if !names_overlap(own, theirs) => return false,
                _ => {}
            }
        }
    }

    /// Decides for two patterns that agree as far as the first `**`.
    fn overlaps_at_any_depth(&self, other: &Self) -> bool {
        if self.extension().is_some() && other.extension().is_some() {
            return sequences_overlap(&self.sequence(), &other.sequence());
        }
        // One of the two may be a folder, and the names that follow `**` may lie inside it.
        self.is_folder || other.is_folder || names_overlap(self.last_name(), other.last_name())
    }

    /// Returns the names, with `None` for `**`.
    fn sequence(&self) -> Vec<Option<&str>> {
        self.names().map(|name| (!is_any_depth(name)).then_some(name)).collect()
    }
}

/// Returns true if some path matches both sequences of names, in which `None` matches any number of names.
fn sequences_overlap(one: &[Option<&str>], other: &[Option<&str>]) -> bool {
    // In round `i`, `reached[j]` says whether `one[..i]` and `other[..j]` can match the same start of a path.
    let mut reached = vec![false; other.len() + 1];
    reached[0] = true;
    for i in 0..=one.len() {
        let mut next = vec![false; other.len() + 1];
        for j in 0..=other.len() {
            match (one.get(i), other.get(j)) {
                _ if !reached[j] => {}
                (Some(None), _) | (_, Some(None)) => {
                    // Either `**` ends here, or it takes in the other side's next name.
                    next[j] = true;
                    if j < other.len() {
                        reached[j + 1] = true;
                    }
                }
                (Some(Some(own)), Some(Some(theirs))) => next[j + 1] |= names_overlap(own, theirs),
                _ => {}
            }
        }
        if i < one.len() {
            reached = next;
        }
    }
    reached[other.len()]
}

/// Returns true if some name matches both patterns.
fn names_overlap(one: &str, other: &str) -> bool {
    match (fixed_ends(one), fixed_ends(other)) {
        (None, None) => one == other,
        (Some(ends), None) => matches(one, ends, other),
        (None, Some(ends)) => matches(other, ends, one),
        // Each pattern's wildcards can take in the other's middle, so only the ends must agree.
        (Some((start, end)), Some((other_start, other_end))) => {
            (start.starts_with(other_start) || other_start.starts_with(start))
                && (end.ends_with(other_end) || other_end.ends_with(end))
        }
    }
}

/// Returns the text before a name's first wildcard and after its last, or `None` if it has no wildcard.
pub(super) fn fixed_ends(name: &str) -> Option<(&str, &str)> {
    Some((name.split_once(WILDCARD)?.0, name.rsplit_once(WILDCARD)?.1))
}

/// Returns the pieces of text between a name's wildcards.
pub(super) fn middles(name: &str) -> impl Iterator<Item = &str> {
    let mut pieces = name.split(WILDCARD);
    pieces.next();
    pieces.next_back();
    pieces.filter(|piece| !piece.is_empty())
}

fn matches(pattern: &str, (start, end): (&str, &str), name: &str) -> bool {
    let Some(rest) = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end)) else { return false };
    middles(pattern).try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
}
