//! The environment of a retry.

use crate::harness::*;

const NOTING: &str = "tasks: { t: { run: 'echo ${WHO:-nobody} >>seen; test -e fixed' } }";

/// Runs a command with this value of `WHO`.
fn as_who(machine: &Machine, who: &str, arguments: &[&str]) -> Printed {
    machine.command(arguments).env("WHO", who).output().unwrap().into()
}

fn kept_environments(machine: &Machine, state_dir: &str) -> usize {
    std::fs::read_dir(machine.path(state_dir).join("callers")).unwrap().count()
}

pub fn a_retry_has_the_runs_own_environment_from_the_page_rest_and_the_terminal(machine: &mut Machine) {
    machine.set("WHO", "agent");
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    machine.write("flow.yaml", NOTING);
    let id = as_who(machine, "caller", &["run", "flow.yaml", "--json"]).json()["id"].take();
    let id = text(&id);
    cluster.coordinator.crash_and_restart();
    cluster.coordinator.await_ready();

    assert_eq!(cluster.request("POST", &format!("/api/v1/runs/{id}/retry"), &[], "").0, 200);
    machine.await_run(id);
    let (url, ticket) = (&cluster.coordinator.url, machine.highwater(&["ui", "--no-browser"]).stdout);
    cluster.curl(&["--cookie-jar", "jar", ticket.trim()]);
    let (origin, button) = (format!("Origin: {url}"), format!("{url}/ui/runs/{id}/retry"));
    cluster.curl(&["--cookie", "jar", "--header", &origin, "--data", "", &button]);
    machine.await_run(id);
    as_who(machine, "terminal", &["retry", id]);
    as_who(machine, "new", &["retry", id, "--new-env"]);
    machine.write("fixed", "");
    as_who(machine, "terminal", &["retry", id]).succeeded();
    assert_eq!(machine.read("seen"), "caller\ncaller\ncaller\ncaller\nnew\nnew\n");
    assert_eq!(kept_environments(machine, "coordinator"), 0);

    machine.shell("rm seen fixed");
    as_who(machine, "submitter", &["submit", "flow.yaml", "--wait"]);
    as_who(machine, "terminal", &["retry", "last"]);
    assert_eq!(machine.read("seen"), "agent\nagent\n");
}

pub fn a_kept_environment_serves_only_its_own_run_and_goes_with_it(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    create_token(machine, "ann", &["--role", "submit"]);
    machine.write("flow.yaml", NOTING);
    let run =
        as_who(machine, "anns-secret", &["run", "flow.yaml", "--json", "--token-file", "ann.token"]).json();
    as_who(machine, "admin", &["retry", text(&run["id"]), "--new-env"])
        .refused(2, "may not see your environment");
    let retried = as_who(machine, "admin", &["retry", text(&run["id"]), "--json"]);
    assert_eq!(machine.read("seen"), "anns-secret\n".repeat(2));
    machine.json(&["backup", "--output", "backup"]);
    assert!(!retried.stdout.contains("anns-secret") && !machine.read("backup").contains("anns-secret"));
    assert_eq!(machine.shell("stat -c %a coordinator/callers/*").stdout, "600\n");

    cluster.coordinator.stop(nix::sys::signal::Signal::SIGTERM);
    let arguments =
        ["coordinator", "--state-dir", "coordinator", "--listen", "127.0.0.1:0", "--keep-runs", "1s"];
    let mut forgetful = machine.command(&arguments).spawn().unwrap();
    eventually("the environment has gone with its run", || kept_environments(machine, "coordinator") == 0);
    forgetful.kill().and_then(|()| forgetful.wait()).unwrap();
}

pub fn a_local_exec_cannot_be_retried_without_its_caller(machine: &mut Machine) {
    assert_eq!(machine.highwater(&["exec", "sh", "-c", "test -e fixed"]).code, Some(1));
    machine.write("fixed", "");
    for flags in [&[][..], &["--new-env"]] {
        machine.highwater(&[&["retry", "last"], flags].concat()).refused(2, "came from `highwater exec`");
    }
    assert_state(&machine.json(&["status", "last"]), "failed");
    assert_eq!(kept_environments(machine, "state"), 0);
}
