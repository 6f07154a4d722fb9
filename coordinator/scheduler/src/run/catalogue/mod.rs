//! What a run without a `workdir` keeps in memory about its files. The files themselves are in its tasks' records, and
//! `run/files/` has all that is done with them.

mod state;
mod tree;
mod wildcards;

pub use self::state::Standing;
pub(super) use self::state::{Catalogue, Cause, Recovery, Step};
pub(super) use self::tree::{Hit, Origin, Query};
