//! The files that users send for runs without a `workdir`. They lie in `uploads/OWNER/DIGEST` in the state directory.
//!
//! Each owner has a folder of their own, and nothing is shared between two. What a run may still need is pinned, and
//! the rest is a cache. Everything here blocks, so it belongs on a worker thread.

mod checking;
mod disk;
mod error;
mod index;
mod pins;
mod receiving;
mod room;
mod serving;
mod state;
mod upkeep;

pub use error::UploadError;
pub use receiving::Piece;
pub use serving::Reader;
pub use state::Uploads;
