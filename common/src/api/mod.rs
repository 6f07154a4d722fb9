//! The JSON of the REST API, which `--json` prints too.

mod allocations;
mod bookings;
mod cpus;
mod ending;
mod explanation;
mod files;
mod history;
mod jobs;
mod lineage;
mod nodes;
mod pauses;
mod plans;
mod previews;
mod problem;
mod runs;
mod shapes;
mod submissions;
mod tokens;

pub use allocations::*;
pub use bookings::*;
pub use cpus::*;
pub use ending::*;
pub use explanation::*;
pub use files::*;
pub use history::*;
pub use jobs::*;
pub use lineage::*;
pub use nodes::*;
pub use pauses::*;
pub use plans::*;
pub use previews::*;
pub use problem::*;
pub use runs::*;
pub use shapes::*;
pub use submissions::*;
pub use tokens::*;
