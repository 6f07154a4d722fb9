//! Estimates of memory and duration, from observations.
