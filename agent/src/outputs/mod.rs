//! Keeps two promises about a task's declared outputs: a run that succeeds leaves what a fresh run would have
//! made, and nothing is destroyed that cannot be made again. `docs/outputs.md` has the rules.
//!
//! Everything here is done with the rights of the task's user, on a thread that may wait for a file system.

mod aside;
mod attempt;
mod claims;
mod clean;
mod contents;
mod copies;
mod dropped;
mod early_reads;
mod hiding;
mod inputs;
mod leftovers;
mod links;
mod logs;
mod output;
mod record;
mod stored_path;
mod temporary;
mod upkeep;

pub use aside::set_aside_file;
pub use attempt::{Ending, Outputs, Request};
pub use clean::{SetAside, recover_abandoned, remove_set_aside, set_aside_in};
pub use copies::{UNFINISHED, is_declared, make_way, note_copy, unfinished_places};
pub use dropped::belongs_to;
pub use hiding::VisibilityLock;
pub use inputs::Inputs;
pub use leftovers::{LeftoverSearch, has_made};
pub use links::note_links_in;
pub use logs::claim_log;
pub use record::{Lock, Records, own_folder};
pub use temporary::remove_temporary;
pub use upkeep::{RecordSearch, adopt, is_pending, note_reads, recover, restamp};
