//! How the driver and the executors of a `spark` task are sized. Sizes are in MiB.

use highwater_common::api::RunState;
use highwater_common::attempt::Outcome;
use highwater_common::link::AttemptResult;
use highwater_common::spark::Findings;
use highwater_common::units::Bytes;

use crate::rig::{Rig, assert_says, node, result};

fn rig() -> Rig {
    Rig::new([node("a", 16_384, 16)])
}

fn cluster(keys: &str) -> String {
    format!("t: {{ kind: k, spark: {{ app: a, master: 'spark://m:1', {keys} }} }}")
}

/// Of the latest start.
fn heap(rig: &Rig, option: &str) -> u64 {
    let argv = rig.last("t").launch.argv;
    let value = &argv[argv.iter().position(|word| word.as_bytes() == option.as_bytes()).unwrap() + 1];
    str::from_utf8(value.as_bytes()).unwrap().strip_suffix('m').unwrap().parse().unwrap()
}

fn end(rig: &mut Rig, outcome: Outcome, findings: Findings) {
    rig.end_with(
        "t",
        AttemptResult { peak: Some(Bytes::mib(600)), spark: Some(findings), ..result(outcome) },
    );
}

/// Runs a task whose executors need so much, on workers that have so much. Gives the heaps that were asked for.
fn ladder(rig: &mut Rig, keys: &str, need: u64, worker: u64) -> (Vec<u64>, Result<(), String>) {
    let (run, mut tried) = (rig.submit(&cluster(keys)), Vec::new());
    while !rig.state(run).has_ended() {
        let had = heap(rig, "--executor-memory");
        let (starved, heap_peak) = (had > worker, Bytes::mib(need.min(had)));
        let findings =
            Findings { starved, ran_out: !starved && had < need, heap_peak, ..Findings::default() };
        end(rig, if starved || had < need { Outcome::Failed } else { Outcome::Succeeded }, findings);
        tried.push(had);
        assert!(tried.len() < 20, "{tried:?}");
    }
    (tried, rig.task(run, "t").reason.map_or(Ok(()), Err))
}

#[test]
fn executors_that_run_out_are_doubled_at_no_cost_and_learned_apart_from_the_driver() {
    let mut rig = rig();
    assert_eq!(ladder(&mut rig, "", 3000, 9999), (vec![1024, 2048, 4096], Ok(())));
    assert!(rig.started.iter().all(|started| started.reserved == rig.started[0].reserved));
    let first = &rig.disk.attempts.values().next().unwrap().shown;
    assert_eq!(first.outcome, Some(Outcome::OutOfMemory));
    assert_eq!(first.spark.unwrap().executor_memory_bytes, Some(Bytes::gib(1)));
    let (tried, _) = ladder(&mut rig, "", 3000, 9999);
    assert!(matches!(tried[..], [3750..=4500]), "{tried:?}");
    assert_eq!(heap(&rig, "--driver-memory"), 512);
}

#[test]
fn a_fixed_size_or_a_max_that_is_too_small_fails_with_advice() {
    let (tried, end) = ladder(&mut rig(), "executor_memory: 1G", 3000, 9999);
    assert_eq!(tried, [1024]);
    assert_says(&end.unwrap_err(), "Raise `executor_memory`");
    let (tried, end) = ladder(&mut rig(), "executor_memory: { start: 100M, max: 1.5G }", 3000, 9999);
    assert_eq!(tried, [512, 1024, 1536]);
    assert_says(&end.unwrap_err(), "Raise the `max`");
}

#[test]
fn executors_that_no_worker_grants_are_asked_for_smaller_until_that_cannot_help() {
    assert_eq!(ladder(&mut rig(), "", 1200, 1500), (vec![1024, 2048, 1448], Ok(())));
    assert!(ladder(&mut rig(), "", 3000, 1500).1.is_err());
    let (tried, end) = ladder(&mut rig(), "", 600, 0);
    assert_eq!(tried, [1024]);
    assert_says(&end.unwrap_err(), "got no executor of 1 GiB in 10m");
}

#[test]
fn an_application_that_sizes_its_own_executors_is_not_retried_in_vain() {
    let mut rig = rig();
    let run = rig.submit(&cluster(""));
    let findings = Findings { ran_out: true, executor_memory: Some(Bytes::mib(700)), ..Findings::default() };
    end(&mut rig, Outcome::Failed, findings);
    assert_says(&rig.task(run, "t").reason.unwrap(), "its 700 MiB. The application sets");
}

#[test]
fn a_spill_gives_the_next_run_more_however_many_did_without() {
    let local = "t: { kind: k, spark: a }".to_owned();
    for (task, option, is_local) in
        [(local, "--driver-memory", true), (cluster(""), "--executor-memory", false)]
    {
        let (mut rig, mut heaps) = (rig(), Vec::new());
        for was_short in [[false; 10].as_slice(), &[true, false]].concat() {
            let run = rig.submit(&task);
            heaps.push(heap(&rig, option));
            let (heap_peak, heap_wanted) = (Bytes::mib(500), Bytes::mib(if was_short { 1500 } else { 900 }));
            end(
                &mut rig,
                Outcome::Succeeded,
                Findings { is_local, was_short, heap_peak, heap_wanted, ..Findings::default() },
            );
            assert_eq!((rig.state(run), rig.task(run, "t").attempts), (RunState::Succeeded, 1));
        }
        assert!((900..1200).contains(&heaps[10]) && heaps[11] > 1500, "{heaps:?}");
        let observations = rig.disk.observations.iter().map(|(_, observation)| observation);
        assert!(observations.clone().all(|observation| observation.outcome == Outcome::Succeeded));
        assert_eq!(observations.filter(|observation| observation.was_short).count(), 1);
    }
}

#[test]
fn in_local_mode_a_task_that_spark_refuses_memory_doubles_the_driver() {
    let mut rig = rig();
    rig.submit("t: { spark: a, memory: { start: 64MiB } }");
    assert_eq!(heap(&rig, "--driver-memory"), 512);
    end(&mut rig, Outcome::Failed, Findings { is_local: true, ran_out: true, ..Findings::default() });
    assert!(heap(&rig, "--driver-memory") >= 1024);
}
