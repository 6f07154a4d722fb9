//! The table of nodes.

use highwater_common::api::Node;

use super::{ago, harmless, line, or_dash, table};

pub fn list(nodes: &[Node]) {
    if nodes.is_empty() {
        return line("No node has joined yet. Start one with `highwater agent`.");
    }
    let row = |node: &Node| {
        let resources: Vec<String> =
            node.resources.iter().map(|(name, count)| format!("{name}={count}")).collect();
        [
            node.name.to_string(),
            node.state.to_string(),
            node.enforcement.to_string(),
            node.memory_bytes.to_string(),
            node.reserved_bytes.to_string(),
            node.used_bytes.to_string(),
            format!("{}/{}", node.reserved_cpus, node.cpus),
            node.running.to_string(),
            or_dash(node.heard_at.map(ago)),
            resources.join(" "),
        ]
    };
    let headings = [
        "NODE",
        "STATE",
        "ENFORCEMENT",
        ">MEMORY",
        ">RESERVED",
        ">USED",
        ">CPUS",
        ">TASKS",
        ">HEARD",
        "RESOURCES",
    ];
    table(headings, nodes.iter().map(row));
    for (node, notice) in nodes.iter().filter_map(|node| Some((&node.name, node.notice.as_ref()?))) {
        line(format_args!("{node}: {}", harmless(notice)));
    }
}
