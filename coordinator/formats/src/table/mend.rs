//! Nextflow and sacct quote nothing, so a separator or a line end in a name or a script breaks its row.

use super::Header;
use crate::recognise::Format;

/// The columns whose text may break a row.
#[derive(Default)]
pub struct FreeText {
    /// Takes in the cells that a row has too many.
    widest: Option<usize>,
    /// The first column that may hold line ends.
    script: Option<usize>,
    scripts: usize,
    trails: bool,
}

impl FreeText {
    pub fn of(format: Format, header: &Header) -> Self {
        let lines: &[&str] = match format {
            Format::Nextflow => &["script", "env"],
            Format::Sacct if !header.is_aligned() => &["SubmitLine"],
            _ => return Self::default(),
        };
        let scripts = || lines.iter().filter_map(|heading| header.find(&[heading]));
        let (widest, script) = (header.find(lines), scripts().min());
        Self {
            widest,
            script,
            scripts: scripts().count(),
            trails: script.is_some_and(|first| first + scripts().count() == header.width()),
        }
    }

    /// Whether rows end in a script, so that a short line is more of the script above.
    pub fn trails(&self) -> bool {
        self.trails
    }

    /// Whether a line's separators only indent a script, while its row still lacks `missing` cells.
    pub fn is_indented_script(&self, line: &[String], missing: usize) -> bool {
        self.scripts == 1 && line.iter().skip_while(|cell| cell.trim().is_empty()).count() < missing
    }

    /// Whether a short row has reached a script, and so goes on in the next line.
    pub fn spans_lines(&self, cells: &[String]) -> bool {
        self.script.is_some_and(|script| cells.len() > script)
    }
}

/// Brings a row with too many cells down to `width`, where it is plain how.
pub fn fit(cells: &mut Vec<String>, width: usize, free_text: &FreeText, separator: u8) {
    if cells.len() <= width {
        return;
    }
    if let Some(column) = free_text.widest {
        return join_into(cells, column, width, separator);
    }
    join_brackets(cells, &char::from(separator).to_string());
    while cells.len() > width && cells.pop_if(|cell| cell.trim().is_empty()).is_some() {}
}

/// Has one column take in the cells that a row has too many.
pub fn join_into(cells: &mut Vec<String>, column: usize, width: usize, separator: u8) {
    let end = column + cells.len() - width;
    let whole = cells[column..=end].join(&char::from(separator).to_string());
    cells.splice(column..=end, [whole]);
}

/// Makes one cell again of `align (a, b)` and of `[id:a, paired:true]`.
fn join_brackets(cells: &mut Vec<String>, separator: &str) {
    let (mut joined, mut depth) = (Vec::<String>::new(), 0_usize);
    for cell in cells.iter() {
        match joined.last_mut().filter(|_| depth > 0) {
            Some(open) => open.extend([separator, cell]),
            None => joined.push(cell.clone()),
        }
        depth = (depth + cell.matches(['(', '[', '{']).count())
            .saturating_sub(cell.matches([')', ']', '}']).count());
    }
    if depth == 0 {
        *cells = joined;
    }
}
