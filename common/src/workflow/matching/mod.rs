//! Decides which paths could name the same file, when some of them contain wildcards.

mod folders;
mod index;
mod pattern;
mod pieces;

pub(crate) use folders::LikelyFolders;
pub use index::{Matches, PathIndex};
pub use pattern::PathPattern;
pub(crate) use pattern::{WILDCARD, mark_wildcards};
