//! Creates, revokes and looks up API tokens. The store keeps only their hashes.

use std::collections::{HashMap, HashSet};

use highwater_common::api::TokenRequest;
pub use highwater_common::api::{Role, Token as Identity};
use highwater_common::ids::NodeName;
use highwater_common::units::Time;
use highwater_common::workflow::check_name;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::store::Write;

const MOST_TOKENS: usize = 100_000;

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("{0}")]
    Invalid(String),
    #[error("there is a token `{0}` already. Revoke it, or replace it")]
    Taken(String),
    #[error("there is no token `{0}` in force")]
    Unknown(String),
    #[error("`{0}` is the last admin token. Create another one first")]
    LastAdmin(String),
}

/// New and changed tokens, as pairs of the token's hash and its identity.
pub type Changed = Vec<(String, Identity)>;

#[derive(Default)]
pub struct Tokens {
    /// The keys are hashes, so the time that a look-up takes reveals nothing about a token.
    by_hash: HashMap<String, Identity>,
    /// The nodes that have a token of their own. A revoked token still counts, so that revoking it does not open
    /// its node to the shared agent token.
    nodes: HashSet<NodeName>,
}

pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn new_secret() -> String {
    // Each version 4 id has 122 bits from the kernel's random source.
    format!("hw_{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

pub fn writes(changed: &Changed) -> Vec<Write> {
    changed.iter().cloned().map(|(hash, identity)| Write::Token { hash, identity }).collect()
}

fn identity_for(request: TokenRequest, now: Time) -> Result<Identity, TokenError> {
    let TokenRequest { name, role, owner, run_as, node, any_node, replace: _ } = request;
    let names = [Some(&*name), owner.as_deref(), run_as.as_deref(), node.as_ref().map(NodeName::as_str)];
    for word in names.into_iter().flatten() {
        check_name(word).map_err(|error| TokenError::Invalid(error.to_string()))?;
    }
    let refuse = |cause: &str| Err(TokenError::Invalid(cause.into()));
    if role != Role::Agent && (node.is_some() || any_node) {
        return refuse("only an agent's token is for a node");
    } else if node.is_some() && any_node {
        return refuse("a token is for one node or for any, not both");
    } else if !role.includes(Role::Submit) && run_as.is_some() {
        return refuse("only a token that starts runs has a user to run as");
    }
    let node = (role == Role::Agent && !any_node).then(|| node.unwrap_or_else(|| name.as_str().into()));
    Ok(Identity {
        owner: owner.unwrap_or_else(|| name.clone()),
        name,
        role,
        run_as,
        node,
        created_at: now,
        revoked_at: None,
    })
}

impl Tokens {
    pub fn apply(&mut self, changed: Changed) {
        self.nodes.extend(changed.iter().filter_map(|(_, identity)| identity.node.clone()));
        self.by_hash.extend(changed);
    }

    pub fn with_hash(&self, hash: &str) -> Option<&Identity> {
        self.by_hash.get(hash)
    }

    pub fn may_speak_for(&self, agent: &Identity, node: &NodeName) -> bool {
        match &agent.node {
            Some(own) => own == node,
            None => !self.nodes.contains(node),
        }
    }

    pub fn list(&self) -> Vec<Identity> {
        let mut all: Vec<Identity> = self.by_hash.values().cloned().collect();
        all.sort_by(|a, b| (&a.name, a.created_at).cmp(&(&b.name, b.created_at)));
        all
    }

    fn in_force(&self) -> impl Iterator<Item = (&String, &Identity)> {
        self.by_hash.iter().filter(|(_, identity)| identity.revoked_at.is_none())
    }

    fn revoked(&self, name: &str, now: Time) -> Changed {
        let named = self.in_force().filter(|(_, identity)| identity.name == name);
        named
            .map(|(hash, identity)| (hash.clone(), Identity { revoked_at: Some(now), ..identity.clone() }))
            .collect()
    }

    /// Returns `changed`, unless it would leave no admin token in force.
    fn keeping_an_admin(&self, name: &str, changed: Changed) -> Result<Changed, TokenError> {
        let is_admin = |identity: &Identity| identity.role == Role::Admin && identity.revoked_at.is_none();
        let stays = self.in_force().any(|(_, identity)| identity.name != name && is_admin(identity));
        let leaves_none = !stays && !changed.iter().any(|(_, identity)| is_admin(identity));
        if leaves_none && !self.by_hash.is_empty() {
            Err(TokenError::LastAdmin(name.into()))
        } else {
            Ok(changed)
        }
    }

    /// Returns the secret and the changes to store. The new token is the last change.
    pub fn create(&self, request: TokenRequest, now: Time) -> Result<(String, Changed), TokenError> {
        let (name, mut changed) = (request.name.clone(), self.revoked(&request.name, now));
        if !changed.is_empty() && !request.replace {
            return Err(TokenError::Taken(name));
        } else if changed.is_empty() && self.in_force().count() >= MOST_TOKENS {
            return Err(TokenError::Invalid(format!("there are {MOST_TOKENS} tokens already. Revoke some")));
        }
        let secret = new_secret();
        changed.push((digest(secret.as_bytes()), identity_for(request, now)?));
        Ok((secret, self.keeping_an_admin(&name, changed)?))
    }

    pub fn revoke(&self, name: &str, now: Time) -> Result<Changed, TokenError> {
        match self.revoked(name, now) {
            changed if changed.is_empty() => Err(TokenError::Unknown(name.into())),
            changed => self.keeping_an_admin(name, changed),
        }
    }
}
