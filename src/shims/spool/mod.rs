//! The spool is the folder in which the shims keep a user's job ids, what each `sbatch` asked for, and how each job
//! ended. There is one for each coordinator.
//!
//! | In the spool | Holds |
//! |---|---|
//! | `last-id`, `lock` | The last job id, and the lock that every change is made under |
//! | `jobs/ID` | A batch, and then a line for each of its jobs that has ended |
//! | `unfinished/ID.RUN`, `recent/ID` | Empty files that list the batches which `squeue` shows |
//! | `unsent/ID`, `held/ID` | The jobs that the coordinator does not have yet, and a mark for `--hold` |
//! | `runs/RUN`, `keepers/RUN` | Each run that has not ended, and the lock that its keeper holds |
//! | `scripts/ID/` | The scripts that are too long to travel with their jobs |
//! | `sessions/` | A folder for each `highwater shims run` |

mod batch;
mod entries;
mod entry;
mod folder;
mod runs;
mod standing;
mod unsent;

pub use batch::{Batch, Gate, Part, Prerequisite};
pub use entry::Entry;
pub use folder::{Lock, Spool};
pub use runs::RunRecord;
pub use standing::{Standing, State};
pub use unsent::{Unsent, UnsentFile};
