//! The shims' requests to the coordinator. It is not contacted, or started, until one is needed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use highwater_common::api::{
    AddedJobs, CancelJobs, Close, Job, JobPage, JobStatus, NewJobs, Run, RunPage, Submission, Usage, Verdict,
};
use highwater_common::ids::RunId;
use reqwest::Method;
use uuid::Uuid;

use crate::args::Target;
use crate::client::Client;
use crate::failure::Failure;

/// How long a shim waits for a coordinator that is being restarted. Nextflow gives `squeue` a minute.
pub const PATIENCE: Duration = Duration::from_secs(45);
const PAUSE: Duration = Duration::from_millis(250);
/// For more jobs than this, the whole run is listed.
const MOST_NAMES: usize = 20;

pub struct Connection {
    target: Target,
    client: Option<Client>,
    patient_until: Instant,
}

impl Connection {
    pub fn new(target: Target, patience: Duration) -> Self {
        Self { target, client: None, patient_until: Instant::now() + patience }
    }

    /// Every request here can be repeated without harm.
    async fn request<T>(
        &mut self,
        send: impl AsyncFn(&mut Client) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        loop {
            let client = match &mut self.client {
                Some(client) => client,
                // Jobs are expected to outlive the login that submitted them.
                none => none.insert(Client::connect_for(&self.target, true)?),
            };
            match send(client).await {
                Err(Failure::Unreachable(_)) if !client.is_local() && Instant::now() < self.patient_until => {
                    tokio::time::sleep(PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }

    pub async fn open(&mut self, submission: &Submission) -> Result<RunId, Failure> {
        let key = Uuid::new_v4().to_string();
        let open = async |client: &mut Client| {
            let complete =
                |request: reqwest::RequestBuilder| request.header("Idempotency-Key", &key).json(submission);
            let answer = client.send(Method::POST, &["submissions"], complete).await?;
            answer.json::<Run>().await.map_err(|error| client.unreachable(&error))
        };
        Ok(self.request(open).await?.id)
    }

    /// Returns `None` if the coordinator does not have the run.
    pub async fn run(&mut self, run: RunId, wait: Duration) -> Result<Option<Run>, Failure> {
        let (id, query) = (run.to_string(), [("wait", format!("{}ms", wait.as_millis()))]);
        match self.request(async |client| client.get(&["runs", &id], &query).await).await {
            Err(Failure::BadInput(_)) => {
                // A token that is refused would be refused here too.
                self.request(async |client| client.get::<RunPage>(&["runs"], &[("limit", "1".into())]).await)
                    .await?;
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    pub async fn add(&mut self, run: RunId, jobs: Vec<Job>) -> Result<(), Failure> {
        let (id, jobs) = (run.to_string(), NewJobs { jobs });
        self.request(async |client| client.post::<AddedJobs>(&["runs", &id, "jobs"], &jobs).await)
            .await
            .map(drop)
    }

    /// Turns the refusal of a run that the coordinator does not have into `None`.
    async fn if_known<T>(&mut self, run: RunId, answer: Result<T, Failure>) -> Result<Option<T>, Failure> {
        match answer {
            Err(refusal @ Failure::BadInput(_)) => {
                self.run(run, Duration::ZERO).await?.map_or(Ok(None), |_| Err(refusal))
            }
            answer => answer.map(Some),
        }
    }

    /// Returns at least those of the named jobs that the coordinator has, by their names.
    pub async fn statuses(
        &mut self,
        run: RunId,
        names: Vec<String>,
    ) -> Result<HashMap<String, JobStatus>, Failure> {
        let mut query = vec![("all", "true".to_owned())];
        if names.len() <= MOST_NAMES {
            query.extend(names.into_iter().map(|name| ("names", name)));
        }
        let id = run.to_string();
        let page =
            self.request(async |client| client.get::<JobPage>(&["runs", &id, "jobs"], &query).await).await;
        let jobs = self.if_known(run, page).await?.map(|page| page.jobs).unwrap_or_default();
        Ok(jobs.into_iter().map(|job| (job.name.clone(), job)).collect())
    }

    /// Waits for jobs to end. Returns `None` if the coordinator does not have the run. A local server that has gone
    /// is started again only by the next request, since it may have left because its directory is being removed.
    pub async fn ends(
        &mut self,
        run: RunId,
        after: Option<String>,
        wait: Duration,
    ) -> Result<Option<JobPage>, Failure> {
        let mut query = vec![("wait", format!("{}ms", wait.as_millis()))];
        query.extend(after.map(|cursor| ("after", cursor)));
        let id = run.to_string();
        let ask = async |client: &mut Client| {
            client.send_once(Method::GET, &["runs", &id, "jobs"], |request| request.query(&query)).await
        };
        let page = self.request(ask).await;
        if matches!(page, Err(Failure::Unreachable(_))) {
            self.client = None;
        }
        self.if_known(run, page).await
    }

    async fn tell(
        &mut self,
        run: RunId,
        route: &[&str],
        body: &impl serde::Serialize,
    ) -> Result<(), Failure> {
        let id = run.to_string();
        let path = [&["runs", id.as_str()][..], route].concat();
        self.request(async |client| client.post::<Run>(&path, body).await).await.map(drop)
    }

    pub async fn cancel_jobs(&mut self, run: RunId, names: Vec<String>) -> Result<(), Failure> {
        self.tell(run, &["jobs", "cancel"], &CancelJobs { jobs: names }).await
    }

    pub async fn cancel(&mut self, run: RunId) -> Result<(), Failure> {
        let id = run.to_string();
        self.request(async |client| crate::follow::cancel(client, &id).await).await.map(drop)
    }

    pub async fn close(&mut self, run: RunId, state: Option<Verdict>) -> Result<(), Failure> {
        self.tell(run, &["close"], &Close { state }).await
    }

    pub async fn usage(&mut self, run: RunId) -> Result<Usage, Failure> {
        let id = run.to_string();
        self.request(async |client| client.get(&["runs", &id, "usage"], &[]).await).await
    }
}
