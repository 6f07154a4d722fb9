//! Groups, scratch, pipes, samples and tuned tasks in a live run.

use highwater_common::api::{Basis, RunState, TaskState};
use highwater_common::attempt::Outcome;
use highwater_common::history::{Kind, Observation};
use highwater_common::link::AttemptResult;
use highwater_common::units::Bytes;

use crate::rig::{Rig, assert_says, node, result, seconds, tasks};

fn teach(rig: &mut Rig, kind: &str, input: Option<Bytes>, peak_mib: u64, time: u64) {
    let (peak_bytes, duration) = (Some(Bytes::mib(peak_mib)), Some(seconds(time)));
    let observation =
        Observation { input_bytes: input, peak_bytes, duration, ..Observation::of(Outcome::Succeeded) };
    rig.scheduler.predictor().observe(&Kind { owner: None, name: kind.into() }, &observation);
}

#[test]
fn an_item_goes_on_as_soon_as_its_own_parent_is_done_and_a_gather_waits_for_all() {
    let mut rig = Rig::new([node("n", 1024, 8)]);
    let run = rig.submit(
        "a: { foreach: [x, y], memory: 8MiB }
         b: { foreach: { each: a, axes: { n: [1, 2] } }, memory: 8MiB }
         c: { after: b }",
    );
    rig.succeed("a[y]");
    assert_eq!(rig.running(), ["a[x]", "b[y,1]", "b[y,2]"]);
    ["b[y,1]", "b[y,2]", "a[x]", "b[x,1]"].into_iter().for_each(|task| rig.succeed(task));
    assert_eq!(rig.running(), ["b[x,2]"]);
    rig.run_out();
    assert_eq!((rig.state(run), rig.disk.runs[&run].counts.total), (RunState::Succeeded, 7));
}

#[test]
fn a_failed_item_of_a_sweep_stops_only_its_own_chain_and_can_be_retried() {
    let mut rig = Rig::new([node("n", 1024, 8)]);
    let run = rig.submit(
        "a: { foreach: [x, y], memory: 8MiB, allow_failure: true }
         b: { foreach: { each: a } }
         alert: { foreach: { each: a }, when: failure }
         c: { after: b }",
    );
    rig.end("a[x]", Outcome::Failed);
    rig.run_out();
    let (done, skipped) = (TaskState::Succeeded, TaskState::Skipped);
    assert_eq!(
        rig.states(run, ["b[x]", "b[y]", "alert[x]", "alert[y]", "c"]),
        [skipped, done, done, skipped, done]
    );
    assert_eq!(rig.state(run), RunState::Succeeded);
    rig.retry(run);
    rig.run_out();
    assert_eq!(["a[x]", "a[y]", "b[x]", "c"].map(|task| rig.starts_of(task)), [2, 1, 1, 2]);
}

#[test]
fn a_retry_repeats_in_order_all_that_went_on_without_the_failed_item() {
    let mut rig = Rig::new([node("n", 1024, 8)]);
    let run = rig.submit(
        "a: { foreach: [x, y], memory: 8MiB, allow_failure: true }
         gather: { after: a }
         plot: { foreach: [p, q], after: gather, memory: 8MiB }
         publish: { after: plot, rerun: false }",
    );
    rig.end("a[x]", Outcome::Failed);
    rig.run_out();
    rig.retry(run);
    assert_eq!(rig.running(), ["a[x]"]);
    rig.succeed("a[x]");
    rig.restart();
    rig.report_all();
    assert_eq!(rig.running(), ["gather"]);
    assert_says(&rig.notices(run), "publish succeeded after a task that runs again");
    rig.run_out();
    assert_eq!(["a[y]", "gather", "plot[p]", "publish"].map(|task| rig.starts_of(task)), [1, 2, 2, 1]);
}

#[test]
fn max_parallel_counts_items_that_are_groups_on_a_retry_too() {
    let mut rig = Rig::new([node("n", 1024, 8)]);
    let run = rig.submit("a: { foreach: [x, y], split: { input: big, output: '{{ item }}', parts: 2 }, max_parallel: 1, memory: 8MiB }");
    for item in ["x", "y"] {
        assert_eq!(rig.running(), [format!("a[{item}][1]"), format!("a[{item}][2]")]);
        [1, 2].into_iter().for_each(|part| rig.end(&format!("a[{item}][{part}]"), Outcome::Failed));
    }
    rig.retry(run);
    assert_eq!(rig.running(), ["a[x][1]", "a[x][2]"]);
    rig.run_out();
    assert_eq!(rig.state(run), RunState::Succeeded);
}

#[test]
fn no_member_starts_before_its_expansion_is_on_disk() {
    let mut rig = Rig::new([node("n", 1024, 8)]);
    rig.submit("first: {}\nitems: { foreach: [x], after: first }");
    rig.is_disk_stalled = true;
    rig.succeed("first");
    assert!(rig.running().is_empty());
    rig.is_disk_stalled = false;
    rig.step();
    assert_eq!(rig.running(), ["items[x]"]);
}

#[test]
fn a_hundred_thousand_items_between_two_groups_keep_to_max_parallel() {
    let mut rig = Rig::new([node("n", 1024, 8)]);
    rig.checker = None;
    let run = rig.submit("a: { foreach: { range: [1, 100000] }, max_parallel: 3, memory: 8MiB }\nb: { foreach: [x, y], after: a }");
    rig.succeed("a[2]");
    assert_eq!(rig.running(), ["a[1]", "a[3]", "a[4]"]);
    assert_says(&rig.reason(run, "a[5]"), "max_parallel");
}

