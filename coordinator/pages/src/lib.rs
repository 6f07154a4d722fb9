//! Facts in; the web pages and the report out, as HTML with SVG in it. Pure.
//!
//! Every value goes through maud, which escapes it. Pages have no inline script or style, so that they can forbid both.

mod chart;
pub mod cluster;
mod frame;
pub mod kinds;
pub mod links;
pub mod run;
pub mod runs;
pub mod submit;
pub mod task;
mod words;

pub use frame::{Viewer, error_page, sign_in};

pub const STYLE: &str = include_str!("../assets/style.css");
pub const SCRIPT: &str = include_str!("../assets/live.js");
pub const ICON: &str = include_str!("../assets/icon.svg");
