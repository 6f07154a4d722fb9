//! Puts a survey's questions to the nodes, and waits for their answers.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::ids::{NodeName, RunId};
use highwater_common::link::{
    Examinee, Finding, Inquiry, Listed, LogRequest, ObjectAccess, Project, Question, Shapes, Subject,
    decode_answer,
};
use highwater_common::workflow::Source;
use highwater_scheduler::survey::{Files, SurveyError};
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use uuid::Uuid;

use super::App;

/// The most tasks in one question, and the most paths that they may have together.
const BATCH_TASKS: usize = 2048;
const BATCH_PATHS: usize = 50_000;
/// The next batch is described while a node works on these.
const BATCHES_AT_ONCE: usize = 2;
/// A question may get lost, so it is asked again after this time, and then after twice as long each time.
const FIRST_PATIENCE: Duration = Duration::from_secs(15);
/// How often a waiting question checks that its node is still up.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A local server's node takes a moment to come up.
const NODE_PATIENCE: Duration = Duration::from_secs(10);
const NODE_INTERVAL: Duration = Duration::from_millis(5);

impl App {
    /// Returns a node that is up and understands inquiries. It is one of `preferred` if any of those is up.
    async fn node_to_ask(self: &Arc<Self>, preferred: &[NodeName]) -> Result<NodeName, SurveyError> {
        let began = Instant::now();
        loop {
            let (app, preferred) = (self.clone(), preferred.to_vec());
            let found = self.core.ask(move |core, _| {
                let view = core.scheduler.view();
                view.nodes_to_ask(&preferred).find(|node| app.roster.is_up_to_date(node)).cloned()
            });
            match found.await {
                Ok(Some(node)) => return Ok(node),
                Ok(None) if self.local && began.elapsed() < NODE_PATIENCE => {
                    tokio::time::sleep(NODE_INTERVAL).await
                }
                _ => return Err(SurveyError::NoNode),
            }
        }
    }

    /// Asks one of the `preferred` nodes, or any node if none of those is up. The wait ends if the node goes down,
    /// or if `for_run` ends.
    pub(super) async fn inquire<T: DeserializeOwned>(
        self: &Arc<Self>,
        preferred: &[NodeName],
        inquiry: Inquiry,
        for_run: Option<RunId>,
    ) -> Result<T, SurveyError> {
        let node = self.node_to_ask(preferred).await?;
        let request =
            LogRequest { request: Uuid::new_v4(), subject: Subject::Inquiry { inquiry: inquiry.into() } };
        let mut answer = self.log_relay.expect(request.request);
        let (mut ask_at, mut patience) = (Instant::now(), FIRST_PATIENCE);
        let chunk = loop {
            let (node, due) = (node.clone(), (Instant::now() >= ask_at).then(|| request.clone()));
            if due.is_some() {
                ask_at += patience;
                patience *= 2;
            }
            let is_worth_waiting = self.core.ask(move |core, _| {
                let view = core.scheduler.view();
                let is_worth_waiting = view.is_up(&node) && for_run.is_none_or(|run| view.has_run(run));
                if let Some(request) = due.filter(|_| is_worth_waiting) {
                    core.links.request_log(node, request);
                }
                is_worth_waiting
            });
            if !is_worth_waiting.await.unwrap_or(false) || self.closing.is_cancelled() {
                return Err(SurveyError::NoNode);
            }
            if let Ok(chunk) = tokio::time::timeout(CHECK_INTERVAL, &mut answer).await {
                break chunk.map_err(|_| SurveyError::NoNode)?;
            }
        };
        let json = decode_answer(chunk.bytes).map_err(SurveyError::Refused)?;
        serde_json::from_slice(&json).map_err(|error| {
            SurveyError::Refused(format!("the answer of the node {node} cannot be read: {error}"))
        })
    }
}

