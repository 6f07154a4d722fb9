//! Who is paused, who goes on and who gives way, on a model node.

use std::time::Duration;

use highwater_common::attempt::Outcome::{GaveWay, OutOfMemory, Succeeded};
use highwater_common::link::{Cap, Filling, Group, Launch};
use highwater_common::units::Bytes;
use highwater_common::workflow::Checkpoint;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::model::{Node, TICK};
use crate::fixtures::{attempt, launch};
use crate::ledger::{Pressure, StepId};

fn learned(task: u32, mebibytes: u64) -> Launch {
    Launch { reservation: Bytes::mib(mebibytes), ..launch(task) }
}

fn fixed(task: u32, mebibytes: u64) -> Launch {
    Launch { cap: Cap::Fixed, ..learned(task, mebibytes) }
}

fn lasting(seconds: u64, mut launch: Launch) -> Launch {
    launch.filling.expected = Some(Duration::from_secs(seconds));
    launch
}

fn protected(mut launch: Launch) -> Launch {
    launch.filling.is_protected = true;
    launch
}

/// Each step of the forecast lasts one tick.
fn forecast(task: u32, curve: &[u64]) -> Launch {
    let filling = Filling {
        expected: Some(TICK * u32::try_from(curve.len()).unwrap()),
        forecast: curve.iter().copied().map(Bytes::mib).collect(),
        is_protected: false,
    };
    Launch { filling, ..learned(task, curve.iter().copied().max().unwrap()) }
}

/// A node of 1000 MiB, on which task 1 has outgrown the 100 MiB that its neighbour leaves.
fn paused_beside(neighbour: Launch, task: Launch) -> Node {
    let mut node = Node::new(1000);
    assert!(node.start_lingering(neighbour, &[10]) && node.start(task, &[300]));
    node.tick();
    assert!(node.process(1).is_paused);
    node
}

#[test]
fn a_young_task_waits_for_a_neighbour_and_no_start_takes_its_room() {
    let mut node = paused_beside(fixed(0, 900), learned(1, 50));
    node.run_for(15);
    assert!(!node.start(fixed(2, 1), &[1]));
    node.end(attempt(0), Succeeded);
    assert!(!node.process(1).is_paused);
    assert_eq!(node.ledger.pauses_of(attempt(1), node.now).total, Duration::from_secs(15));
    node.run_for(1);
    assert_eq!(node.outcome(1), Some(Succeeded));
}

#[test]
fn how_long_a_pause_may_last_depends_on_when_the_neighbour_is_expected_to_end() {
    let end_beside = |neighbour, task| {
        let mut node = paused_beside(neighbour, task);
        node.run_for(200);
        let end = node.ends[&attempt(1)];
        (end.outcome, end.at.as_secs())
    };
    assert_eq!(end_beside(fixed(0, 900), learned(1, 50)), (GaveWay, 20));
    assert_eq!(end_beside(lasting(100, fixed(0, 900)), learned(1, 50)), (GaveWay, 1));
    assert_eq!(end_beside(lasting(100, fixed(0, 900)), protected(learned(1, 50))), (OutOfMemory, 120));
    // The pause comes inside the reservation, so the task is ended only once it has run on to its cap.
    assert_eq!(end_beside(fixed(0, 900), learned(1, 100)), (GaveWay, 20));
}

#[test]
fn an_old_task_waits_for_as_long_as_it_has_worked() {
    let mut node = Node::new(1000);
    let curve = [vec![40; 400], vec![300]].concat();
    assert!(node.start_lingering(fixed(0, 900), &[10]) && node.start(learned(1, 50), &curve));
    node.run_for(300);
    assert_eq!(node.ends[&attempt(1)].at.as_secs(), 200);
}

#[test]
fn a_borrower_that_runs_for_ever_gives_way_to_a_protected_task() {
    let mut node = Node::new(1000);
    assert!(node.start_lingering(learned(0, 50), &[800]));
    node.run_for(30);
    assert!(node.start(protected(learned(1, 50)), &[300]));
    node.run_for(31);
    assert_eq!([node.outcome(0), node.outcome(1)], [Some(GaveWay), Some(Succeeded)]);
}

#[test]
fn a_task_that_needs_all_of_its_reservation_on_a_full_node_is_never_ended() {
    let mut node = Node::new(1000);
    assert!(node.start_lingering(fixed(0, 900), &[10]) && node.start(learned(1, 100), &[100, 100]));
    node.run_for(30);
    assert_eq!(node.outcome(1), Some(Succeeded));
}

