//! Priorities, fair share between owners, and runs that may not overlap.

use std::time::Duration;

use fastrand::Rng;
use highwater_common::ids::RunId;

use crate::generate::seeds;
use crate::rig::{Rig, Started, assert_says, at, many, node, seconds, tasks};

fn submit_as(rig: &mut Rig, owner: &str, priority: i8, lines: &str) -> RunId {
    rig.submit_with(tasks(lines), |record| (record.owner, record.priority) = (owner.into(), priority))
}

/// The bound is the others' head start, a quarter of an hour for each step of priority and an hour for another
/// owner. To that comes the longest small task four times: thrice for a turn of each of the nine runs that were
/// there first, three at a time, and once for the node to empty.
#[test]
fn a_large_task_in_an_endless_stream_of_small_ones_starts_within_a_bound() {
    const LONGEST_S: u64 = 600;
    for seed in seeds(40) {
        let rng = &mut Rng::with_seed(seed.0);
        let mut rig =
            Rig::new((0..rng.u8(1..=2)).map(|number| node(&format!("n{number}"), 256, rng.u32(3..8))));
        rig.reviews = rng.bool();
        let (steps, owner) = (rng.choice([0_u8, 0, 1, 4]).unwrap(), rng.choice(["ann", "bob"]).unwrap());
        let bound = seconds(900 * u64::from(steps) + 3600 * u64::from(owner != "ann") + 4 * LONGEST_S);
        let length = |it: &Started| seconds(Rng::with_seed(it.launch.attempt.serial).u64(200..=LONGEST_S));
        let keys = rng.choice(["memory: 64MiB", "memory: 64MiB, duration: 400s"]).unwrap();
        let mut stream = |rig: &mut Rig, owner: &str| {
            while rig.scheduler.view().live_runs() < 10 {
                submit_as(rig, owner, steps.cast_signed(), &many("small", rng.usize(1..=2), keys));
            }
            rig.play(rig.now + seconds(60), length);
        };
        (0..10).for_each(|_| stream(&mut rig, "ann"));
        let deadline = rig.now + bound;
        submit_as(
            &mut rig,
            "ann",
            0,
            "large: { memory: 240MiB, duration: 5m }\nlast: { after: [large], duration: 1s }",
        );
        while rig.starts_of("large") == 0 && rig.now < deadline {
            stream(&mut rig, owner);
        }
        assert!(rig.last("large").at <= deadline);
    }
}

#[test]
fn a_new_plan_does_not_cost_a_task_the_room_that_is_held_for_it() {
    let mut rig = Rig::new([node("a", 256, 8)]);
    rig.submit("first: { memory: 100MiB, duration: 10s }");
    rig.submit("large: { memory: 240MiB, duration: 5s }\ntiny: { memory: 1MiB, duration: 1s, after: [opener] }\nopener: { memory: 1MiB, duration: 1s }");
    rig.submit(&many("rival", 2, "memory: 200MiB, duration: 1h"));
    rig.succeed("opener");
    rig.review();
    rig.succeed("first");
    assert_eq!(rig.running(), ["large", "tiny"]);
}

#[test]
fn a_higher_priority_goes_first_and_takes_over_a_hold() {
    for cpus in [1, 8] {
        let mut rig = Rig::new([node("a", 256, cpus)]);
        rig.submit("first: { memory: 200MiB }");
        submit_as(&mut rig, "user", -1, "low: { memory: 200MiB }");
        submit_as(&mut rig, "user", 0, "plain: { memory: 200MiB }");
        submit_as(&mut rig, "user", 1, &many("high", 2, "memory: 200MiB"));
        rig.run_out();
        let order: Vec<&str> = rig.started.iter().map(|it| it.launch.task_name.as_str()).collect();
        assert_eq!(order, ["first", "high0", "high1", "plain", "low"]);
    }
}

#[test]
fn a_run_that_has_waited_out_the_head_start_goes_before_a_higher_priority() {
    let mut rig = Rig::new([node("a", 256, 1)]);
    submit_as(&mut rig, "user", 1, &many("high", 30, "memory: 10MiB"));
    submit_as(&mut rig, "user", 0, "plain: { memory: 10MiB }");
    rig.play(at(3600), |_| seconds(60));
    assert!((at(900)..=at(960)).contains(&rig.last("plain").at));
}

#[test]
fn owners_get_like_shares_however_many_runs_each_has() {
    for (cpus, keys) in [(4, "memory: 10MiB"), (16, "memory: 64MiB")] {
        let mut rig = Rig::new([node("a", 256, cpus)]);
        (0..5).for_each(|_| _ = submit_as(&mut rig, "ann", 0, &many("ann", 40, keys)));
        submit_as(&mut rig, "bob", 0, &many("bob", 120, keys));
        rig.play(at(24 * 60), |_| seconds(60));
        let bobs = rig.started.iter().filter(|it| it.launch.task_name.starts_with("bob")).count();
        assert_eq!(rig.started.len(), 100);
        assert!((40..=60).contains(&bobs), "{keys}: {bobs}");
    }
}

#[test]
fn an_owner_who_has_used_little_of_late_goes_first() {
    let mut rig = Rig::new([node("a", 256, 1)]);
    submit_as(&mut rig, "ann", 0, &many("ann", 3, "memory: 10MiB"));
    rig.pass(Duration::from_secs(600));
    submit_as(&mut rig, "bob", 0, "bob: { memory: 10MiB }");
    rig.succeed("ann0");
    assert_eq!(rig.running(), ["bob"]);
}

#[test]
fn a_run_that_may_not_overlap_waits_for_its_owners_namesake_even_across_a_restart() {
    let mut rig = Rig::new([node("a", 256, 8)]);
    let mut submit = |task: &str, name: &str, owner: &str, no_overlap| {
        rig.submit_with(tasks(&format!("{task}: {{ memory: 10MiB }}")), |record| {
            (record.name, record.owner, record.no_overlap) = (name.into(), owner.into(), no_overlap);
        })
    };
    submit("first", "nightly", "ann", false);
    let second = submit("second", "nightly", "ann", true);
    submit("third", "nightly", "ann", false);
    submit("other_name", "weekly", "ann", true);
    submit("other_owner", "nightly", "bob", true);
    rig.restart();
    assert_eq!(rig.running(), ["first", "other_name", "other_owner"]);
    assert_says(&rig.reason(second, "second"), "which it may not overlap");
    rig.succeed("first");
    assert_eq!(rig.running(), ["other_name", "other_owner", "second"]);
    rig.succeed("second");
    assert_eq!(rig.running(), ["other_name", "other_owner", "third"]);
}

#[test]
fn a_run_that_may_not_overlap_waits_for_every_earlier_namesake() {
    let mut rig = Rig::new([node("a", 256, 8)]);
    rig.submit("first: { memory: 10MiB }");
    rig.submit("second: { memory: 10MiB }");
    rig.submit_with(tasks("alone: { memory: 10MiB }"), |record| record.no_overlap = true);
    rig.succeed("second");
    assert_eq!(rig.running(), ["first"]);
    rig.succeed("first");
    assert_eq!(rig.running(), ["alone"]);
}
