//! Repairs the rows of Nextflow and sacct. Neither quotes its cells, so a separator or a line end in a name or a
//! script breaks the row.

use super::line::Header;
use crate::format::Format;
use crate::job_state::is_state;

/// The columns of sacct whose text may contain a separator, likeliest first.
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
/// The columns of sacct that start with a digit, unless they are empty.
const FIGURES: [&str; 9] =
    ["JobID", "JobIDRaw", "MaxRSS", "ReqMem", "Elapsed", "ElapsedRaw", "ExitCode", "NCPUS", "AllocCPUS"];

/// Returns the positions of the columns whose text may contain line ends, with the likeliest first.
pub fn script_columns(format: Format, header: &Header) -> Vec<usize> {
    let headings: &[&str] = match format {
        Format::Nextflow => &["script", "env"],
        Format::Sacct if header.separator != b' ' => &["SubmitLine"],
        _ => &[],
    };
    headings.iter().filter_map(|heading| header.find(&[heading])).collect()
}

/// Joins the cells of a row that has more than its header, if it is clear which of them belong together.
pub fn shrink(cells: Vec<String>, format: Format, header: &Header, scripts: &[usize]) -> Vec<String> {
    if format != Format::Sacct {
        return match scripts.first() {
            Some(column) => join_at(&cells, *column, header),
            None => join_brackets(&cells, header),
        };
    }
    let columns = FREE_TEXT.iter().filter_map(|heading| header.find(&[heading]));
    let mut repairs: Vec<_> = columns.map(|column| join_at(&cells, column, header)).collect();
    // `join_brackets` also drops a spreadsheet's padding. No spreadsheet writes bars, so with those it is tried last.
    repairs.insert(if header.separator == b'|' { repairs.len() } else { 0 }, join_brackets(&cells, header));
    repairs.into_iter().find(|row| is_plausible(row, header)).unwrap_or(cells)
}

/// Joins all the surplus cells into the cell at `column`.
fn join_at(cells: &[String], column: usize, header: &Header) -> Vec<String> {
    let end = column + cells.len() - header.width();
    let joined = cells[column..=end].join(&char::from(header.separator).to_string());
    [&cells[..column], &[joined], &cells[end + 1..]].concat()
}

/// Joins the pieces of values such as `align (a, b)` and `[id:a, paired:true]`, and drops surplus empty cells.
fn join_brackets(cells: &[String], header: &Header) -> Vec<String> {
    let (mut joined, mut depth) = (Vec::<String>::new(), 0_usize);
    for cell in cells {
        match joined.last_mut() {
            Some(open) if depth > 0 => {
                open.extend([&char::from(header.separator).to_string(), cell].map(String::as_str))
            }
            _ => joined.push(cell.clone()),
        }
        depth += cell.matches(['(', '[', '{']).count();
        depth = depth.saturating_sub(cell.matches([')', ']', '}']).count());
    }
    if depth > 0 {
        joined = cells.to_vec();
    }
    while joined.len() > header.width() && joined.pop_if(|cell| cell.trim().is_empty()).is_some() {}
    joined
}

/// Returns true if a row of sacct has its header's width, with each figure and the state in its column.
fn is_plausible(row: &[String], header: &Header) -> bool {
    let cell = |heading: &str| header.find(&[heading]).map(|column| row[column].trim());
    let is_figure = |text: &str| text.chars().next().is_none_or(|first| first.is_ascii_digit());
    row.len() == header.width()
        && cell("State").is_none_or(is_state)
        && FIGURES.into_iter().filter_map(cell).all(is_figure)
}
