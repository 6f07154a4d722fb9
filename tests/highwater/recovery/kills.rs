//! The coordinator is killed again and again, while runs go on and more are submitted.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::harness::*;

crate::trials! {
    [Nothing] => [a_hundred_kills_lose_no_acknowledged_run_and_repeat_no_task],
}

const KILLS: usize = 100;
const TASKS: [&str; 4] = ["a", "b", "c", "d"];
const WORKFLOW: &str = "
name: diamond
defaults:
  memory: 16MiB
  cpus: 0.5
  run: echo $HIGHWATER_TASK_RUN $HIGHWATER_TASK_NAME >>ledger; sleep 0.02
tasks:
  a: { nodes: [n1] }
  b: { nodes: [n2], after: [a] }
  c: { nodes: [n1], after: [a] }
  d: { nodes: [n2], after: [b, c] }";

/// A client that repeats a submission under one key until it is acknowledged.
struct Submitter {
    name: &'static str,
    acknowledged: Vec<String>,
}

impl Submitter {
    fn submit(&mut self, cluster: &Cluster, machine: &Machine) {
        let key = format!("{}-{}", self.name, self.acknowledged.len());
        let path = format!("/api/v1/runs?workdir={}", machine.root().display());
        let (status, run) = cluster.request("POST", &path, &[("Idempotency-Key", &key)], WORKFLOW);
        assert!([0, 201].contains(&status), "{status}: {run}");
        self.acknowledged.extend(run["id"].as_str().map(Into::into));
    }
}

/// The event after which the coordinator is killed, with a seeded delay.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Moment {
    Start,
    Submission,
    Acknowledgement,
    Task,
}

fn a_hundred_kills_lose_no_acknowledged_run_and_repeat_no_task(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 2, &[]);
    machine.write("ledger", "");
    let begun = || machine.read("ledger").lines().count();
    let mut submitters = ["one", "two"].map(|name| Submitter { name, acknowledged: Vec::new() });
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..KILLS {
        let moments =
            [Moment::Start, Moment::Submission, Moment::Acknowledgement, Moment::Task, Moment::Task];
        let moment = random.choice(moments).unwrap();
        let longest_us = if moment == Moment::Acknowledgement { 500 } else { 40_000 };
        let delay = Duration::from_micros(random.u64(..longest_us));
        if moment != Moment::Start {
            cluster.coordinator.await_ready();
        }
        let due = TASKS.len() * submitters.iter().map(|it| it.acknowledged.len() + 1).sum::<usize>();
        let before = begun();
        std::thread::scope(|scope| {
            let [first, _] = submitters.each_mut().map(|it| scope.spawn(|| it.submit(&cluster, machine)));
            match moment {
                Moment::Start | Moment::Submission => {}
                Moment::Acknowledgement => first.join().unwrap(),
                Moment::Task => eventually("a task has begun", || begun() > before || before >= due),
            }
            std::thread::sleep(delay);
            cluster.coordinator.signal(Signal::SIGKILL);
        });
        cluster.coordinator.crash_and_restart();
    }
    cluster.coordinator.await_ready();
    let during_kills = begun();
    submitters.iter_mut().for_each(|submitter| submitter.submit(&cluster, machine));

    let runs: Vec<&String> = submitters.iter().flat_map(|submitter| &submitter.acknowledged).collect();
    for id in &runs {
        let (_, run) = cluster.request("GET", &format!("/api/v1/runs/{id}?wait=3m&tasks=all"), &[], "");
        assert_state(&run, "succeeded");
        assert!(tasks(&run).all(|(_, task)| outcomes(task) == ["succeeded"]), "{run:#}");
    }
    let (_, list) = cluster.request("GET", "/api/v1/runs?limit=1000", &[], "");
    assert_eq!(list["runs"].as_array().unwrap().len(), runs.len(), "a key started two runs");
    let ledger = machine.read("ledger");
    let mut orders: BTreeMap<&str, String> = BTreeMap::new();
    for (run, task) in ledger.lines().map(|line| line.split_once(' ').unwrap()) {
        orders.entry(run).or_default().push_str(task);
    }
    orders.iter().for_each(|(run, order)| assert!(order == "abcd" || order == "acbd", "{run} ran {order}"));
    assert_eq!(orders.len(), runs.len());
    println!("{} runs, with {during_kills} tasks begun between kills", runs.len());
}
