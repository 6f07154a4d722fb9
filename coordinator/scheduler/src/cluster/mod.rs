//! The nodes: their membership and health, the attempts on them, and their timelines with bookings and holds.
//!
//! Other modules can read a [`Node`], but change it only through the methods of [`Cluster`]. Those note by
//! themselves which records to store, which nodes have new orders, and where room has come free.

mod attempts;
mod bandwidth;
mod bookings;
mod calendar;
mod caution;
mod datasets;
mod fetches;
mod health;
mod holds;
mod membership;
mod node;
mod overbooking;
mod pauses;
mod probes;
mod state;

pub use self::attempts::NewAttempt;
pub use self::calendar::{Conflict, Wanted};
pub use self::fetches::NewFetch;
pub use self::membership::{NameTaken, UnknownNode};
pub use self::node::{
    DatasetPlaces, Delivery, Eviction, FetchSerial, Node, NodeAttempt, NodeFetch, NodeIndex,
    time_needed_in_allocation,
};
pub use self::state::{Cluster, Supply};
