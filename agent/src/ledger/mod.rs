//! Who may use how much of a node's memory. Pure: the kernel is behind the [`Caps`] trait.
//!
//! Each attempt is guaranteed its commitment. Memory that is committed to nobody is lent to the caps of learned
//! attempts, and is recalled when it is needed. A cap is always lowered before its memory goes to another attempt.
//! The caps therefore never add up to more than the node has, nor a group's caps to more than the group has.

mod admission;
mod entry;
mod lending;
mod margins;
#[cfg(test)]
mod tests;

pub use self::entry::{Entry, GroupId, Holder, Pressure, StepId};
pub use self::lending::{Caps, Ledger};
pub use self::margins::nearly_fills;
