//! `exec` behaves as if the command had been run directly.

use nix::sys::signal::Signal;

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        streams_and_exit_status_pass_through,
        input_that_the_command_does_not_read_is_left_for_the_next,
        a_missing_program_and_our_own_failure_have_their_statuses,
        a_nested_exec_does_not_wait_for_room,
        the_command_ends_with_its_caller,
        memory_is_learned_by_program_and_subcommand,
        a_silent_command_is_retried_larger_but_not_one_that_has_written,
        a_command_that_has_changed_files_is_not_run_again,
        a_command_is_run_again_if_its_files_are_new_or_it_overwrites_them,
        the_caller_decides_how_many_commands_run_at_once,
        a_command_that_waits_says_why,
    ],
    [Program("make")] => [a_makefile_gives_the_same_files_with_and_without_it],
}

fn streams_and_exit_status_pass_through(machine: &mut Machine) {
    let printed = machine
        .shell("echo in | highwater exec -- sh -c 'cat; echo err >&2; echo three >&3; exit 42' 3>three");
    assert_eq!((printed.code, &*printed.stdout, &*printed.stderr), (Some(42), "in\n", "err\n"));
    assert_eq!(machine.read("three"), "three\n");
    assert_eq!(machine.shell("highwater exec -- yes | head -2").stdout, "y\ny\n");
    assert_eq!(machine.shell("highwater exec -- sh -c 'kill -TERM $$'; echo $?").stdout, "143\n");
}

fn input_that_the_command_does_not_read_is_left_for_the_next(machine: &mut Machine) {
    assert_eq!(machine.shell("seq 3 | while read n; do highwater exec -- echo $n; done").stdout, "1\n2\n3\n");
}

fn a_missing_program_and_our_own_failure_have_their_statuses(machine: &mut Machine) {
    machine.highwater(&["exec", "--", "no-such-program"]).refused(127, "not found");
    machine.highwater(&["exec", "--memory", "1TiB", "--", "true"]).refused(125, "1 TiB");
}

fn a_nested_exec_does_not_wait_for_room(machine: &mut Machine) {
    let printed = machine.shell("highwater exec --memory 1GiB -- highwater exec --memory 1GiB -- echo inner");
    assert_eq!(printed.stdout, "inner\n", "{printed:?}");
}

fn the_command_ends_with_its_caller(machine: &mut Machine) {
    for (file, number) in [("term", Signal::SIGTERM), ("kill", Signal::SIGKILL)] {
        let script = format!("echo $$ >{file}; exec helper await never");
        let mut caller = machine.command(&["exec", "--", "sh", "-c", &script]).spawn().unwrap();
        let command = machine.await_pid(file);
        signal(caller.id(), number);
        assert!(!caller.wait().unwrap().success());
        eventually("the command has ended", || !is_alive(command));
    }
}

fn memory_is_learned_by_program_and_subcommand(machine: &mut Machine) {
    (0..2).for_each(|_| _ = machine.shell("highwater exec -- helper touch 60 sleep 0.2"));
    let run = machine.json(&["status", "last"]);
    let reserved = mebibytes(&last(&run["tasks"]["helper:touch"])["reserved_bytes"]);
    assert!((55.0..125.0).contains(&reserved), "{run:#}");
}

/// Runs a command that executes `first` and then needs more memory than its neighbour leaves. A second attempt
/// executes `first` again and succeeds.
fn outgrow_after(machine: &mut Machine, flags: &str, first: &str) -> Printed {
    // The watchdog kills a task that outgrows a full node, where a cgroup would pause it.
    machine.set("HIGHWATER_ENFORCEMENT", "watchdog");
    machine.set("HIGHWATER_NODE_MEMORY", "400MiB");
    let neighbour = machine.start("tasks: { t: { run: touch full; helper await never, memory: 300MiB } }");
    machine.await_file("full");
    let script =
        format!("{first}; [ $HIGHWATER_TASK_ATTEMPT = 1 ] || exit 0; helper touch 200 sleep 60; exit 9");
    // Each call uses a new kind, so that it does not start from what an earlier call measured.
    let mut arguments = vec!["exec", "--kind", &neighbour];
    arguments.extend(flags.split_whitespace().chain(["--", "sh", "-c", &script]));
    let caller = machine.command(&arguments).spawn().unwrap();
    eventually("it is killed", || {
        machine.highwater(&["status", "last", "--json"]).stdout.contains("out_of_memory")
    });
    machine.json(&["cancel", &neighbour]);
    let printed = Printed::from(caller.wait_with_output().unwrap());
    std::fs::remove_file(machine.path("full")).unwrap();
    printed
}

