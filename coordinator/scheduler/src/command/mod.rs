//! The sorts of command (plain, `pipe` and `spark`): what each needs, how it is started, and what its result means.
//!
//! The rest of the scheduler calls the functions that are exported here, and does not tell the sorts apart.

mod advice;
mod argv;
mod giving_way;
mod habits;
mod heaps;
mod observation;
mod pipe;
mod result;
mod size;
mod spark;
mod verdict;

pub use self::advice::Advisor;
pub use self::argv::argv;
pub use self::result::EndedAttempt;
pub use self::size::{least_memory, need};
pub use self::spark::heaps as spark_heaps;
pub use self::verdict::{Ceiling, Verdict, unless_inputs_changed};
