//! Browsers that are signed in, and the tickets that sign one in. Both stand for a token, and are kept only in memory.

use std::collections::HashMap;
use std::time::Duration;

use highwater_common::units::Time;
use uuid::Uuid;

use crate::auth::digest;

pub const SESSION_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
pub const TICKET_LIFE: Duration = Duration::from_secs(120);
/// A further one ends the token's oldest.
const MOST_PER_TOKEN: usize = 64;

/// By the hash of each secret: the hash of its token, and when it ends.
#[derive(Default)]
pub struct Passes(HashMap<String, (String, Time)>);

impl Passes {
    pub fn issue(&mut self, token_hash: String, now: Time, life: Duration) -> String {
        self.0.retain(|_, (_, end)| *end > now);
        let own = || self.0.iter().filter(|(_, (token, _))| *token == token_hash);
        let oldest = own().min_by_key(|(_, (_, end))| *end).filter(|_| own().count() >= MOST_PER_TOKEN);
        if let Some(hash) = oldest.map(|(hash, _)| hash.clone()) {
            self.0.remove(&hash);
        }
        let secret = format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        self.0.insert(digest(secret.as_bytes()), (token_hash, now + life));
        secret
    }

    /// The hash of the token that it stands for.
    pub fn check(&self, secret: &str, now: Time) -> Option<String> {
        self.0.get(&digest(secret.as_bytes())).filter(|(_, end)| *end > now).map(|(token, _)| token.clone())
    }

    /// As [`Self::check`], and it is good no more.
    pub fn spend(&mut self, secret: &str, now: Time) -> Option<String> {
        self.0.remove(&digest(secret.as_bytes())).filter(|(_, end)| *end > now).map(|(token, _)| token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_ends_with_its_life_or_when_its_own_token_has_too_many() {
        let (mut passes, at) = (Passes::default(), |second| Time::EPOCH + Duration::from_secs(second));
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
