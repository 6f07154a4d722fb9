//! The stage policies: a run is cut into stages, and each starts when the one before it has ended.

mod max_tree;
mod pack;
mod sequence;
mod stage;

pub use self::pack::{Item, Site};
pub use self::sequence::Stages;
