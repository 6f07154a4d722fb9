//! Finds the patterns that overlap a query, without comparing the query with all of them.
//!
//! Patterns that have their wildcards in the same places form a group, and the names at one depth of a group form a
//! column. A column can be searched by the start, the end or the middle of a name. For each group, a search takes
//! whichever look-up leaves the fewest candidates, and then compares those in full.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::pattern::{PathPattern, fixed_ends, is_any_depth, middles};
use super::pieces::{MAX_SUFFIX_BYTES, Piece, Pieces};

/// Comparing this many candidates is quicker than another look-up.
const FEW: usize = 4;
/// A table of suffixes costs about as much as this many scans, so it is built only once it has been wanted so often.
const SCANS_BEFORE_SUFFIXES: usize = 16;
/// A column with more text than this gets no table of suffixes, which takes 25 times the memory of its text.
const MAX_SUFFIX_TEXT_BYTES: usize = 8 << 20;
/// The comparisons that any search may need, and that do not count as [`Matches::excess_work`].
const ORDINARY_WORK: usize = 32;

/// A fixed set of patterns, each with a value.
#[derive(Debug)]
pub struct PathIndex<T> {
    patterns: Vec<PathPattern>,
    values: Vec<T>,
    groups: Vec<Group>,
}

pub struct Matches<'a, T> {
    pub values: Vec<&'a T>,
    /// The comparisons that the search took beyond the ordinary few. A caller sums these to bound its time.
    pub excess_work: usize,
}

impl<T> Default for PathIndex<T> {
    fn default() -> Self {
        Self::from_iter([])
    }
}

impl<T> FromIterator<(PathPattern, T)> for PathIndex<T> {
    fn from_iter<I: IntoIterator<Item = (PathPattern, T)>>(entries: I) -> Self {
        let (patterns, values): (Vec<PathPattern>, Vec<T>) = entries.into_iter().unzip();
        let mut members = BTreeMap::<(Vec<Form>, bool, bool), Vec<usize>>::new();
        for (index, pattern) in patterns.iter().enumerate() {
            members
                .entry((
                    pattern.names().map(Form::of).collect(),
                    pattern.is_folder,
                    pattern.extension().is_some(),
                ))
                .or_default()
                .push(index);
        }
        let groups = members.into_iter().map(|((forms, ..), members)| Group {
            forms,
            members,
            columns: OnceLock::new(),
        });
        Self { patterns, values, groups: groups.collect() }
    }
}

impl<T> PathIndex<T> {
    pub fn patterns(&self) -> &[PathPattern] {
        &self.patterns
    }

    /// Returns the values of the patterns that [overlap](PathPattern::overlaps) the query.
    pub fn search(&self, query: &PathPattern) -> Matches<'_, T> {
        let (mut values, mut work) = (Vec::new(), 0);
        for group in &self.groups {
            let narrowed = group.narrow(&self.patterns, query);
            let candidates = narrowed.as_deref().unwrap_or(&group.members);
            work += candidates.len().max(1);
            let overlapping = candidates.iter().filter(|index| self.patterns[**index].overlaps(query));
            values.extend(overlapping.map(|index| &self.values[*index]));
        }
        Matches { values, excess_work: work.saturating_sub(ORDINARY_WORK) }
    }
}

/// Where a name has fixed text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Literal,
    Wild { has_start: bool, has_middle: bool, has_end: bool },
    AnyDepth,
}

impl Form {
    fn of(name: &str) -> Self {
        match fixed_ends(name) {
            None => Self::Literal,
            Some(_) if is_any_depth(name) => Self::AnyDepth,
            Some((start, end)) => Self::Wild {
                has_start: !start.is_empty(),
                has_middle: middles(name).next().is_some(),
                has_end: !end.is_empty(),
            },
        }
    }
}

#[derive(Debug)]
struct Group {
    forms: Vec<Form>,
    /// The indexes of the group's patterns.
    members: Vec<usize>,
    columns: OnceLock<Vec<Column>>,
}

/// The tables for the names at one depth. Each is built when it is first needed.
#[derive(Debug, Default)]
struct Column {
    starts: OnceLock<Pieces>,
    ends: OnceLock<Pieces>,
    /// The longest middle piece of each name that has wildcards.
    middles: OnceLock<Pieces>,
    /// The suffixes of literal names, unless they are too many.
    suffixes: OnceLock<Option<Pieces>>,
    suffix_requests: AtomicUsize,
}

/// Candidates, as runs of pieces from the tables.
type Runs<'a> = Vec<&'a [Piece]>;

fn count(runs: &Runs) -> usize {
    runs.iter().map(|run| run.len()).sum()
}

/// Returns the fixed text at the start of a name. A slash marks the end of a literal name, so that it agrees with no
/// longer name.
fn start_of(name: &str) -> Vec<u8> {
    fixed_ends(name).map_or_else(|| [name.as_bytes(), b"/"].concat(), |(start, _)| start.into())
}

/// Like [`start_of`] for the end of a name, with the bytes reversed.
fn end_of(name: &str) -> Vec<u8> {
    match fixed_ends(name) {
        Some((_, end)) => end.bytes().rev().collect(),
        None => name.bytes().rev().chain([b'/']).collect(),
    }
}

