//! The `noise` benchmark, on small generated DAGs.

#[path = "../../benches/noise/trial.rs"]
mod trial;

use std::sync::Arc;

use fastrand::Rng;

use self::trial::{Trial, summary, trial};
use crate::rig::{node, tasks};

#[test]
fn with_wrong_durations_flow_beats_first_come_first_fit_and_its_estimate_holds_nine_times_in_ten() {
    let (rng, mut trials) = (&mut Rng::with_seed(0), Vec::<Trial>::new());
    for _ in 0..40 {
        let line = |task: usize| {
            let parent =
                if task > 0 && rng.bool() { format!("t{}", rng.usize(..task)) } else { String::new() };
            let (memory, duration) = (rng.u32(10..160), rng.u32(20..100));
            format!("t{task}: {{ memory: {memory}MiB, duration: {duration}ms, after: [{parent}] }}\n")
        };
        let workflow = Arc::new(tasks(&(0..14).map(line).collect::<String>()));
        trials.extend((0..8).map(|_| trial(&workflow, &[node("a", 256, 4)], rng)));
    }
    let (ratio, coverage) = summary(&trials);
    assert!(ratio < 1.0 && (0.85..=0.95).contains(&coverage), "{ratio} and {coverage}");
}
