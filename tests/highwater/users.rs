//! Tasks under another user than the agent's.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [Root, EachEnforcement] => [a_task_runs_as_its_tokens_user_with_no_rights_of_the_agent],
    [Root] => [
        the_node_reads_and_removes_a_tasks_files_only_as_its_user,
        a_fresh_folder_belongs_to_the_runs_user,
        tasks_start_as_a_user_while_others_of_that_user_end,
        a_task_is_never_run_as_root_or_as_the_agent_in_its_users_place,
    ],
    [Root, Cgroup] => [a_task_cannot_lift_its_cap_or_leave_its_cgroup],
}

/// Starts a cluster whose agent runs tasks as `nobody` by default, with a folder `open` for them to work in.
fn open_cluster(machine: &mut Machine) -> (Cluster<'_>, &Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    machine.shell("chmod 755 .; mkdir -m 1777 open");
    cluster.add_agent(&["--run-as", "nobody"]);
    (cluster, machine)
}

fn submit(machine: &Machine, task: &str, flags: &[&str]) -> Value {
    machine.write("open/flow.yaml", format!("tasks:\n  t:\n    {}", task.replace('\n', "\n    ")));
    machine.json(&[&["submit", "open/flow.yaml", "--wait"], flags].concat())["tasks"]["t"].take()
}

fn token_for(machine: &Machine, user: &str) -> [&'static str; 2] {
    let arguments = ["tokens", "create", "user", "--role", "submit", "--replace", "--run-as", user];
    machine.write("user.token", machine.highwater(&arguments).stdout);
    ["--token-file", "user.token"]
}

fn a_task_runs_as_its_tokens_user_with_no_rights_of_the_agent(machine: &mut Machine) {
    let (_cluster, machine) = open_cluster(machine);
    let task = "outputs: [made/who]\nrun: |
  echo $(id -un) $(id -G) $USER $(grep -E 'Cap(Prm|Amb)' /proc/self/status | cut -f2) >made/who
  touch $TMPDIR/own; echo by-name >/dev/stdout
  for file in ../coordinator/agent.token ../n1/agent.json ../n1/logs/* /proc/$PPID/environ; do
    if cat $file; then exit 1; fi
  done
  if kill -0 $PPID; then exit 1; fi";
    for (user, flags) in [("daemon", &token_for(machine, "daemon")[..]), ("nobody", &[])] {
        machine.shell("rm -rf open/made");
        assert_state(&submit(machine, task, flags), "succeeded");
        let groups = machine.shell(&format!("id -G {user}")).stdout;
        let none = "0".repeat(16);
        assert_eq!(machine.read("open/made/who"), format!("{user} {} {user} {none} {none}\n", groups.trim()));
        assert_eq!(machine.shell("stat -c %U open/made").stdout.trim(), user);
    }
    assert_eq!(outcomes(&submit(machine, "run: sleep 600\ntimeout: 200ms", &[])), ["timed_out"]);
}

fn the_node_reads_and_removes_a_tasks_files_only_as_its_user(machine: &mut Machine) {
    let (_cluster, machine) = open_cluster(machine);
    let stolen =
        submit(machine, "run: echo $KEY\nsecrets: { KEY: { file: ../coordinator/agent.token } }", &[]);
    assert!(text(&stolen["reason"]).contains("Permission denied"), "{stolen:#}");
    let planted = submit(machine, "run: 'true'\noutputs: [../planted/x]", &[]);
    assert!(planted["state"] == "failed" && !machine.has("planted"), "{planted:#}");

    // The first attempt turns its declared output into a link to another user's file, which the retry must not
    // remove.
    machine.write("precious/data", "");
    std::fs::set_permissions(machine.path("precious"), std::fs::Permissions::from_mode(0o755)).unwrap();
    submit(machine, "run: rm -r link; ln -s ../precious link; false\noutputs: [link/data]\nretries: 1", &[]);
    assert!(machine.has("open/link/data") && machine.has("precious/data"));
}

fn a_fresh_folder_belongs_to_the_runs_user(machine: &mut Machine) {
    let (cluster, machine) = open_cluster(machine);
    let workflow =
        "name: fresh\ntasks: { t: { workdir: sub, run: 'touch x; stat -c \"%U %a\" $(dirname $PWD)' } }";
    let (_, run) = cluster.request("POST", "/api/v1/runs", &[], workflow);
    assert_state(&machine.await_run(text(&run["id"])), "succeeded");
    assert_eq!(machine.highwater(&["logs", "last", "t"]).stdout, "nobody 700\n");
}

fn a_task_is_never_run_as_root_or_as_the_agent_in_its_users_place(machine: &mut Machine) {
    let (_cluster, machine) = open_cluster(machine);
    for (user, cause) in [("no-such-user", "has no user"), ("root", "never")] {
        let task = submit(machine, "run: touch ran", &token_for(machine, user));
        assert!(text(&task["reason"]).contains(cause) && !machine.has("open/ran"), "{task:#}");
    }
    let check = ["agent", "--check", "--state-dir", "n2", "--run-as", "no-such-user"];
    machine.highwater(&check).refused(2, "has no user");
}

fn a_task_cannot_lift_its_cap_or_leave_its_cgroup(machine: &mut Machine) {
    let (_cluster, machine) = open_cluster(machine);
    let task = r"memory: 64MiB
run: |
  own=/sys/fs/cgroup/$(grep /run- /proc/self/cgroup | cut -d: -f2,3 | tr -d :)
  test -e $own/cgroup.procs
  for file in memory.max memory.memsw.limit_in_bytes memory.limit_in_bytes; do echo 900M >$own/$file || true; done
  echo $$ >$own/../cgroup.procs || true
  dd if=/dev/zero of=/dev/null bs=200M count=1";
    assert_eq!(outcomes(&submit(machine, task, &[])), ["out_of_memory"]);
}

fn tasks_start_as_a_user_while_others_of_that_user_end(machine: &mut Machine) {
    let (_cluster, machine) = open_cluster(machine);
    let task = "foreach: { range: [1, 400] }\nrun: 'true'\nmemory: 16MiB";
    let group = submit(machine, task, &[]);
    assert_eq!(group["state"], "succeeded", "{group:#}");
}
