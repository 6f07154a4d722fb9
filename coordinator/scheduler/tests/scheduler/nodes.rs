//! Nodes that fall silent, return or are drained, and a coordinator that pauses or crashes.

use highwater_common::api::{NodeState, RunState, TaskState};
use highwater_common::attempt::Outcome;
use highwater_common::link::{End, Orders, Report};
use highwater_common::units::Bytes;
use highwater_scheduler::{Links, Reply};

use crate::rig::{Rig, assert_says, many, node, result, seconds};

fn pair() -> Rig {
    Rig::with_lease(seconds(30), [node("a", 1024, 2), node("b", 512, 2)])
}

fn silence(rig: &mut Rig, name: &str, is_silent: bool) {
    rig.agents.get_mut(&name.into()).unwrap().is_silent = is_silent;
}

#[test]
fn a_silent_nodes_task_runs_elsewhere_without_using_retries() {
    let mut rig = pair();
    let run = rig.submit("t: { memory: 100MiB }");
    let first = rig.last("t");
    silence(&mut rig, "a", true);
    rig.pass(seconds(29));
    assert_eq!(rig.starts_of("t"), 1);
    rig.pass(seconds(1));
    assert_eq!(rig.last("t").node, "b".into());

    silence(&mut rig, "a", false);
    rig.end_attempt(&first, End::Ran(Box::new(result(Outcome::Failed))));
    rig.succeed("t");
    assert_eq!((rig.state(run), rig.task(run, "t").failures), (RunState::Succeeded, 0));
}

#[test]
fn a_node_that_returns_gets_no_work_until_its_stale_copy_has_ended() {
    let mut rig = pair();
    rig.submit("t: { memory: 100MiB, nodes: [a] }");
    silence(&mut rig, "a", true);
    rig.pass(seconds(30));
    silence(&mut rig, "a", false);
    rig.report_all();
    assert!(rig.attempts().all(|it| it.is_stopping) && rig.starts_of("t") == 1);
    assert_eq!(rig.scheduler.view().nodes()[0].reserved_bytes, Bytes::mib(100));
    rig.end("t", Outcome::Cancelled);
    assert_eq!(rig.starts_of("t"), 2);
}

#[test]
fn a_task_that_is_lost_again_and_again_fails() {
    let mut rig = pair();
    let run = rig.submit("t: {}");
    (0..6).for_each(|_| rig.end("t", Outcome::Lost));
    assert_says(&rig.task(run, "t").reason.unwrap(), "was lost 6 times");
}

#[test]
fn the_coordinators_own_pause_counts_against_no_lease() {
    let mut rig = pair();
    rig.now = rig.now + seconds(3600);
    rig.step();
    assert!(rig.scheduler.view().nodes().iter().all(|node| node.state == NodeState::Up));
    silence(&mut rig, "a", true);
    rig.pass(seconds(30));
    let states: Vec<NodeState> = rig.scheduler.view().nodes().iter().map(|node| node.state).collect();
    assert_eq!(states, [NodeState::Down, NodeState::Up]);
}

#[test]
fn only_a_child_on_another_node_waits_for_its_parents_result_to_be_stored() {
    let mut rig = pair();
    rig.submit(
        "parent: { nodes: [a] }\nnear: { after: [parent], nodes: [a] }\nfar: { after: [parent], nodes: [b] }",
    );
    rig.is_disk_stalled = true;
    rig.succeed("parent");
    assert_eq!(rig.running(), ["near"]);
    rig.is_disk_stalled = false;
    rig.step();
    assert_eq!(rig.running(), ["far", "near"]);
}

#[test]
fn a_child_never_runs_before_the_result_that_counts_when_its_parents_node_is_gone_for_good() {
    let mut rig = pair();
    let run = rig.submit("parent: { memory: 100MiB }\nchild: { after: [parent], nodes: [b] }");
    rig.is_disk_stalled = true;
    rig.succeed("parent");
    silence(&mut rig, "a", true);
    rig.restart();
    rig.pass(seconds(30));
    rig.run_out();
    let order: Vec<String> =
        rig.started.iter().map(|it| format!("{} {}", it.launch.task_name, it.node)).collect();
    assert_eq!(order, ["parent a", "parent b", "child b"]);
    assert_eq!(rig.state(run), RunState::Succeeded);
}

