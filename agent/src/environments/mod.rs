//! The software that a task's `environment` asks for: conda environments and venvs, which are built in the project,
//! and modules. `docs/environments.md` has the rules.
//!
//! The user's tools are run by the [`installer`], a mode of the binary that the launcher starts as the task's user,
//! outside the task's cgroup.

mod conda;
mod definition;
mod installer;
mod modules;
mod place;
mod request;
mod shell;
mod upkeep;
mod venv;

pub use definition::{Definition, with_included_files};
pub use installer::{INSTALLER, installer_main};
pub use place::Place;
pub use request::{Action, Reply, Request, Unavailable, Variables};
pub use upkeep::{BuiltEnvironment, EnvironmentState, environments_in, remove_environment};
pub use venv::interpreter_installation;
