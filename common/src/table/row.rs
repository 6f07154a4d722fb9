//! One row of a table, and the conventions for comments and totals.

/// Excel's own limit on columns.
pub const MAX_COLUMNS: usize = 16_384;

#[derive(Debug, Default)]
pub struct Row {
    /// The line on which the row starts, counted from 1.
    pub line: u64,
    pub cells: Vec<String>,
    /// The number of cells in the file, including any that [`Self::trimmed`] has removed.
    pub written: usize,
    pub starts_with_quote: bool,
    /// A cell opens a quote that is never properly closed. That cell was read as plain text.
    pub has_open_quote: bool,
    /// The input ends in this row, with no line end.
    pub lacks_line_end: bool,
}

impl Row {
    /// Removes the spaces around each cell and the empty cells at the end. Returns `None` for a blank row.
    pub fn trimmed(mut self) -> Option<Self> {
        let last = self.cells.iter().rposition(|cell| !trim(cell).is_empty())?;
        // One cell over the limit is enough to show that the row is too wide.
        self.cells = self.cells[..=last.min(MAX_COLUMNS)].iter().map(|cell| trim(cell).into()).collect();
        Some(self)
    }

    /// Counts the cells that are not empty.
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// A quoted `"#1"` is a value. A quoted `"# a note"` is still a comment, which a spreadsheet has quoted.
    pub fn starts_with_hash(&self) -> bool {
        let first = &self.cells[0];
        first.starts_with('#') && !(self.starts_with_quote && may_be_value(first))
    }
}

/// Removes padding, and the byte-order marks that concatenated files have in their middle.
pub fn trim(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\0')
}

/// Returns true for text such as `#s2`, which may be a value or a comment. `# a note` and `## a title` are comments.
pub fn may_be_value(text: &str) -> bool {
    text.strip_prefix('#').is_some_and(|rest| rest.starts_with(|c: char| !c.is_whitespace() && c != '#'))
}

/// Returns true for the words that spreadsheets put at the start of a row of totals.
pub fn is_total_label(cell: &str) -> bool {
    let labels =
        ["total", "totals", "grand total", "sum", "summe", "gesamt", "gesamtergebnis", "totale", "totaal"];
    labels.iter().any(|label| cell.trim().eq_ignore_ascii_case(label))
}
