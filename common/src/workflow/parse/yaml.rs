//! Parses YAML or JSON text into a [`Document`], within the limits. No other module uses the YAML parser.
//!
//! It takes the parser's events rather than going through serde, which would stop at the first fault.

use std::borrow::Cow;
use std::collections::HashMap;

use granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, Span};

use super::document::{Cell, Document, Shape};
use super::error::Fault;
use crate::units::Bytes;
use crate::workflow::limits::{MAX_EXPANSION_BYTES, MAX_NESTING, MAX_VALUES, MAX_WORKFLOW_BYTES};

/// What a copy of a value costs besides its text.
const VALUE_BYTES: usize = 32;

const QUOTE_BRACES: &str = "Put a value that holds {{ … }} in quotes";

pub(super) fn parse(source: &str) -> Result<Document<'_>, Fault> {
    if source.len() > MAX_WORKFLOW_BYTES {
        let limit = Bytes(MAX_WORKFLOW_BYTES as u64);
        return Err(Fault::of_file(format!("the file is larger than the limit of {limit}. Split it up")));
    }
    if let Some(at) = source.find('\0') {
        return Err(Fault::at(at, "the file holds a NUL byte. Save it as UTF-8 text"));
    }
    let mut builder = Builder {
        document: Document { source, rewritten: String::new(), cells: Vec::new() },
        open: Vec::new(),
        anchors: HashMap::new(),
        alias_bytes: 0,
    };
    for event in Parser::new_from_str(source) {
        let (event, span) = event.map_err(|error| syntax_fault(source, &error))?;
        builder.take(event, span)?;
    }
    if builder.document.cells.is_empty() {
        return Err(Fault::of_file("the file is empty"));
    }
    Ok(builder.document)
}

/// A value's cell, and its size with every alias in it written out.
#[derive(Clone, Copy)]
struct Extent {
    index: u32,
    bytes: usize,
    depth: usize,
}

/// A list or map whose end has not come yet.
struct Open {
    extent: Extent,
    anchor: usize,
    children: usize,
}

struct Builder<'a> {
    document: Document<'a>,
    open: Vec<Open>,
    anchors: HashMap<usize, Extent>,
    alias_bytes: usize,
}