#[test]
fn auto_makes_a_part_for_each_cpu_and_more_where_those_would_not_fit_in_memory() {
    let parts = |peak_per_mib: u64| {
        let mut rig = Rig::new([node("n", 1024, 4)]);
        for size in [4, 8, 16, 2, 1, 12, 6, 3].repeat(3) {
            teach(&mut rig, "k", Some(Bytes::mib(size)), size * peak_per_mib, 1);
        }
        let run = rig.submit("a: { split: { input: big, output: out }, kind: k }");
        (rig.disk.workflows[&run].tasks.len() - 2, rig.running().len())
    };
    assert_eq!((parts(1), parts(25)), ((4, 4), (8, 4)));
}

#[test]
fn a_tuned_task_takes_the_fastest_setting_that_fits() {
    let chosen = |bound_mib| {
        let mut rig = Rig::new([node("n", 1024, 4)]);
        for (level, peak, time) in [(1, 40, 90), (2, 200, 30), (3, 600, 10), (4, 300, 50), (5, 10, 1)] {
            teach(&mut rig, &format!("k[level={level}]"), None, peak, time);
        }
        let workflow = tasks("a: { tune: { level: [4, 3, 2, 1] }, kind: k }");
        rig.submit_with(workflow, |record| record.bounds.memory_bytes = Some(Bytes::mib(bound_mib)));
        rig.running()[0].to_owned()
    };
    assert_eq!([1024, 400, 100, 20].map(chosen), ["a[level=3]", "a[level=2]", "a[level=1]", "a[level=1]"]);
}

#[test]
fn one_items_samples_size_the_whole_kind_and_teach_the_history_nothing() {
    let mut rig = Rig::new([node("n", 1024, 8)]);
    rig.submit("a: { foreach: [x, y], inputs: big, sample: true }");
    for (number, share) in [(1, 0.0075), (2, 0.02), (3, 0.05)] {
        let name = format!("a[x][sample {number}]");
        assert_eq!(rig.running(), [name.as_str()]);
        let (input_size, peak) = (Some(Bytes::mib(64)), Some(Bytes::mib(10) + Bytes::mib(200).times(share)));
        rig.end_with(&name, AttemptResult { input_size, peak, ..result(Outcome::Succeeded) });
    }
    assert_eq!(rig.running(), ["a[x]", "a[y]"]);
    let shown = &rig.disk.attempts.values().next().unwrap().shown;
    assert_eq!((shown.basis, shown.reserved_bytes.0 >> 20), (Basis::Samples, 220));
    assert!(rig.disk.observations.is_empty());
}

#[test]
fn samples_that_all_need_the_same_are_believed() {
    let mut rig = Rig::new([node("n", 1024, 8)]);
    rig.submit("a: { inputs: big, sample: true }");
    for number in 1..=3 {
        let (input_size, peak) = (Some(Bytes::mib(64)), Some(Bytes::mib(101)));
        let result = AttemptResult { input_size, peak, ..result(Outcome::Succeeded) };
        rig.end_with(&format!("a[sample {number}]"), result);
    }
    let shown = &rig.disk.attempts.values().next().unwrap().shown;
    assert_eq!((shown.basis, shown.reserved_bytes.0 >> 20), (Basis::Samples, 106));
}

#[test]
fn only_the_step_that_ran_out_gets_more() {
    let mut rig = Rig::new([node("n", 1024, 8)]);
    rig.submit("a: { pipe: [{ run: x, memory: 10MiB }, { run: y, memory: { start: 50MiB } }, { run: z, memory: { start: 20MiB } }] }");
    let step = |outcome| AttemptResult { cap: Some(Bytes::mib(50)), ..result(outcome) };
    let steps = [Outcome::Cancelled, Outcome::OutOfMemory, Outcome::Cancelled].map(step).into();
    rig.end_with("a", AttemptResult { steps, ..result(Outcome::OutOfMemory) });
    let sizes: Vec<u64> = rig.last("a").launch.pipe.iter().map(|step| step.reservation.0 >> 20).collect();
    assert!(sizes[0] == 10 && sizes[1] > 60 && sizes[2] == 20, "{sizes:?}");
}

#[test]
fn a_scratch_keeps_its_tasks_on_one_node_and_is_filled_again_after_that_is_lost() {
    let mut rig = Rig::new([node("n1", 256, 1), node("n2", 256, 1)]);
    let run = rig.submit(
        "fill: { scratch: 100MiB, memory: 20MiB }
         one: { scratch: 1MiB, memory: 20MiB, after: fill }
         two: { scratch: 1MiB, memory: 20MiB, after: fill }",
    );
    rig.succeed("fill");
    let home = rig.last("fill").node;
    assert_eq!((rig.running(), &rig.last("one").node), (vec!["one"], &home));
    assert_eq!(rig.scheduler.view().summary(run).unwrap().reserved_bytes, Bytes::mib(120));
    rig.leave(&home);
    assert_says(&rig.task(run, "two").reason.unwrap(), "scratch was lost");
    rig.retry(run);
    rig.run_out();
    assert_eq!((rig.state(run), rig.starts_of("fill")), (RunState::Succeeded, 2));
}
