//! Datasets are files that are kept in the nodes' memory, cut into blocks. These are the parts that the command line,
//! the coordinator and the agents share.

mod blocks;
mod layout;

pub use blocks::*;
pub use layout::*;
