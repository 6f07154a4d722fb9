//! The scheduling policies that a run can have.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    #[default]
    Flow,
    CIdm,
    Idm,
    FullParallel,
}

impl Policy {
    pub const ALL: [Self; 4] = [Self::Flow, Self::CIdm, Self::Idm, Self::FullParallel];

    pub fn name(self) -> &'static str {
        match self {
            Self::Flow => "flow",
            Self::CIdm => "c-idm",
            Self::Idm => "idm",
            Self::FullParallel => "full-parallel",
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a policy. Choose flow, c-idm, idm or full-parallel")]
pub struct UnknownPolicy(String);

impl FromStr for Policy {
    type Err = UnknownPolicy;

    fn from_str(text: &str) -> Result<Self, UnknownPolicy> {
        let spelt = text.trim().to_lowercase().replace('_', "-");
        Self::ALL.into_iter().find(|policy| policy.name() == spelt).ok_or_else(|| UnknownPolicy(text.into()))
    }
}
