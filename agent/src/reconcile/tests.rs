//! The reconciler under orders that are lost, late and repeated.

use highwater_common::attempt::Enforcement;
use highwater_common::link::{Fetch, FetchId, FolderRequest};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::fixtures::{attempt, launch};

fn snapshot(launcher: u128) -> Snapshot {
    Snapshot {
        revision: highwater_common::link::REVISION,
        outside: Default::default(),
        program: None,
        launcher: Uuid::from_u128(launcher),
        memory: Bytes::gib(1),
        enforcement: Enforcement::Watchdog,
        notice: None,
        running: Vec::new(),
        ended: Vec::new(),
        scratch: Vec::new(),
        datasets: Vec::new(),
    }
}

fn agent() -> Reconciler {
    let identity = Identity {
        node: "n1".into(),
        agent: Uuid::nil(),
        epoch: 1,
        cpus: Cpus::ONE,
        resources: BTreeMap::new(),
    };
    Reconciler::new(identity, snapshot(1))
}

fn orders(epoch: u32, sequence: u64, start: &[u32]) -> Orders {
    Orders {
        stamp: Stamp { epoch, sequence },
        start: start.iter().copied().map(launch).collect(),
        ..Orders::default()
    }
}

/// A report, and these orders as its answer.
fn exchange(agent: &mut Reconciler, orders: Orders) -> Work {
    let report = agent.report();
    agent.on_orders(report.stamp, orders)
}

fn declined(task: u32) -> Event {
    Event::Ended(Ended { attempt: attempt(task), end: End::Declined })
}

fn start(task: u32) -> Command {
    Command::Start(Box::new(launch(task)))
}

fn outcomes(report: &Report) -> Vec<(u32, Option<Outcome>)> {
    let outcome = |end: &End| if let End::Ran(result) = end { Some(result.outcome) } else { None };
    report.ended.iter().map(|ended| (ended.attempt.task.0, outcome(&ended.end))).collect()
}

#[test]
fn a_fetch_starts_once_and_is_reported_until_fresh_orders_leave_it_out() {
    let fetch = |serial: u64| -> Fetch {
        let id = FetchId { epoch: 1, serial };
        let text = serde_json::json!({
            "id": id, "run": attempt(1).run, "task": 1, "workdir": { "fresh": "" }, "owner": "ana",
        });
        serde_json::from_value(text).unwrap()
    };
    let end = |serial| Fetched {
        id: fetch(serial).id,
        transfers: Vec::new(),
        bad_copies: Vec::new(),
        failure: None,
    };
    let both = |sequence| Orders { fetch: vec![fetch(1), fetch(2)], ..orders(1, sequence, &[]) };
    let mut agent = agent();
    let earlier = agent.report();
    assert_eq!(exchange(&mut agent, both(5)).fetches.start, [fetch(1), fetch(2)]);
    assert_eq!(agent.on_orders(earlier.stamp, orders(1, 4, &[])).fetches, FetchWork::default());
    agent.on_fetched(end(1));
    assert!(agent.has_news());
    assert_eq!(exchange(&mut agent, both(6)).fetches, FetchWork::default());
    let data = agent.report().data;
    assert_eq!((data.fetching, data.fetched), (vec![fetch(2).id], vec![end(1)]));
    assert_eq!(exchange(&mut agent, orders(1, 7, &[])).fetches.cancel, [fetch(2).id]);
    agent.on_fetched(end(2));
    assert_eq!(agent.report().data, Default::default());
}

#[test]
fn a_scratch_is_dropped_once_and_before_any_start_when_fresh_orders_leave_it_out() {
    let (mut agent, run) = (agent(), attempt(1).run);
    let (earlier, user) = (agent.report(), Launch { scratch: Some(Bytes::mib(8)), ..launch(1) });
    exchange(&mut agent, Orders { start: vec![user], scratch: vec![run], ..orders(1, 5, &[]) });
    agent.on_event(declined(1));
    assert_eq!(agent.on_orders(earlier.stamp, orders(1, 4, &[])).commands, []);
    assert_eq!(exchange(&mut agent, Orders { scratch: vec![run], ..orders(1, 6, &[]) }).commands, []);
    assert_eq!(exchange(&mut agent, orders(1, 7, &[2])).commands, [Command::DropScratch(run), start(2)]);
    assert_eq!(exchange(&mut agent, orders(1, 8, &[2])).commands, []);
}

