//! Expands groups into their members.

mod in_advance;
mod items;
mod members;
mod template;

pub use in_advance::Listings;
pub use members::ExpansionInput;
