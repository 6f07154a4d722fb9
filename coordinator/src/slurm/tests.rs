//! Tests the decisions about allocations, with a simulated queue and clock.

use std::time::Duration;

use highwater_common::api::{AGENT_MEMORY, AllocationSize as Size, AllocationState as State, node_of_job};
use highwater_common::units::{Bytes, Cpus, Time};
use highwater_scheduler::records::Amount;
use highwater_scheduler::{NodeUse, Want};

use super::allocations::{Allocations, Limits, Nodes, Step};
use super::queue::Job;
use super::sizing::size_for;

const LARGEST: Size =
    Size { memory_bytes: Bytes(Bytes::gib(16).0 + AGENT_MEMORY.0), cpus: 8, gpus: 2, time_limit_s: 240 * 60 };
const IDLE: u64 = 120;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn want(gibibytes: u64, cpus: u32) -> Want {
    let amount = Amount { memory: Bytes::gib(gibibytes), cpus: Cpus::whole(cpus), ..Amount::default() };
    let least_time = seconds(35);
    Want { amount, may_grow: false, duration: None, least_time, work_left: None, waited: None, stands_for: 1 }
}

fn with_gpu(mut want: Want) -> Want {
    want.amount.resources.insert("gpu".into(), 1);
    want
}

fn lasting(own: u64, all: u64, want: Want) -> Want {
    Want {
        duration: Some(seconds(own)),
        work_left: Some(seconds(all)),
        least_time: seconds(own + 35),
        ..want
    }
}

fn sized(wants: &[Want]) -> (Bytes, u32, u32, u64) {
    let size = size_for(&wants.iter().collect::<Vec<_>>(), LARGEST).unwrap();
    (size.memory_for_tasks(), size.cpus, size.gpus, size.time_limit_s / 60)
}

/// A simulation that advances a second at a time, and carries out each step at once.
struct World {
    allocations: Allocations,
    limits: Limits,
    now: Time,
    wants: Vec<Want>,
    jobs: Vec<Job>,
    nodes: Nodes,
    accepts: fn(Size) -> bool,
    /// The second and the size of each submission.
    submissions: Vec<(u64, Size)>,
}

impl World {
    fn new(most_allocations: usize, wants: Vec<Want>) -> Self {
        let (limits, now) = (Limits { largest: LARGEST, most_allocations, idle: seconds(IDLE) }, Time::EPOCH);
        let (jobs, nodes, submissions) = Default::default();
        Self {
            allocations: Allocations::new(now, limits, Vec::new()),
            limits,
            now,
            wants,
            jobs,
            nodes,
            accepts: |_| true,
            submissions,
        }
    }

    fn pass(&mut self, count: u64) {
        for _ in 0..count {
            let now = self.now;
            self.allocations.on_nodes(now, &self.nodes);
            for name in self.allocations.on_queue(now, &self.jobs, |_| ". It said: oops".into()) {
                let job = self.jobs.iter_mut().find(|job| job.name == name).unwrap();
                job.state = "CANCELLED".into();
                self.nodes.remove(&node_of_job(&job.id));
            }
            self.allocations.prune(&self.nodes);
            match self.allocations.plan(now, &self.wants) {
                Some(Step::Submit(size)) => self.submit(size),
                Some(Step::Release { name, ending }) => self.allocations.on_releasing(now, &name, ending),
                None => {}
            }
            self.now = now + seconds(1);
        }
    }

    fn submit(&mut self, size: Size) {
        let name = format!("highwater-{}", self.submissions.len());
        self.submissions.push(((self.now - Time::EPOCH).as_secs(), size));
        self.allocations.on_submitting(self.now, name.clone(), String::new(), size);
        let id = (self.accepts)(size).then(|| self.enqueue(&name));
        self.allocations.on_submitted(self.now, &name, id.ok_or("was refused".into()));
    }

    fn enqueue(&mut self, name: &str) -> String {
        let (id, reason) = (self.jobs.len().to_string(), Some("Priority".into()));
        self.jobs.push(Job {
            id: id.clone(),
            name: name.into(),
            state: "PENDING".into(),
            host: None,
            start: None,
            reason,
        });
        id
    }

