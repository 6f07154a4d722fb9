//! One node's signs, alarms and condition. This is also their form in the store.

use std::time::Duration;

use highwater_common::api::{Condition, Sign, Symptom};
use highwater_common::units::Time;
use serde::{Deserialize, Serialize};

use super::risk::{Risk, weight};

const SIGNS_KEPT: usize = 8;
const ALARMS_FOR_QUARANTINE: u32 = 2;
/// Signs that are further apart than this do not count as consecutive.
const LONGEST_GAP: Duration = Duration::from_secs(24 * 3600);
/// The first and the longest time out of service. After each failed probation the time doubles.
const BACK_OFF: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(300));
const QUARANTINE: (Duration, Duration) = (Duration::from_secs(600), Duration::from_secs(24 * 3600));

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    pub risk: Risk,
    pub signs: Vec<Sign>,
    pub condition: Condition,
    /// The end of the node's back-off or quarantine, which is also the start of its probation.
    pub until: Time,
    /// The total weight of the node's consecutive signs. The weight of one loss makes one alarm.
    suspicion: u32,
    back_offs: u32,
    quarantines: u32,
}

impl Health {
    /// Adds a sign. It counts towards a quarantine only if `is_consecutive`: no task has done well on the node since.
    pub fn note(&mut self, sign: Sign, is_consecutive: bool) {
        if self.signs.last().is_some_and(|last| sign.at - last.at > LONGEST_GAP) {
            self.suspicion = 0;
        }
        self.suspicion += if is_consecutive { weight(sign.symptom) } else { 0 };
        self.risk.add(sign.at, sign.symptom);
        self.signs.drain(..self.signs.len().saturating_sub(SIGNS_KEPT - 1));
        self.signs.push(sign);
    }

    pub fn alarms(&self) -> u32 {
        self.suspicion / weight(Symptom::Loss)
    }

    pub fn is_due_for_quarantine(&self) -> bool {
        self.alarms() >= ALARMS_FOR_QUARANTINE && self.condition != Condition::Quarantined
    }

    pub fn is_withdrawn(&self) -> bool {
        matches!(self.condition, Condition::BackedOff | Condition::Quarantined)
    }

    /// Whether a success would change nothing.
    pub fn is_clear(&self) -> bool {
        self.condition == Condition::Sound && self.suspicion + self.back_offs + self.quarantines == 0
    }

    pub fn back_off(&mut self, now: Time) {
        self.condition = Condition::BackedOff;
        self.until = now + next_time_out(&mut self.back_offs, BACK_OFF);
    }

    pub fn quarantine(&mut self, now: Time) {
        self.condition = Condition::Quarantined;
        self.until = now + next_time_out(&mut self.quarantines, QUARANTINE);
    }

    /// After a quarantine, one more failure that is the node's fault starts another quarantine.
    pub fn begin_probation(&mut self) {
        if std::mem::replace(&mut self.condition, Condition::OnProbation) == Condition::Quarantined {
            self.suspicion = ALARMS_FOR_QUARANTINE * weight(Symptom::Loss) - weight(Symptom::Failure);
        }
    }

    /// Puts the node back in full service. Its risk is kept, and fades with time.
    pub fn clear(&mut self) {
        *self = Self { risk: self.risk, signs: std::mem::take(&mut self.signs), ..Self::default() };
    }
}

fn next_time_out(served: &mut u32, (first, longest): (Duration, Duration)) -> Duration {
    *served += 1;
    first.saturating_mul(2_u32.saturating_pow(*served - 1)).min(longest)
}
