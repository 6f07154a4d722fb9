//! Rows of sacct, which quotes nothing, so that a job's name may hold a lone quote or the separator itself. A
//! spreadsheet may have saved them since, with quotes that do count.

use super::{Header, mend};
use crate::sacct::is_state;

/// The columns whose text may hold a separator, with the likeliest first.
const FREE_TEXT: [&str; 12] = [
    "SubmitLine",
    "Constraints",
    "Comment",
    "AdminComment",
    "ReqTRES",
    "AllocTRES",
    "TRESUsageInMax",
    "TRESUsageInTot",
    "JobName",
    "WorkDir",
    "Partition",
    "Flags",
];
/// The columns that start with a digit, unless they are empty.
const FIGURES: [&str; 9] =
    ["JobID", "JobIDRaw", "MaxRSS", "ReqMem", "Elapsed", "ElapsedRaw", "ExitCode", "NCPUS", "AllocCPUS"];

/// Takes the quotes off cells that have one at each end, and joins the pieces of those that hold the separator.
pub fn without_quotes(pieces: &[String], separator: u8) -> Vec<String> {
    let closes = |text: &str| (text.trim_end().len() - text.trim_end().trim_end_matches('"').len()) % 2 == 1;
    let last_closing = pieces.iter().rposition(|piece| closes(piece));
    let (mut cells, mut at) = (Vec::new(), 0);
    while let Some(piece) = pieces.get(at) {
        let end = piece.trim_start().strip_prefix('"').and_then(|inner| match closes(inner) {
            true => Some(at),
            false => (at + 1..=last_closing?).find(|end| closes(&pieces[*end])),
        });
        cells.push(match end {
            Some(end) => {
                let whole = pieces[at..=end].join(&char::from(separator).to_string());
                let quoted = whole.trim();
                quoted[1..quoted.len() - 1].replace("\"\"", "\"")
            }
            None => piece.clone(),
        });
        at = end.unwrap_or(at) + 1;
    }
    cells
}

/// Brings a row with too many cells down to its header's width, in the first way that leaves each figure and the
/// state in its column.
pub fn fit(cells: &mut Vec<String>, header: &Header, separator: u8) {
    let width = header.width();
    if cells.len() <= width {
        return;
    }
    let mut by_brackets = cells.clone();
    mend::fit(&mut by_brackets, width, &mend::FreeText::default(), separator);
    let columns = FREE_TEXT.iter().filter_map(|heading| header.find(&[heading]));
    let by_column = columns.map(|column| {
        let mut joined = cells.clone();
        mend::join_into(&mut joined, column, width, separator);
        joined
    });
    // An empty cell at the end is a spreadsheet's padding, and no spreadsheet writes bars.
    let (first, last) = if separator == b'|' { (None, Some(by_brackets)) } else { (Some(by_brackets), None) };
    let fitting = first.into_iter().chain(by_column).chain(last).find(|row| is_plausible(row, header));
    if let Some(row) = fitting {
        *cells = row;
    }
}

fn is_plausible(row: &[String], header: &Header) -> bool {
    let cell = |heading: &str| header.find(&[heading]).map(|column| row[column].trim());
    let is_figure = |text: &str| text.chars().next().is_none_or(|first| first.is_ascii_digit());
    row.len() == header.width()
        && cell("State").is_none_or(is_state)
        && FIGURES.into_iter().filter_map(cell).all(is_figure)
}