#[test]
fn a_scratch_from_before_a_restart_is_dropped_too() {
    let (mut agent, run) = (agent(), attempt(1).run);
    agent.on_launcher(Snapshot { scratch: vec![run], ..snapshot(1) });
    assert_eq!(exchange(&mut agent, orders(1, 1, &[])).commands, [Command::DropScratch(run)]);
}

#[test]
fn overtaken_orders_acknowledge_but_neither_start_nor_stop() {
    let mut agent = agent();
    let earlier = agent.report();
    exchange(&mut agent, orders(1, 5, &[1, 2]));
    agent.on_event(declined(2));
    let late = Orders { acknowledged: vec![attempt(2)], ..orders(1, 4, &[3]) };
    assert_eq!(agent.on_orders(earlier.stamp, late).commands, [Command::Forget(vec![attempt(2)])]);
}

#[test]
fn a_result_is_sent_once_and_again_after_a_failure_until_it_is_acknowledged() {
    let mut agent = agent();
    exchange(&mut agent, orders(1, 1, &[1]));
    assert!(!agent.has_news());
    agent.on_event(declined(1));
    assert!(agent.has_news());
    assert_eq!([agent.report(), agent.report()].map(|report| report.ended.len()), [1, 0]);
    agent.on_failure();
    assert_eq!(outcomes(&agent.report()), [(1, None)]);
    exchange(&mut agent, Orders { acknowledged: vec![attempt(1)], ..orders(1, 2, &[]) });
    agent.on_failure();
    assert_eq!(agent.report().ended, []);
}

#[test]
fn a_result_whose_acknowledgement_went_astray_is_sent_again_in_time() {
    let mut agent = agent();
    exchange(&mut agent, orders(1, 1, &[1]));
    agent.on_event(declined(1));
    assert_eq!((0..12).map(|_| agent.report().ended.len()).sum::<usize>(), 2);
}

#[test]
fn a_restarted_coordinator_gets_every_result_and_its_empty_orders_stop_nothing() {
    let mut agent = agent();
    exchange(&mut agent, orders(1, 9, &[1, 2]));
    agent.on_event(declined(2));
    assert_eq!(exchange(&mut agent, Orders { resend: true, ..orders(2, 1, &[]) }), Work::default());
    let report = agent.report();
    assert_eq!((report.epoch, report.running.len(), outcomes(&report)), (Some(2), 1, vec![(2, None)]));
    assert_eq!(outcomes(&agent.report()), [(2, None)]);
}

#[test]
fn a_coordinator_restored_to_an_earlier_epoch_is_obeyed() {
    let mut agent = agent();
    exchange(&mut agent, orders(7, 9, &[]));
    exchange(&mut agent, Orders { resend: true, ..orders(3, 1, &[]) });
    assert_eq!(exchange(&mut agent, orders(3, 2, &[1])).commands, [start(1)]);
}

#[test]
fn a_coordinator_with_a_new_store_is_obeyed_although_its_epoch_is_the_same() {
    let mut agent = agent();
    exchange(&mut agent, orders(1, 900, &[]));
    assert_eq!(exchange(&mut agent, orders(1, 2, &[1])).commands, [start(1)]);
}

#[test]
fn what_the_orders_leave_out_is_cancelled_once_and_what_is_unknown_is_reported() {
    let mut agent = agent();
    exchange(&mut agent, orders(1, 1, &[1, 2]));
    let next = |sequence| Orders {
        keep: vec![attempt(1), attempt(3)],
        stop: vec![attempt(4)],
        ..orders(1, sequence, &[4])
    };
    assert_eq!(exchange(&mut agent, next(2)).commands, [Command::Cancel(attempt(2))]);
    assert_eq!(outcomes(&agent.report()), [(3, Some(Outcome::Lost)), (4, Some(Outcome::Cancelled))]);
    assert_eq!(exchange(&mut agent, next(3)).commands, []);
}

