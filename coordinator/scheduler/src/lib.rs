//! Run state, policies and placement. The crate is pure: an event and the time go in, and records to store and
//! orders for nodes come out. The live coordinator and `plan` drive the same code.
//!
//! A driver calls the [`Scheduler`]'s `on_*` methods for what has happened, then [`Scheduler::dispatch`], and then
//! [`Scheduler::take_changes`]. A driver that talks to agents has [`Links`] do that.
//!
//! The modules are listed in layers. Each uses only modules of the layers before its own.

// Plain values.
mod amount;
mod constraint;
mod memory_forecast;
mod priority;
mod timers;

// What is stored, and what is free when.
mod outbox;
pub mod records;
mod timeline;

// The nodes, the datasets in their memory, and what is known about tasks' sizes.
mod cluster;
mod datasets;
pub mod fit;
mod kinds;

// Which tasks of a workflow need to run.
mod provenance;
pub mod survey;

// A run's tasks, which know nothing of nodes.
mod command;
mod run;

// Where runs meet nodes.
mod queue;

// Decisions and descriptions that are made from all of that.
mod demand;
mod orders;
mod placement;
mod replan;
mod view;

// The event handlers.
mod scheduler;

// What drives the scheduler.
pub mod dry_run;
mod link;

pub use cluster::{Conflict, NameTaken, Supply, UnknownNode, Wanted};
pub use datasets::{PutProgress, PutRefusal};
pub use demand::{NodeUse, Want};
pub use link::{Links, Reply};
pub use outbox::{Batch, Changes};
pub use records::Risk;
pub use replan::{Review, Reviewed};
pub use run::{Hosts, JobError, RunSource};
pub use scheduler::{Config, DueSurvey, PreparedRun, Scheduler};
pub use view::View;
