//! [`TaskView`], which answers questions about one task in the light of its groups and its workflow.

mod extras;
mod groups;
mod shell_arrays;
mod task_view;
mod undeclared_inputs;

pub use task_view::TaskView;
