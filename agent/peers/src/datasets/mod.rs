//! Moves the blocks of datasets to and from the nodes that hold them, with a thread for each node.

mod block_file;
mod client;
mod protocol;
mod reading;
mod writing;

pub use block_file::BlockFile;
pub use client::{BlockClient, BlockError};
pub use protocol::{BlockRequest, Checksum};
