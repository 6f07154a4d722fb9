//! Chooses the nodes of a new dataset, or says why it does not fit.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use highwater_common::api::{NodeState, PutRequest};
use highwater_common::datasets::{BlockPolicy, BlockSet, LARGEST_DATASET, MOST_NODES_PER_DATASET};
use highwater_common::ids::NodeName;
use highwater_common::units::{Bytes, Time};
use highwater_common::wording::counted;

use crate::cluster::{Cluster, Node};

/// A message names at most this many nodes.
const MOST_NAMES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PutRefusal {
    /// No cluster would take the request.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NoRoom(String),
}

/// Lists the nodes that can take blocks, each with its free memory, and with the most free first. Nodes in Slurm
/// allocations are left out if there are enough others, since a dataset would keep an allocation from ending early.
pub(super) fn candidates(now: Time, cluster: &Cluster, copies: u32) -> Vec<(&Node, Bytes)> {
    let takes_blocks = |node: &&Node| node.state == NodeState::Up && node.offer_to_peers.is_some();
    let mut nodes: Vec<&Node> = cluster.usable().map(|(_, node)| node).filter(takes_blocks).collect();
    if nodes.iter().filter(|node| node.ends_at.is_none()).count() >= copies as usize {
        nodes.retain(|node| node.ends_at.is_none());
    }
    let mut nodes: Vec<_> = nodes.into_iter().map(|node| (node, node.room_for_datasets(now))).collect();
    nodes.sort_by_key(|(_, free)| Reverse(*free));
    nodes
}

fn check(request: &PutRequest) -> Result<(), String> {
    if !(1..=MOST_NODES_PER_DATASET).contains(&request.copies) {
        Err(format!("a dataset has from 1 to {MOST_NODES_PER_DATASET} copies"))
    } else if request.size_bytes > LARGEST_DATASET {
        Err(format!(
            "a dataset holds at most {LARGEST_DATASET}, and this has {}. Divide it",
            request.size_bytes
        ))
    } else if request.node.is_some() && request.policy != BlockPolicy::Local {
        Err(format!("only the policy local takes a node, and {} does not", request.policy))
    } else {
        Ok(())
    }
}

/// Returns each node's share. The dataset is spread over as many nodes as have room for their shares.
pub(super) fn place(
    now: Time,
    name: &str,
    request: &PutRequest,
    avoided: &[NodeName],
    cluster: &Cluster,
) -> Result<BTreeMap<NodeName, BlockSet>, PutRefusal> {
    check(request).map_err(PutRefusal::Invalid)?;
    let PutRequest { size_bytes: size, policy, copies, .. } = *request;
    let mut nodes = candidates(now, cluster, copies);
    nodes.retain(|(node, _)| !avoided.contains(node.name()));
    let position_of = |name: &NodeName| nodes.iter().position(|(node, _)| node.name() == name);
    let first = match &request.node {
        Some(wanted) => Some(position_of(wanted).ok_or_else(|| {
            PutRefusal::NoRoom(format!(
                "no node named {wanted} takes datasets. `highwater nodes` lists the nodes"
            ))
        })?),
        None if policy == BlockPolicy::Local => {
            let memory = BlockSet::whole(size).memory(size);
            request.host.as_ref().and_then(position_of).filter(|position| memory <= nodes[*position].1)
        }
        None => None,
    };
    if let Some(position) = first {
        nodes[..=position].rotate_right(1);
    }
    let available = u32::try_from(nodes.len()).unwrap_or(u32::MAX);
    if available < copies {
        return Err(PutRefusal::NoRoom(match available {
            0 => "no node is up and in service. Start an agent, or resume one".into(),
            _ => format!(
                "{copies} copies need as many nodes, and the cluster has {} in service. Ask for fewer copies, or add a node",
                counted(available, "node")
            ),
        }));
    }
    let most = if policy == BlockPolicy::Local { copies } else { available.min(MOST_NODES_PER_DATASET) };
    for count in (copies..=most).rev() {
        let shares = || nodes.iter().zip(policy.lay_out(name, size, copies, count));
        if shares().all(|((_, free), share)| share.memory(size) <= *free) {
            let used = shares().filter(|(_, share)| !share.is_empty());
            return Ok(used.map(|((node, _), share)| (node.name().clone(), share)).collect());
        }
    }
    Err(PutRefusal::NoRoom(describe_misfit(name, request, &nodes)))
}

fn describe_misfit(name: &str, request: &PutRequest, nodes: &[(&Node, Bytes)]) -> String {
    let PutRequest { size_bytes: size, policy, copies, .. } = *request;
    let all = Bytes(BlockSet::whole(size).memory(size).0 * u64::from(copies));
    let need = match (policy, &request.node) {
        (BlockPolicy::Local, Some(node)) if copies == 1 => format!("{all} on {node}"),
        (BlockPolicy::Local, _) if copies == 1 => format!("{all} on one node"),
        (BlockPolicy::Local, _) => format!("{size} on each of {copies} nodes"),
        _ if nodes.len() == 1 => all.to_string(),
        _ if copies == 1 => format!("{all} in about equal parts on its nodes"),
        _ => format!("{all} for its {copies} copies, in about equal parts on its nodes"),
    };
    let mut free: Vec<String> =
        nodes.iter().take(MOST_NAMES).map(|(node, free)| format!("{free} on {}", node.name())).collect();
    if nodes.len() > MOST_NAMES {
        free.push("less on the others".into());
    }
    format!(
        "{name} does not fit: it needs {need}, and the free memory is {}. Remove a dataset, wait for tasks to end, or add a node",
        free.join(", ")
    )
}