#[test]
fn a_neighbour_that_grows_leaves_a_task_the_guard_band_above_its_reservation() {
    let mut node = Node::new(1000);
    assert!(node.start(learned(0, 100), &[10, 10, 100, 100]) && node.start(learned(1, 50), &[950]));
    node.run_for(2);
    assert_eq!([0, 1].map(|task| node.ends[&attempt(task)].pauses), [0, 1]);
}

#[test]
fn at_its_ceiling_a_task_is_never_paused_and_may_use_all_of_it() {
    let capped = Launch { cap: Cap::Learned { max: Some(Bytes::mib(200)) }, ..learned(1, 50) };
    let bounded = Launch { group: Group { stage: None, cap: Some(Bytes::mib(200)) }, ..learned(1, 50) };
    for (capacity, launch) in [(1000, capped), (1000, bounded), (200, learned(1, 50))] {
        for (peak, outcome) in [(200, Succeeded), (201, OutOfMemory)] {
            let mut node = Node::new(capacity);
            node.start(launch.clone(), &[peak]);
            node.run_for(1);
            let end = node.ends[&attempt(1)];
            assert_eq!((end.outcome, end.pauses), (outcome, 0));
        }
    }
}

#[test]
fn the_attempt_nearest_its_end_goes_on_first() {
    for (near, far) in [(1, 2), (2, 1)] {
        let mut node = Node::new(1000);
        assert!(node.start_lingering(fixed(0, 780), &[10]) && node.start_lingering(fixed(3, 20), &[10]));
        assert!(node.start(lasting(10, learned(near, 100)), &[300]));
        assert!(node.start(lasting(99, learned(far, 100)), &[300]));
        node.tick();
        node.end(attempt(3), Succeeded);
        assert!(!node.process(near).is_paused && node.process(far).is_paused);
    }
}

/// Tasks 0, 1 and 2 start in that order, and all need more than a third of the node. Returns those that gave way.
fn gave_way_of(change: impl Fn(Launch) -> Launch) -> Vec<u32> {
    let mut node = Node::new(1000);
    for task in 0..3 {
        let curve = [vec![320; 3 - task as usize], vec![420]].concat();
        assert!(node.start(change(learned(task, 100)), &curve));
        node.tick();
    }
    node.run_for(2);
    (0..3).filter(|task| node.outcome(*task) != Some(Succeeded)).collect()
}

#[test]
fn when_all_wait_a_checkpointed_attempt_gives_way_at_once_or_else_the_youngest_that_is_not_protected() {
    let only = |task, change: fn(Launch) -> Launch| {
        move |it: Launch| if it.attempt == attempt(task) { change(it) } else { it }
    };
    let checkpointed =
        |launch| Launch { checkpoint: Some(Checkpoint { signal: None, takes: TICK, every: None }), ..launch };
    assert_eq!(gave_way_of(|launch| launch), [2]);
    assert_eq!(gave_way_of(only(2, protected)), [1]);
    assert_eq!(gave_way_of(only(0, checkpointed)), [0]);
}

#[test]
fn with_a_forecast_the_commitment_follows_use_up_and_down() {
    let (mut node, curve) = (Node::new(1000), [100, 600, 38, 38]);
    assert!(node.start(forecast(1, &curve), &curve));
    let reserved = |node: &Node| node.ledger.entry(attempt(1)).unwrap().reservation.0 >> 20;
    let mut seen = vec![reserved(&node)];
    for _ in 0..3 {
        node.tick();
        seen.push(reserved(&node));
    }
    assert_eq!(seen, [104, 104, 616, 41]);
    assert!(node.start(fixed(2, 950), &[1]));
}

#[test]
fn peaks_that_fit_together_are_lent_in_full() {
    let mut node = Node::new(1000);
    assert!(
        node.start(forecast(1, &[10, 10, 850]), &[10; 9]) && node.start(forecast(2, &[10, 100]), &[10; 9])
    );
    node.run_for(1);
    assert!(node.process(1).limits.cap >= Bytes::mib(850) && node.process(2).limits.cap >= Bytes::mib(100));
}

#[test]
fn room_is_kept_for_one_of_two_peaks_that_do_not_fit_together() {
    let (mut node, curve) = (Node::new(1000), [100, 200, 300, 400, 500, 600, 700]);
    assert!(node.start(forecast(1, &curve), &curve) && node.start(forecast(2, &curve), &curve));
    node.run_for(5);
    assert_eq!([node.outcome(1), node.outcome(2)], [Some(Succeeded); 2]);
}