    fn start(&mut self, job: usize, is_busy: bool) {
        self.jobs[job].state = "RUNNING".into();
        self.nodes.insert(
            node_of_job(&job.to_string()),
            NodeUse { is_up: true, is_busy, has_only_copies: false, used_at: None },
        );
    }

    fn restart(&mut self) {
        let saved = serde_json::to_vec(&self.allocations.entries).unwrap();
        self.allocations = Allocations::new(self.now, self.limits, serde_json::from_slice(&saved).unwrap());
    }

    fn states(&self) -> Vec<State> {
        self.allocations.entries.iter().map(|entry| entry.status.state).collect()
    }

    fn times(&self) -> Vec<u64> {
        self.submissions.iter().map(|(second, _)| *second).collect()
    }

    #[track_caller]
    fn assert_says(&self, part: &str) {
        let notice = self.allocations.view(self.now, None).notice.unwrap_or_default();
        assert!(notice.contains(part), "`{part}` is not in `{notice}`");
    }
}

#[test]
fn an_allocation_is_the_sum_of_what_waits_up_to_the_largest() {
    assert_eq!(sized(&[want(1, 1), want(2, 2)]), (Bytes::gib(3), 3, 0, 240));
    assert_eq!(sized(&vec![want(1, 1); 100]), (Bytes::gib(8), 8, 0, 240));
    assert_eq!(sized(&vec![want(6, 1); 100]), (Bytes::gib(12), 2, 0, 240));
}

#[test]
fn estimated_memory_gets_headroom_but_never_more_than_the_largest() {
    let learned = |gibibytes| Want { may_grow: true, ..want(gibibytes, 1) };
    assert_eq!((sized(&[learned(4)]).0, sized(&[learned(15)]).0), (Bytes::gib(5), Bytes::gib(16)));
}

#[test]
fn the_time_is_twice_what_the_run_has_left_and_holds_the_longest_task() {
    assert_eq!(sized(&[lasting(600, 1800, want(1, 1))]).3, 65);
    assert_eq!(sized(&[lasting(600, 600, want(1, 1)), lasting(3000, 3000, want(1, 1))]).3, 105);
    assert_eq!(sized(&[lasting(600, 600, want(1, 1)), want(1, 1)]).3, 240);
}

#[test]
fn brief_tasks_share_cpus_unless_their_queue_is_long() {
    let brief = lasting(1, 100, want(1, 1));
    assert_eq!(sized(&vec![brief.clone(); 120]), (Bytes::gib(2), 2, 0, 9));
    assert_eq!(sized(&vec![Want { stands_for: 50, ..brief }; 120]).1, 8);
}

#[test]
fn tasks_with_and_without_gpus_get_allocations_of_their_own() {
    let mut world = World::new(4, vec![with_gpu(want(1, 1)), want(2, 1), with_gpu(want(1, 1))]);
    world.pass(600);
    let shapes: Vec<_> = world.submissions.iter().map(|(_, size)| (size.cpus, size.gpus)).collect();
    assert_eq!(shapes, [(2, 2), (1, 0)]);
}

#[test]
fn a_pending_job_is_explained_and_is_not_asked_for_twice() {
    let mut world = World::new(4, vec![want(1, 1)]);
    world.pass(3600);
    assert_eq!(world.states(), [State::Pending]);
    world.assert_says("Slurm job 0 (1.1 GiB, 1 cpu for 4h) is pending: other jobs go first (Priority).");
}

#[test]
fn each_pending_job_doubles_the_wait_for_the_next_up_to_the_most() {
    let mut world = World::new(4, vec![want(1, 1); 100]);
    world.pass(600);
    assert_eq!(world.times(), [0, 5, 15, 35]);
    world.assert_says("than the 4 of --slurm-max-allocations");
}

