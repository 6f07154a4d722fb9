//! Bookings: what is granted, what may run beside them, and what must make way.

use std::time::Duration;

use fastrand::Rng;
use highwater_common::api::{Booking, RunState, Window};
use highwater_common::ids::RunId;
use highwater_common::units::{Bytes, Cpus, Time};
use highwater_common::workflow::Policy;

use crate::checker::{check_end, total};
use crate::generate::{self, one_in, seeds};
use crate::properties::act_on;
use crate::rig::{Rig, Started, assert_says, at, many, node, seconds, tasks};

fn submit_booked(rig: &mut Rig, booking: &Booking, lines: &str) -> RunId {
    rig.submit_with(tasks(lines), |it| (it.owner, it.booking) = ("ann".into(), Some(booking.id.clone())))
}

/// On each node, now and whenever a booking opens, the open bookings fit. Now they do so beside all that runs
/// outside them.
fn assert_not_overcommitted(rig: &Rig) {
    let bookings = || rig.disk.bookings.values();
    for (name, agent) in &rig.agents {
        for time in bookings().map(|it| it.window.start).filter(|it| *it > rig.now).chain([rig.now]) {
            let running = || agent.running.values().filter(|_| time == rig.now);
            let mut sums = total(&rig.disk, running());
            for booking in bookings().filter(|it| it.window.start <= time && time < it.window.end) {
                let is_own = |it: &&Started| {
                    rig.disk.runs[&it.launch.attempt.run].booking.as_ref() == Some(&booking.id)
                };
                let used = total(&rig.disk, running().filter(is_own));
                for part in booking.parts.iter().filter(|part| part.node == *name) {
                    sums[0] += part.memory_bytes.0.saturating_sub(used[0]);
                    sums[1] += part.cpus.millis().saturating_sub(used[1]);
                }
            }
            assert!(sums[0] <= agent.spec.memory_bytes.0, "{name}'s memory is overcommitted at {time}");
            assert!(sums[1] <= agent.spec.cpus.millis(), "{name}'s cpus are overcommitted at {time}");
        }
    }
}

/// What is granted is what was asked for, and what is offered instead can be had.
fn book_at_random(rig: &mut Rig, rng: &mut Rng) {
    let (mebibytes, cpus) = (rng.u64(16..700), rng.u32(1..6));
    let (start, length) = (rig.now + seconds(rng.u64(..40)), seconds(rng.u64(1..40)));
    let booking = match rig.book(mebibytes, cpus, start, length) {
        Ok(booking) => {
            assert_eq!(booking.window, Window { start, end: start + length });
            booking
        }
        Err(conflict) => match rng.choice(conflict.alternatives) {
            Some(other) => rig.book(mebibytes, cpus, other.start, length).unwrap(),
            None => return,
        },
    };
    assert_eq!(booking.parts.iter().map(|it| it.memory_bytes).sum::<Bytes>(), Bytes::mib(mebibytes));
    assert_eq!(booking.parts.iter().map(|it| it.cpus.millis()).sum::<u64>(), Cpus::whole(cpus).millis());
}

#[test]
fn no_booking_is_ever_overcommitted() {
    for seed in seeds(100) {
        let rng = &mut Rng::with_seed(seed.0);
        let nodes = generate::cluster(rng);
        let (mut rig, mut runs) = (Rig::new(nodes.clone()), Vec::new());
        for _ in 0..80 {
            let booking = rng.choice(rig.disk.bookings.keys()).cloned();
            let attempts: Vec<Started> = rig.attempts().cloned().collect();
            match (rng.u8(..20), rng.choice(attempts)) {
                (0..=3, _) => book_at_random(&mut rig, rng),
                (4, _) => booking.iter().for_each(|id| rig.scheduler.remove_booking(id)),
                (5 | 6, _) if rig.scheduler.view().live_runs() < 4 => {
                    let (workflow, booking) =
                        (generate::workflow(rng, &nodes, 10), booking.filter(|_| rng.bool()));
                    runs.push(rig.submit_with(workflow, |record| record.booking = booking));
                }
                (7, _) if one_in(rng, 2) => rig.restart(),
                (8..=14, Some(started)) => {
                    // A task that cannot make way and grows is the one thing that a booking has no answer to.
                    let attempt = started.launch.attempt;
                    match rig.disk.workflows[&attempt.run].task(attempt.task).rerun() {
                        true => act_on(&mut rig, &started, rng),
                        false => rig.play(rig.now, |it| {
                            if it.launch.attempt == attempt { seconds(0) } else { Duration::MAX }
                        }),
                    }
                }
                _ => rig.pass(seconds(rng.u64(..10))),
            }
            rig.step();
            rig.obey();
            assert_not_overcommitted(&rig);
        }
        rig.report_all();
        rig.play(rig.now + seconds(10_000), |_| seconds(1));
        runs.iter().for_each(|run| check_end(&rig.disk, *run));
        assert!(rig.disk.bookings.is_empty());
    }
}

