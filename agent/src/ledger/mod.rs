//! Who may use how much of a node's memory. Pure: the kernel is behind the [`Caps`] trait.
//!
//! Each attempt is sure of its commitment. What nobody is sure of is lent to the caps of learned attempts,
//! and recalled when it is needed. A cap is always lowered before its memory goes to another, so at no
//! moment do the caps add up to more than the node, or a group's to more than the group.

mod admission;
mod entry;
mod lending;
mod margins;
#[cfg(test)]
mod tests;

pub use self::entry::{Entry, GroupId, Holder, Pressure, StepId};
pub use self::lending::{Caps, Ledger};
pub use self::margins::nearly_fills;
