//! [`TaskView`], which answers questions about one task in the light of its groups and its workflow.

mod extras;
mod groups;
mod remote;
mod shell_arrays;
mod task_view;
mod undeclared_inputs;
mod values;
mod wires;

pub use task_view::TaskView;
