//! The keys with which the coordinator makes grants for a node. Each is honoured for a few minutes.

use std::time::Duration;

use highwater_common::content::Digest;
use highwater_common::link::{Grant, GrantKey};

/// A node offers each key for this long.
const TURN: Duration = Duration::from_secs(5 * 60);
/// A key is honoured for this many turns after its own.
const FURTHER_TURNS: u64 = 2;

/// Derives a key for each turn from one secret. No key reveals the secret, or another key.
pub struct GrantKeys {
    secret: [u8; 32],
}

impl GrantKeys {
    pub fn new(secret: [u8; 32]) -> Self {
        Self { secret }
    }

    /// Returns the key to offer when the server has been running for `age`.
    pub fn offered_at(&self, age: Duration) -> GrantKey {
        self.of_turn(turn_at(age))
    }

    pub fn honours(&self, grant: &Grant, age: Duration) -> bool {
        let latest = turn_at(age);
        (latest.saturating_sub(FURTHER_TURNS)..=latest).rev().any(|turn| self.of_turn(turn).has_issued(grant))
    }

    fn of_turn(&self, turn: u64) -> GrantKey {
        GrantKey(Digest(blake3::keyed_hash(&self.secret, &turn.to_be_bytes())))
    }
}

fn turn_at(age: Duration) -> u64 {
    age.as_secs() / TURN.as_secs()
}

#[cfg(test)]
mod tests {
    use highwater_common::link::{Access, Terms};
    use uuid::Uuid;

    use super::*;

    #[test]
    fn a_grant_lasts_at_least_ten_minutes_and_at_most_fifteen() {
        let keys = GrantKeys::new([7; 32]);
        let terms =
            Terms { owner: "ann".into(), user: None, access: Access::ReadBlocks { dataset: Uuid::nil() } };
        for made_at in [0, 1, 299, 300, 86_399].map(Duration::from_secs) {
            let grant = keys.offered_at(made_at).grant(terms.clone());
            let is_honoured_after =
                |minutes: u64| keys.honours(&grant, made_at + Duration::from_secs(minutes * 60));
            assert_eq!([0, 10, 15, 600].map(is_honoured_after), [true, true, false, false]);
            assert!(!GrantKeys::new([8; 32]).honours(&grant, made_at));
        }
    }
}
