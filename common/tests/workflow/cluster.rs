//! The cluster file.

use highwater_common::api::NodeSpec;
use highwater_common::units::{Bytes, Cpus};
use highwater_common::workflow::{check_name, read_cluster};

use super::assert_says;

#[test]
fn cluster_reads_from_json_or_yaml() {
    let expected = [NodeSpec {
        speed: None,
        bandwidth_bytes_per_s: None,
        name: "01".into(),
        memory_bytes: Bytes::gib(16),
        cpus: Cpus::whole(8),
        resources: [("gpu".into(), 1)].into(),
    }];
    for text in [
        r#"{"nodes": [{"name": "01", "memory": "16GiB", "cpus": 8, "resources": {"gpu": 1}}]}"#,
        "x-big: &big { memory: 16g, cpus: 8 }\nnodes:\n  - { <<: *big, name: 01, resources: { gpu: 1 } }",
    ] {
        assert_eq!(read_cluster(text, "c").unwrap(), expected);
    }
}

#[test]
fn bad_clusters_are_refused_with_line_and_cause() {
    for (text, expected) in [
        ("nodes: []", "c:1:1: the cluster has no nodes"),
        ("node: []", "Did you mean `nodes`?"),
        ("nodes: [n1]", "expected a node"),
        ("nodes:\n- { name: a, memory: 1G }", "c:2:3: this node has no `cpus`"),
        ("nodes:\n- { name: a, memory: 1G, cpu: 1 }", "Did you mean `cpus`?"),
        ("nodes:\n- { name: a, memory: 16, cpus: 1 }", "c:2:22: `memory` of node `a`: `16` has no unit"),
        ("nodes:\n- { name: a, memory: 1G, cpus: 1 }\n- { name: a }", "given twice, on lines 2 and 3"),
    ] {
        assert_says(&read_cluster(text, "c").unwrap_err().to_string(), expected);
    }
}

#[test]
fn node_and_resource_names_are_safe_in_urls_and_flags() {
    for name in ["n1", "node-07.example.org", "gpu:a100", "nœud_1"] {
        assert_eq!(check_name(name), Ok(()));
    }
    for name in ["", "a b", "a/b", "a=b", "a,b", "..", "-n", "a\n", &"n".repeat(256)] {
        assert!(check_name(name).is_err(), "{name:?}");
    }
}

#[test]
fn a_bandwidth_is_in_bytes_or_in_bits_and_never_in_doubt() {
    let read = |text: &str| {
        let nodes =
            read_cluster(&format!("nodes: [{{ name: a, memory: 1g, cpus: 1, bandwidth: {text} }}]"), "c");
        nodes.ok().and_then(|nodes| nodes[0].bandwidth_bytes_per_s)
    };
    assert_eq!(["100MiB/s", "100 MiB"].map(read), [Some(Bytes::mib(100)); 2]);
    assert_eq!(["1Gbit/s", "1 Gbps", "1000mbit"].map(read), [Some(Bytes(125_000_000)); 3]);
    assert_eq!(["1Gb/s", "fast", "0"].map(read), [None; 3]);
}