#[test]
fn refusals_back_off_are_explained_and_do_not_pile_up() {
    let mut world = World { accepts: |_| false, ..World::new(4, vec![want(1, 1)]) };
    world.pass(20_000);
    assert_eq!(world.times()[..10], [0, 5, 15, 35, 75, 155, 315, 635, 1235, 1835]);
    assert_eq!(world.states(), [State::Failed; 20]);
    world.assert_says("was refused. The next try is at");
}

#[test]
fn a_task_whose_size_is_refused_does_not_hold_up_smaller_ones() {
    let accepts = |size: Size| size.gpus == 0 && size.memory_bytes < Bytes::gib(4);
    for large in [want(12, 1), with_gpu(want(2, 1))] {
        let mut world = World { accepts, ..World::new(4, vec![large, want(1, 1)]) };
        world.pass(10);
        assert_eq!(world.states(), [State::Failed, State::Pending]);
    }
}

#[test]
fn a_job_below_the_minimum_of_its_qos_is_given_up_for_a_larger_one() {
    let mut world = World::new(4, vec![want(1, 1)]);
    for _ in 0..100 {
        world.pass(1);
        for (job, (_, size)) in world.jobs.iter_mut().zip(&world.submissions) {
            job.reason = Some(if size.cpus < 3 { "QOSMinCpuNotSatisfied" } else { "Priority" }.into());
        }
    }
    assert_eq!(world.submissions.iter().map(|(_, size)| size.cpus).collect::<Vec<_>>(), [1, 2, 4]);
    assert_eq!(world.states(), [State::Failed, State::Failed, State::Pending]);
}

#[test]
fn an_allocation_that_runs_a_task_ends_the_back_off() {
    let mut world = World { accepts: |_| false, ..World::new(4, vec![want(1, 1)]) };
    world.pass(100);
    world.accepts = |_| true;
    world.pass(100);
    world.accepts = |_| false;
    world.start(0, true);
    world.pass(6);
    assert_eq!(world.times()[5..], [155, 200, 205]);
}

#[test]
fn an_allocation_is_released_after_the_idle_time_from_its_last_task() {
    let mut world = World::new(4, vec![want(1, 1)]);
    world.pass(1);
    world.wants.clear();
    world.start(0, true);
    world.pass(1000);
    world.start(0, false);
    world.pass(IDLE - 10);
    // A task started and ended between two ticks.
    world.nodes.values_mut().for_each(|node| node.used_at = Some(world.now));
    world.pass(IDLE - 10);
    assert_eq!(world.states(), [State::Up]);
    world.pass(20);
    assert_eq!((world.states(), &*world.jobs[0].state), (vec![State::Ended], "CANCELLED"));
}

#[test]
fn a_pending_job_is_cancelled_once_nothing_has_waited_for_the_idle_time() {
    let mut world = World::new(4, vec![want(1, 1)]);
    world.pass(500);
    world.wants.clear();
    world.pass(IDLE - 5);
    assert_eq!(world.states(), [State::Pending]);
    world.pass(10);
    assert_eq!(world.states(), [State::Ended]);
}

#[test]
fn at_the_most_allocations_an_idle_one_makes_way_for_a_larger_and_a_busy_one_does_not() {
    let mut world = World::new(1, vec![want(1, 1)]);
    world.pass(1);
    world.start(0, true);
    world.wants = vec![want(8, 1)];
    world.pass(600);
    assert_eq!(world.states(), [State::Up]);
    world.start(0, false);
    world.pass(10);
    assert_eq!(world.states(), [State::Ended, State::Pending]);
    assert_eq!(world.submissions[1].1.memory_for_tasks(), Bytes::gib(8));
}

#[test]
fn an_idle_allocation_with_the_only_copy_of_a_file_makes_way_only_for_a_task_that_has_no_node() {
    let mut world = World::new(1, vec![want(1, 1)]);
    world.pass(1);
    world.start(0, false);
    world.nodes.values_mut().for_each(|node| node.has_only_copies = true);
    world.wants.clear();
    world.pass(600);
    assert_eq!(world.states(), [State::Up]);
    world.wants = vec![want(8, 1)];
    world.pass(10);
    assert_eq!(world.states(), [State::Ended, State::Pending]);
}

