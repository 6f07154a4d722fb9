//! All of an attempt's processes end with it, and its log keeps raw bytes up to a limit.

mod limits;

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use nix::sys::signal::Signal;

use self::limits::*;
use crate::harness::*;

crate::trials! {
    [EachEnforcement] => [
        cancel_ends_a_descendant_that_left_the_session_and_ignores_term,
        a_timeout_sends_term_first_and_ends_the_whole_tree,
        a_task_has_no_input_and_ends_with_its_leader,
        writers_that_outlive_the_shell_finish_before_the_task_is_done,
        a_late_writer_is_still_held_to_the_cap,
        a_process_that_keeps_an_output_open_and_never_ends_fails_the_task,
    ],
    [Cgroup] => [no_cgroup_or_process_is_left_by_tasks_that_leave_children],
    [Program("taskset"), Program("ionice")] => [each_run_of_a_local_server_has_the_limits_and_priorities_of_its_own_caller],
    [Nothing] => [
        a_local_server_under_a_lower_hard_limit_does_not_pass_it_on,
        a_clusters_tasks_keep_their_agents_limits,
        ctrl_c_cancels_the_run,
        a_dropped_terminal_does_not_cancel_the_run,
        a_flood_of_output_is_cut_in_the_middle_and_marked,
        output_that_is_not_text_is_kept_as_bytes,
        a_log_can_be_followed_while_it_is_written,
        an_attempts_temporary_folder_is_its_own_and_is_removed,
    ],
}

const STUBBORN: &str = r#"setsid sh -c 'trap "" TERM; echo $$ >orphan; exec helper await never' & wait"#;

fn cancel_ends_a_descendant_that_left_the_session_and_ignores_term(machine: &mut Machine) {
    let id = machine.start(&format!("tasks:\n  task:\n    grace: 300ms\n    run: |\n      {STUBBORN}"));
    let orphan = machine.await_pid("orphan");
    machine.json(&["cancel", &id]);
    let run = machine.await_run(&id);
    assert_state(&run, "cancelled");
    assert_eq!(outcomes(&run["tasks"]["task"]), ["cancelled"]);
    assert!(!is_alive(orphan));
}

fn a_timeout_sends_term_first_and_ends_the_whole_tree(machine: &mut Machine) {
    let task = machine.run_task(&format!("trap 'echo >warned' TERM; {STUBBORN}"), "timeout: 3s, grace: 1s");
    assert_eq!(outcomes(&task), ["timed_out"]);
    assert!(machine.has("warned") && !is_alive(machine.await_pid("orphan")));
}

fn a_task_has_no_input_and_ends_with_its_leader(machine: &mut Machine) {
    let task = machine.run_task("cat; helper await never & echo $! >left; echo finished", "");
    assert_eq!(outcomes(&task), ["succeeded"]);
    assert!(!is_alive(machine.await_pid("left")));
    assert_eq!(machine.highwater(&["logs", "last", "task"]).stdout, "finished\n");
    assert!(text(&last(&task)["notices"][0]).contains("killed at its end: `helper`"), "{task:#}");
}

fn writers_that_outlive_the_shell_finish_before_the_task_is_done(machine: &mut Machine) {
    for script in [
        "seq 1000 | tee >(exec >copy; sleep 0.5; cat) >main",
        "seq 1000 | tee >(sleep 0.5; sort -n -o copy) >main",
        "seq 1000 >main; (sleep 0.5; cat main) >copy &",
        "seq 1000 >main; mkfifo $TMPDIR/p; (sleep 0.5; cat $TMPDIR/p >copy) & cat main >$TMPDIR/p &",
    ] {
        let task = machine.run_task(script, "outputs: [main, copy]");
        assert!(task["state"] == "succeeded" && last(&task)["notices"].is_null(), "{script}: {task:#}");
        assert_eq!(machine.read("copy"), machine.read("main"), "{script}");
    }
}

fn a_late_writer_is_still_held_to_the_cap(machine: &mut Machine) {
    let task = machine
        .run_task("echo | tee >(helper sleep 0.3 touch 200 sleep 20 >out)", "memory: 48MiB, outputs: out");
    assert_eq!(outcomes(&task), ["out_of_memory"]);
}

fn a_process_that_keeps_an_output_open_and_never_ends_fails_the_task(machine: &mut Machine) {
    let task = machine.run_task("(echo half; exec sleep 600) >out &", "outputs: out, grace: 0s");
    assert!(text(&task["reason"]).contains("kept its output out open"), "{task:#}");
    assert!(!machine.has("out"));
}

