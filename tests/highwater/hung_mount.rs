//! A file system that stops answering blocks only the tasks that use it, and those can still be ended.

use std::process::{Child, Stdio};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [Root, Program("bindfs"), EachEnforcement] => [
        tasks_that_hang_as_they_start_block_no_other_and_can_be_ended,
        a_task_whose_mount_hangs_while_it_runs_blocks_no_other_and_can_be_cancelled,
        a_hung_start_goes_on_when_the_mount_answers_again,
    ],
}

/// The folder `real`, mounted at `mount` by a FUSE server that can be stopped.
pub struct Mount(Child);

impl Mount {
    pub fn hang(&self) {
        signal(self.0.id(), Signal::SIGSTOP);
        let stat = format!("/proc/{}/stat", self.0.id());
        eventually("bindfs has stopped", || std::fs::read_to_string(&stat).unwrap().contains(") T "));
    }

    pub fn resume(&self) {
        signal(self.0.id(), Signal::SIGCONT);
    }
}

impl Drop for Mount {
    /// The end of the server fails every call that waits for it.
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Runs a test on a thread with a mount namespace of its own, which the server that it starts inherits.
pub fn with_mount(machine: &mut Machine, test: impl FnOnce(&mut Machine, &Mount) + Send) {
    let in_namespace = || {
        // SAFETY: it changes only this thread's view of the mounts.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
        machine.shell("mount --make-rprivate / && mkdir real mount").succeeded();
        machine.write("real/program", "#!/bin/sh\necho ran");
        machine.shell("chmod +x real/program").succeeded();
        let options = "entry_timeout=0,attr_timeout=0,negative_timeout=0";
        let mut bindfs = machine.program("bindfs", &["-f", "-o", options, "real", "mount"]);
        let mount = Mount(bindfs.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        machine.await_file("mount/program");
        machine.highwater(&["nodes"]).succeeded();
        test(machine, &mount);
    };
    std::thread::scope(|scope| _ = scope.spawn(in_namespace));
}

/// Starts a workflow of one task under a name of its own, and returns the run's id.
fn start(machine: &Machine, name: &str, keys: &str) -> String {
    let file = format!("{name}.yaml");
    machine.write(&file, format!("tasks: {{ t: {{ memory: 16MiB, {keys} }} }}"));
    text(&machine.json(&["run", &file, "--detach"])["id"]).into()
}

fn await_state(machine: &Machine, run: &str, state: &str) -> Value {
    eventually_some(&format!("run {run} is {state}"), || {
        Some(machine.json(&["status", run])).filter(|run| run["state"] == state)
    })
}

fn assert_other_tasks_run(machine: &Machine) {
    machine.write("in", "b\na\n");
    let plain = start(machine, "plain", "run: 'true'");
    let piped = start(machine, "piped", "pipe: [cat in, sort >out], inputs: in, outputs: out");
    for run in [plain, piped] {
        await_state(machine, &run, "succeeded");
    }
    assert_eq!(machine.read("out"), "a\nb\n");
}

fn tasks_that_hang_as_they_start_block_no_other_and_can_be_ended(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_CPUS", "32");
    with_mount(machine, |machine, mount| {
        mount.hang();
        let mut runs = vec![
            start(machine, "folder", "run: 'true', workdir: mount"),
            start(machine, "program", "run: [mount/program]"),
            start(machine, "path", "run: [program], env: { PATH: mount }"),
            start(machine, "input", "run: 'true', inputs: mount/program"),
            start(machine, "output", "run: 'true', outputs: mount/made"),
            start(machine, "secret", "run: 'true', secrets: { KEY: { file: mount/program } }"),
        ];
        // Only the `execve` of this script goes to the mount, for its interpreter.
        machine.write("hidden", format!("#!{}", machine.path("mount/program").display()));
        machine.shell("chmod +x hidden").succeeded();
        let step = "pipe: ['yes', { run: [./hidden] }, cat], jvm: false";
        runs.push(start(machine, "step", step));
        let timed = start(machine, "timed", "run: 'true', workdir: mount, timeout: 1s");
        let tmpdir = machine.path("mount");
        runs.push(start(machine.set("TMPDIR", tmpdir), "tmpdir", "run: 'true'"));
        machine.unset("TMPDIR");

        assert_other_tasks_run(machine);
        assert_eq!(outcomes(&await_state(machine, &timed, "failed")["tasks"]["t"]), ["timed_out"]);
        for run in &runs {
            // The run with an input is still queued, since the input's size is not known.
            let state = machine.json(&["status", run])["state"].take();
            assert!(state == "running" || state == "queued", "{state}");
            machine.highwater(&["cancel", run]).succeeded();
        }
        for run in &runs {
            await_state(machine, run, "cancelled");
        }
    });
}

fn a_task_whose_mount_hangs_while_it_runs_blocks_no_other_and_can_be_cancelled(machine: &mut Machine) {
    with_mount(machine, |machine, mount| {
        // The launcher has the record of the output open. The process that is left behind has it look for the output.
        let root = machine.root().display();
        let script = format!("echo >made; cd {root}; echo $$ >pid; helper await go; sleep 600 &");
        let tmpdir = machine.path("mount");
        let hung =
            start(machine.set("TMPDIR", tmpdir), "mount/hung", &format!("run: '{script}', outputs: made"));
        machine.unset("TMPDIR");
        let leader = machine.await_pid("pid");
        mount.hang();
        assert_other_tasks_run(machine);
        machine.write("go", "");
        eventually("the leader has exited", || !is_alive(leader));
        assert_other_tasks_run(machine);
        machine.highwater(&["cancel", &hung]).succeeded();
        assert_eq!(outcomes(&await_state(machine, &hung, "cancelled")["tasks"]["t"]), ["cancelled"]);
    });
}

fn a_hung_start_goes_on_when_the_mount_answers_again(machine: &mut Machine) {
    with_mount(machine, |machine, mount| {
        mount.hang();
        let hung = start(machine, "hung", "run: 'echo >made', workdir: mount");
        assert_other_tasks_run(machine);
        mount.resume();
        await_state(machine, &hung, "succeeded");
        assert!(machine.has("real/made"));
    });
}
