//! Ordered keys and JSON values on sled, with commits that really reach the disk.

mod database;
mod originals;
mod parts;
mod snapshot;
mod tally;
mod writing;

pub use self::database::{Entry, Kv};
pub use self::writing::Batch;
