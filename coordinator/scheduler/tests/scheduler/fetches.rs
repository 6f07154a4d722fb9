//! Fetches that take their time or fail, and what `explain` says of them.

use std::time::Duration;

use highwater_common::api::TaskState;
use highwater_common::attempt::Outcome;
use highwater_common::content::{Content, Digest, Form, Placed};
use highwater_common::ids::RunId;
use highwater_common::link::{AttemptResult, Blame, Fetch, FetchFailure, Fetched, Transfer};
use highwater_common::units::Bytes;

use crate::rig::{Rig, assert_says, node, result, seconds};
use crate::travel::{failure, submit};

/// `make` has left a file of 1 GiB on n1. These nodes answer no fetch by themselves.
fn after_make(readers: &str) -> (Rig, RunId) {
    let mut rig = Rig::with_lease(seconds(30), ["n1", "n2"].map(|name| node(name, 1024, 1)));
    let run = submit(&mut rig, &format!("make: {{ nodes: [n1], outputs: [ref] }}\n{readers}"));
    let content =
        Content { digest: Digest::of(b"ref"), size: Bytes::gib(1), form: Form::File, modified_ns: 0 };
    let published = vec![Placed { path: "ref".into(), content }];
    rig.end_with("make", AttemptResult { published, ..result(Outcome::Succeeded) });
    (rig, run)
}

fn fetch_on_n2(rig: &mut Rig) -> Option<Fetch> {
    rig.scheduler.orders(rig.now, &"n2".into()).fetch.pop()
}

/// Has n2 end its fetch. A success has taken `time`.
fn end_fetch(rig: &mut Rig, time: Duration, blame: Option<Blame>) {
    let id = fetch_on_n2(rig).unwrap().id;
    let failure =
        blame.map(|blame| FetchFailure { reason: "could not get ref".into(), blame, bad_copies: Vec::new() });
    let transfer = Transfer { from: Some("n1".into()), bytes: Bytes::gib(1), time };
    let transfers = Vec::from_iter(failure.is_none().then_some(transfer));
    rig.alter("n2", |agent| agent.fetched.push(Fetched { id, transfers, bad_copies: Vec::new(), failure }));
}

#[test]
fn a_fetch_is_explained_and_shows_the_nodes_bandwidth() {
    let (mut rig, run) = after_make("read: { nodes: [n2], inputs: [ref] }");
    let told = rig.scheduler.explain(rig.now, run, rig.task_id(run, "read")).unwrap();
    assert_says(&told.reason.unwrap(), "n2 fetches its inputs");
    assert_eq!(told.transfer.map(|it| (it.bytes, it.bandwidth_bytes_per_s)), Some((Bytes::gib(1), None)));
    rig.pass(seconds(8));
    end_fetch(&mut rig, seconds(8), None);
    assert_eq!(rig.running(), ["read"]);
    assert_eq!(rig.scheduler.view().nodes()[1].bandwidth_bytes_per_s, Some(Bytes::mib(128)));
}

#[test]
fn a_task_waits_beside_its_input_only_until_moving_it_would_have_paid() {
    let (mut rig, run) =
        after_make("slow: { duration: 2s, inputs: [ref] }\nnext: { duration: 1s, inputs: [ref] }");
    let told = rig.scheduler.explain(rig.now, run, rig.task_id(run, "next")).unwrap();
    assert_says(&told.reason.unwrap(), "n2 has room, but moving 1 GiB there would take about");
    rig.pass(seconds(10));
    assert!(fetch_on_n2(&mut rig).is_none());
    rig.pass(seconds(30));
    assert!(fetch_on_n2(&mut rig).is_some());

    // Room at home is still used if it comes first.
    rig.succeed("slow");
    assert_eq!(rig.last("next").node.as_str(), "n1");
    assert!(fetch_on_n2(&mut rig).is_none());
}

#[test]
fn a_failed_fetch_is_tried_again_unless_the_task_is_to_blame() {
    let (mut rig, run) = after_make("read: { nodes: [n2], inputs: [ref] }");
    end_fetch(&mut rig, Duration::ZERO, Some(Blame::Source));
    assert_says(&rig.reason(run, "read"), "will try again to get its inputs, since n2 could not get ref");
    assert!(fetch_on_n2(&mut rig).is_none());
    rig.pass(seconds(1));
    end_fetch(&mut rig, Duration::ZERO, Some(Blame::Task));
    assert_eq!(failure(&rig, run, "read"), "did not get its inputs: n2 could not get ref");
}

#[test]
fn a_task_fails_once_its_fetches_have_failed_for_minutes() {
    let (mut rig, run) = after_make("read: { nodes: [n2], inputs: [ref] }");
    for _ in 0..5 {
        assert_eq!(rig.task(run, "read").state, TaskState::Queued);
        end_fetch(&mut rig, Duration::ZERO, Some(Blame::Source));
        rig.pass(seconds(30));
    }
    assert_says(&failure(&rig, run, "read"), "could not get ref");
}
