//! Reads JSON Lines, and words the errors of all the JSON formats.

use std::io::{BufRead, Read};

use serde::de::DeserializeOwned;

use crate::error::Fault;
use crate::input::Input;
use crate::limits::MAX_JSON_LINE_BYTES;

/// Calls `on_object` with each line's number and object. Returns true if the file ends in the middle of an object.
pub fn read_lines<T: DeserializeOwned>(
    input: Input,
    mut on_object: impl FnMut(u64, T) -> Result<(), Fault>,
) -> Result<bool, Fault> {
    let (mut reader, mut bytes) = (input.lines(), Vec::new());
    for line in 1.. {
        bytes.clear();
        let mut limited = reader.by_ref().take(MAX_JSON_LINE_BYTES.0 + 1);
        if limited.read_until(b'\n', &mut bytes).map_err(|error| Fault::at(line, error))? == 0 {
            break;
        } else if limited.limit() == 0 {
            return Err(Fault::at(
                line,
                format!("the line is longer than the limit of {MAX_JSON_LINE_BYTES}"),
            ));
        }
        let object = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        if object.is_empty() || object.starts_with(b"```") {
            continue;
        }
        match serde_json::from_slice(object) {
            Ok(object) => on_object(line, object).map_err(|fault| fault.or_at(line))?,
            Err(error) if error.is_eof() && reader.fill_buf().is_ok_and(<[u8]>::is_empty) => return Ok(true),
            Err(error) => return Err(Fault::at(line, cause_in_line(&error, object))),
        }
    }
    Ok(false)
}

/// Like [`cause`], but names the words that Python writes for a missing number, which JSON does not have.
fn cause_in_line(error: &serde_json::Error, line: &[u8]) -> String {
    let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
    match ["NaN", "Infinity"].into_iter().find(|word| rest.starts_with(word.as_bytes())) {
        Some(word) => {
            format!("{word} at column {} is not JSON. Write null for an unknown figure", error.column())
        }
        None => cause(error),
    }
}

/// Words an error without its line number, which the [`Fault`] adds.
pub fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
    // serde quotes a wrong value in full.
    let cause: String = cause.chars().take(200).collect();
    match error.classify() {
        serde_json::error::Category::Io => cause,
        serde_json::error::Category::Eof => "the JSON stops before its end. Import the whole file".into(),
        _ => format!("the JSON cannot be read at column {}: {cause}", error.column()),
    }
}
