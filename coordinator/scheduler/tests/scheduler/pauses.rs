//! Attempts that are paused for memory, and attempts that give way to others.

use highwater_common::api::{Basis, Condition, RunState, TaskState};
use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::ids::RunId;
use highwater_common::link::AttemptResult;
use highwater_common::shape::Shape;
use highwater_common::units::Bytes;
use highwater_scheduler::records::AttemptRecord;

use crate::rig::{Rig, assert_says, at, many, node, result, seconds, tasks};

impl Rig {
    /// Has a task's attempt wait for so much more memory, or go on.
    pub fn set_pause(&mut self, task: &str, wants: Option<Bytes>) {
        let started = self.last(task);
        let running = &mut self.agents.get_mut(&started.node).unwrap().running;
        let own = running.get_mut(&started.launch.attempt).unwrap();
        own.paused_earlier = own.paused_for(self.now);
        own.pause = wants.map(|wants| (self.now, wants));
        self.report(&started.node, Vec::new());
        self.step();
    }
}

fn with_peak(outcome: Outcome, mebibytes: u64) -> AttemptResult {
    AttemptResult { peak: Some(Bytes::mib(mebibytes)), ..result(outcome) }
}

fn stored_attempt(rig: &Rig, task: &str) -> AttemptRecord {
    let id = rig.last(task).launch.attempt;
    rig.disk.attempts.values().find(|record| record.id == id).unwrap().clone()
}

fn last_observation(rig: &Rig) -> &Observation {
    &rig.disk.observations.last().unwrap().1
}

fn explanation(rig: &mut Rig, run: RunId, task: &str) -> String {
    let task = rig.task_id(run, task);
    rig.scheduler.explain(rig.now, run, task).unwrap().reason.unwrap()
}

#[test]
fn giving_way_costs_nothing_and_the_next_attempt_is_protected_with_room_to_grow() {
    // The first peak is inside the reservation, and the second above it.
    for reached in [95, 300] {
        let mut rig = Rig::new([node("a", 1024, 4)]);
        let run = rig.submit("t: { memory: { start: 100MiB }, retries: 0, retry_delay: 1h }");
        assert!(!rig.last("t").launch.filling.is_protected);
        rig.end_with("t", with_peak(Outcome::GaveWay, reached));
        let (record, next) = (rig.task(run, "t"), rig.last("t").launch);
        assert_eq!((record.attempts, record.failures, record.losses), (2, 0, 0));
        assert!(next.filling.is_protected && next.filling.forecast.is_empty());
        assert!(next.reservation >= Bytes::mib(reached).times(1.25), "{}", next.reservation);
        assert_eq!(stored_attempt(&rig, "t").shown.basis, Basis::GaveWay);
        rig.succeed("t");
        assert_eq!(rig.state(run), RunState::Succeeded);
    }
}

#[test]
fn protection_outlasts_a_restart_whether_or_not_the_result_was_stored() {
    let mut rig = Rig::new([node("a", 1024, 4)]);
    rig.submit("t: { memory: { start: 100MiB } }");
    rig.is_disk_stalled = true;
    rig.end_with("t", with_peak(Outcome::GaveWay, 200));
    assert_eq!(rig.starts_of("t"), 1, "the next attempt waits for the disk");
    rig.is_disk_stalled = false;
    rig.step();
    rig.restart();
    rig.end("t", Outcome::Lost);
    let third = rig.last("t").launch;
    assert!(third.attempt.number == 3 && third.filling.is_protected && third.reservation >= Bytes::mib(250));
}

#[test]
fn giving_way_at_the_max_or_at_the_size_of_the_node_is_no_failure() {
    for (keys, reached) in [("start: 100MiB, max: 200MiB", 200), ("start: 100MiB", 256)] {
        let mut rig = Rig::new([node("a", 256, 4)]);
        rig.submit(&format!("t: {{ memory: {{ {keys} }} }}"));
        rig.end_with("t", with_peak(Outcome::GaveWay, reached));
        assert_eq!((rig.starts_of("t"), rig.last("t").reserved), (2, Bytes::mib(reached)));
    }
}

#[test]
fn a_task_that_cannot_safely_start_again_does_not_after_giving_way() {
    let mut rig = Rig::new([node("a", 1024, 4)]);
    let run =
        rig.submit("once: { rerun: false, memory: { start: 9MiB } }\nedits: { memory: { start: 9MiB } }");
    assert!(rig.last("once").launch.filling.is_protected);
    rig.end("once", Outcome::GaveWay);
    rig.end_with("edits", AttemptResult { changed_input: Some("in.txt".into()), ..result(Outcome::GaveWay) });
    assert_eq!(rig.states(run, ["once", "edits"]), [TaskState::Failed; 2]);
    assert_says(&rig.task(run, "edits").reason.unwrap(), "its input in.txt was changed");
}

#[test]
fn a_node_that_ignores_protection_cannot_restart_a_task_for_ever() {
    let mut rig = Rig::new([node("a", 1024, 4)]);
    let run = rig.submit("t: { memory: { start: 100MiB } }");
    (0..7).for_each(|_| rig.end("t", Outcome::GaveWay));
    assert_eq!(rig.state(run), RunState::Failed);
}

#[test]
fn giving_way_is_no_sign_against_the_node() {
    let mut rig = Rig::new([node("a", 1024, 16), node("b", 16, 1)]);
    rig.submit(&many("t", 10, "memory: { start: 50MiB }"));
    (0..10).for_each(|number| rig.end(&format!("t{number}"), Outcome::GaveWay));
    let health = rig.scheduler.view().nodes().remove(0).health;
    assert_eq!((health.condition, health.failures_in_a_row, health.evidence.len()), (Condition::Sound, 0, 0));
    assert_eq!(rig.running().len(), 10);
}

