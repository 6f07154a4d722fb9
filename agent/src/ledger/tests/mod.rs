//! The ledger against models of the kernel.

mod loans;
mod model;
mod pauses;
