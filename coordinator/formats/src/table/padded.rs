//! Reads sacct's default layout, in which a line of dashes under the header shows where each column lies.

use std::ops::Range;

use crate::cell::CUT;

/// The bytes of a line that each column takes. sacct pads by bytes, and not by characters.
pub struct Ruler(Vec<Range<usize>>);

impl Ruler {
    /// Returns `None` unless the line consists of runs of dashes.
    pub fn of(line: &[u8]) -> Option<Self> {
        let (mut columns, mut start) = (Vec::new(), 0);
        for run in line.split(|byte| *byte == b' ') {
            if run.iter().any(|byte| *byte != b'-') {
                return None;
            }
            if !run.is_empty() {
                columns.push(start..start + run.len());
            }
            start += run.len() + 1;
        }
        (columns.len() > 1).then_some(Self(columns))
    }

    /// Cuts a line into cells. Returns `None` if the line has text between the columns.
    pub fn cut(&self, line: &[u8]) -> Option<Vec<String>> {
        if self.0.iter().any(|column| line.get(column.end).is_some_and(|byte| *byte != b' ')) {
            return None;
        }
        let cell = |column: &Range<usize>| {
            let bytes = &line[column.start.min(line.len())..column.end.min(line.len())];
            let text = String::from_utf8_lossy(bytes.trim_ascii());
            match text.strip_suffix('+').filter(|_| bytes.trim_ascii().len() == column.len()) {
                Some(start) => format!("{start}{CUT}"),
                None => text.into_owned(),
            }
        };
        Some(self.0.iter().map(cell).collect())
    }

    /// Whether a line stops before the end of the last column.
    pub fn is_short(&self, line: &[u8]) -> bool {
        self.0.last().is_some_and(|last| line.len() < last.end)
    }
}
