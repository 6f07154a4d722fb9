//! A peak is what the task needed: no more and no less.

use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [EachEnforcement] => [
        a_file_that_is_read_is_not_need,
        a_file_that_is_mapped_is_not_need,
        shared_memory_counts_once,
        children_add_up,
        forked_pages_count_once_and_kill_nobody,
        a_spike_between_samples_is_caught,
        writing_more_than_the_cap_succeeds_with_a_small_peak,
        a_task_too_short_to_sample_is_never_learned_as_zero,
        a_small_task_stays_small_after_a_flood_through_the_launcher,
        address_space_is_not_need,
        an_odd_process_name_shifts_no_figure,
        shared_memory_that_one_process_maps_thrice_counts_once,
        a_spike_in_huge_pages_is_caught,
    ],
    [EachEnforcement, Root] => [a_file_that_is_locked_in_memory_is_need],
    [Cgroup] => [
        files_in_tmpfs_are_need,
        what_is_left_in_tmpfs_comes_off_the_node_until_it_is_deleted,
        the_kernel_memory_of_many_processes_is_need,
        a_mapped_file_that_is_looked_up_again_and_again_is_lent_for_and_learned,
        a_file_that_is_read_again_and_again_is_lent_for_and_learned,
        a_file_that_is_read_once_under_a_small_cap_is_not_learned,
    ],
}

/// Asserts that the task's peak is within 10% + 25 MiB of `truth`.
#[track_caller]
fn assert_peak(task: &Value, truth: f64) {
    assert_eq!(outcomes(task), ["succeeded"], "{task:#}");
    let peak = mebibytes(&last(task)["peak_bytes"]);
    assert!((peak - truth).abs() <= truth / 10.0 + 25.0, "a peak of {peak:.1} MiB for {truth} MiB");
}

/// Creates a sparse file. None of its pages are cached yet, so they are charged to the task that reads them.
fn large_file(machine: &Machine) {
    std::fs::File::create(machine.path("large")).unwrap().set_len(1 << 30).unwrap();
}

fn a_file_that_is_read_is_not_need(machine: &mut Machine) {
    large_file(machine.set("HIGHWATER_NODE_MEMORY", "1500MiB"));
    assert_peak(&machine.run_task("helper touch 50 read large sleep 0.5", ""), 50.0);
}

fn a_file_that_is_mapped_is_not_need(machine: &mut Machine) {
    large_file(machine.set("HIGHWATER_NODE_MEMORY", "1500MiB"));
    assert_peak(&machine.run_task("helper touch 50 map large sleep 0.5", ""), 50.0);
}

fn shared_memory_counts_once(machine: &mut Machine) {
    assert_peak(&machine.run_task("helper share 200 fork fork sleep 1", ""), 200.0);
}

fn children_add_up(machine: &mut Machine) {
    let child = "helper touch 100 mark $n await 1 await 2 await 3 await 4 sleep 1";
    assert_peak(&machine.run_task(&format!("for n in 1 2 3 4; do {child} & done; wait"), ""), 400.0);
}

fn forked_pages_count_once_and_kill_nobody(machine: &mut Machine) {
    assert_peak(&machine.run_task("helper touch 100 fork fork sleep 1; sleep 0.3", "memory: 250MiB"), 100.0);
}

fn a_spike_between_samples_is_caught(machine: &mut Machine) {
    assert_peak(&machine.run_task("helper sleep 1.3 touch 200 free sleep 0.5", "memory: 900MiB"), 200.0);
}

fn writing_more_than_the_cap_succeeds_with_a_small_peak(machine: &mut Machine) {
    let script = "dd if=/dev/zero of=big bs=1M count=300 status=none; cat big >/dev/null; sleep 0.5; rm big";
    assert_peak(&machine.run_task(script, "memory: 100MiB"), 2.0);
}

fn a_task_too_short_to_sample_is_never_learned_as_zero(machine: &mut Machine) {
    for _ in 0..20 {
        let task = machine.run_task("true", "");
        assert_eq!(outcomes(&task), ["succeeded"], "{task:#}");
        assert!(last(&task)["peak_bytes"] != 0 && last(&task)["reserved_bytes"] != 0, "{task:#}");
    }
}

fn a_small_task_stays_small_after_a_flood_through_the_launcher(machine: &mut Machine) {
    let run = machine.run(
        "tasks:
           flood: { run: head -c 100M /dev/zero }
           small: { run: ['true'], after: [flood] }",
        &[],
    );
    assert!(mebibytes(&last(&run["tasks"]["small"])["peak_bytes"]) < 4.0, "{run:#}");
}

fn address_space_is_not_need(machine: &mut Machine) {
    assert_peak(&machine.run_task("helper reserve 1024 sleep 0.3", "memory: 100MiB"), 1.0);
}

fn an_odd_process_name_shifts_no_figure(machine: &mut Machine) {
    assert_peak(&machine.run_task("helper odd-name touch 100 sleep 0.5", ""), 100.0);
}

