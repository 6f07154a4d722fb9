//! What the JSON formats share: one object on each line.

use std::io::{BufRead, BufReader};

use serde::de::DeserializeOwned;

use crate::error::Fault;
use crate::limits::MAX_JSON_LINE_BYTES;
use crate::table::IsCutShort;
use crate::text::Text;

/// Calls `on_object` with each line's number and object.
pub fn read_lines<T: DeserializeOwned>(
    text: Text,
    mut on_object: impl FnMut(u64, T) -> Result<(), Fault>,
) -> Result<IsCutShort, Fault> {
    let (mut reader, mut bytes) = (BufReader::with_capacity(64 << 10, text), Vec::new());
    for line in 1.. {
        bytes.clear();
        reader.get_mut().start_part("line", MAX_JSON_LINE_BYTES);
        if reader.read_until(b'\n', &mut bytes).map_err(|error| Fault::at(line, error))? == 0 {
            break;
        }
        let object = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        if object.is_empty() || object.starts_with(b"```") {
            continue;
        }
        match serde_json::from_slice(object) {
            Ok(object) => on_object(line, object).map_err(|fault| fault.or_at(line))?,
            Err(error) if error.is_eof() && reader.fill_buf().is_ok_and(<[u8]>::is_empty) => return Ok(true),
            Err(error) => return Err(Fault::at(line, cause(&error))),
        }
    }
    Ok(false)
}

/// Without the line, which the fault gives.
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
