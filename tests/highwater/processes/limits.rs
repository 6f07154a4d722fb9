//! The ulimits, priorities and cpus that tasks have.

use crate::harness::*;

/// Prints the limits, priorities and cpus that a process has inherited.
const SHOW: &str = "cat /proc/self/limits; nice; ionice; grep Cpus_allowed: /proc/self/status; echo ${WHO:-}";
/// A workflow that keeps the local server busy until the file `go` exists.
const WAITING: &str = "tasks: { t: { run: helper await go, memory: 64MiB } }";

pub fn each_run_of_a_local_server_has_the_limits_and_priorities_of_its_own_caller(machine: &mut Machine) {
    machine.write("wait.yaml", WAITING);
    machine.write("show.sh", SHOW);
    machine.write("show.yaml", "tasks: { t: { run: bash show.sh >task } }");
    let first_cpu = "$(taskset -cp $$ | sed 's/.*: //; s/[,-].*//')";
    let starter = "ulimit -Sn 300 -Ss 4000 -St 900 -Sf 900000; export WHO=starter";
    machine
        .shell(&format!("{starter}; taskset -c {first_cpu} ionice -n 6 highwater run wait.yaml --detach"))
        .succeeded();
    let strict = format!(
        "ulimit -n 500 -c 0 -Sv 90000000; export WHO=second; taskset -c {first_cpu} nice -n 3 ionice -c 3"
    );
    for (prefix, command) in [("", "run"), ("", "submit --wait"), (strict.as_str(), "run")] {
        let both =
            format!("bash show.sh >caller; highwater {command} show.yaml; highwater exec bash show.sh >exec");
        machine.shell(&format!("{prefix} bash -ec '{both}'")).succeeded();
        assert_eq!([machine.read("task"), machine.read("exec")], [(); 2].map(|()| machine.read("caller")));
    }
    machine.write("go", "");
}

/// A privileged server raises the limit. Any other is replaced once it is idle.
pub fn a_local_server_under_a_lower_hard_limit_does_not_pass_it_on(machine: &mut Machine) {
    machine.write("wait.yaml", WAITING);
    machine.write("show.yaml", "tasks: { t: { run: ulimit -n >seen } }");
    machine.shell("ulimit -n 300; highwater run wait.yaml --detach").succeeded();
    let second = "ulimit -n 900; exec highwater run show.yaml 2>said";
    let mut second = machine.program("bash", &["-c", second]).spawn().unwrap();
    let said = || std::fs::read_to_string(machine.path("said")).unwrap_or_default();
    eventually("it has run, or says why it waits", || machine.has("seen") || said().contains("(ulimit -n)"));
    machine.write("go", "");
    assert!(second.wait().unwrap().success(), "{}", said());
    assert_eq!(machine.read("seen"), "900\n");
}

pub fn a_clusters_tasks_keep_their_agents_limits(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 1, &[]);
    machine.write("show.yaml", "tasks: { t: { run: ulimit -St >seen } }");
    machine.shell("ulimit -St 777; highwater run show.yaml").succeeded();
    assert_eq!(machine.read("seen"), machine.shell("ulimit -St").stdout);
}