fn no_cgroup_or_process_is_left_by_tasks_that_leave_children(machine: &mut Machine) {
    let tasks: String = (0..200).map(|n| format!("  t{n}: {{}}\n")).collect();
    let script =
        "helper await never & echo $! >>pids; cat /proc/self/cgroup >cgroups.$$; mv cgroups.$$ cgroups";
    assert_state(
        &machine.run(&format!("defaults: {{ run: '{script}' }}\ntasks:\n{tasks}"), &[]),
        "succeeded",
    );
    let pids: Vec<u32> = machine.read("pids").lines().map(|pid| pid.parse().unwrap()).collect();
    assert!(pids.len() == 200 && !pids.into_iter().any(is_alive));

    let memberships = machine.read("cgroups");
    let [_, controller, attempt] = (memberships.lines())
        .find(|line| line.contains("/run-"))
        .map(|line| line.splitn(3, ':').collect::<Vec<_>>().try_into().unwrap())
        .unwrap();
    let node = Path::new("/sys/fs/cgroup").join(controller).join(&attempt[1..attempt.find("/run-").unwrap()]);
    assert!(node.ancestors().nth(3).unwrap().exists(), "{} is no cgroup's path", node.display());
    eventually("the server and its launcher have left", || machine.daemons().is_empty());
    assert!(!node.exists(), "{} is left", node.display());
}

fn watched_run(machine: &Machine) -> (std::process::Child, u32) {
    machine.write(
        "flow.yaml",
        "tasks: { a: { run: echo $$ >task; exec helper await end }, b: { run: ':', after: a } }",
    );
    (machine.command(&["run", "flow.yaml", "--json"]).spawn().unwrap(), machine.await_pid("task"))
}

fn ctrl_c_cancels_the_run(machine: &mut Machine) {
    let (client, task) = watched_run(machine);
    signal(client.id(), Signal::SIGINT);
    let printed = Printed::from(client.wait_with_output().unwrap());
    assert_eq!(printed.code, Some(1));
    assert_state(&printed.json(), "cancelled");
    assert_state(&printed.json()["tasks"]["b"], "cancelled");
    assert!(!is_alive(task));
}

fn a_dropped_terminal_does_not_cancel_the_run(machine: &mut Machine) {
    let (mut client, _) = watched_run(machine);
    signal(client.id(), Signal::SIGHUP);
    client.wait().unwrap();
    machine.write("end", "");
    assert_state(&machine.await_run("last"), "succeeded");
}

fn a_flood_of_output_is_cut_in_the_middle_and_marked(machine: &mut Machine) {
    let task = machine.run_task(r"echo first; head -c 200M /dev/zero | tr '\0' x; echo last", "");
    assert_eq!(outcomes(&task), ["succeeded"]);
    let log = machine.highwater(&["logs", "last", "task"]).stdout;
    assert!(log.starts_with("first\nxxx") && log.ends_with("xxxlast\n") && log.len() < 13 << 20);
    assert!(log.contains("MiB of this log were dropped here]"));
    let kilobytes: u64 = machine.shell("du -sk state/agent | cut -f1").stdout.trim().parse().unwrap();
    assert!(kilobytes < 14 << 10, "the node keeps {kilobytes} KiB");
}

fn output_that_is_not_text_is_kept_as_bytes(machine: &mut Machine) {
    assert_state(&machine.run_task(r"printf 'a\377\376\000b\n'", ""), "succeeded");
    assert_eq!(machine.command(&["logs", "last", "task"]).output().unwrap().stdout, b"a\xff\xfe\0b\n");
}

fn a_log_can_be_followed_while_it_is_written(machine: &mut Machine) {
    let id = machine.start("tasks: { task: { run: echo early; helper await go; echo late >&2 } }");
    let mut follower = machine.command(&["logs", &id, "task", "-f"]).spawn().unwrap();
    let (mut output, mut log) = (BufReader::new(follower.stdout.take().unwrap()), String::new());
    output.read_line(&mut log).unwrap();
    assert_eq!(log, "early\n");
    machine.write("go", "");
    output.read_to_string(&mut log).unwrap();
    assert_eq!((log.as_str(), follower.wait().unwrap().code()), ("early\nlate\n", Some(0)));
}

fn an_attempts_temporary_folder_is_its_own_and_is_removed(machine: &mut Machine) {
    let task = machine.run_task(r#"[ -z "$(ls -A "$TMPDIR")" ]; mktemp >made"#, "");
    assert_state(&task, "succeeded");
    assert!(!Path::new(machine.read("made").trim()).parent().unwrap().exists());
}