#[test]
fn a_task_that_waits_for_room_counts_only_after_a_while() {
    for (want, patience) in [(want(1, 1), 10), (lasting(30, 30, want(1, 1)), 60)] {
        let mut world = World::new(4, vec![want]);
        world.pass(100);
        world.start(0, true);
        world.wants[0].waited = Some(seconds(100));
        world.pass(100);
        assert_eq!(world.times(), [0, 100 + patience]);
    }
}

#[test]
fn a_job_that_is_of_no_use_is_a_failure_that_says_why() {
    type Happening = fn(&mut World);
    let cases: [(Happening, &str); 4] = [
        (
            |world| world.jobs[0].state = "FAILED".into(),
            "ended as FAILED (Priority) before it ran a task. It said: oops",
        ),
        (|world| world.jobs[0].state = "RUNNING".into(), "with no word from its agent"),
        (|world| world.jobs[0].reason = Some("PartitionTimeLimit".into()), "Lower --slurm-max-time"),
        (|world| world.start(0, false), "took none of the waiting tasks"),
    ];
    for (happen, words) in cases {
        let mut world = World::new(1, vec![want(1, 1)]);
        world.pass(1);
        happen(&mut world);
        world.pass(200);
        assert_eq!(world.states(), [State::Failed, State::Pending]);
        assert!(["FAILED", "CANCELLED"].contains(&&*world.jobs[0].state));
        world.assert_says(words);
    }
}

#[test]
fn a_job_that_is_cancelled_from_outside_hands_in_its_results_and_is_replaced() {
    let mut world = World::new(1, vec![want(1, 1)]);
    world.pass(1);
    world.start(0, true);
    world.jobs[0].state = "COMPLETING".into();
    world.pass(5);
    assert_eq!(world.states(), [State::Up]);
    world.nodes.values_mut().for_each(|node| node.is_up = false);
    world.pass(5);
    assert_eq!(world.states(), [State::Releasing]);
    world.jobs[0].state = "CANCELLED".into();
    world.pass(1);
    assert_eq!(world.states(), [State::Ended, State::Pending]);
    assert_eq!(world.allocations.entries[0].status.reason.as_deref(), Some("ended as CANCELLED"));
}

#[test]
fn a_job_that_never_finishes_ending_does_not_keep_its_place() {
    let mut world = World::new(1, vec![want(1, 1)]);
    world.pass(1);
    world.jobs[0].state = "COMPLETING".into();
    world.pass(70);
    assert_eq!(world.states(), [State::Failed, State::Pending]);
}

#[test]
fn a_restart_finds_a_job_whose_submission_was_never_answered_and_leaves_others_alone() {
    let mut world = World::new(4, vec![want(1, 1)]);
    world.enqueue("highwater-of-another");
    world.allocations.on_submitting(world.now, "highwater-own".into(), String::new(), LARGEST);
    world.enqueue("highwater-own");
    world.restart();
    world.pass(600);
    assert_eq!((world.allocations.entries[0].status.job.as_deref(), world.times()), (Some("1"), vec![]));
    world.wants.clear();
    world.pass(600);
    assert_eq!([&world.jobs[0].state, &world.jobs[1].state], ["PENDING", "CANCELLED"]);
}

#[test]
fn the_time_without_a_coordinator_is_not_held_against_an_agent() {
    let mut world = World::new(4, vec![want(1, 1)]);
    world.pass(1);
    world.jobs[0].state = "RUNNING".into();
    world.pass(1);
    world.now = world.now + seconds(600);
    world.restart();
    world.pass(10);
    assert_eq!(world.states(), [State::Starting]);
}

#[test]
fn a_submission_that_got_through_though_it_seemed_to_fail_is_cancelled() {
    let mut world = World { accepts: |_| false, ..World::new(4, vec![want(1, 1)]) };
    world.pass(1);
    world.enqueue("highwater-0");
    world.pass(2);
    assert_eq!((world.states(), &*world.jobs[0].state), (vec![State::Failed], "CANCELLED"));
}