fn shared_memory_that_one_process_maps_thrice_counts_once(machine: &mut Machine) {
    assert_peak(&machine.run_task("helper share-thrice 150 sleep 1", "memory: 250MiB"), 150.0);
}

fn a_spike_in_huge_pages_is_caught(machine: &mut Machine) {
    assert_peak(&machine.run_task("helper sleep 1.3 huge 200 free sleep 0.5", "memory: 900MiB"), 200.0);
}

fn a_file_that_is_locked_in_memory_is_need(machine: &mut Machine) {
    assert_peak(&machine.run_task("truncate -s 200M index; helper lock index sleep 1", ""), 200.0);
}

/// Each process holds about 30 KiB of kernel stack and page tables, and twice that with its mappings and its own
/// pages.
fn the_kernel_memory_of_many_processes_is_need(machine: &mut Machine) {
    let script = "for n in $(seq 500); do sleep 600 & done; sleep 1; kill $(jobs -p)";
    let peak = last(&machine.run_task(script, ""))["peak_bytes"].as_f64().unwrap();
    let held_to_it = machine.run_task(script, &format!("memory: {}KiB", (peak * 1.15 / 1024.0).round()));
    assert_eq!(outcomes(&held_to_it), ["succeeded"], "{held_to_it:#}");
}

/// Runs a script on a file of 200 MiB, with an eighth of the node for its first cap, and gives its next reservation.
/// The file has no blocks, so the script's reads cost no time on a disk.
fn reservation_after(machine: &Machine, script: &str) -> f64 {
    let workflow = format!(
        "tasks:
           idle: {{ foreach: {{ range: [1, 7] }}, run: helper mark idle$item await over, memory: {{ start: 16MiB }} }}
           gate: {{ run: helper await idle1 await idle7, memory: 16MiB }}
           task: {{ run: {}, after: [gate], memory: {{ start: 16MiB }} }}",
        Value::from(format!("trap 'touch over' EXIT; truncate -s 200M index; {script}"))
    );
    let run = machine.run(&workflow, &[]);
    assert_eq!(outcomes(&run["tasks"]["task"]), ["succeeded"], "{run:#}");
    mebibytes(&machine.json(&["plan", "flow.yaml"])["tasks"]["task"]["memory_bytes"])
}

fn a_mapped_file_that_is_looked_up_again_and_again_is_lent_for_and_learned(machine: &mut Machine) {
    let script = "helper map index look-up look-up sleep 0.5 look-up sleep 0.5";
    let learned = reservation_after(machine, script);
    assert!((200.0..600.0).contains(&learned), "{learned}");

    // With the whole node to itself, the task's cache is never reclaimed. That must not shrink its estimate again.
    for _ in 0..4 {
        machine.run_task(&format!("rm index; truncate -s 200M index; {script}"), "");
    }
    let history = machine.json(&["history", "flow/task"]);
    let needs = history["observations"].as_array().unwrap().iter().map(|seen| mebibytes(&seen["need_bytes"]));
    assert_eq!(needs.filter(|need| *need >= 200.0).count(), 5, "{history:#}");
}

fn a_file_that_is_read_again_and_again_is_lent_for_and_learned(machine: &mut Machine) {
    let learned = reservation_after(machine, &format!("helper {}", "read index sleep 0.3 ".repeat(6)));
    assert!((200.0..600.0).contains(&learned), "{learned}");
}

fn a_file_that_is_read_once_under_a_small_cap_is_not_learned(machine: &mut Machine) {
    let learned = reservation_after(machine, "truncate -s 600M other; helper read other map index sleep 0.5");
    assert!(learned < 40.0, "{learned}");
}

fn in_tmpfs() -> tempfile::NamedTempFile {
    tempfile::NamedTempFile::new_in("/dev/shm").unwrap()
}

fn files_in_tmpfs_are_need(machine: &mut Machine) {
    let file = in_tmpfs();
    let script = format!("head -c 80M /dev/zero >{0}; sleep 0.5; : >{0}", file.path().display());
    assert_peak(&machine.run_task(&script, "memory: 200MiB"), 80.0);
    assert_eq!(outcomes(&machine.run_task(&script, "memory: 30MiB")), ["out_of_memory"]);
}

fn what_is_left_in_tmpfs_comes_off_the_node_until_it_is_deleted(machine: &mut Machine) {
    let file = in_tmpfs();
    machine.start("tasks: { keep: { run: helper await end, memory: 32MiB } }");
    machine.run_task(&format!("head -c 100M /dev/zero >{}", file.path().display()), "");
    let offered = || mebibytes(&machine.json(&["nodes"])["nodes"][0]["memory_bytes"]);
    eventually("the file is off the offer", || (920.0..=925.0).contains(&offered()));
    drop(file);
    eventually("the memory is offered again", || offered() == 1024.0);
}
