//! The tuner, as its caller sees it.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod asking;
mod fronts;
mod landscapes;
mod quality;
