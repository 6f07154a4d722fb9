//! The version of the store's format, and the store's place in the state directory.

/// Rises whenever an older version could not read what this one writes.
pub const FORMAT: u32 = 1;
/// In the state directory.
pub const FOLDER: &str = "store";
