//! Collects the faults in a file, and shows each with its line of source.

use std::fmt::Display;

use crate::text;
use crate::workflow::limits::MAX_FAULTS;
use crate::workflow::remote::with_urls;

/// The characters of a source line that are shown on each side of the caret.
const EXCERPT_CHARS: usize = 60;

/// The longest cause that is shown. A cause quotes what the user wrote, which may be of any length.
const CAUSE_CHARS: usize = 1200;

/// Why a workflow or a cluster file was refused: one or more faults, in the file's order.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct WorkflowError(String);

impl WorkflowError {
    /// Makes the error for a workflow that has no file.
    pub(super) fn plain(cause: impl Display) -> Self {
        Self(printable(&cause.to_string()))
    }
}

#[derive(Debug)]
pub(super) struct Fault {
    /// The byte offset, or `None` for a fault of the file as a whole.
    at: Option<usize>,
    cause: String,
    /// The faults of the file that a `use` at this position names.
    nested: Option<WorkflowError>,
}

impl Fault {
    pub fn at(offset: usize, cause: impl Display) -> Self {
        Self { at: Some(offset), cause: cause.to_string(), nested: None }
    }

    pub fn of_file(cause: impl Display) -> Self {
        Self { at: None, cause: cause.to_string(), nested: None }
    }

    /// Prefixes the cause with the key or task that contains the fault.
    pub fn within(self, thing: impl Display) -> Self {
        Self { cause: format!("{thing}: {}", self.cause), ..self }
    }

    pub fn because_of(self, nested: WorkflowError) -> Self {
        Self { nested: Some(nested), ..self }
    }

    fn show(&self, file: &str, source: &str) -> String {
        let (file, cause) = (printable(file), printable(&with_urls(self.cause.clone())));
        let Some(offset) = self.at else { return format!("{file}: {cause}") };
        let (before, after) = source.split_at_checked(offset).unwrap_or((source, ""));
        let line = line_at(source, offset);
        let before = before.rsplit(['\n', '\r']).next().unwrap_or_default();
        let after = after.split(['\n', '\r']).next().unwrap_or_default();
        let column = before.chars().count() + 1;

        let before = match before.char_indices().nth_back(EXCERPT_CHARS) {
            Some((start, _)) => printable(&format!("…{}", &before[start..])),
            None => printable(before),
        };
        let after = match after.char_indices().nth(EXCERPT_CHARS) {
            Some((end, _)) => printable(&format!("{}…", &after[..end])),
            None => printable(after),
        };
        let gutter = " ".repeat(line.to_string().len());
        let indent = " ".repeat(before.chars().count());
        let nested = self.nested.as_ref().map(|faults| format!("\n{faults}")).unwrap_or_default();
        format!("{file}:{line}:{column}: {cause}\n  {line} | {before}{after}\n  {gutter} | {indent}^{nested}")
    }
}

/// The faults found so far. Readers stop when the list is full, because wording a fault may cost a pass over the file.
#[derive(Debug, Default)]
pub(super) struct Faults(Vec<Fault>);

impl Faults {
    pub fn push(&mut self, fault: Fault) {
        if !self.is_full() {
            self.0.push(fault);
        }
    }

    /// Returns the value of a result, or records its fault and returns `None`.
    pub fn keep<T>(&mut self, result: Result<T, Fault>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(fault) => {
                self.push(fault);
                None
            }
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_FAULTS
    }

    /// Runs `read` on the source, and returns its value only if it neither fails nor records a fault.
    pub fn gather<T>(
        file: &str,
        source: &str,
        read: impl FnOnce(&str, &mut Self) -> Result<T, Fault>,
    ) -> Result<T, WorkflowError> {
        let source = source.trim_start_matches('\u{feff}');
        let mut faults = Self::default();
        let result = read(source, &mut faults);
        if let Some(value) = faults.keep(result).filter(|_| faults.0.is_empty()) {
            return Ok(value);
        }
        let stopped = faults.is_full();
        faults.0.sort_by_key(|fault| fault.at);
        // A fault under an anchor or in `defaults` is met once for each task that takes it.
        faults.0.dedup_by(|later, first| later.at.is_some() && later.at == first.at);
        let mut shown: Vec<_> = faults.0.iter().map(|fault| fault.show(file, source)).collect();
        if stopped {
            shown.push("There may be more faults after these.".into());
        }
        Err(WorkflowError(shown.join("\n")))
    }
}

pub(super) fn line_at(source: &str, offset: usize) -> usize {
    let before = source.get(..offset).unwrap_or(source);
    1 + before.matches('\n').count() + before.matches('\r').count() - before.matches("\r\n").count()
}

/// Shortens text, and escapes every character that a terminal would act on.
fn printable(text: &str) -> String {
    let mut shown = String::new();
    for character in shorten(text, CAUSE_CHARS).chars() {
        match character {
            '\t' => shown.push(' '),
            _ if character.is_control() => shown.extend(character.escape_debug()),
            _ => shown.push(character),
        }
    }
    text::escape_invisible(&shown).into_owned()
}

/// Shortens text to at most `most` characters, by replacing its middle with an ellipsis.
fn shorten(text: &str, most: usize) -> String {
    let offsets = || text.char_indices().map(|(offset, _)| offset);
    match (offsets().nth(most), offsets().nth(most / 2 - 1), offsets().nth_back(most / 2 - 1)) {
        (Some(_), Some(head), Some(tail)) => format!("{}…{}", &text[..head], &text[tail..]),
        _ => text.into(),
    }
}
