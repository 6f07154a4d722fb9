//! The workflow file: what it means, how it is read, and how its groups are expanded.

mod dependencies;
mod expansion;
mod limits;
mod listing;
mod matching;
mod model;
mod names;
mod natural_order;
mod parse;
mod paths;
mod placeholders;
pub mod remote;
mod shell_variables;
mod view;

pub use dependencies::{Coverage, Footprint};
pub use expansion::{ExpansionInput, Listings};
pub use limits::*;
pub use listing::{Listing, Source, column_name};
pub use matching::{Matches, PathIndex, PathPattern};
pub use model::*;
pub use names::{NameError, check_name};
pub(crate) use names::{check_label, into_label};
pub use parse::*;
pub(crate) use paths::check_path;
pub use paths::{normalize, resolve};
pub use placeholders::{as_written, escape_glob, fill_all, fill_arguments, fill_one};
pub use view::TaskView;
