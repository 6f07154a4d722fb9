//! The version of the store's format, and the store's place in the state directory.

/// The format version. Raise it whenever an older Highwater could not read what this one writes.
pub const FORMAT: u32 = 2;
/// The store's folder, in the state directory.
pub const FOLDER: &str = "store";
