//! Tokens, and what each may do.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::NodeName;
use crate::units::Time;

/// Each of the first three may do all that the one before it may. This list may grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Sees runs, logs, nodes and history, and asks for plans.
    Read,
    /// Starts runs, and changes its owner's runs and kinds.
    Submit,
    /// Changes anyone's runs, shared kinds, nodes and tokens, and takes backups.
    Admin,
    /// Runs a node's tasks, and nothing else.
    Agent,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Read, Self::Submit, Self::Admin, Self::Agent];

    pub fn includes(self, other: Self) -> bool {
        self == other
            || matches!((self, other), (Self::Admin, Self::Submit) | (Self::Admin | Self::Submit, Self::Read))
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|role| role.to_string().eq_ignore_ascii_case(text));
        found.ok_or("choose read, submit, admin or agent")
    }
}

/// All that is kept of a token, besides its hash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    pub role: Role,
    /// Whose its runs and default kinds are.
    pub owner: String,
    /// The user that its runs' tasks run as. Null leaves that to each node.
    pub run_as: Option<String>,
    /// The one node that an agent's token is for. Null is any node without a token of its own.
    pub node: Option<NodeName>,
    pub created_at: Time,
    pub revoked_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub name: String,
    pub role: Role,
    /// The default is its name.
    pub owner: Option<String>,
    pub run_as: Option<String>,
    /// For the role `agent`. The default is its name.
    pub node: Option<NodeName>,
    /// For the role `agent`: it is for any node without a token of its own.
    #[serde(default)]
    pub any_node: bool,
    /// Revokes the token that has this name, where there is one.
    #[serde(default)]
    pub replace: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct NewToken {
    #[serde(flatten)]
    pub details: Token,
    /// The token itself, which is never shown again.
    pub token: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TokenList {
    /// By name, with the revoked ones.
    pub tokens: Vec<Token>,
}

/// Signs one browser in, as the token that asked for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Ticket {
    /// Open it on the coordinator's address.
    pub path: String,
    pub expires_at: Time,
}