impl Group {
    /// Returns members among which are all that overlap the query, or `None` if all members must be compared.
    fn narrow(&self, patterns: &[PathPattern], query: &PathPattern) -> Option<Vec<usize>> {
        if self.members.len() <= FEW {
            return None;
        }
        let names: Vec<&str> = query.names().collect();
        let mut fewest: Option<Runs> = None;
        for pairs in self.requirements(&patterns[self.members[0]], query, &names).into_iter().rev() {
            let runs: Runs =
                pairs.into_iter().flat_map(|(name, depth)| self.look_up(patterns, name, depth)).collect();
            if count(&runs) < fewest.as_ref().map_or(self.members.len(), count) {
                fewest = Some(runs);
            }
            if fewest.as_ref().is_some_and(|runs| count(runs) <= FEW) {
                break;
            }
        }
        let mut candidates: Vec<usize> = fewest?.into_iter().flatten().map(|piece| piece.owner).collect();
        candidates.sort_unstable();
        candidates.dedup();
        Some(candidates)
    }

    /// Lists conditions that a member must meet to overlap the query. Each is a list of pairs of a name of the query
    /// and a depth, and says that in at least one pair the member's name at that depth overlaps the query's name.
    ///
    /// `example` is any member, since all members are alike in being folders or not, and in having an extension.
    fn requirements<'q>(
        &self,
        example: &PathPattern,
        query: &PathPattern,
        names: &[&'q str],
    ) -> Vec<Vec<(&'q str, usize)>> {
        let pairs = || names.iter().copied().zip(0..self.forms.len());
        let is_single =
            |(name, depth): &(&str, usize)| !is_any_depth(name) && self.forms[*depth] != Form::AnyDepth;
        // Names line up from the start as far as the first `**`.
        let mut required: Vec<_> = pairs().take_while(is_single).map(|pair| vec![pair]).collect();
        let aligned = required.len();
        if aligned == pairs().len() {
            let shorter = if names.len() < self.forms.len() { query } else { example };
            let can_overlap = names.len() == self.forms.len() || shorter.may_be_folder();
            // No member meets a condition that has no pairs.
            return if can_overlap { required } else { vec![Vec::new()] };
        }
        if example.is_folder || query.is_folder {
            return required;
        }
        // Names also line up from the end as far as the last `**`.
        let (names, depths) = (&names[aligned..], aligned..self.forms.len());
        let from_end = names.iter().rev().copied().zip(depths.clone().rev()).take_while(is_single);
        if example.extension().is_none() || query.extension().is_none() {
            // One side may be a folder, so only the last names must overlap.
            required.extend(from_end.take(1).map(|pair| vec![pair]));
            return required;
        }
        // If one side has a fixed number of names, each name of the other side must overlap one of them.
        if !self.forms.contains(&Form::AnyDepth) {
            let single = names.iter().filter(|name| !is_any_depth(name));
            required.extend(single.map(|name| depths.clone().map(|depth| (*name, depth)).collect()));
        } else if !query.has_any_depth() {
            let single = depths.filter(|depth| self.forms[*depth] != Form::AnyDepth);
            required.extend(single.map(|depth| names.iter().map(|name| (*name, depth)).collect()));
        }
        required.extend(from_end.map(|pair| vec![pair]));
        required
    }

    /// Returns candidates among which are all members whose name at `depth` overlaps `name`.
    fn look_up(&self, patterns: &[PathPattern], name: &str, depth: usize) -> Runs<'_> {
        let column =
            &self.columns.get_or_init(|| self.forms.iter().map(|_| Column::default()).collect())[depth];
        let names =
            || self.members.iter().filter_map(|index| Some((*index, patterns[*index].names().nth(depth)?)));
        let table =
            |piece: fn(&str) -> Vec<u8>| Pieces::whole(names().map(|(index, name)| (index, piece(name))));

        let mut choices = vec![column.starts.get_or_init(|| table(start_of)).agreeing_with(&start_of(name))];
        if count(&choices[0]) > FEW {
            choices.push(column.ends.get_or_init(|| table(end_of)).agreeing_with(&end_of(name)));
        }
        match (self.forms[depth], Form::of(name)) {
            _ if choices.iter().any(|runs| count(runs) <= FEW) => {}
            (Form::Wild { has_middle: true, .. }, Form::Literal) => {
                let longest_middle =
                    |name: &str| middles(name).max_by_key(|piece| piece.len()).unwrap_or_default().into();
                let pieces = column.middles.get_or_init(|| table(longest_middle));
                choices.push(
                    (0..name.len()).flat_map(|start| pieces.prefixes_of(&name.as_bytes()[start..])).collect(),
                );
            }
            (Form::Literal, Form::Wild { has_middle: true, .. })
                if column.suffix_requests.fetch_add(1, Ordering::Relaxed) >= SCANS_BEFORE_SUFFIXES =>
            {
                let fits = || names().map(|(_, name)| name.len()).sum::<usize>() <= MAX_SUFFIX_TEXT_BYTES;
                if let Some(suffixes) =
                    column.suffixes.get_or_init(|| fits().then(|| Pieces::suffixes(names())))
                {
                    for middle in middles(name).map(str::as_bytes) {
                        choices.push(vec![
                            suffixes.starting_with(&middle[..middle.len().min(MAX_SUFFIX_BYTES)]),
                        ]);
                    }
                }
            }
            _ => {}
        }
        choices.into_iter().min_by_key(count).unwrap_or_default()
    }
}
