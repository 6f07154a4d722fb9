//! Sends a request about run folders to a node, and waits for its answer.

use std::collections::BTreeSet;
use std::sync::Arc;

use highwater_common::api::UnreachedNode;
use highwater_common::ids::NodeName;
use highwater_common::link::{Folder, FolderRequest, Page, Subject, decode_answer};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use crate::api::relay::NoAnswer;
use crate::api::{ApiError, App};

/// Each message follows the node's name.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("is down. Start its agent")]
    Down,
    #[error("does not answer. Try again")]
    Silent,
    #[error("runs an older Highwater. Upgrade and reload its agent")]
    Outdated,
    #[error("could not do it: {0}")]
    Refused(String),
}

impl NodeError {
    pub fn at(&self, node: &NodeName) -> UnreachedNode {
        UnreachedNode { node: node.clone(), reason: format!("the node {node} {self}") }
    }
}

/// Returns the payload of a node's answer. For a Slurm allocation that has ended, the coordinator carries out the
/// request itself, in the state directory that the allocation's agent has left.
pub async fn ask_for_bytes(
    app: &Arc<App>,
    node: &NodeName,
    request: FolderRequest,
) -> Result<Vec<u8>, NodeError> {
    let chunk = match app.roster.serves_folders(node) {
        Some(true) => {
            let asked = app.log_relay.ask(&app.core, node, Subject::Folder { folder: request.clone() });
            asked.await.unwrap_or(Err(NoAnswer::Silent))
        }
        Some(false) => return Err(NodeError::Outdated),
        None => Err(NoAnswer::Down),
    };
    let answer = match chunk {
        Ok(chunk) => decode_answer(chunk.bytes),
        Err(NoAnswer::Silent) => return Err(NodeError::Silent),
        Err(NoAnswer::Down) => {
            let (app, node) = (app.clone(), node.clone());
            let left = tokio::task::spawn_blocking(move || app.allocations.answer_for_ended(&node, &request));
            left.await.ok().flatten().ok_or(NodeError::Down)?
        }
    };
    answer.map_err(NodeError::Refused)
}

pub async fn ask<T: DeserializeOwned>(
    app: &Arc<App>,
    node: &NodeName,
    request: FolderRequest,
) -> Result<T, NodeError> {
    let json = ask_for_bytes(app, node, request).await?;
    serde_json::from_slice(&json).map_err(|error| NodeError::Refused(error.to_string()))
}

/// The answers of several nodes, in order of their names.
pub struct Answers<T> {
    pub given: Vec<(NodeName, T)>,
    pub unreached: Vec<UnreachedNode>,
}

/// Runs `question` for all the nodes at once.
pub async fn gather<T: Send + 'static, F: Future<Output = Result<T, NodeError>> + Send + 'static>(
    nodes: &BTreeSet<NodeName>,
    question: impl Fn(NodeName) -> F,
) -> Answers<T> {
    let mut pending = JoinSet::new();
    for node in nodes.iter().cloned() {
        let answer = question(node.clone());
        pending.spawn(async move { (node, answer.await) });
    }
    let mut outcomes = pending.join_all().await;
    outcomes.sort_by(|(left, _), (right, _)| left.cmp(right));
    let mut answers = Answers { given: Vec::new(), unreached: Vec::new() };
    for (node, outcome) in outcomes {
        match outcome {
            Ok(answer) => answers.given.push((node, answer)),
            Err(error) => answers.unreached.push(error.at(&node)),
        }
    }
    answers
}

pub async fn ask_each<T: DeserializeOwned + Send + 'static>(
    app: &Arc<App>,
    nodes: &BTreeSet<NodeName>,
    request: FolderRequest,
) -> Answers<T> {
    gather(nodes, |node| {
        let (app, request) = (app.clone(), request.clone());
        async move { ask(&app, &node, request).await }
    })
    .await
}

/// Returns all the run folders that a node has.
pub async fn inventory(app: Arc<App>, node: NodeName) -> Result<Vec<Folder>, NodeError> {
    let mut folders: Vec<Folder> = Vec::new();
    loop {
        let after = folders.last().map(|folder| folder.run);
        let page: Page<Folder> = ask(&app, &node, FolderRequest::Inventory { after }).await?;
        folders.extend(page.items);
        if !page.has_more || folders.last().map(|folder| folder.run) <= after {
            return Ok(folders);
        }
    }
}

/// Returns the nodes of Slurm allocations that have ended and left run folders.
pub async fn ended_allocations(app: &Arc<App>) -> Result<Vec<NodeName>, ApiError> {
    let app = app.clone();
    Ok(tokio::task::spawn_blocking(move || app.allocations.ended_with_results()).await?)
}

/// Returns every node that may have run folders, whether it is up or not.
pub async fn all(app: &Arc<App>) -> Result<BTreeSet<NodeName>, ApiError> {
    let known = app.core.ask(|core, _| core.scheduler.view().nodes()).await?;
    Ok(known.into_iter().map(|node| node.name).chain(ended_allocations(app).await?).collect())
}
