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

    /// Sets the line, unless the fault already has one.
    pub fn or_at(self, line: u64) -> Self {
        Self { line: self.line.or(Some(line)), ..self }
    }

    pub fn in_file(self, file: &str) -> ReadError {
        ReadError { file: file.into(), line: self.line, cause: self.cause }
    }
}