/// The files of a project, as nodes see them. Its methods block, so it belongs on a worker thread.
pub struct NodeFiles {
    app: Arc<App>,
    /// `None` for a run without a `workdir`, of which a survey asks nothing.
    project: Option<Arc<Project>>,
    for_run: Option<RunId>,
    /// Each list of preferred nodes for which a question has been asked.
    asked: Vec<Vec<NodeName>>,
}

impl NodeFiles {
    pub fn new(app: Arc<App>, project: Option<Project>, for_run: Option<RunId>) -> Self {
        Self { app, project: project.map(Arc::new), for_run, asked: Vec::new() }
    }

    fn send<T: DeserializeOwned + Send + 'static>(
        &mut self,
        nodes: &[NodeName],
        question: Question,
    ) -> JoinHandle<Result<T, SurveyError>> {
        if !self.asked.iter().any(|known| known == nodes) {
            self.asked.push(nodes.to_vec());
        }
        let (app, nodes, project, for_run) =
            (self.app.clone(), nodes.to_vec(), self.project.clone(), self.for_run);
        Handle::current().spawn(async move {
            let project = project.ok_or_else(|| SurveyError::Refused("the run has no workdir".into()))?;
            app.inquire(&nodes, Inquiry { project, question }, for_run).await
        })
    }

    fn receive<T>(answer: JoinHandle<Result<T, SurveyError>>) -> Result<T, SurveyError> {
        Handle::current().block_on(answer).unwrap_or(Err(SurveyError::NoNode))
    }

    /// Tells the nodes something about each of these items, in batches.
    pub fn tell<T>(
        &mut self,
        nodes: &[NodeName],
        items: Vec<T>,
        question: impl Fn(Vec<T>) -> Question,
    ) -> Result<(), SurveyError> {
        let mut items = items.into_iter().peekable();
        while items.peek().is_some() {
            let batch = items.by_ref().take(BATCH_TASKS).collect();
            Self::receive::<()>(self.send(nodes, question(batch)))?;
        }
        Ok(())
    }

    /// Has the nodes write down what they have learned of the files, and forget the survey. Nothing is lost if a node
    /// does not, so its answer does not matter.
    pub fn close(mut self) {
        for nodes in std::mem::take(&mut self.asked) {
            _ = Self::receive::<()>(self.send(&nodes, Question::Close));
        }
    }
}

fn next_batch(tasks: &mut dyn Iterator<Item = Examinee>) -> Vec<Examinee> {
    let (mut batch, mut paths) = (Vec::new(), 0);
    while batch.len() < BATCH_TASKS
        && paths < BATCH_PATHS
        && let Some(task) = tasks.next()
    {
        paths += task.inputs.len() + task.outputs.len();
        batch.push(task);
    }
    batch
}

impl Files for NodeFiles {
    fn list(
        &mut self,
        nodes: &[NodeName],
        workdir: PathBuf,
        sources: Vec<Source>,
        access: Option<Box<ObjectAccess>>,
    ) -> Result<Vec<Listed>, SurveyError> {
        Self::receive(self.send(nodes, Question::List { workdir, sources, access }))
    }

    fn shapes(&mut self, nodes: &[NodeName], groups: Vec<String>) -> Result<Shapes, SurveyError> {
        Self::receive(self.send(nodes, Question::Shapes(groups)))
    }

    fn examine(
        &mut self,
        nodes: &[NodeName],
        tasks: &mut dyn Iterator<Item = Examinee>,
    ) -> Result<Vec<Finding>, SurveyError> {
        let (mut findings, mut pending) = (Vec::new(), VecDeque::new());
        loop {
            let batch = next_batch(tasks);
            let is_last = batch.is_empty();
            while pending.len() >= if is_last { 1 } else { BATCHES_AT_ONCE }
                && let Some(answer) = pending.pop_front()
            {
                findings.extend(Self::receive::<Vec<Finding>>(answer)?);
            }
            if is_last {
                return Ok(findings);
            }
            pending.push_back(self.send(nodes, Question::Examine(batch)));
        }
    }
}
