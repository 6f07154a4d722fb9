//! A parsed YAML file, stored as one flat list of small cells. Scalars keep their spelling and their position.

use std::collections::HashMap;
use std::fmt::Display;

use super::error::{Fault, line_at};

#[derive(Debug)]
pub(super) struct Document<'a> {
    pub source: &'a str,
    /// The text of scalars that differ from their source through escapes or folding. Its offsets continue those of
    /// `source`.
    pub rewritten: String,
    /// The values in the file's order, with each list or map followed by its contents. This is never empty.
    pub cells: Vec<Cell>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Cell {
    pub at: u32,
    pub shape: Shape,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    /// A `plain` scalar has neither quotes nor a tag. Only such a scalar can be null or a merge key.
    Scalar {
        start: u32,
        end: u32,
        plain: bool,
    },
    /// `end` is the index of the first cell after the list's contents.
    List {
        end: u32,
    },
    Map {
        end: u32,
    },
    Alias {
        target: u32,
    },
}

impl Document<'_> {
    pub fn root(&self) -> Value<'_> {
        self.value(0)
    }

    pub fn value(&self, index: u32) -> Value<'_> {
        match self.cells[index as usize].shape {
            Shape::Alias { target } => Value { document: self, index: target },
            _ => Value { document: self, index },
        }
    }
}

/// A scalar, list or map. An alias appears as the value that it refers to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Value<'a> {
    document: &'a Document<'a>,
    index: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry<'a> {
    pub name: &'a str,
    pub key: Value<'a>,
    pub value: Value<'a>,
}

impl<'a> Value<'a> {
    fn cell(self) -> Cell {
        self.document.cells[self.index as usize]
    }

    pub fn is_list(self) -> bool {
        matches!(self.cell().shape, Shape::List { .. })
    }

    pub fn is_map(self) -> bool {
        matches!(self.cell().shape, Shape::Map { .. })
    }

    /// Returns a scalar's text as it was written, whatever type YAML would give it.
    pub fn scalar(self) -> Option<&'a str> {
        let Shape::Scalar { start, end, .. } = self.cell().shape else { return None };
        let (start, end, source) = (start as usize, end as usize, self.document.source);
        match start.checked_sub(source.len()) {
            Some(start) => self.document.rewritten.get(start..end - source.len()),
            None => source.get(start..end),
        }
    }

    fn plain(self) -> Option<&'a str> {
        self.scalar().filter(|_| matches!(self.cell().shape, Shape::Scalar { plain: true, .. }))
    }

    pub fn is_null(self) -> bool {
        matches!(self.plain(), Some("" | "~" | "null" | "Null" | "NULL"))
    }

    /// Returns true unless the value is null or empty text.
    pub fn is_given(self) -> bool {
        !self.is_null() && self.scalar() != Some("")
    }

    pub fn fault(self, cause: impl Display) -> Fault {
        Fault::at(self.cell().at as usize, cause)
    }

    /// Returns a fault at the first of these words that the source has from this value on, or else at the value.
    pub fn fault_at(self, words: &[&str], cause: impl Display) -> Fault {
        let start = self.cell().at as usize;
        let rest = self.document.source.get(start..).unwrap_or_default().to_ascii_lowercase();
        let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
        let position = |word: &&str| {
            let is_whole = |at: &usize| {
                let is_continued = word.starts_with(is_in_word) && rest[..*at].ends_with(is_in_word);
                !is_continued && !rest[at + word.len()..].starts_with(is_in_word)
            };
            rest.match_indices(&word.to_ascii_lowercase()).map(|(at, _)| at).find(is_whole)
        };
        Fault::at(start + words.iter().filter_map(position).min().unwrap_or(0), cause)
    }

    /// Returns the fault for a value that has the wrong shape.
    pub fn expected(self, wanted: impl Display) -> Fault {
        self.fault(match self.scalar() {
            Some("") => format!("expected {wanted}, but found nothing"),
            Some(text) => format!("expected {wanted}, but found `{text}`"),
            None if self.is_list() => format!("expected {wanted}, but found a list"),
            None => format!("expected {wanted}, but found a map"),
        })
    }

    /// Returns words such as `on lines 3 and 7`, for a message about two values that clash.
    pub fn lines_with(self, other: Self) -> String {
        let [one, other] = [self, other].map(|value| line_at(self.document.source, value.cell().at as usize));
        if one == other {
            format!("on line {one}")
        } else {
            format!("on lines {} and {}", one.min(other), one.max(other))
        }
    }

    fn children(self) -> impl Iterator<Item = Value<'a>> {
        let end_of = move |index: u32| match self.document.cells[index as usize].shape {
            Shape::List { end } | Shape::Map { end } => end,
            _ => index + 1,
        };
        let (mut next, end) = (self.index + 1, end_of(self.index));
        std::iter::from_fn(move || {
            let index = (next < end).then_some(next)?;
            next = end_of(index);
            Some(self.document.value(index))
        })
    }

    /// Returns the items of a list. Any other value counts as a list of one item.
    pub fn items(self) -> impl Iterator<Item = Value<'a>> {
        let single = (!self.is_list()).then_some(self);
        single.into_iter().chain(self.children().take_while(move |_| self.is_list()))
    }

    pub fn given_items(self) -> impl Iterator<Item = Value<'a>> {
        self.items().filter(|item| item.is_given())
    }

    /// Returns a map's own entries, and then those that `<<` adds. `wanted` describes the map for messages.
    pub fn entries(self, wanted: &str) -> Result<Vec<Entry<'a>>, Fault> {
        let mut entries = Vec::new();
        if self.is_map() {
            self.add_entries(&mut entries, &mut HashMap::new(), &mut 0)?;
        } else if self.is_given() {
            return Err(self.expected(wanted));
        }
        Ok(entries)
    }

    /// `visits` numbers the maps as they are entered. For each name, `seen` holds the number of the last map that
    /// had it and the cell of its key, so that a duplicate within one map can be told from an override.
    fn add_entries(
        self,
        entries: &mut Vec<Entry<'a>>,
        seen: &mut HashMap<&'a str, (u32, u32)>,
        visits: &mut u32,
    ) -> Result<(), Fault> {
        *visits += 1;
        let mut merged = Vec::new();
        let mut children = self.children();
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            let name = key.scalar().ok_or_else(|| key.expected("a name"))?;
            if key.plain() == Some("<<") {
                merged.extend(value.given_items());
                continue;
            }
            match seen.insert(name, (*visits, key.index)) {
                None => entries.push(Entry { name, key, value }),
                Some((visit, first)) if visit == *visits => {
                    let lines = key.lines_with(self.document.value(first));
                    return Err(key.fault(format!("`{name}` is given twice, {lines}. Rename or remove one")));
                }
                Some(_) => {}
            }
        }
        for map in merged {
            if !map.is_map() {
                return Err(map.expected("a map for `<<` to merge, such as *base"));
            }
            map.add_entries(entries, seen, visits)?;
        }
        Ok(())
    }
}

/// Returns the value of one of a task's keys, if it is given.
pub(super) fn given<'a>(entries: &[Entry<'a>], name: &str) -> Option<Value<'a>> {
    entries.iter().find(|entry| entry.name == name && entry.value.is_given()).map(|entry| entry.value)
}
