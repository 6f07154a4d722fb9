//! Who may use how much of a node's memory. Pure: the kernel is behind the [`Caps`] trait.
//!
//! Each attempt is guaranteed its commitment. Memory that is committed to nobody is lent to the caps of learned
//! attempts, and is recalled when it is needed. A cap is always lowered before its memory goes to another attempt.
//! The caps therefore never add up to more than the node has, nor a group's caps to more than the group has.
//!
//! A learned attempt that comes near a cap which cannot be raised is paused. [`Ledger::settle`] decides which
//! attempts are paused, which go on, and which gives way. Times are durations from an origin that the caller chooses.

mod admission;
mod datasets;
mod entry;
mod finisher;
mod giving_way;
mod lending;
mod margins;
mod pausing;
mod progress;
#[cfg(test)]
mod tests;

pub use self::entry::{Entry, GroupId, Holder, Limits, Pressure, StepId};
pub use self::lending::{Caps, Ledger};
pub use self::margins::nearly_fills;
pub use self::progress::{Decision, Pauses, WhyGiveWay};
