//! Reloading or upgrading a daemon disturbs no task.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;

use nix::sys::signal::Signal;

use crate::harness::*;

crate::trials! {
    [EachEnforcement] => [an_upgrade_keeps_tasks_with_their_caps_and_exit_statuses],
    [Nothing] => [
        a_reload_reads_new_settings_and_passes_over_broken_ones,
        the_daemons_tell_systemd_that_they_are_ready_and_alive,
        old_logs_leave_the_node,
    ],
}

/// Replaces the program with a new copy, as a package manager does, and returns the new file's inode number.
fn install(machine: &Machine) -> u64 {
    // Another process makes the copy. If this one did, a fork by another thread could hold the file open for
    // writing, and it could not be executed.
    machine.shell("cp bin/highwater bin/new && mv bin/new bin/highwater").succeeded();
    fs::metadata(machine.path("bin/highwater")).unwrap().ino()
}

fn programs(machine: &Machine) -> Vec<u64> {
    machine
        .daemons()
        .iter()
        .filter_map(|pid| Some(fs::metadata(format!("/proc/{pid}/exe")).ok()?.ino()))
        .collect()
}

fn an_upgrade_keeps_tasks_with_their_caps_and_exit_statuses(machine: &mut Machine) {
    let old = install(machine);
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    let id = machine.start(
        "defaults: { memory: 64MiB }\ntasks:
           exits: { run: helper mark a await go; exit 7 }
           overruns: { run: helper mark b await go touch 200 sleep 60 }",
    );
    ["a", "b"].into_iter().for_each(|file| machine.await_file(file));
    let new = install(machine);
    [&cluster.agents[0], &cluster.coordinator].into_iter().for_each(|daemon| daemon.signal(Signal::SIGHUP));
    let count = |program| programs(machine).iter().filter(|it| **it == program).count();
    eventually("only the launcher is old", || count(new) == 2 && count(old) == 1);
    cluster.agents[0].await_ready();
    machine.write("go", "");
    let run = machine.await_run(&id);
    assert_eq!(
        (outcomes(&run["tasks"]["exits"]), &last(&run["tasks"]["exits"])["exit_code"]),
        (vec!["failed"], &7.into())
    );
    assert_eq!(outcomes(&run["tasks"]["overruns"]), ["out_of_memory"]);
    eventually("the launcher is new too", || programs(machine) == [new; 3]);
    assert_eq!(outcomes(&machine.run_task("true", "")), ["succeeded"]);
}

fn a_reload_reads_new_settings_and_passes_over_broken_ones(machine: &mut Machine) {
    let file = machine.path("settings.toml");
    machine
        .unset("HIGHWATER_NODE_MEMORY")
        .set("HIGHWATER_CONFIG", file)
        .write("settings.toml", "[agent]\nmemory = '300MiB'");
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    machine.write("settings.toml", "[agent]\nmemory = 'lots'");
    cluster.agents[0].signal(Signal::SIGHUP);
    eventually("it has refused", || machine.read("n1.log").contains("not reloading"));
    machine.write("settings.toml", "[agent]\nmemory = '400MiB'");
    cluster.agents[0].signal(Signal::SIGHUP);
    eventually("it offers more", || {
        mebibytes(&machine.json(&["nodes"])["nodes"][0]["memory_bytes"]) == 400.0
    });
}

fn the_daemons_tell_systemd_that_they_are_ready_and_alive(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    cluster.coordinator.stop(Signal::SIGTERM);
    for arguments in [&["coordinator", "--state-dir", "c"][..], &["agent", "--state-dir", "a"]] {
        let path = machine.path(&format!("{}.socket", arguments[0]));
        let systemd = UnixDatagram::bind(&path).unwrap();
        systemd.set_read_timeout(Some(std::time::Duration::from_secs(180))).unwrap();
        let script = format!(
            "WATCHDOG_PID=$$ WATCHDOG_USEC=300000 exec highwater {} --listen 127.0.0.1:0",
            arguments.join(" ")
        );
        let mut daemon = machine.program("sh", &["-c", &script]).env("NOTIFY_SOCKET", path).spawn().unwrap();
        let mut heard = std::iter::repeat_with(|| {
            let mut message = [0; 256];
            let length = systemd.recv(&mut message).unwrap();
            String::from_utf8_lossy(&message[..length]).lines().next().unwrap().to_owned()
        });
        assert_eq!(heard.by_ref().take(3).collect::<Vec<_>>(), ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);
        let mut news = heard.filter(|message| message != "WATCHDOG=1");
        signal(daemon.id(), Signal::SIGHUP);
        assert_eq!(news.by_ref().take(2).collect::<Vec<_>>(), ["RELOADING=1", "READY=1"]);
        signal(daemon.id(), Signal::SIGTERM);
        assert_eq!(news.next().unwrap(), "STOPPING=1");
        assert!(daemon.wait().unwrap().success());
    }
}

fn old_logs_leave_the_node(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine.set("HIGHWATER_KEEP_LOGS", "1s"), 1, &[]);
    let busy =
        machine.start("tasks: { t: { run: echo kept; helper mark began await never, memory: 32MiB } }");
    machine.await_file("began");
    machine.run_task("echo gone", "");
    eventually("the log is gone", || {
        machine.highwater(&["logs", "last", "task"]).stdout.contains("cannot be had")
    });
    assert_eq!(machine.highwater(&["logs", &busy, "t"]).stdout, "kept\n");
}
