//! Tokens. The store keeps only their hashes.

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::store::{Store, Write};
use crate::{StartError, private_file};

pub const ADMIN_TOKEN_FILE: &str = "admin.token";
const AGENT_TOKEN_FILE: &str = "agent.token";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// May use every route but the agents'.
    Admin,
    /// May use only the agents' routes.
    Agent,
}

/// Whose a token is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub role: Role,
}

/// By hash. Timing a look-up tells an attacker about hashes only, which do not lead back to tokens.
pub struct Tokens(HashMap<String, Identity>);

pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

impl Tokens {
    /// Makes the two first tokens if the store is new, or if `replace_missing` and their files have gone.
    pub fn load(store: &Store, state_dir: &Path, replace_missing: bool) -> Result<Self, StartError> {
        let mut tokens: HashMap<String, Identity> = store.tokens()?.into_iter().collect();
        let mut writes = Vec::new();
        for (name, role, file) in
            [("admin", Role::Admin, ADMIN_TOKEN_FILE), ("agent", Role::Agent, AGENT_TOKEN_FILE)]
        {
            let (identity, path) = (Identity { name: name.into(), role }, state_dir.join(file));
            if tokens.values().any(|known| *known == identity) && (!replace_missing || path.exists()) {
                continue;
            }
            // Each version 4 id has 122 bits from the kernel's random source.
            let token = format!("hw_{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
            private_file::write(&path, format!("{token}\n").as_bytes())
                .map_err(|source| StartError::File { path, source })?;
            let hash = digest(token.as_bytes());
            writes.push(Write::Token { hash: hash.clone(), identity: identity.clone() });
            tokens.insert(hash, identity);
        }
        if !writes.is_empty() {
            store.commit(&writes)?;
        }
        Ok(Self(tokens))
    }

    pub fn identify(&self, token: &str) -> Option<&Identity> {
        self.0.get(&digest(token.as_bytes()))
    }
}
