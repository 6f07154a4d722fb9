//! Renders the web pages and the report of a run, as HTML with inline SVG. The crate is pure: the caller gathers the
//! data.
//!
//! Every value goes through maud, which escapes it. The pages have no inline script or style, so their content
//! security policy can forbid both.

mod assets;
mod chart;
pub mod cluster;
pub mod kinds;
mod layout;
pub mod links;
pub mod run;
pub mod runs;
pub mod submit;
pub mod task;
mod widgets;

pub use assets::{ICON, SCRIPT, STYLE};
pub use layout::{Viewer, error_page, sign_in};