struct Answer<'a>(&'a mut Orders);

impl Reply for Answer<'_> {
    fn is_closed(&self) -> bool {
        false
    }

    fn send(self, orders: Orders) -> bool {
        *self.0 = orders;
        true
    }
}

#[test]
fn a_report_that_may_be_from_before_a_restart_does_not_end_the_wait_for_its_node() {
    for epoch in [None, Some(1)] {
        let mut rig = pair();
        silence(&mut rig, "a", true);
        rig.restart();
        let (report, mut orders) =
            (Report { epoch, ..rig.next_report(&"a".into(), Vec::new()) }, Orders::default());
        Links::new(seconds(30)).on_report(rig.now, &mut rig.scheduler, report, Answer(&mut orders)).unwrap();
        assert!(orders.resend && orders.stamp.epoch == 2);
        assert_eq!(rig.scheduler.view().nodes()[0].state, NodeState::Awaited);
    }
}

#[test]
fn starts_come_in_small_batches_and_do_not_run_far_ahead_of_the_store() {
    let mut rig = Rig::new([node("a", 1 << 20, 1500)]);
    rig.scheduler.drain(&"a".into()).unwrap();
    let run = rig.submit(&many("t", 2000, "memory: 10MiB"));
    rig.scheduler.resume(&"a".into()).unwrap();
    let mut links = Links::<Answer>::new(seconds(30));
    let mut go_on = |stored: Option<_>| {
        stored.into_iter().for_each(|batch| links.on_stored(&mut rig.scheduler, batch));
        let mut batches = vec![links.finish_batch(rig.now, &mut rig.scheduler)];
        while links.next_timer(&rig.scheduler).is_some_and(|due| due <= rig.now) {
            batches.push(links.finish_batch(rig.now, &mut rig.scheduler));
        }
        assert!(batches.iter().all(|changes| changes.starts <= 128));
        (rig.scheduler.view().summary(run).unwrap().counts.running, batches.pop().unwrap().batch)
    };
    let (running, batch) = go_on(None);
    assert_eq!((running, go_on(None).0), (1024, 1024));
    assert_eq!(go_on(batch).0, 1500);
}

#[test]
fn an_order_that_crosses_an_agents_last_report_costs_its_task_nothing() {
    let mut rig = pair();
    silence(&mut rig, "a", true);
    let run = rig.submit("t: { memory: 800MiB, rerun: false }");
    assert_eq!((rig.states(run, ["t"]), rig.starts_of("t")), ([TaskState::Running], 0));
    let spec = rig.leave(&"a".into());
    assert_eq!((rig.states(run, ["t"]), rig.task(run, "t").attempts), ([TaskState::Queued], 0));
    rig.join(spec);
    assert_eq!(rig.running(), ["t"]);
}

#[test]
fn a_handler_waits_until_a_failure_for_want_of_a_larger_node_is_stored() {
    let mut rig = Rig::new([node("a", 256, 2)]);
    rig.submit("t: { memory: { start: 256MiB } }\nalert: { after: [t], when: failure }");
    rig.is_disk_stalled = true;
    rig.end("t", Outcome::OutOfMemory);
    assert_eq!(rig.starts_of("alert"), 0);
    rig.is_disk_stalled = false;
    rig.step();
    assert_eq!(rig.running(), ["alert"]);
}

#[test]
fn a_cancel_that_a_crash_undoes_has_ended_nothing() {
    let mut rig = pair();
    let run = rig.submit("t: {}");
    rig.is_disk_stalled = true;
    rig.cancel(run);
    rig.restart();
    assert!(rig.attempts().all(|it| !it.is_stopping));
    assert_eq!(rig.states(run, ["t"]), [TaskState::Running]);
}

