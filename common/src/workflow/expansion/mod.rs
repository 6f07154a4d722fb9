//! Expands groups into their members.

mod in_advance;
mod items;
mod matches;
mod members;
mod pieces;
mod template;
mod wiring;

pub use in_advance::Listings;
pub use members::ExpansionInput;
