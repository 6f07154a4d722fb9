//! The program that starts a job's script on its node. It does what `slurmstepd` would do before a script.

mod order;
mod reset;
mod start;
mod streams;

pub use order::{Notice, Order, RUNNER};
pub use reset::{Folder, Reset, link_tree, names_in, remove};
pub use start::main;
pub use streams::Streams;