#[test]
fn a_draining_node_finishes_its_attempts_and_gets_no_more_even_after_restarts() {
    let mut rig = pair();
    rig.submit(&many("t", 8, "memory: 10MiB"));
    rig.scheduler.drain(&"a".into()).unwrap();
    rig.step();
    silence(&mut rig, "b", true);
    rig.restart();
    silence(&mut rig, "b", false);
    rig.agents.get_mut(&"a".into()).unwrap().spec.memory_bytes = Bytes::gib(2);
    rig.report_all();
    rig.run_out();
    assert!(rig.started.len() == 8 && rig.started[4..].iter().all(|it| it.node == "b".into()));

    silence(&mut rig, "a", true);
    rig.pass(seconds(60));
    rig.join(node("a", 1024, 2));
    assert_eq!(
        rig.scheduler.view().nodes().iter().map(|node| node.draining).collect::<Vec<_>>(),
        [true, false]
    );
}

#[test]
fn tasks_that_wait_only_for_drained_nodes_say_so_and_start_on_resume() {
    for keys in ["nodes: [a]", "memory: 1GiB", "memory: { start: 1GiB }"] {
        let mut rig = pair();
        rig.scheduler.drain(&"a".into()).unwrap();
        let run = rig.submit(&format!("t: {{ {keys} }}"));
        assert_says(&rig.notices(run), "t can run only on nodes that are drained (a)");
        assert_says(&rig.reason(run, "t"), "drained");
        rig.scheduler.resume(&"a".into()).unwrap();
        rig.step();
        assert_eq!((rig.running(), rig.notices(run).as_str()), (vec!["t"], ""), "{keys}");
    }
}

#[test]
fn draining_an_unknown_node_is_refused() {
    assert_says(&pair().scheduler.drain(&"c".into()).unwrap_err().to_string(), "no node is named c");
}

#[test]
fn nothing_starts_while_the_store_cannot_keep_results() {
    let mut rig = Rig::new([node("n", 1024, 1)]);
    let run = rig.submit("a: {}\nb: {}");
    rig.scheduler.hold_starts(Some("the disk is full".into()));
    rig.succeed("a");
    assert_eq!(rig.starts_of("b"), 0);
    assert_says(&rig.notices(run), "No task starts for now, because the disk is full");
    rig.scheduler.hold_starts(None);
    rig.step();
    assert_eq!(rig.running(), ["b"]);
}

#[test]
fn a_run_says_so_if_a_start_may_have_been_forgotten_by_both_the_coordinator_and_its_node() {
    for is_node_lost in [false, true] {
        let mut rig = Rig::with_lease(seconds(30), [node("n", 1024, 1)]);
        let run = rig.submit("a: {}\nb: {}");
        rig.agents.values_mut().for_each(|agent| agent.is_silent = is_node_lost);
        rig.restart();
        rig.pass(seconds(31));
        assert_eq!(rig.notices(run).contains("may run again"), is_node_lost);
    }
}

#[test]
fn a_node_with_an_older_agent_gets_no_task_until_it_is_upgraded() {
    let mut rig = Rig::new([node("n", 1024, 8)]);
    let report = rig.next_report(&"n".into(), Vec::new());
    rig.scheduler.on_report(rig.now, highwater_common::link::Report { revision: 0, ..report }).unwrap();
    rig.submit("a: { memory: 8MiB }");
    assert!(rig.running().is_empty());
    assert_says(rig.scheduler.view().nodes()[0].notice.as_deref().unwrap(), "older Highwater");
    rig.report_all();
    assert_eq!(rig.running(), ["a"]);
}

#[test]
fn a_node_that_is_down_for_a_week_is_forgotten_unless_it_is_drained() {
    const DAY: u64 = 24 * 3600;
    let mut rig =
        Rig::with_lease(seconds(DAY), ["back", "drained", "gone", "up"].map(|name| node(name, 256, 1)));
    rig.scheduler.drain(&"drained".into()).unwrap();
    let [back, ..] = ["back", "drained", "gone"].map(|name| rig.leave(&name.into()));
    let names =
        |rig: &Rig| rig.scheduler.view().nodes().iter().map(|node| node.name.to_string()).collect::<Vec<_>>();
    rig.pass(seconds(4 * DAY));
    rig.restart();
    rig.join(back);
    rig.leave(&"back".into());
    rig.pass(seconds(2 * DAY));
    assert_eq!(names(&rig), ["back", "drained", "gone", "up"]);
    rig.pass(seconds(2 * DAY));
    assert_eq!(names(&rig), ["back", "drained", "up"]);
    rig.restart();
    assert_eq!(names(&rig), ["back", "drained", "up"]);
}
