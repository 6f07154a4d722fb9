//! Connections that carry data to and from a node.
//!
//! A node runs a [`Server`]. Others reach it with a [`Dialer`], directly or through the coordinator, and get a
//! [`Channel`]. On that they show a grant, and the node's [`Service`] then does what the grant allows.
//!
//! All calls block, and each connection has a thread, so that transfers can use `sendfile`, `splice` and a user's
//! rights.

mod admission;
mod certificate;
mod channel;
pub mod datasets;
mod dialer;
mod encrypted;
mod file_ranges;
mod grant_keys;
mod greeting;
mod server;
mod socket;
#[cfg(test)]
mod tests;
mod tunnel;
mod uplink;

pub use channel::Channel;
pub use dialer::Dialer;
pub use file_ranges::is_file_error;
pub use server::{Advertised, Server, Service};
pub use socket::Breaker;
pub use tunnel::{Relay, blocking_end, join_streams};
pub use uplink::{Download, Uplink};
