//! Loads the tokens at a start, and creates the admin's and the agents' tokens for a new store.

use std::path::Path;

use highwater_common::api::TokenRequest;
use highwater_common::units::Time;

use crate::auth::{self, Changed, Role, Tokens};
use crate::private_file;
use crate::start_error::StartError;
use crate::store::Store;

pub const ADMIN_TOKEN_FILE: &str = "admin.token";
pub const AGENT_TOKEN_FILE: &str = "agent.token";

/// With `new_admin`, the token named `admin` is replaced even if the store has one.
pub fn load(store: &Store, state_dir: &Path, new_admin: bool, now: Time) -> Result<Tokens, StartError> {
    let stored = store.tokens()?;
    let mut wanted = Vec::new();
    if stored.is_empty() || new_admin {
        wanted.push((Role::Admin, ADMIN_TOKEN_FILE));
    }
    if stored.is_empty() {
        wanted.push((Role::Agent, AGENT_TOKEN_FILE));
    }
    let mut tokens = Tokens::default();
    tokens.apply(stored);

    let mut changed = Changed::new();
    for (role, file) in wanted {
        let (name, any_node) = (role.to_string(), role == Role::Agent);
        let request =
            TokenRequest { name, role, owner: None, run_as: None, node: None, any_node, replace: true };
        let (secret, made) = tokens.create(request, now)?;
        let path = state_dir.join(file);
        private_file::write(&path, format!("{secret}\n").as_bytes())
            .map_err(|source| StartError::File { path, source })?;
        changed.extend(made);
    }
    if !changed.is_empty() {
        store.commit(&auth::writes(&changed))?;
    }
    tokens.apply(changed);
    Ok(tokens)
}
