//! A node that is cut off for longer than its lease, and then returns.

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::sys::signal::Signal;

use crate::harness::*;

crate::trials! {
    [Root, Program("ip")] => [a_partition_heals_with_one_result_for_each_task_and_no_stale_copy],
    [Nothing] => [
        a_paused_agent_returns_to_one_result_for_each_task_and_no_stale_copy,
        a_copy_on_a_silent_node_is_ended_before_the_next_writes_the_same_output,
    ],
}

const LEASE: &str = "--lease=4s";

/// A copy on `n2` fails, so the run succeeds only if no result from there counts.
const WORKFLOW: &str = "
defaults:
  memory: 32MiB
  run: |
    copy=$HIGHWATER_TASK_NAME.$HIGHWATER_TASK_NODE
    echo $$ >$copy.pid
    helper await $copy.go
    echo $copy >>ledger
    test $HIGHWATER_TASK_NODE = n1
tasks:
  ends: {}
  lasts: {}
  child: { run: echo child >>ledger, after: [ends, lasts], nodes: [n2] }";

/// Two tasks start on `n2`. While it is cut off one ends there, and both start again on `n1`.
fn cut_off_and_heal(cluster: &Cluster, machine: &Machine, cut: impl Fn(), heal: impl Fn()) {
    machine.json(&["nodes", "drain", "n1"]);
    let id = machine.start(WORKFLOW);
    let [ends, lasts] = ["ends.n2.pid", "lasts.n2.pid"].map(|file| machine.await_pid(file));
    machine.json(&["nodes", "resume", "n1"]);

    cut();
    machine.write("ends.n2.go", "");
    ["ends.n1.pid", "lasts.n1.pid"].into_iter().for_each(|file| machine.await_file(file));
    eventually("the first copy has ended", || !is_alive(ends));
    assert_state(&cluster.node("n2"), "down");
    assert!(is_alive(lasts), "a node that hears nothing keeps its tasks");

    heal();
    eventually("the stale copy is gone", || !is_alive(lasts));
    ["ends.n1.go", "lasts.n1.go"].into_iter().for_each(|file| machine.write(file, ""));
    let run = machine.await_run(&id);
    assert_state(&run, "succeeded");
    for task in ["ends", "lasts"] {
        assert_eq!(outcomes(&run["tasks"][task]), ["lost", "succeeded"], "{run:#}");
    }
    assert_eq!(machine.shell("LC_ALL=C sort ledger").stdout, "child\nends.n1\nends.n2\nlasts.n1\n");
    assert_eq!(cluster.node("n2")["reserved_bytes"], 0);
}

fn a_paused_agent_returns_to_one_result_for_each_task_and_no_stale_copy(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &[LEASE]);
    let send = |signal| cluster.agents[1].signal(signal);
    cut_off_and_heal(&cluster, machine, || send(Signal::SIGSTOP), || send(Signal::SIGCONT));
}

fn a_copy_on_a_silent_node_is_ended_before_the_next_writes_the_same_output(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[LEASE]);
    let id = machine.start(
        "tasks:
  t:
    memory: 32MiB
    outputs: out
    run: |
      echo $$ >$HIGHWATER_TASK_NODE.pid
      until echo $HIGHWATER_TASK_NODE >>out; [ $HIGHWATER_TASK_NODE = n2 ]; do sleep 0.05; done
      sleep 0.3",
    );
    let stale = machine.await_pid("n1.pid");
    cluster.add_agent(&[]);
    cluster.agents[0].signal(Signal::SIGSTOP);
    assert_eq!(outcomes(&machine.await_run(&id)["tasks"]["t"]), ["lost", "succeeded"]);
    assert!(machine.read("out") == "n2\n" && !is_alive(stale));
}

/// An unnamed network namespace. It is removed, with its links, once this handle is dropped and its processes have
/// ended.
struct Network(File);

impl Network {
    /// Moves this thread, and the processes that it starts from here on, into a new namespace.
    fn enter_new() -> Self {
        // SAFETY: it takes no pointer, and changes only this thread.
        let status = unsafe { libc::unshare(libc::CLONE_NEWNET) };
        assert_eq!(status, 0, "no network namespace: {}", std::io::Error::last_os_error());
        Self(File::open("/proc/thread-self/ns/net").unwrap())
    }

    fn enter(&self) {
        // SAFETY: the descriptor is open, and only this thread changes.
        assert_eq!(unsafe { libc::setns(self.0.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
    }

    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }
}

fn ip(machine: &Machine, arguments: &str) {
    let printed = machine.shell(&format!("ip {arguments}"));
    assert_eq!(printed.code, Some(0), "ip {arguments}: {printed:?}");
}

fn bring_up(machine: &Machine, link: &str, address: &str) {
    ip(machine, "link set lo up");
    ip(machine, &format!("address add {address}/24 dev {link}"));
    ip(machine, &format!("link set {link} up"));
}

fn a_partition_heals_with_one_result_for_each_task_and_no_stale_copy(machine: &mut Machine) {
    let test = move || {
        let (far, near) = (Network::enter_new(), Network::enter_new());
        ip(machine, &format!("link add near type veth peer name far netns {}", far.path()));
        bring_up(machine, "near", "192.0.2.1");
        let (mut cluster, machine) = Cluster::start(machine, 1, &[LEASE, "--tls", "--listen=192.0.2.1:7420"]);
        far.enter();
        bring_up(machine, "far", "192.0.2.2");
        cluster.add_agent(&[]);
        near.enter();
        let set = |state| ip(machine, &format!("link set near {state}"));
        cut_off_and_heal(&cluster, machine, || set("down"), || set("up"));
    };
    // The test gets a thread of its own, so that no other test runs in these namespaces.
    std::thread::scope(|scope| scope.spawn(test).join()).unwrap_or_else(|it| std::panic::resume_unwind(it));
}
