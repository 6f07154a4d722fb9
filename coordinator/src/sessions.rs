//! Browser sessions, and the one-time tickets that start a session. Both stand for a token, and are kept only in
//! memory.

use std::collections::HashMap;
use std::time::Duration;

use highwater_common::units::Time;
use uuid::Uuid;

use crate::auth::digest;

pub const SESSION_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
pub const TICKET_LIFE: Duration = Duration::from_secs(120);
/// Issuing more secrets than this for one token ends that token's oldest secret.
const MOST_PER_TOKEN: usize = 64;

/// Maps the hash of each secret to the hash of its token and the time at which the secret expires.
#[derive(Default)]
pub struct ExpiringSecrets(HashMap<String, (String, Time)>);

impl ExpiringSecrets {
    pub fn issue(&mut self, token_hash: String, now: Time, life: Duration) -> String {
        self.0.retain(|_, (_, end)| *end > now);
        let own = || self.0.iter().filter(|(_, (token, _))| *token == token_hash);
        if own().count() >= MOST_PER_TOKEN
            && let Some((oldest, _)) = own().min_by_key(|(_, (_, end))| *end)
        {
            let oldest = oldest.clone();
            self.0.remove(&oldest);
        }
        let secret = format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        self.0.insert(digest(secret.as_bytes()), (token_hash, now + life));
        secret
    }

    /// Returns the hash of the token that the secret stands for, unless the secret has expired.
    pub fn check(&self, secret: &str, now: Time) -> Option<String> {
        self.0.get(&digest(secret.as_bytes())).filter(|(_, end)| *end > now).map(|(token, _)| token.clone())
    }

    /// Like [`Self::check`], but also invalidates the secret.
    pub fn spend(&mut self, secret: &str, now: Time) -> Option<String> {
        self.0.remove(&digest(secret.as_bytes())).filter(|(_, end)| *end > now).map(|(token, _)| token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_ends_with_its_life_or_when_its_own_token_has_too_many() {
        let (mut passes, at) =
            (ExpiringSecrets::default(), |second| Time::EPOCH + Duration::from_secs(second));
        let [other, first] = ["other", "own"].map(|token| passes.issue(token.into(), at(0), TICKET_LIFE));
        let later: Vec<_> =
            (0..MOST_PER_TOKEN).map(|_| passes.issue("own".into(), at(1), TICKET_LIFE)).collect();
        assert_eq!(
            [&first, &other, &later[0]].map(|it| passes.check(it, at(2)).is_some()),
            [false, true, true]
        );
        assert_eq!(passes.check(&other, at(120)), None);
    }
}
