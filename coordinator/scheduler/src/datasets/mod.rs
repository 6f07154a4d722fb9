//! The catalogue of datasets: their names, which nodes should have which blocks, and which do.
//!
//! Events only note which datasets have changed. `review.rs` then works out what follows: copies to make or give up,
//! the memory of each node, and the nodes that have new orders.

mod catalogue;
mod copies;
mod dataset;
mod nodes;
mod placing;
mod review;
mod sessions;

pub use self::catalogue::{Datasets, Input};
pub use self::placing::PutRefusal;
pub use self::review::LiveRuns;
pub use self::sessions::PutProgress;
