//! Prints the table of nodes, and the state of one node.

use highwater_common::api::{Condition, Node, NodeState};
use highwater_common::units::Bytes;
use highwater_common::wording::{counted, percent};

use super::{ago, from_now, harmless, line, or_dash, table};

/// The evidence against a node with less risk than this is shown only by `--json`.
const NOTABLE_RISK: f64 = 0.01;
const SIGNS_SHOWN: usize = 3;

pub fn sentence(node: &Node) -> String {
    let left = match node.running {
        0 => String::new(),
        count => format!(", with {} running", counted(count, "task")),
    };
    let datasets = match node.datasets_to_move {
        0 => String::new(),
        count => format!(" It has {} to move, which `highwater data list` shows.", counted(count, "dataset")),
    };
    format!("{} is {}{left}.{datasets}", node.name, node.state_in_words())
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
            node.state_in_words(),
            node.enforcement.to_string(),
            node.memory_bytes.to_string(),
            node.reserved_bytes.to_string(),
            node.used_bytes.to_string(),
            format!("{}/{}", node.reserved_cpus, node.cpus),
            format!("{:.2}", node.speed),
            percent(node.health.risk),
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
        ">RISK",
        ">TASKS",
        ">HEARD",
        "RESOURCES",
    ];
    table(headings, nodes.iter().map(row));
    for node in nodes {
        for remark in remarks(node) {
            line(format_args!("{}: {}", node.name, harmless(&remark)));
        }
    }
}

fn remarks(node: &Node) -> Vec<String> {
    let health = &node.health;
    let mut remarks = Vec::from_iter(node.notice.clone());
    if node.withheld_bytes > Bytes::ZERO {
        remarks.push(format!("{} is withheld, because other programs use it.", node.withheld_bytes));
    }
    if node.dataset_bytes > Bytes::ZERO {
        remarks.push(format!("datasets hold {} of what is reserved.", node.dataset_bytes));
    }
    remarks.extend(node.pauses_in_words());
    if let (Some(end), NodeState::Up) = (node.ends_at, node.state) {
        remarks.push(format!("its allocation ends in {}.", from_now(end)));
    }
    if let Some(until) = health.until {
        let cause = match health.condition {
            Condition::BackedOff => format!("{} tasks failed in a row", health.failures_in_a_row),
            _ => format!("{} alarms in a row", health.alarms),
        };
        remarks.push(format!(
            "{} for another {}, after {cause}. `highwater nodes resume` ends that.",
            health.condition,
            from_now(until)
        ));
    }
    if health.condition != Condition::Sound || health.risk >= NOTABLE_RISK {
        for sign in health.evidence.iter().rev().take(SIGNS_SHOWN) {
            remarks.push(format!("{} ({})", sign.detail, ago(sign.at)));
        }
    }
    remarks
}
