//! Drives the scheduler through its public interface, with made-up nodes and simulated time.

#![allow(clippy::unwrap_used)]

mod checker;
mod disk;
mod endings;
mod flow;
mod generate;
mod memory;
mod properties;
mod rig;
mod scale;
mod stages;