#[test]
fn a_new_launcher_loses_the_old_ones_attempts_and_does_not_take_its_orders() {
    let mut agent = agent();
    exchange(&mut agent, orders(1, 1, &[1]));
    let parked = agent.report();
    agent.on_launcher(snapshot(2));
    assert_eq!(agent.on_orders(parked.stamp, orders(1, 2, &[2])).commands, []);
    assert_eq!(outcomes(&agent.report()), [(1, Some(Outcome::Lost))]);
}

#[test]
fn a_grown_reservation_is_news_and_a_change_of_use_is_not() {
    let mut agent = agent();
    exchange(&mut agent, orders(1, 1, &[1]));
    let usage = Usage { used: Bytes::mib(90), ..agent.report().running.remove(0) };
    agent.on_event(Event::Usage(vec![usage.clone()]));
    assert!(!agent.has_news());
    agent.on_event(Event::Usage(vec![Usage { reserved: Bytes::gib(1), ..usage }]));
    assert!(agent.has_news());
}

#[test]
fn a_probe_that_hangs_is_not_piled_up_by_being_asked_again() {
    let mut agent = agent();
    let AttemptId { run, task, .. } = attempt(1);
    let probes = vec![Probe {
        removals: Vec::new(),
        objects: None,
        run,
        task,
        workdir: launch(1).workdir,
        paths: Vec::new(),
        sources: Vec::new(),
        user: None,
        filing: None,
        umask: None,
        elsewhere: None,
    }];
    let asked =
        |agent: &mut _| exchange(agent, Orders { probes: probes.clone(), ..Orders::default() }).probes.len();
    assert_eq!((asked(&mut agent), asked(&mut agent)), (1, 0));
    agent.on_probed(vec![Probed::to(&probes[0])]);
    assert_eq!(asked(&mut agent), 1);
}

#[test]
fn a_late_request_to_remove_a_runs_folder_is_dropped_while_the_run_has_an_attempt() {
    let mut agent = agent();
    let subject = Subject::Folder { folder: FolderRequest::RemoveIfEmpty { run: attempt(1).run } };
    let logs = vec![LogRequest { request: Uuid::nil(), subject }];
    assert_eq!(exchange(&mut agent, Orders { logs: logs.clone(), ..orders(1, 1, &[1]) }).logs, []);
    agent.on_event(declined(1));
    assert_eq!(exchange(&mut agent, Orders { logs: logs.clone(), ..orders(1, 2, &[]) }).logs, logs);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_attempt_starts_twice_or_drops_out_of_sight(
        steps in prop::collection::vec((0..6u8, 0..8u32, 0..40u64), 1..120),
    ) {
        let mut agent = agent();
        let (mut started, mut live, mut acknowledged) = (HashSet::new(), HashSet::new(), HashSet::new());
        for (action, task, sequence) in steps {
            let id = attempt(task);
            let mut sent = orders(1, sequence, &[]);
            match action {
                0 | 1 => sent.start = vec![launch(task), launch(task)],
                2 => sent.stop.push(id),
                3 if live.remove(&id) => agent.on_event(declined(task)),
                4 if started.contains(&id) && !live.contains(&id) => {
                    sent.acknowledged.push(id);
                    acknowledged.insert(id);
                }
                5 if sequence < 8 => {
                    live.clear();
                    agent.on_launcher(snapshot(sequence.into()));
                }
                _ => agent.on_failure(),
            }
            for command in exchange(&mut agent, sent).commands {
                if let Command::Start(launch) = command {
                    prop_assert!(started.insert(launch.attempt) && live.insert(launch.attempt));
                }
            }
            agent.on_failure();
            let report = agent.report();
            prop_assert_eq!(&report.running.iter().map(|usage| usage.attempt).collect::<HashSet<_>>(), &live);
            for id in started.difference(&live) {
                prop_assert_ne!(report.ended.iter().any(|ended| ended.attempt == *id), acknowledged.contains(id));
            }
        }
    }
}
