//! Objects on several nodes.

use super::server::Server;
use crate::harness::*;

fn on_both_nodes(prefix: &str) -> String {
    format!(
        r#"defaults: {{ run: '{{ cat "${{inputs[@]}}"; stat -c %U "${{inputs[0]}}"; }} >"${{outputs[0]}}"' }}
tasks:
  a: {{ nodes: [n1], inputs: [s3://lab/{prefix}/in], outputs: [s3://lab/{prefix}/a] }}
  b: {{ nodes: [n2], inputs: [s3://lab/{prefix}/in], outputs: [s3://lab/{prefix}/b] }}
  c: {{ nodes: [n2], inputs: [{{ from: a }}, {{ from: b }}], outputs: [s3://lab/{prefix}/c] }}"#
    )
}

pub fn nodes_that_share_a_folder_download_an_object_once(machine: &mut Machine, server: &Server) {
    let (_cluster, machine) = Cluster::start(machine, 2, &[]);
    server.put("lab/shared/in", "in ");
    machine.write("flow.yaml", on_both_nodes("shared"));
    assert_state(&machine.json(&["submit", "flow.yaml", "--wait"]), "succeeded");
    assert_eq!(server.text("lab/shared/c"), "in root\nin root\nroot\n");
    assert_eq!(server.count("GET /lab/shared/"), 1);
}

pub fn without_a_workdir_objects_are_fetched_as_the_tasks_user(machine: &mut Machine, server: &Server) {
    let (_cluster, machine) = Cluster::start(machine, 2, &[]);
    server.put("lab/apart/in", "in ");
    machine.write("flow.yaml", on_both_nodes("apart"));
    machine.shell("chmod 755 .").succeeded();
    create_token(machine, "guest", &["--role", "submit", "--run-as", "nobody"]);
    for _ in 0..2 {
        let run = acting_as(machine, "guest", &["submit", "flow.yaml", "--upload", "--wait", "--json"]);
        assert_state(&run.json(), "succeeded");
        assert_eq!(server.text("lab/apart/c"), "in nobody\nin nobody\nnobody\n");
        assert_eq!(server.count("GET /lab/apart/in"), 2, "each node downloads it once");
    }
}
