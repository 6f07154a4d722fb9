//! The types of a workflow that has been read and checked. They are also its form in the store.

mod checkpoint;
mod compact_map;
mod condition;
mod container;
mod environment;
mod extras;
mod input;
mod memory;
mod on_end;
mod patterns;
mod policy;
mod settings;
mod spark;
mod substitution;
mod task;
mod wires;
mod workflow;
mod wrap;

pub use checkpoint::*;
pub use condition::*;
pub use container::*;
pub use environment::*;
pub use extras::*;
pub use input::*;
pub use memory::*;
pub use on_end::*;
pub use patterns::*;
pub use policy::*;
pub use settings::*;
pub use spark::*;
pub(crate) use substitution::{TEXT_OVERHEAD, parse_feature};
pub use task::*;
pub use wires::*;
pub use workflow::*;
pub use wrap::*;
