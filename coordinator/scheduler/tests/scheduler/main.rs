//! Drives the scheduler through its public interface, with made-up nodes and simulated time.

#![allow(clippy::unwrap_used)]

mod agent;
mod bookings;
mod borrowing;
mod checker;
mod cold_start;
mod cpus;
mod demand;
mod disk;
mod endings;
mod explain;
mod fetches;
mod flow;
mod folders;
mod forecasts;
mod generate;
mod groups;
mod health;
mod homes;
mod jobs;
mod leaving;
mod locality;
mod losses;
mod many_runs;
mod memory;
mod nodes;
mod noise;
mod pauses;
mod plans;
mod properties;
mod rig;
mod scale;
mod sharing;
mod simulation;
mod spark;
mod stages;
mod travel;
