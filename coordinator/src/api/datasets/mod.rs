//! The routes under `/api/v1/datasets`. A caller's names lead only to that caller's own datasets.

pub mod catalogue;
pub mod content;
pub mod sessions;
mod waiting;
