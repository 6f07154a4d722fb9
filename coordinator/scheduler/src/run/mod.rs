//! Runs: each one's graph, groups and task states. Nothing here knows which nodes there are, or what is free on them.

mod affinity;
mod deciding;
mod gathering;
mod graph;
mod groups;
mod job_waits;
mod jobs;
mod least;
mod live;
mod loading;
mod notices;
mod on_end;
mod overlap;
mod retry;
mod sampling;
mod slots;
mod source;
mod state;
mod survey_state;
mod surveyed;
mod task;
mod temporary;
mod temporary_files;
mod transitions;

pub use self::affinity::AffinityId;
pub use self::graph::Graph;
pub use self::jobs::JobError;
pub use self::least::{LeastMemory, can_run};
pub use self::live::Runs;
pub use self::overlap::Blocker;
pub use self::retry::Hosts;
pub use self::slots::limit_on;
pub use self::source::RunSource;
pub use self::state::Run;
pub use self::task::Phase;
