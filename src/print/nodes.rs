//! The table of nodes, and what draining has left on one.

use highwater_common::api::{Node, NodeState};

use super::{ago, harmless, line, or_dash, table};

/// A node that is awaited may run attempts that the coordinator has yet to hear of.
pub fn is_drained(node: &Node) -> bool {
    node.draining && node.running == 0 && node.state != NodeState::Awaited
}

fn state(node: &Node) -> String {
    let drain = if is_drained(node) { "drained" } else { "draining" };
    match node.state {
        state if !node.draining => state.to_string(),
        NodeState::Up => drain.into(),
        state => format!("{state}, {drain}"),
    }
}

pub fn sentence(node: &Node) -> String {
    let left = match node.running {
        0 => String::new(),
        1 => ", with 1 task running".into(),
        count => format!(", with {count} tasks running"),
    };
    format!("{} is {}{left}.", node.name, state(node))
}

pub fn list(nodes: &[Node]) {
    if nodes.is_empty() {
        return line("No node has joined yet. Start one with `highwater agent`.");
    }
    let row = |node: &Node| {
        let resources: Vec<String> =
            node.resources.iter().map(|(name, count)| format!("{name}={count}")).collect();
        [
            node.name.to_string(),
            state(node),
            node.enforcement.to_string(),
            node.memory_bytes.to_string(),
            node.reserved_bytes.to_string(),
            node.used_bytes.to_string(),
            format!("{}/{}", node.reserved_cpus, node.cpus),
            format!("{:.2}", node.speed),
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
        ">SPEED",
        ">TASKS",
        ">HEARD",
        "RESOURCES",
    ];
    table(headings, nodes.iter().map(row));
    for (node, notice) in nodes.iter().filter_map(|node| Some((&node.name, node.notice.as_ref()?))) {
        line(format_args!("{node}: {}", harmless(notice)));
    }
}
