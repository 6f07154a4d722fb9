//! A local server whose state directory is on a disk that fills up.

use std::process::{Child, Stdio};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::*;

/// A file system of 24 MiB at `state`. Only commands that run through [`Self::shell`] can see it.
struct SmallDisk<'a> {
    machine: &'a Machine,
    /// A process that keeps the mount namespace alive.
    keeper: Child,
}

impl<'a> SmallDisk<'a> {
    fn mount(machine: &'a Machine) -> Self {
        let script = "mkdir state; mount -t tmpfs -o size=24m tmpfs state; touch mounted; read -r";
        let keeper = machine.program("unshare", &["-m", "bash", "-ec", script]).stdin(Stdio::piped()).spawn();
        machine.await_file("mounted");
        Self { machine, keeper: keeper.unwrap() }
    }

    fn shell(&self, script: &str) -> Printed {
        let (keeper, script) =
            (self.keeper.id().to_string(), format!("cd {}; {script}", self.machine.root().display()));
        self.machine
            .program("nsenter", &["-m", "-t", &keeper, "bash", "-c", &script])
            .output()
            .unwrap()
            .into()
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        self.shell(&format!("highwater {arguments} --json")).json()
    }

    fn start(&self, workflow: &str) {
        self.machine.write("flow.yaml", workflow);
        self.json("run flow.yaml --detach");
    }

    /// Fills the disk. It takes the store's spare space too, as a program that goes on writing would.
    fn fill(&self) {
        // The disk is filled before the spare file is removed, or the server could create that file again.
        self.shell("cat /dev/zero >>state/filler; rm -f state/store.spare; cat /dev/zero >>state/filler");
    }

    fn kill_server(&self) {
        let pid = u32::try_from(self.shell("cat state/server.json").json()["pid"].as_u64().unwrap()).unwrap();
        signal(pid, Signal::SIGKILL);
        eventually("the server is dead", || !is_alive(pid));
    }

    fn await_notice(&self, part: &str) {
        eventually(&format!("the run says `{part}`"), || {
            self.json("status last")["notices"].to_string().contains(part)
        });
    }
}

impl Drop for SmallDisk<'_> {
    fn drop(&mut self) {
        self.shell("rm -f state/filler");
        self.machine.daemons().into_iter().for_each(|pid| signal(pid, Signal::SIGTERM));
        _ = self.keeper.kill().and_then(|()| self.keeper.wait());
    }
}

pub fn a_server_that_is_killed_on_a_full_disk_runs_no_task_twice(machine: &mut Machine) {
    let disk = SmallDisk::mount(machine);
    disk.start("tasks: { t: { foreach: { range: [1, 60] }, memory: 64MiB, run: 'echo $item >>ran; helper await go' } }");
    eventually("the first have started", || disk.json("status last")["counts"]["running"] == 8);
    disk.fill();
    machine.write("go", "");
    disk.await_notice("disk is full");
    eventually("no task runs", || disk.json("status last")["counts"]["running"] == 0);
    disk.kill_server();
    // The launcher makes this file when it tries to write its results down.
    eventually("the launcher has found the disk full", || {
        disk.shell("test -e state/agent/handover.new").code == Some(0)
    });

    disk.shell("rm state/filler");
    assert_state(&disk.json("status last --watch"), "succeeded");
    let mut ran: Vec<u32> = machine.read("ran").lines().map(|line| line.parse().unwrap()).collect();
    ran.sort_unstable();
    assert_eq!(ran, Vec::from_iter(1..=60));
}

pub fn on_a_full_disk_a_run_says_why_it_waits_shows_what_has_ended_and_can_be_cancelled(
    machine: &mut Machine,
) {
    let disk = SmallDisk::mount(machine);
    disk.start(
        "defaults: { memory: 64MiB }\ntasks:
           short: { run: helper mark began await go }
           long: { run: echo $$ >long; exec helper await never }
           later: { run: touch later, after: short, rerun: false }",
    );
    let (long, ()) = (machine.await_pid("long"), machine.await_file("began"));
    disk.json("status last");
    disk.fill();
    machine.write("go", "");
    disk.await_notice("No task starts for now, because the coordinator's disk is full");
    eventually("short has ended", || outcomes(&disk.json("status last")["tasks"]["short"]) == ["succeeded"]);

    assert_state(&disk.json("cancel last"), "cancelled");
    assert!(!is_alive(long));
    disk.kill_server();
    disk.shell("rm state/filler");
    let run = disk.json("status last --watch");
    assert_state(&run, "cancelled");
    assert!(!machine.has("later"), "{run:#}");
}

pub fn logs_leave_room_for_the_store(machine: &mut Machine) {
    let disk = SmallDisk::mount(machine);
    disk.start("tasks: { t: { foreach: [1, 2, 3, 4], memory: 64MiB, run: head -c 11M /dev/zero } }");
    assert_state(&disk.json("status last --watch"), "succeeded");
    let logs = disk.shell("for n in 1 2 3 4; do highwater logs last \"t[$n]\"; done | tr -d '\\0'").stdout;
    assert!(logs.contains("disk was nearly full"), "{logs}");
    assert_state(&disk.json("run flow.yaml"), "succeeded");
}
