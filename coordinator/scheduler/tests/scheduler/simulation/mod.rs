//! The real scheduler, links, reconciler and ledger in simulated time, under seeded faults. Only the disk,
//! the network, the processes, their files and the two thin loops that move messages are made up.

mod audit;
mod clock;
mod coordinator;
mod faults;
mod launcher;
mod machine;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use self::coordinator::Bug;
use self::faults::Weather;
use self::world::World;
use crate::generate::seeds;

#[test]
fn under_every_fault_the_invariants_hold_and_runs_end_once_faults_stop() {
    let mut tally = audit::Tally::default();
    for seed in seeds(1300) {
        World::new(seed.0, Weather::Anything, None).run(&mut tally);
    }
    tally.assert_has(&["adopted", "declined", "grown", "killed", "lost", "stale", "unsynced at a crash"]);
    tally.assert_has(&["forecast", "paused", "went on", "gave way", "protected"]);
    tally.assert_has(&["fetched", "fetch failed", "bad copy", "made again", "outdated"]);
}

#[test]
fn crashes_and_pauses_of_the_coordinator_disturb_no_task_and_run_none_twice() {
    let mut tally = audit::Tally::default();
    for seed in seeds(1300) {
        World::new(seed.0, Weather::CoordinatorOnly, None).run(&mut tally);
    }
    tally.assert_has(&["adopted", "gave way", "paused past a lease", "unsynced at a crash"]);
}

#[test]
fn planted_bugs_are_caught() {
    for (bug, weather, complaint) in [
        (Bug::TrustsTheDiskEarly, Weather::Anything, "acknowledged before it was on disk"),
        (Bug::DoesNotAwaitNodes, Weather::CoordinatorOnly, "disturbed"),
        (Bug::OverlooksStaleCopies, Weather::Anything, "stale copy"),
    ] {
        let is_caught = |seed| {
            let run = || World::new(seed, weather, Some(bug)).run(&mut audit::Tally::default());
            let panic = catch_unwind(AssertUnwindSafe(run)).err();
            panic
                .and_then(|panic| panic.downcast::<String>().ok())
                .is_some_and(|text| text.contains(complaint))
        };
        assert!((0..300).any(is_caught), "{bug:?} went unnoticed");
    }
}
