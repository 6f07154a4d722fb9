//! Reads the cluster file that `plan` takes.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::document::Value;
use super::error::{Fault, Faults, WorkflowError};
use super::yaml;
use crate::ids::NodeName;
use crate::units::{Bytes, Cpus};
use crate::workflow::names::check_name;

const NODE_KEYS: [&str; 6] = ["name", "memory", "cpus", "resources", "speed", "bandwidth"];

const EXAMPLE: &str = r#"{"name": "n1", "memory": "16GiB", "cpus": 8}"#;

/// A node to plan for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeSpec {
    pub name: NodeName,
    pub memory_bytes: Bytes,
    pub cpus: Cpus,
    #[serde(default)]
    pub resources: BTreeMap<String, u64>,
    /// At a speed of 2, tasks take half as long. The default is 1, and a value is clamped to between 0.001 and 1000.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speed: Option<f64>,
    /// How fast files reach the node. If any node has this, the plan is for nodes that share no folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bandwidth_bytes_per_s: Option<Bytes>,
}

/// Reads the nodes of a cluster file, in YAML or JSON. The result has at least one node. `file` is for messages.
pub fn read_cluster(text: &str, file: &str) -> Result<Vec<NodeSpec>, WorkflowError> {
    Faults::gather(file, text, |text, faults| {
        let document = yaml::parse(text)?;
        let mut list = None;
        for entry in document.root().entries("a cluster, which is a map with `nodes`")? {
            match entry.name {
                "nodes" => list = Some(entry.value),
                _ if entry.is_extension() || faults.is_full() => {}
                _ => faults.push(entry.unknown(&["nodes"])),
            }
        }
        let mut names = HashMap::new();
        let mut nodes = Vec::new();
        for item in list.into_iter().flat_map(Value::given_items) {
            if faults.is_full() {
                break;
            }
            let node = read_node(item, &mut names);
            nodes.extend(faults.keep(node));
        }
        if nodes.is_empty() && faults.count() == 0 {
            let cause = format!("the cluster has no nodes. List them under `nodes`, each like {EXAMPLE}");
            return Err(document.root().fault(cause));
        }
        Ok(nodes)
    })
}

fn speed(text: &str) -> Result<f64, String> {
    let speed = text.trim().parse().ok().filter(|speed| (0.001..=1000.0).contains(speed));
    speed.ok_or_else(|| {
        format!("`{text}` is not a speed. Write a number from 0.001 to 1000, where 2 halves durations")
    })
}

/// Reads bytes a second, as in `100MiB/s`, or bits a second, as in `10Gbit/s` and `10 Gbps`.
fn bandwidth(text: &str) -> Result<Bytes, String> {
    let amount = text.trim().trim_end_matches("/s");
    let lower = amount.to_lowercase();
    let bytes = match ["bits", "bit", "bps"].iter().find_map(|unit| lower.strip_suffix(unit)) {
        Some(bits) => parse_size::parse_size(bits).ok().map(|bits| Bytes(bits / 8)),
        // `Gb` could mean either.
        None if amount.ends_with('b') => None,
        None => amount.parse().ok(),
    };
    bytes.filter(|bytes| *bytes >= Bytes::kib(1)).ok_or_else(|| {
        format!(
            "`{text}` is not a bandwidth. Write bytes like 100MiB/s or bits like 10Gbit/s, of at least 1KiB/s"
        )
    })
}

fn read_node<'a>(item: Value<'a>, names: &mut HashMap<&'a str, Value<'a>>) -> Result<NodeSpec, Fault> {
    let entries = item.entries("a node, with `name`, `memory` and `cpus`")?;
    if let Some(entry) = entries.iter().find(|entry| !NODE_KEYS.contains(&entry.name)) {
        return Err(entry.unknown(&NODE_KEYS));
    }
    let get = |key| {
        entries.iter().find(|entry| entry.name == key && entry.value.is_given()).map(|entry| entry.value)
    };
    let require = |key| {
        get(key).ok_or_else(|| item.fault(format!("this node has no `{key}`. Write it like {EXAMPLE}")))
    };

    let written = require("name")?;
    let name = written.name(check_name)?;
    if let Some(first) = names.insert(name, written) {
        let lines = written.lines_with(first);
        return Err(written.fault(format!("node `{name}` is given twice, {lines}. Rename or remove one")));
    }
    let within =
        |key: &'static str| move |fault: Fault| fault.within(format_args!("`{key}` of node `{name}`"));
    Ok(NodeSpec {
        name: name.into(),
        memory_bytes: require("memory")?.memory().map_err(within("memory"))?,
        cpus: require("cpus")?.cpus().map_err(within("cpus"))?,
        resources: get("resources")
            .map_or(Ok(BTreeMap::new()), Value::resources)
            .map_err(within("resources"))?,
        speed: get("speed")
            .map(|value| value.parsed("a speed", speed))
            .transpose()
            .map_err(within("speed"))?,
        bandwidth_bytes_per_s: get("bandwidth")
            .map(|value| value.parsed("a bandwidth", bandwidth))
            .transpose()
            .map_err(within("bandwidth"))?,
    })
}
