//! The predictor, through its public interface, on generated histories.

mod backtest;
mod cpus;
mod duration;
mod explanation;
mod features;
mod memory;
mod properties;
mod relatives;
mod revisions;
mod samples;
mod support;
