//! The static files of the site, which are built into the program.

pub const STYLE: &str = include_str!("../assets/style.css");
pub const SCRIPT: &str = include_str!("../assets/live.js");
pub const ICON: &str = include_str!("../assets/icon.svg");