#[test]
fn so_it_is_beside_a_small_task_whose_end_would_not_free_enough() {
    let (mut node, curve) = (Node::new(1000), [100, 200, 300, 400, 500, 600, 700]);
    assert!(node.start_lingering(fixed(0, 20), &[10]));
    assert!(node.start(forecast(1, &curve), &curve) && node.start(forecast(2, &curve), &curve));
    node.run_for(5);
    assert_eq!([node.outcome(1), node.outcome(2)], [Some(Succeeded); 2]);
}

#[test]
fn no_room_is_kept_for_the_doubt_in_a_likely_peak() {
    let (mut node, doubtful) = (Node::new(1000), |launch| Launch { reservation: Bytes::mib(950), ..launch });
    assert!(node.start_lingering(doubtful(lasting(1000, forecast(1, &[300, 500]))), &[300]));
    assert!(node.start(doubtful(forecast(2, &[100, 900])), &[100, 250]));
    node.run_for(1);
    assert_eq!((node.outcome(2), node.ends[&attempt(2)].pauses), (Some(Succeeded), 0));
}

#[test]
fn a_forecast_keeps_room_for_the_files_that_a_task_streams_and_for_the_cache_that_it_needs() {
    let reserved = |pressure| {
        let mut node = Node::new(1000);
        assert!(node.start(forecast(1, &[80, 500]), &[80; 9]));
        node.ledger.note_pressure(StepId { attempt: attempt(1), position: 0 }, pressure);
        node.run_for(1);
        node.ledger.entry(attempt(1)).unwrap().reservation.0 >> 20
    };
    let cached = Bytes::mib(300);
    assert_eq!(reserved(Pressure::default()), 84);
    assert_eq!(reserved(Pressure { cached, ..Pressure::default() }), 84 + 42);
    assert!(reserved(Pressure { cached, cache: cached, ..Pressure::default() }) > 380);
}

#[derive(Clone, Debug)]
struct Task {
    kind: u8,
    reservation: u64,
    curve: Vec<u64>,
    stage: u32,
    expected: Option<u64>,
    lingers: bool,
}

impl Task {
    fn launch(&self, number: u32) -> Launch {
        let (plain, reservation) = (learned(number, self.reservation), self.reservation);
        let mut launch = match self.kind {
            0 => fixed(number, reservation),
            1 => protected(plain),
            2 => Launch { cap: Cap::Learned { max: Some(Bytes::mib(reservation + 50)) }, ..plain },
            3 | 4 => plain,
            _ => forecast(number, &[reservation / 8, reservation, reservation / 2]),
        };
        launch.filling.expected = self.expected.map(Duration::from_secs);
        launch.group = Group { stage: Some(self.stage), cap: (self.stage == 0).then_some(Bytes::mib(400)) };
        launch
    }
}

fn task() -> impl Strategy<Value = Task> {
    let curve = prop::collection::vec(1..450u64, 1..8);
    (0..8u8, 16..300u64, curve, 0..3u32, prop::option::of(0..60u64), prop::bool::weighted(0.15)).prop_map(
        |(kind, reservation, curve, stage, expected, lingers)| Task {
            kind,
            reservation,
            curve,
            stage,
            expected,
            lingers,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, failure_persistence: None, ..ProptestConfig::default() })]

    /// The model itself checks the caps at every write, and who may be paused or may give way.
    #[test]
    fn every_pause_ends_though_some_neighbours_never_do_and_guarantees_hold(tasks in prop::collection::vec(task(), 2..16)) {
        let mut node = Node::new(1000);
        for (number, task) in (0..).zip(&tasks) {
            let start = if task.lingers { Node::start_lingering } else { Node::start };
            if start(&mut node, task.launch(number), &task.curve) {
                let is_held_up = |it: &super::model::Process| it.is_paused && it.launch.group.cap.is_none();
                prop_assert!(!node.kernel.processes.values().any(is_held_up));
            }
            if number % 3 == 0 {
                node.tick();
            }
        }
        while node.kernel.processes.values().any(|it| it.is_paused || !it.lingers) {
            prop_assert!(node.now < Duration::from_secs(1000), "an attempt hangs");
            node.tick();
        }
        for (number, task) in (0..).zip(&tasks).filter(|(_, task)| task.kind < 5) {
            let peak = task.curve.iter().copied().max().unwrap_or_default();
            if let Some(end) = node.ends.get(&attempt(number)).filter(|_| peak <= task.reservation) {
                prop_assert_eq!(end.outcome, Succeeded);
                prop_assert!(end.pauses == 0 || peak + 2 >= task.reservation);
            }
        }
    }
}
