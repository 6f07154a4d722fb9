//! A failure of the wrapper itself, as opposed to one of its command.

use std::fmt::Display;
use std::io;

/// The exit status for a failure of the wrapper. Shells use 126 and 127 for a command that cannot start.
pub const OWN_FAILURE: u8 = 125;

/// The message is printed to the attempt's log.
#[derive(Debug)]
pub struct Failure {
    pub message: String,
    pub status: u8,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), status: OWN_FAILURE }
    }
}

/// Words a failure as `cannot read big.txt: Permission denied`.
pub fn cannot(verb: &str, subject: impl Display) -> impl FnOnce(io::Error) -> Failure {
    move |error| Failure::new(format!("cannot {verb} {subject}: {error}"))
}
