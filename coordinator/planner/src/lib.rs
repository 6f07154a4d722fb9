//! Searches for short schedules. Everything is plain numbers: tasks have lengths and amounts, and run on sites, which
//! stand for nodes. The crate is pure and seeded, so the same problem always gives the same schedule. Times are
//! milliseconds from now.

mod bound;
mod pass;
mod problem;
mod profile;
mod search;
mod spread;
#[cfg(test)]
mod tests;

pub use bound::lower_bound;
pub use pass::{by_rank, follow};
pub use problem::{Amount, Problem, Schedule, Site, Slot, Task};
pub use search::{STEPS_PER_MS, search};
pub use spread::possible_ends;
