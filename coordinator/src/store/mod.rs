//! Everything that the coordinator keeps on disk. The store holds current records under a format version, not a log
//! to replay.

mod backup;
mod caller_files;
mod cancel_files;
mod commit;
mod earlier_runs;
mod error;
mod fetches;
mod files;
mod format;
mod handle;
mod history;
mod inspection;
mod jobs;
mod keys;
mod kv;
mod notices;
mod opening;
mod recovery;
mod restore;
mod retention;
mod runs;
mod space;
#[cfg(test)]
mod tests;
mod uncommitted;
mod uploads;
mod variable_files;
mod witness;
mod write;

pub use backup::{BackupError, Contents, verify_backup};
pub use caller_files::may_be_retried;
pub use error::StoreError;
pub use handle::Store;
pub use inspection::{INSPECT_COMMAND, inspect};
pub use opening::{Loss, accept_loss, is_open_elsewhere};
pub use restore::{exists, restore};
pub use runs::RunLookup;
pub use write::{Request, Write};
