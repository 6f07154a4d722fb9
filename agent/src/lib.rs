//! Starts, measures and caps the attempts on one node.
//!
//! The crate runs as two processes. The agent ([`Agent`]) talks to the coordinator and holds almost no state. The
//! launcher ([`launcher_main`]) owns everything that is tied to a live attempt, and outlives a crash of the agent.

pub mod attach;
mod blocking;
mod capacity;
mod cgroup;
mod config;
mod connection;
mod content;
mod datasets;
mod environments;
mod fetching;
mod files;
#[cfg(test)]
mod fixtures;
pub mod gpus;
mod health;
mod jvm;
mod launcher;
pub mod ledger;
mod limits;
mod lineage;
mod link;
mod listing;
mod logs;
mod mentions;
mod objects;
mod open_files;
mod outputs;
mod peak;
mod peering;
mod probing;
mod proc;
pub mod project;
pub mod protocol;
pub mod reconcile;
mod remote_inputs;
mod removal;
mod run_folders;
mod service;
mod serving;
mod state_dir;
pub mod successes;
mod survey;
mod task_user;
mod wrapper;

pub use capacity::{CapacityError, machine_capacity};
pub use config::{Config, EnforcementChoice, Job, UnknownEnforcement, UnusableRunAs};
pub use connection::ConnectionError;
pub use environments::{
    BuiltEnvironment, EnvironmentState, INSTALLER, environments_in, installer_main, remove_environment,
};
pub use files::look;
pub use jvm::{MARK_VARIABLE, OPTIONS_VARIABLE};
pub use launcher::launcher_main;
pub use limits::{lift_own_limits, own_limits};
pub use lineage::trace;
pub use link::{HttpLink, Link, LinkError};
pub use listing::glob::matcher as glob_matcher;
pub use listing::list;
pub use logs::read_left_behind as read_log;
pub use objects::{input_sizes, list_for};
pub use open_files::{allow_many_files, with_inherited_file_limit};
pub use outputs::{SetAside, remove_set_aside, set_aside_in};
pub use peering::{PeerAddress, PeerListen, Peering, PeeringError};
pub use run_folders::answer as answer_folder_request;
pub use service::{Agent, AgentError, own_surroundings};
pub use state_dir::StateDirError;
pub use task_user::TaskUserError;
pub use wrapper::{WRAPPER, wrapper_main};
