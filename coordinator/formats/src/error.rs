//! Why a file cannot be read.

use std::fmt::Display;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}{}: {cause}", line.map(|line| format!(", line {line}")).unwrap_or_default())]
pub struct ReadError {
    pub file: String,
    pub line: Option<u64>,
    pub cause: String,
}

/// A [`ReadError`] that does not yet name its file.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{cause}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct Fault {
    line: Option<u64>,
    cause: String,
}

impl Fault {
    pub fn new(cause: impl Display) -> Self {
        Self { line: None, cause: cause.to_string() }
    }

    pub fn at(line: u64, cause: impl Display) -> Self {
        Self::new(cause).or_at(line)
    }

    /// Gives it a line if it has none.
    pub fn or_at(self, line: u64) -> Self {
        Self { line: self.line.or(Some(line)), ..self }
    }

    pub fn in_file(self, file: &str) -> ReadError {
        ReadError { file: file.into(), line: self.line, cause: self.cause }
    }
}

/// The start of a text from a file, safe to show on a terminal.
pub fn excerpt(text: &str) -> String {
    const SHOWN: usize = 60;
    let start: String = text.chars().take(SHOWN).map(|c| if c.is_control() { ' ' } else { c }).collect();
    format!("`{start}{}`", if text.chars().nth(SHOWN).is_some() { "…" } else { "" })
}
