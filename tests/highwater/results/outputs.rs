//! Fetching the declared outputs of a run whose files have travelled.

use std::os::unix::fs::FileExt;

use highwater_common::content::Digest;
use nix::sys::signal::Signal;
use serde_json::json;

use super::files_in;
use crate::harness::*;

crate::trials! {
    [Nothing] => [
        each_output_comes_once_from_a_node_whose_copy_is_sound,
        pages_and_batches_cover_folders_links_and_undeclared_files_once,
        an_output_that_is_gone_is_an_error_unless_a_later_task_may_have_removed_it,
    ],
}

#[track_caller]
fn run(cluster: &Cluster, machine: &Machine, tasks: &str) -> String {
    let workflow = format!("name: flow\ndefaults: {{ memory: 64MiB }}\ntasks:{tasks}");
    let (status, run) = cluster.request("POST", "/api/v1/runs", &[], &workflow);
    assert_eq!(status, 201, "{run}");
    assert_state(&machine.await_run(text(&run["id"])), "succeeded");
    text(&run["id"]).into()
}

fn damage(machine: &Machine, file: &str) {
    std::fs::File::options()
        .write(true)
        .open(machine.path(file))
        .unwrap()
        .write_all_at(b"damage", 0)
        .unwrap();
}

fn each_output_comes_once_from_a_node_whose_copy_is_sound(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 2, &[]);
    let tasks = "
  make: { run: 'seq 400000 >large; seq 9 >small', outputs: [large, small], nodes: [n1] }
  use: { run: wc -l <large >count, inputs: [large, small], outputs: [count], nodes: [n2] }";
    let id = run(&cluster, machine, tasks);
    ["large", "small"].into_iter().for_each(|name| damage(machine, &format!("n1/work/{id}/{name}")));
    assert_eq!(machine.json(&["download", &id, "--to", "got"])["errors"], json!([]));
    machine.shell("cmp got/large <(seq 400000) && cmp got/small <(seq 9)").succeeded();

    // A draft is named by the hashes of its path and its version.
    let short = |text: &str| Digest::of(text.as_bytes()).to_string()[..16].to_owned();
    let large = machine.read("got/large");
    let name = format!(
        ".highwater-download-{}-{}",
        short("large"),
        short(&Digest::of(large.as_bytes()).to_string())
    );
    machine.write(&format!("resumed/{name}"), &large[..1000]);
    machine.write(&format!("restarted/{name}"), "damaged");
    damage(machine, &format!("n2/work/{id}/large"));
    machine.highwater(&["download", &id, "large", "--to", "resumed"]).succeeded();
    assert!(machine.read("resumed/large") == large && files_in(machine, "resumed") == ["large"]);
    machine
        .highwater(&["download", &id, "large", "--to", "restarted"])
        .refused(1, "has changed since its task");
    assert_eq!(files_in(machine, "restarted"), [""; 0]);

    cluster.agents[1].stop(Signal::SIGTERM);
    cluster.await_node("n2", "down");
    machine
        .highwater(&["download", &id, "count"])
        .refused(1, "the output count is lost, because the node n2 is down");
    machine.highwater(&["download", &id, "count", "--to", "got"]).succeeded();
    let (status, problem) = cluster.request("GET", &format!("/api/v1/runs/{id}/files/count"), &[], "");
    assert!(status == 409 && text(&problem["detail"]).contains("highwater retry"), "{problem}");
}

fn pages_and_batches_cover_folders_links_and_undeclared_files_once(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &[]);
    let tasks = "
  folder: { run: 'mkdir -p d/e; for n in 1 2 3 4 5; do echo $n | tee d/$n >d/e/$n; done; ln -s e/1 d/l', outputs: [d/], nodes: [n1] }
  middle: { run: 'cat d/1 >temp', inputs: [d/], outputs: [{ path: temp, temp: true }], nodes: [n2] }
  last: { run: 'cp temp d.txt; ln -s d.txt alias; echo >d/added; echo >z', inputs: [temp], outputs: [d.txt, alias], nodes: [n1] }";
    let id = run(&cluster, machine, tasks);
    let expected = "alias d/1 d/2 d/3 d/4 d/5 d/added d/e/1 d/e/2 d/e/3 d/e/4 d/e/5 d.txt z";
    for limit in [1, 4] {
        let (mut paths, mut after) = (Vec::new(), String::new());
        loop {
            let (_, page) =
                cluster.request("GET", &format!("/api/v1/runs/{id}/files?limit={limit}{after}"), &[], "");
            paths.extend(page["files"].as_array().unwrap().iter().map(|file| text(&file["path"]).to_owned()));
            let Some(next) = page["next"].as_str() else { break };
            after = format!("&after={next}");
        }
        assert_eq!(paths.join(" "), expected);
    }
    damage(machine, &format!("n1/work/{id}/d/2"));
    machine.write(&format!("n1/work/{id}/d/3"), "7\n");
    machine.highwater(&["download", &id, "d", "alias", "--to", "got"]).succeeded();
    assert_eq!(machine.shell("cd got; cat alias d/{2,3,e/5}; readlink d/l").stdout, "1\n2\n3\n5\ne/1\n");
    let discarded = machine.highwater(&["discard", &id]);
    assert!(discarded.stderr.contains("Nobody had fetched 2 files (3 B): d.txt, z."), "{discarded:?}");
}

fn an_output_that_is_gone_is_an_error_unless_a_later_task_may_have_removed_it(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    let tasks = "
  make: { run: echo >a, outputs: [a] }
  move: { run: mv a b, inputs: [a], outputs: [b] }";
    let id = run(&cluster, machine, tasks);
    machine.highwater(&["download", &id, "--to", "got"]).succeeded();
    assert_eq!(files_in(machine, "got"), ["b"]);
    std::fs::remove_file(machine.path(&format!("n1/work/{id}/b"))).unwrap();
    machine.highwater(&["download", &id, "--to", "again"]).refused(1, "b on n1 is left out");
}
