//! The [`Scheduler`]: one handler for each event. A handler tells the parts what has happened, and the parts decide.

mod attempt_end;
mod attempt_start;
mod dataset_events;
mod dispatch;
mod fetch_events;
mod file_events;
mod job_events;
mod node_events;
mod on_end;
mod run_events;
mod state;
mod survey_events;

pub use self::run_events::PreparedRun;
pub use self::state::{Config, Scheduler};
pub use self::survey_events::DueSurvey;
