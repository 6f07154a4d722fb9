//! The workflow file: what it means, and how it is read.

mod model;

pub use model::*;
