//! What the launcher asks of the installer, and the installer's reply.

use std::fmt::Display;

use highwater_common::text::OsText;
use highwater_common::workflow::Environment;
use serde::{Deserialize, Serialize};

use super::place::Place;

/// The installer runs in the task's working directory, with the variables that the task would have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub action: Action,
    pub environment: Environment,
    /// This is `None` for an environment that has only modules.
    pub place: Option<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Builds the environment unless it is ready. `digest` is that of the definition which the place was named after.
    Build {
        digest: [u8; 32],
    },
    Activate,
}

/// Pairs of name and value.
pub type Variables = Vec<(OsText, OsText)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The environment was built by this program.
    Built { tool: String },
    /// Nothing was built, because another process did so first, or the definition has changed.
    LookAgain,
    /// All the variables of a shell in which the environment is active.
    Activated(Variables),
}

/// Why a task cannot have its environment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unavailable {
    /// A phrase such as `its environment file env.yaml is missing`.
    pub cause: String,
    /// The end of what the tools wrote.
    pub output: String,
}

impl Unavailable {
    pub fn because(cause: impl Display) -> Self {
        Self { cause: cause.to_string(), output: String::new() }
    }
}
