//! How much of the cluster each owner has used lately, and the handicap that follows from it.

use std::collections::HashMap;
use std::time::Duration;

use highwater_common::units::Time;

/// An owner who has used everything stands this far behind one who has used nothing.
const LONGEST_HANDICAP: Duration = Duration::from_secs(3600);
const HALF_LIFE: Duration = Duration::from_secs(3600);
/// An owner whose use has faded below so many cpu-seconds is forgotten.
const NEGLIGIBLE: f64 = 1e-6;

#[derive(Debug, Default)]
pub struct FairShare {
    /// Each owner's cpu-seconds, as of `faded_at`. Memory counts as the cpus that go with it.
    used: HashMap<String, f64>,
    total: f64,
    faded_at: Time,
}

impl FairShare {
    /// An attempt is charged its expected use when it starts, and the difference, which may be negative, when it ends.
    pub fn charge(&mut self, now: Time, owner: &str, cpu_seconds: f64) {
        if now - self.faded_at > HALF_LIFE / 60 {
            self.fade(now);
        }
        let used = self.used.entry(owner.into()).or_default();
        let change = cpu_seconds.max(-*used);
        *used += change;
        self.total += change;
    }

    pub fn handicap(&self, owner: &str) -> Duration {
        let share = self.used.get(owner).map_or(0.0, |used| used / self.total);
        LONGEST_HANDICAP.mul_f64(if share.is_finite() { share.clamp(0.0, 1.0) } else { 0.0 })
    }

    fn fade(&mut self, now: Time) {
        let kept = 0.5_f64.powf((now - self.faded_at).div_duration_f64(HALF_LIFE));
        for used in self.used.values_mut() {
            *used *= kept;
        }
        self.used.retain(|_, used| *used > NEGLIGIBLE);
        self.total = self.used.values().sum();
        self.faded_at = now;
    }
}
