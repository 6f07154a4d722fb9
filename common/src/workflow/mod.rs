//! The workflow file: what it means, and how it is read.

mod cluster;
mod document;
mod error;
mod files;
mod graph;
mod limits;
mod listing;
mod model;
mod names;
mod params;
mod read;
mod settings;
mod single;
mod values;
mod yaml;

pub use cluster::read_cluster;
pub use error::WorkflowError;
pub use files::resolve;
pub use limits::*;
pub use listing::{Listing, Source, column_name};
pub use model::*;
pub use names::{NameError, check_name};
pub use read::{parse_priority, read};
pub use single::single_command;
