//! Decides which paths could name the same file, when some of them contain wildcards.

mod index;
mod pattern;
mod pieces;

pub use index::{Matches, PathIndex};
pub use pattern::PathPattern;
pub(crate) use pattern::{WILDCARD, mark_wildcards};
