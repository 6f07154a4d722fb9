//! Tokens, and what each may do.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::NodeName;
use crate::units::Time;

/// `submit` may do all that `read` may, and `admin` all that `submit` may. This list may grow.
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
    /// The owner of the token's runs and default kinds.
    pub owner: String,
    /// The user that the tasks of the token's runs run as. With null, each node chooses.
    pub run_as: Option<String>,
    /// The node that an agent's token is for. Null stands for any node without a token of its own.
    pub node: Option<NodeName>,
    pub created_at: Time,
    pub revoked_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub name: String,
    pub role: Role,
    /// The default is the token's name.
    pub owner: Option<String>,
    pub run_as: Option<String>,
    /// The node that a token with the role `agent` is for. The default is the token's name.
    pub node: Option<NodeName>,
    /// Makes a token with the role `agent` valid for any node without a token of its own.
    #[serde(default)]
    pub any_node: bool,
    /// Revokes the existing token of this name, if there is such a token.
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
    /// Sorted by name. Revoked tokens are included.
    pub tokens: Vec<Token>,
}

/// Signs one browser in, as the token that asked for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Ticket {
    /// A path to open on the coordinator's address.
    pub path: String,
    pub expires_at: Time,
}
