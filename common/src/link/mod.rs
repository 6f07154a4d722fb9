//! What agents and the coordinator say to each other.
//!
//! An agent posts a [`Report`], and the answer is its [`Orders`]: all that it should be running. The
//! coordinator holds the answer back until it has news, a newer report arrives or a heartbeat is due.
//! Either message may be lost, repeated or overtaken by a later one.

mod datasets;
mod fetch;
mod files;
mod folders;
mod inquiry;
mod launch;
mod limits;
mod lineage;
mod objects;
mod orders;
mod outputs;
mod peers;
mod probe;
mod provenance;
mod relay;
mod report;
mod result;
mod surroundings;

use std::time::Duration;

pub use datasets::*;
pub use fetch::*;
pub use files::*;
pub use folders::*;
pub use inquiry::*;
pub use launch::*;
pub use limits::*;
pub use lineage::*;
pub use objects::*;
pub use orders::*;
pub use outputs::*;
pub use peers::*;
pub use probe::*;
pub use provenance::*;
pub use relay::*;
pub use report::*;
pub use result::*;
pub use surroundings::*;

pub use crate::sizing::LEARNED_FLOOR;
pub use crate::workflow::{Feed, Sample, Sandbox, SparkWatch, Wrap, part_file};

/// The start of every [`exchange_route`].
pub const EXCHANGE_ROUTE: &str = "/api/v1/agent/exchange";
/// POST a [`LogChunk`]'s bytes, with its [`LogPosition`] as the query.
pub const LOG_ROUTE: &str = "/api/v1/agent/logs";
/// This rises when orders gain something that a node must not ignore. A node with a lower revision gets no new task.
pub const REVISION: u32 = 3;
/// The longest that the coordinator holds back an answer.
pub const LONGEST_POLL: Duration = Duration::from_secs(10);

/// The route to which an agent of this revision posts a [`Report`], and which answers with [`Orders`]. A coordinator
/// has no route for a later revision than its own, so it never acts on a report that it only partly understands.
pub fn exchange_route(revision: u32) -> String {
    if revision == 0 { EXCHANGE_ROUTE.into() } else { format!("{EXCHANGE_ROUTE}/{revision}") }
}
