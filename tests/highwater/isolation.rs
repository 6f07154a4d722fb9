//! The harness itself: a test neither depends on how the suite was started, nor hangs it.

use std::time::Duration;

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_command_dies_of_each_signal_from_a_terminal,
        signals_that_the_suite_ignores_still_reach_its_commands,
        a_test_that_waits_for_ever_fails_and_leaves_no_process,
    ],
}

fn a_command_dies_of_each_signal_from_a_terminal(machine: &mut Machine) {
    for name in ["HUP", "INT", "QUIT"] {
        let script = format!("ulimit -c 0; kill -{name} $$");
        assert_eq!(machine.program("sh", &["-c", &script]).status().unwrap().code(), None, "{name}");
    }
}

fn signals_that_the_suite_ignores_still_reach_its_commands(machine: &mut Machine) {
    machine.set("SUITE", std::env::current_exe().unwrap());
    let printed = machine.shell("trap '' HUP INT QUIT; exec \"$SUITE\" a_command_dies_of_each_signal");
    printed.succeeded();
    assert!(printed.stdout.contains("1 passed"), "{printed:?}");
}

fn a_test_that_waits_for_ever_fails_and_leaves_no_process(_: &mut Machine) {
    let machine = Machine::new("watchdog");
    let root = machine.root().to_owned();
    let hang = |machine: &mut Machine| _ = machine.shell("helper await never");
    assert!(run_within(Duration::from_millis(500), "hanging", machine, hang).is_err());
    // The machine's folder is removed only after the wait for its process has returned.
    assert!(!root.exists());
}