impl Builder<'_> {
    fn take(&mut self, event: Event<'_>, span: Span) -> Result<(), Fault> {
        let at = offset(&span.start);
        // Without this check, `run: ! grep x` would silently lose its `!`.
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            let at = span.tag_start().as_ref().map_or(at, offset);
            return Err(Fault::at(at, "YAML reads a leading `!` as a tag. Put the value in quotes"));
        }
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let plain = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                // The parser spells a missing value `~`.
                let missing = plain && value == "~" && span.slice(self.document.source) != Some("~");
                if missing && self.open.is_empty() {
                    return Ok(());
                }
                let text = if missing { Cow::Borrowed("") } else { value };
                if text.contains('\0') {
                    return Err(Fault::at(at, "this holds a NUL byte, which no program can take. Remove it"));
                }
                if plain && text.starts_with("//") && self.is_at_key() {
                    return Err(Fault::at(at, "`//` does not start a comment here. Start comments with #"));
                }
                let start = self.store(&text, at);
                let shape = Shape::Scalar { start: narrow(start), end: narrow(start + text.len()), plain };
                let index = self.push(at, shape)?;
                self.close(Extent { index, bytes: VALUE_BYTES + text.len(), depth: 0 }, anchor_id);
            }
            Event::SequenceStart { anchor_id, .. } => self.start(at, Shape::List { end: 0 }, anchor_id)?,
            Event::MappingStart { anchor_id, .. } => self.start(at, Shape::Map { end: 0 }, anchor_id)?,
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.end(),
            Event::Alias { anchor_id, .. } => self.alias(at, anchor_id)?,
            _ => {}
        }
        Ok(())
    }

    /// Returns the offset of a scalar's text. Text that differs from the source is first added to `rewritten`.
    fn store(&mut self, text: &str, at: usize) -> usize {
        let Document { source, rewritten, .. } = &mut self.document;
        let in_place = |start: &usize| source.get(*start..).is_some_and(|rest| rest.starts_with(text));
        [at, at + 1].into_iter().find(in_place).unwrap_or_else(|| {
            rewritten.push_str(text);
            source.len() + rewritten.len() - text.len()
        })
    }

    fn push(&mut self, at: usize, shape: Shape) -> Result<u32, Fault> {
        let cells = &mut self.document.cells;
        if self.open.is_empty() && !cells.is_empty() {
            return Err(Fault::at(at, "a second document starts here. Move it to a file of its own"));
        }
        if cells.len() == MAX_VALUES {
            return Err(Fault::at(at, format!("the file has more than {MAX_VALUES} values. Split it up")));
        }
        cells.push(Cell { at: narrow(at), shape });
        Ok(narrow(cells.len() - 1))
    }

    fn is_at_key(&self) -> bool {
        self.open.last().is_some_and(|parent| {
            parent.children.is_multiple_of(2) && self.document.value(parent.extent.index).is_map()
        })
    }

    fn start(&mut self, at: usize, shape: Shape, anchor: usize) -> Result<(), Fault> {
        if self.is_at_key() {
            return Err(Fault::at(at, format!("YAML reads this as a map or list in a key. {QUOTE_BRACES}")));
        }
        self.check_depth(at, 1)?;
        let extent = Extent { index: self.push(at, shape)?, bytes: VALUE_BYTES, depth: 1 };
        self.open.push(Open { extent, anchor, children: 0 });
        Ok(())
    }

    fn end(&mut self) {
        let Some(Open { extent, anchor, .. }) = self.open.pop() else { return };
        let cells = &mut self.document.cells;
        let count = narrow(cells.len());
        if let Shape::List { end } | Shape::Map { end } = &mut cells[extent.index as usize].shape {
            *end = count;
        }
        self.close(extent, anchor);
    }

    fn alias(&mut self, at: usize, anchor: usize) -> Result<(), Fault> {
        let Some(&extent) = self.anchors.get(&anchor) else {
            return Err(Fault::at(at, "this alias is inside the value that it stands for. Move it out"));
        };
        self.check_depth(at, extent.depth)?;
        self.alias_bytes += extent.bytes;
        if self.alias_bytes > MAX_EXPANSION_BYTES {
            let limit = Bytes(MAX_EXPANSION_BYTES as u64);
            let cause = format!("aliases expand to more than {limit}. Put what tasks share in `defaults`");
            return Err(Fault::at(at, cause));
        }
        self.push(at, Shape::Alias { target: extent.index })?;
        self.close(extent, 0);
        Ok(())
    }

    fn check_depth(&self, at: usize, depth: usize) -> Result<(), Fault> {
        if self.open.len() + depth > MAX_NESTING { Err(Fault::at(at, too_deep())) } else { Ok(()) }
    }

    /// Adds a finished value to the size of its list or map. The parser uses anchor 0 for a value without an anchor.
    fn close(&mut self, extent: Extent, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, extent);
        }
        if let Some(parent) = self.open.last_mut() {
            parent.children += 1;
            parent.extent.bytes += extent.bytes;
            parent.extent.depth = parent.extent.depth.max(extent.depth + 1);
        }
    }
}

fn offset(marker: &Marker) -> usize {
    marker.byte_offset().unwrap_or_default()
}

fn narrow(count: usize) -> u32 {
    u32::try_from(count).expect("the limit on a file's size keeps offsets small")
}

fn too_deep() -> String {
    format!("lists and maps are nested more than {MAX_NESTING} deep. Flatten them")
}

fn syntax_fault(source: &str, error: &ScanError) -> Fault {
    let at = offset(error.marker());
    let (before, after) = source.split_at_checked(at).unwrap_or((source, ""));
    let hint = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return Fault::at(at, too_deep()),
        ErrorKind::TabNotAllowed | ErrorKind::TabInBlockIndentation | ErrorKind::TabInIndentation => {
            "Indent with spaces"
        }
        _ if before.lines().rev().take(2).any(|line| line.contains('\u{a0}')) => {
            "Replace the no-break space here or on the line above with an ordinary one"
        }
        _ if after.starts_with("```") => "Remove the lines with ``` from around the text",
        // A comment above JSON is taken for a text, which goes on until the first key.
        _ if before.lines().rev().take(2).chain([before]).any(|line| line.trim_start().starts_with("//")) => {
            "Start comments with #"
        }
        ErrorKind::UnknownAnchor => {
            "Define the anchor further up, or put a value that starts with * in quotes"
        }
        ErrorKind::UnknownQuotedScalarEscape => "Inside double quotes, write a backslash as \\\\",
        _ if after.starts_with("{{")
            || before.rsplit('\n').next().is_some_and(|line| line.contains("{{")) =>
        {
            QUOTE_BRACES
        }
        ErrorKind::MappingValueNotAllowed | ErrorKind::InvalidColonPlacement => {
            "Check the indentation, and put a value that holds `: ` in quotes"
        }
        ErrorKind::InvalidTrailingSingleQuotedScalar | ErrorKind::InvalidTrailingDoubleQuotedScalar => {
            "Look for a missing comma, or put the whole value in quotes"
        }
        _ => "Check the indentation, quotes, commas and brackets here and just before",
    };
    Fault::at(at, format!("this is not valid YAML or JSON: {}. {hint}", error.kind()))
}