#[test]
fn a_booked_run_starts_on_time_on_a_busy_cluster_and_overstayers_go_again_for_free() {
    let mut made_way = 0;
    for seed in seeds(30) {
        let rng = &mut Rng::with_seed(seed.0);
        let count = rng.u32(1..=3);
        let mut rig = Rig::new((0..count).map(|number| node(&format!("n{number}"), 400, 4)));
        rig.reviews = one_in(rng, 3);
        let mut crowd = |rig: &mut Rig, prefix: &str| {
            let keys = format!("memory: {}MiB, duration: 100ms, retries: 0", rng.u32(20..300));
            let workflow = tasks(&many(prefix, 8 * count as usize, &keys));
            rig.submit_with(workflow, |record| record.priority = rng.i8(0..=10))
        };
        let others = [crowd(&mut rig, "x"), crowd(&mut rig, "y")];
        let (cpus, start) = (rng.u32(1..=4 * count), at(0) + Duration::from_millis(rng.u64(100..600)));
        let booking = rig.book(100 * u64::from(cpus), cpus, start, seconds(5)).unwrap();
        let lines = many("booked", cpus as usize, "memory: 100MiB, duration: 100ms");
        let run = submit_booked(&mut rig, &booking, &lines);
        let length =
            |it: &Started| Duration::from_millis(Rng::with_seed(it.launch.attempt.serial).u64(50..700));
        rig.play(at(1000), length);

        let booked = rig.started.iter().filter(|it| it.launch.attempt.run == run);
        assert_eq!(booked.map(|it| it.at).collect::<Vec<Time>>(), vec![start; cpus as usize]);
        assert_eq!(others.map(|run| rig.state(run)), [RunState::Succeeded; 2]);
        assert!(rig.disk.tasks.values().all(|task| (task.failures, task.losses) == (0, 0)));
        made_way += rig.started.iter().filter(|it| it.launch.attempt.number > 1).count();
    }
    assert!(made_way > 0);
}

#[test]
fn a_conflict_names_the_other_booking_and_the_nearest_free_windows() {
    let mut rig = Rig::new([node("a", 1000, 4)]);
    let first = rig.book(800, 2, at(100), seconds(100)).unwrap();
    let conflict = rig.book(400, 1, at(120), seconds(50)).unwrap_err();
    let windows = [(50, 100), (200, 250)].map(|(start, end)| Window { start: at(start), end: at(end) });
    assert_eq!(conflict.alternatives, windows);
    assert_eq!((conflict.free, conflict.others), ((Bytes::mib(200), Cpus::whole(2)), vec![first]));
    assert_eq!(rig.book(2000, 1, at(120), seconds(50)).unwrap_err().alternatives, []);
}

#[test]
fn only_work_that_should_end_in_time_starts_before_a_booking() {
    let mut rig = Rig::new([node("a", 1000, 4)]);
    let booking = rig.book(900, 2, at(100), seconds(100)).unwrap();
    rig.submit(
        "long: { memory: 200MiB, duration: 150s }
         unknown: { memory: 200MiB }
         once: { memory: 200MiB, duration: 10s, rerun: false }
         short: { memory: 200MiB, duration: 50s }
         beside: { memory: 100MiB, duration: 1h }",
    );
    assert_eq!(rig.running(), ["beside", "short"]);
    rig.scheduler.remove_booking(&booking.id);
    rig.succeed("short");
    assert_eq!(rig.running(), ["beside", "long", "once", "unknown"]);
}

#[test]
fn a_booking_survives_a_restart_and_a_cancelled_one_does_not() {
    let mut rig = Rig::new([node("a", 1000, 4)]);
    let kept = rig.book(1000, 4, at(100), seconds(100)).unwrap();
    let cancelled = rig.book(1000, 4, at(300), seconds(100)).unwrap();
    rig.scheduler.remove_booking(&cancelled.id);
    rig.submit("overstays: { memory: 500MiB, duration: 10s }");
    let run = submit_booked(&mut rig, &kept, "booked: { memory: 1000MiB }");
    rig.restart();
    assert_eq!(rig.scheduler.view().bookings(), [kept]);
    assert_says(&rig.reason(run, "booked"), "waits for its booking");
    rig.play(at(100), |_| seconds(1000));
    assert_eq!(rig.running(), ["booked"]);
}

#[test]
fn a_booked_runs_estimate_leaves_out_work_that_ends_before_the_booking_opens() {
    let mut rig = Rig::new([node("a", 1000, 4)]);
    rig.submit("early: { memory: 1000MiB, duration: 10s }");
    let booking = rig.book(1000, 4, at(1000), seconds(100)).unwrap();
    let run = submit_booked(&mut rig, &booking, &many("booked", 2, "memory: 1000MiB, duration: 10s"));
    rig.review();
    let expected = rig.scheduler.view().summary(run).unwrap().finish_estimate.unwrap().expected_at;
    assert!((at(1015)..at(1025)).contains(&expected), "{expected}");
}

#[test]
fn a_task_that_grew_into_a_booking_does_not_start_again_as_small() {
    let mut rig = Rig::new([node("a", 1000, 4)]);
    rig.book(700, 2, at(0), seconds(100)).unwrap();
    rig.submit("grows: { memory: { start: 100MiB } }");
    rig.set_use(&rig.last("grows"), Bytes::mib(400));
    rig.play(at(100), |_| seconds(1000));
    let again = rig.last("grows");
    assert_eq!(again.at, at(100));
    assert!(again.reserved >= Bytes::mib(400));
}

#[test]
fn a_full_parallel_stage_with_a_task_that_cannot_make_way_waits_for_the_booking() {
    let mut rig = Rig::new([node("a", 1000, 4)]);
    rig.book(700, 2, at(100), seconds(100)).unwrap();
    let lines =
        "first: { memory: 300MiB, duration: 9s }\nonce: { memory: 300MiB, duration: 1s, rerun: false }";
    rig.submit_with(tasks(lines), |record| record.policy = Policy::FullParallel);
    rig.play(at(200), |_| seconds(1000));
    assert_eq!(rig.last("once").at, at(200));
}
