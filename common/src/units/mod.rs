//! Quantities as types, and the one way in which each is read and written.

mod bytes;
mod cpus;
pub mod duration;
mod time;

pub use bytes::Bytes;
pub use cpus::Cpus;
pub use time::Time;

/// Text that is not the quantity that was wanted. The message quotes the text and gives a spelling that works.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct UnitError(String);
