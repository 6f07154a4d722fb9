//! Reads the values of `squeue`'s `--format` and `--Format`, and lays lines out by them. Pure.

use super::row::Row;
use super::squeue_fields::{FIELDS, Field, with_letter};
use crate::print::harmless;
use crate::shims::complaint::Complaint;
use crate::shims::notation::digits::split_digits;

/// The width of a column of `--Format` that is not given one.
const USUAL_WIDTH: &str = "20";

pub enum Piece {
    Text(String),
    /// With a width of zero, a column takes the room that its value needs.
    Column {
        field: &'static Field,
        width: usize,
        is_right_aligned: bool,
    },
}

fn unknown(field: &str) -> Complaint {
    Complaint::Error(format!("Invalid job format specification: {field}"))
}

/// Reads `[.][WIDTH]`, and returns whether there was a dot, the width, and the text that follows.
fn layout(text: &str) -> (bool, usize, &str) {
    let (digits, rest) = split_digits(text.strip_prefix('.').unwrap_or(text));
    (text.starts_with('.'), digits.parse::<u16>().map_or(0, usize::from), rest)
}

/// Reads a format such as `%.18i %j`.
pub fn by_letters(format: &str) -> Result<Vec<Piece>, Complaint> {
    let (mut pieces, mut rest) = (Vec::new(), format);
    while let Some((before, after)) = rest.split_once('%') {
        pieces.push(Piece::Text(before.into()));
        let (is_right_aligned, width, after) = layout(after);
        let mut letters = after.chars();
        pieces.push(match letters.next() {
            Some('%') | None => Piece::Text("%".into()),
            Some(letter) => {
                let field = with_letter(letter).ok_or_else(|| unknown(&letter.to_string()))?;
                Piece::Column { field, width, is_right_aligned }
            }
        });
        rest = letters.as_str();
    }
    pieces.push(Piece::Text(rest.into()));
    Ok(pieces)
}

/// Reads a format such as `jobid,name:.30|`.
pub fn by_names(format: &str) -> Result<Vec<Piece>, Complaint> {
    let mut pieces = Vec::new();
    for item in format.split(',').filter(|item| !item.is_empty()) {
        let (name, rest) = item.split_once(':').unwrap_or((item, USUAL_WIDTH));
        let field =
            FIELDS.iter().find(|field| field.name.eq_ignore_ascii_case(name)).ok_or_else(|| unknown(name))?;
        let (is_right_aligned, width, suffix) = layout(rest);
        pieces.extend([Piece::Column { field, width, is_right_aligned }, Piece::Text(suffix.into())]);
    }
    Ok(pieces)
}

/// Without a row, this is the heading.
pub fn line(pieces: &[Piece], row: Option<&Row>) -> String {
    let write = |piece: &Piece| match *piece {
        Piece::Text(ref text) => text.clone(),
        Piece::Column { field, width, is_right_aligned } => {
            let mut text = row.map_or(field.heading.into(), |row| harmless(&(field.value)(row)));
            let is_duration = row.is_some() && "lLM".contains(field.letter);
            if width > 0 && !is_duration {
                text = text.chars().take(width).collect();
            }
            if is_right_aligned { format!("{text:>width$}") } else { format!("{text:<width$}") }
        }
    };
    pieces.iter().map(write).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_width_pads_and_cuts_and_a_dot_aligns_to_the_right() {
        let heading = |pieces: Vec<Piece>| line(&pieces, None);
        assert_eq!(heading(by_letters("x %5j|%.5j|%2j|%i%%").unwrap()), "x NAME | NAME|NA|JOBID%");
        assert_eq!(heading(by_names("JobID,name:.5,state:|").unwrap()), "JOBID                NAMESTATE|");
        assert_eq!(by_names("jobid,colour").err(), Some(unknown("colour")));
    }
}
