//! What a node is told: every attempt that it should be running, and the files that it should look at.

mod datasets;
mod fetch;
mod files;
mod jobs;
mod launch;
mod node_orders;
mod objects;

pub use self::datasets::add_datasets;
pub use self::files::note_recent_outputs;
pub use self::node_orders::orders_for;