fn a_silent_command_is_retried_larger_but_not_one_that_has_written(machine: &mut Machine) {
    outgrow_after(machine, "", "touch silent").succeeded();
    let loud = outgrow_after(machine, "--overwrites", "echo once");
    loud.refused(137, "ran out of memory");
    assert_eq!(loud.stdout, "once\n");
}

fn a_command_that_has_changed_files_is_not_run_again(machine: &mut Machine) {
    machine.write("far/log", "old\n");
    machine.write("append.sh", "echo >>far/log");
    outgrow_after(machine, "", "sh append.sh").refused(137, "had written to files");
    assert_eq!(machine.read("far/log"), "old\n\n");

    // Here the writer is still alive at the kill, so its shell never reaps it.
    machine.write("linger.sh", "echo >>far/log; exec helper mark far/begun await never");
    outgrow_after(machine, "", "sh linger.sh & helper await far/begun").refused(137, "had written to files");

    machine.write("newer", "1");
    machine.write("newest", "2");
    machine.write("rotate.sh", "mv newer old; mv newest newer");
    outgrow_after(machine, "", "sh rotate.sh").refused(137, "has changed");
    assert_eq!(machine.read("old"), "1");
}

fn a_command_is_run_again_if_its_files_are_new_or_it_overwrites_them(machine: &mut Machine) {
    outgrow_after(machine, "", "echo line >>made").succeeded();
    assert_eq!(machine.read("made"), "line\n");
    outgrow_after(machine, "--overwrites", "echo $HIGHWATER_TASK_ATTEMPT >made").succeeded();
    assert_eq!(machine.read("made"), "2\n");
}

fn the_caller_decides_how_many_commands_run_at_once(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_CPUS", "1");
    let start = |number| {
        let mark = format!("begun{number}");
        machine.command(&["exec", "--memory", "16MiB", "--", "helper", "mark", &mark, "await", "go"]).spawn()
    };
    let callers: Vec<_> = (0..12).map(|number| start(number).unwrap()).collect();
    (0..12).for_each(|number| machine.await_file(&format!("begun{number}")));
    machine.write("go", "");
    assert!(callers.into_iter().all(|mut caller| caller.wait().unwrap().success()));
}

fn a_command_that_waits_says_why(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_MEMORY", "400MiB");
    machine.start("tasks: { t: { run: helper mark full await go, memory: 300MiB } }");
    machine.await_file("full");
    let mut caller =
        machine.program("sh", &["-c", "highwater exec --memory 200MiB -- true 2>>said"]).spawn().unwrap();
    eventually("it says why", || machine.has("said") && machine.read("said").contains("true waits for room"));
    machine.write("go", "");
    assert!(caller.wait().unwrap().success());
}

fn a_makefile_gives_the_same_files_with_and_without_it(machine: &mut Machine) {
    let makefile = "PARTS := $(addsuffix .gz,$(shell seq 12))\n\
        all: $(PARTS) ; $(RUN) gzip -dc $^ | $(RUN) sort -n | $(RUN) uniq -c >$@\n\
        %.txt: ; $(RUN) seq $* 3 90000 >$@\n\
        %.sorted: %.txt ; $(RUN) sort -r -o $@ $<\n\
        %.gz: %.sorted ; $(RUN) gzip -n <$< >$@\n\
        .SECONDARY:\n";
    for (folder, run) in [("plain", "RUN="), ("wrapped", "RUN=highwater exec --")] {
        machine.write(&format!("{folder}/Makefile"), makefile);
        let made = Printed::from(machine.program("make", &["-C", folder, "-j", run]).output().unwrap());
        made.succeeded();
    }
    assert_eq!(machine.shell("ls wrapped | wc -l; diff -r plain wrapped && echo same").stdout, "38\nsame\n");
    assert_eq!(machine.json(&["status", "--limit", "100"])["runs"].as_array().unwrap().len(), 39);
}
