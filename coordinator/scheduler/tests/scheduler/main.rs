//! Drives the scheduler through its public interface, with made-up nodes and simulated time.

#![allow(clippy::unwrap_used)]

mod checker;
mod cold_start;
mod disk;
mod endings;
mod flow;
mod generate;
mod memory;
mod nodes;
mod properties;
mod rig;
mod scale;
mod simulation;
mod stages;
