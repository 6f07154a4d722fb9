//! Works out which tasks, and which runs, depend on each other through files.

mod coverage;
mod cycle;
mod declared;
mod footprint;
mod inferred;
mod outputs;
mod possible_outputs;
mod shared_axes;

pub use coverage::Coverage;
pub(crate) use cycle::find_cycle;
pub(crate) use declared::outputs_within;
pub use footprint::Footprint;
pub(crate) use inferred::add_inferred_parents;
pub(crate) use outputs::{Output, Outputs};
pub(crate) use shared_axes::shared_axes;
