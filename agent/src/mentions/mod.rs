//! Finds what a command depends on besides its declared inputs, so that `--resume` notices when that changes: the
//! scripts and files that it names, the scripts that those name, its container, and variables that they mention.

mod cache;
mod command;
mod data;
mod lookups;
mod loose_words;
mod scan;
mod search;
mod variables;
mod words;

pub use cache::Cache;
pub use command::Command;
pub use data::Data;
pub use scan::{Named, NamedFiles, Scan};
pub use search::Declared;
pub use variables::may_be_credential;