#[test]
fn giving_way_changes_the_size_of_other_tasks_only_if_the_attempt_had_outgrown_its_own() {
    for (reached, is_raised) in [(5, false), (300, true)] {
        let mut rig = Rig::new([node("a", 4096, 4)]);
        rig.submit("t: { kind: k, memory: { start: 100MiB } }");
        rig.end_with("t", with_peak(Outcome::GaveWay, reached));
        rig.submit("other: { kind: k, memory: { start: 100MiB } }");
        let reserved = rig.last("other").reserved;
        assert!(
            if is_raised { reserved > Bytes::mib(300) } else { reserved == Bytes::mib(100) },
            "{reserved}"
        );
    }
}

#[test]
fn what_is_learned_has_the_shape_and_leaves_out_the_pauses() {
    let mut rig = Rig::new([node("a", 1024, 4)]);
    rig.submit("t: { memory: { start: 100MiB } }");
    for (work, pause) in [(10, 100), (5, 30)] {
        rig.pass(seconds(work));
        rig.set_pause("t", Some(Bytes::mib(50)));
        rig.pass(seconds(1));
        rig.pass(seconds(pause - 1));
        rig.set_pause("t", None);
    }
    let shape = Shape::of(&[Bytes(1), Bytes(2)]);
    rig.end_with("t", AttemptResult { shape, ..with_peak(Outcome::Succeeded, 150) });
    assert_eq!((last_observation(&rig).duration, last_observation(&rig).shape), (Some(seconds(15)), shape));
    let record = stored_attempt(&rig, "t");
    assert_eq!((record.shown.paused_s, record.shown.pauses, record.shown.pause), (130.0, 2, None));
    let periods: Vec<_> = record.pause_periods.iter().map(|period| (period.start, period.end)).collect();
    assert_eq!(periods, [(at(10), at(110)), (at(115), at(145))]);
}

#[test]
fn a_task_with_checkpoints_is_learned_as_the_working_time_of_all_its_parts() {
    let mut rig = Rig::new([node("a", 1024, 4)]);
    rig.submit("t: { memory: { start: 100MiB }, duration: 60s, checkpoint: USR1 }");
    rig.pass(seconds(20));
    rig.set_pause("t", Some(Bytes::mib(50)));
    rig.pass(seconds(500));
    rig.end_with("t", with_peak(Outcome::GaveWay, 50));
    assert_eq!(rig.last("t").launch.filling.expected, Some(seconds(40)));
    rig.pass(seconds(30));
    rig.end_with("t", AttemptResult { shape: Shape::of(&[Bytes(1)]), ..with_peak(Outcome::Succeeded, 90) });
    assert_eq!((last_observation(&rig).duration, last_observation(&rig).shape), (Some(seconds(50)), None));
}

#[test]
fn nothing_starts_beside_a_paused_attempt_until_that_goes_on() {
    let mut rig = Rig::new([node("a", 1024, 4)]);
    rig.submit("big: { memory: { start: 100MiB } }");
    rig.set_pause("big", Some(Bytes::mib(50)));
    let run = rig.submit("small: { memory: 10MiB }");
    assert_eq!(rig.running(), ["big"]);
    assert_says(&explanation(&mut rig, run, "small"), "would fit on a, but big of user's run");
    assert_says(&rig.reason(run, "small"), "goes first to an attempt that is paused");
    rig.set_pause("big", None);
    assert_eq!(rig.running(), ["big", "small"]);
}

#[test]
fn a_pause_within_the_bound_of_one_run_holds_up_no_other_run() {
    let mut rig = Rig::new([node("a", 1024, 4)]);
    let own =
        tasks("big: { memory: { start: 100MiB } }\nx: { memory: 9MiB }\ny: { memory: 9MiB, after: [x] }");
    rig.submit_with(own, |run| run.bounds.memory_bytes = Some(Bytes::mib(200)));
    rig.set_pause("big", Some(Bytes::mib(100)));
    rig.succeed("x");
    rig.submit("other: { memory: 500MiB }\ngreedy: { memory: 400MiB }");
    assert_eq!(rig.running(), ["big", "other"]);
    rig.set_pause("big", None);
    assert_eq!(rig.running(), ["big", "greedy", "other", "y"]);
}

#[test]
fn a_pause_shows_who_holds_the_memory_and_puts_off_the_expected_end_once() {
    let mut rig = Rig::new([node("a", 1024, 4)]);
    let run = rig.submit(
        "t: { memory: { start: 100MiB }, duration: 100s }
         long: { memory: 600MiB, duration: 900s }
         brief: { memory: 300MiB, duration: 200s }",
    );
    rig.set_use(&rig.last("long"), Bytes::mib(500));
    rig.pass(seconds(10));
    rig.set_pause("t", Some(Bytes::mib(64)));
    rig.pass(seconds(50));
    rig.restart();
    let (view, task) = (rig.scheduler.view(), rig.task_id(run, "t"));
    let pause = view.explain_pause(rig.now, run, task).unwrap();
    assert_eq!(
        (pause.since, pause.wants_bytes, pause.holders[0].task.as_str()),
        (at(10), Bytes::mib(64), "long")
    );
    let first = pause.first_to_end.unwrap();
    assert_eq!((first.task.as_str(), first.expected_end), ("brief", Some(at(200))));
    assert_eq!((view.summary(run).unwrap().paused, view.nodes()[0].wanted_bytes), (1, Bytes::mib(64)));

    rig.set_pause("t", None);
    rig.pass(seconds(5));
    let view = rig.scheduler.view();
    let span = view.occupancy(rig.now, Some(run)).into_iter().find(|span| span.task == task).unwrap();
    assert_eq!((span.end, view.summary(run).unwrap().paused), (Some(at(150)), 0));
}
