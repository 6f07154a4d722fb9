//! How a task is described to the project's list of successes: its recipe, its result's id, and what it was made from.
//!
//! A survey and a live run must describe a task in exactly the same way, so both use these functions.

mod description;
mod recipe;
mod results;

pub use self::description::{command_line, examinee, is_made_in_one_piece, provenance};
pub use self::results::{own_parents, result_of_attempt, upstream};
