//! Starting runs: a workflow as a body, or a full submission.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use highwater_common::api::{Bounds, NodeSpec, Preview, Run, Submission, Work, WorkflowText};
use highwater_common::content::{Content, Form, Placed, Upload};
use highwater_common::history::Kind;
use highwater_common::ids::RunId;
use highwater_common::jobs;
use highwater_common::link::Caller;
use highwater_common::units::{self, Cpus, Time};
use highwater_common::workflow::{self, MAX_PATH_BYTES, Policy, Workflow};
use highwater_predictor::Predictor;
use highwater_scheduler::records::{EnvironmentSource, RunRecord};
use highwater_scheduler::survey::SurveyRequest;
use highwater_scheduler::{DueSurvey, RunSource, fit};
use tokio::sync::MutexGuard;
use uuid::Uuid;

use super::guard::InProgress;
use super::problem::Refusal;
use super::{ApiError, App, extract};
use crate::auth::{self, Identity, Role};
use crate::event_loop::CoreHandle;
use crate::store::{Request, Store, Write};

const LONGEST_KEY: usize = 255;
/// They are part of the run's record, which is stored again whenever a task ends.
const MOST_TARGETS: usize = 10_000;
/// Copying more models than this for one submission would hold up the event loop.
const MOST_COPIED_MODELS: usize = 256;

/// Starts a run of the workflow in the body, which is YAML or JSON and must have a `name`.
#[utoipa::path(post, path = "/api/v1/runs", operation_id = "submit_workflow",
    request_body(content = String, content_type = "application/yaml", example = "name: hello\ntasks:\n  greet: { run: echo hello }\n"),
    params(
        ("workdir" = Option<String>, Query, description = "An absolute path on the nodes. The default is a fresh folder on each, between which declared files travel"),
        ("upload" = Option<Vec<String>>, Query, description = "PATH=DIGEST, for a file of yours in /api/v1/uploads that every task is to find at PATH"),
        ("set" = Option<Vec<String>>, Query, description = "NAME=VALUE, for one of the workflow's `params`"),
        ("policy" = Option<highwater_common::workflow::Policy>, Query, description = "Overrides the workflow's own"),
        ("memory" = Option<String>, Query, description = "Bounds the run, like `16GiB`"),
        ("cpus" = Option<f64>, Query, description = "Bounds the run"),
        ("fail_fast" = Option<bool>, Query, description = "Cancels the other tasks as soon as one fails"),
        ("resume" = Option<bool>, Query, description = "Leaves out the tasks that earlier runs with this name and `workdir` have done. Overrides the workflow's own"),
        ("target" = Option<Vec<String>>, Query, description = "Runs only what this task, member or output's path needs"),
        ("force" = Option<Vec<String>>, Query, description = "Runs this task again with all that follows it, and resumes the rest"),
        ("dry_run" = Option<bool>, Query, description = "Starts nothing, and answers with what would run"),
        ("priority" = Option<i8>, Query, minimum = -10, maximum = 10, description = "Overrides the workflow's own"),
        ("no_overlap" = Option<bool>, Query, description = "As `overlap: false` in the workflow"),
        ("booking" = Option<String>, Query, description = "The id of a booking to wait for and use"),
        ("Idempotency-Key" = Option<String>, Header, description = "Repeating a request with the same key gives the same run"),
    ),
    responses((status = 201, description = "The run, which is on disk", body = Run),
        (status = 200, description = "What a dry run would do", body = Preview), Refusal))]
pub async fn submit_file(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Query(query): Query<Vec<(String, String)>>,
    headers: HeaderMap,
    text: String,
) -> Result<Response, ApiError> {
    let (mut submission, owner) = (from_query(text, query)?, caller.owner.clone());
    if !submission.uploads.is_empty() {
        let with_sizes = app.with_uploads(move |stored| {
            for Upload { placed: Placed { path, content }, .. } in &mut submission.uploads {
                content.size = stored.size_of(&owner, path, content.digest)?;
            }
            Ok(submission)
        });
        submission = with_sizes.await?;
    }
    create(app, caller, &headers, submission).await
}

/// Starts a run, with all that the command line can say about it.
#[utoipa::path(post, path = "/api/v1/submissions", operation_id = "submit", request_body = Submission,
    params(("Idempotency-Key" = Option<String>, Header, description = "Repeating a request with the same key gives the same run")),
    responses((status = 201, description = "The run, which is on disk", body = Run),
        (status = 200, description = "What a dry run would do", body = Preview), Refusal))]
pub async fn submit(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, ApiError> {
    let submission = app.blocking(move |_| extract::json(&body)).await?;
    create(app, caller, &headers, submission).await
}

/// The uploads that a query names are left without their sizes.
fn from_query(text: String, query: Vec<(String, String)>) -> Result<Submission, ApiError> {
    let mut submission = Submission::of(Work::Workflow(WorkflowText::default()));
    let mut source = WorkflowText { text, ..WorkflowText::default() };
    let Submission {
        workdir,
        uploads,
        policy,
        bounds,
        fail_fast,
        resume,
        targets,
        force,
        dry_run,
        queueing,
        ..
    } = &mut submission;
    for (name, value) in query {
        let refuse = |cause: &dyn std::fmt::Display| ApiError::bad_request(format!("{name}: {cause}"));
        let flag = || value.parse().map_err(|_| refuse(&"write true or false"));
        match name.as_str() {
            "workdir" => *workdir = Some(PathBuf::from(value)),
            "policy" => *policy = Some(value.parse().map_err(|error| refuse(&error))?),
            "memory" => bounds.memory_bytes = Some(value.parse().map_err(|error| refuse(&error))?),
            "cpus" => bounds.cpus = Some(value.parse().map_err(|error| refuse(&error))?),
            "fail_fast" => *fail_fast = flag()?,
            "resume" => *resume = Some(flag()?),
            "target" => targets.push(value),
            "force" => force.push(value),
            "dry_run" => *dry_run = flag()?,
            "priority" => {
                queueing.priority = Some(workflow::parse_priority(&value).map_err(|error| refuse(&error))?)
            }
            "no_overlap" => queueing.no_overlap = flag()?,
            "booking" => queueing.booking = Some(value),
            "upload" => {
                let (path, digest) =
                    value.rsplit_once('=').ok_or_else(|| refuse(&"write upload=PATH=DIGEST"))?;
                let digest = digest.parse().map_err(|error| refuse(&error))?;
                let content = Content { digest, size: units::Bytes::ZERO, form: Form::File, modified_ns: 0 };
                uploads
                    .push(Upload { placed: Placed { path: path.into(), content }, only_if_declared: false });
            }
            "set" => {
                let (param, value) = value.split_once('=').ok_or_else(|| refuse(&"write set=NAME=VALUE"))?;
                source.set.insert(param.into(), value.into());
            }
            _ => return Err(refuse(&"this route has no such parameter")),
        }
    }
    Ok(Submission { work: Work::Workflow(source), ..submission })
}

/// Returns `None` if that is left to the workflow. Forcing a task means that the others need not run.
fn asks_to_resume(submission: &Submission) -> Option<bool> {
    submission.resume.or((!submission.force.is_empty()).then_some(true))
}

/// A run that has not ended could still change the files that `record` would reuse.
pub fn refuse_if_live(store: &Store, record: &RunRecord) -> Result<(), ApiError> {
    let Some(earlier) = store.live_earlier_run(record)? else { return Ok(()) };
    let detail = format!("run {} of this workflow has not ended. Wait for it, or cancel it", earlier.short());
    Err(ApiError::conflict(detail).about(earlier))
}

/// Digests what makes a request the same request. That leaves out the caller's environment, which differs from one
/// shell to the next.
fn digest_of(submission: &Submission) -> Result<String, ApiError> {
    let Submission { work, workdir, policy, bounds, fail_fast, resume, targets, force, queueing, .. } =
        submission;
    let settings = (work, workdir, policy, bounds, fail_fast, resume.unwrap_or(false), queueing);
    let mut content = serde_json::to_vec(&settings).map_err(ApiError::bad_request)?;
    if !targets.is_empty() || !force.is_empty() {
        serde_json::to_writer(&mut content, &(targets, force)).map_err(ApiError::bad_request)?;
    }
    if !submission.uploads.is_empty() {
        serde_json::to_writer(&mut content, &submission.uploads).map_err(ApiError::bad_request)?;
    }
    Ok(auth::digest(&content))
}

/// Checks a submission, and gives its workflow.
pub fn read(submission: &Submission) -> Result<Workflow, ApiError> {
    let directory = submission.workdir.as_deref();
    if let Some(directory) = directory {
        extract::check_node_path("workdir", directory)?;
        if !submission.uploads.is_empty() {
            return Err(ApiError::bad_request(
                "uploads are for a run without a workdir. Leave one of them out",
            ));
        }
    }
    let targets = || submission.targets.iter().chain(&submission.force);
    if targets().count() > MOST_TARGETS
        || targets().any(|target| target.is_empty() || target.len() > MAX_PATH_BYTES)
    {
        return Err(ApiError::bad_request(format!(
            "give at most {MOST_TARGETS} targets, each a task's name or a path of 1 to {MAX_PATH_BYTES} bytes"
        )));
    }
    if asks_to_resume(submission) == Some(true) && directory.is_none() {
        return Err(ApiError::bad_request(
            "resume needs a workdir, since a fresh folder has nothing to resume from",
        ));
    }
    let workflow = match &submission.work {
        Work::Workflow(source) => workflow::read(source, directory)?,
        Work::Command(command) => workflow::single_command(command)?,
        Work::Open(open) => {
            check_open(submission)?;
            jobs::open_workflow(open).map_err(ApiError::bad_request)?
        }
        Work::Tuning(tuning) => {
            let mut workflow = workflow::read(&tuning.workflow, directory)?;
            let expanded = workflow.expand_all(|group, _| tuning.listings.get(group.name()).cloned());
            let task = expanded.and_then(|_| workflow.tuned(&tuning.task));
            task.and_then(|task| workflow.trials(task, &tuning.settings)).map_err(ApiError::bad_request)?
        }
    };
    check_bounds(&workflow, submission.bounds)?;
    Ok(workflow)
}

/// Refuses the settings that need a run's tasks to be known from its start.
fn check_open(submission: &Submission) -> Result<(), ApiError> {
    let unusable = [
        ("resume", submission.resume == Some(true)),
        ("targets", !submission.targets.is_empty()),
        ("force", !submission.force.is_empty()),
        ("dry_run", submission.dry_run),
        ("policy but flow", submission.policy.is_some_and(|policy| policy != Policy::Flow)),
        ("attach", submission.caller.as_ref().is_some_and(|caller| caller.attach.is_some())),
    ];
    match unusable.into_iter().find(|(_, is_given)| *is_given) {
        Some((key, _)) => Err(ApiError::bad_request(format!("an open run takes no {key}. Leave that out"))),
        None if submission.workdir.is_none() => Err(ApiError::bad_request("an open run needs a workdir")),
        None => Ok(()),
    }
}

/// Takes a submission's uploads, and gives the present time to those that have none.
fn take_uploads(submission: &mut Submission, now: Time) -> Vec<Upload> {
    let mut uploads = std::mem::take(&mut submission.uploads);
    let now_ns = i64::try_from((now - Time::EPOCH).as_nanos()).unwrap_or_default();
    for upload in uploads.iter_mut().filter(|upload| upload.placed.content.modified_ns == 0) {
        upload.placed.content.modified_ns = now_ns;
    }
    uploads
}

pub fn check_bounds(workflow: &Workflow, bounds: Bounds) -> Result<(), ApiError> {
    if bounds.memory_bytes == Some(units::Bytes::ZERO) || bounds.cpus == Some(Cpus::ZERO) {
        return Err(ApiError::bad_request("a run's bounds on memory and cpus must be above zero"));
    }
    Ok(fit::check_bounds(workflow, bounds)?)
}

async fn create(
    app: Arc<App>,
    caller: Identity,
    headers: &HeaderMap,
    submission: Submission,
) -> Result<Response, ApiError> {
    if submission.dry_run {
        let (worker, relatives) = (app.clone(), app.relatives_of(&caller.owner).await?);
        let preview =
            app.read(move |_| worker.preview(&worker.survey_of(&caller, submission)?, relatives)).await?;
        return Ok(Json(preview).into_response());
    }
    let key = match headers.get("idempotency-key").map(|key| key.to_str()) {
        None => None,
        Some(Ok(key)) if (1..=LONGEST_KEY).contains(&key.len()) => Some(key.to_owned()),
        Some(_) => {
            return Err(ApiError::bad_request(format!(
                "Idempotency-Key must be 1 to {LONGEST_KEY} ASCII characters"
            )));
        }
    };
    let run = app.summary(start(&app, caller, key, submission).await?).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("/api/v1/runs/{}", run.id))], Json(run))
        .into_response())
}

pub async fn start(
    app: &Arc<App>,
    caller: Identity,
    key: Option<String>,
    mut submission: Submission,
) -> Result<RunId, ApiError> {
    submission.caller = app.without_foreign_limits(submission.caller).or_else(|| app.default_caller.clone());
    app.require_limits_of(submission.caller.as_ref())?;
    to_the_end(app, app.clone().start(caller, key, submission)).await
}

/// What a run's record says about the environment of its tasks.
pub fn source_of(caller: Option<&Caller>) -> EnvironmentSource {
    match caller {
        None => EnvironmentSource::Agent,
        Some(Caller { attach: None, .. }) => EnvironmentSource::Caller,
        Some(_) => EnvironmentSource::AttachedCaller,
    }
}

/// Does all of `work` even if its client goes away, so that a run is started whole or not at all.
pub async fn to_the_end(
    app: &Arc<App>,
    work: impl Future<Output = Result<RunId, ApiError>> + Send + 'static,
) -> Result<RunId, ApiError> {
    let in_progress = InProgress::new(app)?;
    tokio::spawn(async { (work.await, drop(in_progress)).0 }).await?
}

/// Returns the models of these kinds. Those that the scheduler has are copied, and only the rest are learned from the
/// store. This blocks.
pub fn models_of(store: &Store, core: &CoreHandle, kinds: &[Kind]) -> Result<Predictor, ApiError> {
    if kinds.is_empty() {
        return Ok(Predictor::default());
    }
    let first = kinds[..kinds.len().min(MOST_COPIED_MODELS)].to_vec();
    let copying = core.ask(move |core, _| core.scheduler.predictor().copy_of(&first));
    Ok(store.learn_missing(kinds, tokio::runtime::Handle::current().block_on(copying)?)?)
}

impl App {
    /// A local server's one node is all that there will ever be, so what does not fit it is refused.
    pub(super) async fn fixed_nodes(&self) -> Result<Option<Vec<NodeSpec>>, ApiError> {
        Ok(if self.local {
            Some(self.core.ask(|core, _| core.scheduler.view().node_specs()).await?)
        } else {
            None
        })
    }

    pub(super) async fn exclusively(&self, subject: impl Hash) -> MutexGuard<'_, ()> {
        let mut hasher = DefaultHasher::new();
        subject.hash(&mut hasher);
        self.starting[usize::from(hasher.finish().to_le_bytes()[0]) % self.starting.len()].lock().await
    }

    /// Checks a submission, and makes the record of a new run for it.
    fn new_run(&self, asker: &Identity, id: RunId, submission: Submission) -> Result<DueSurvey, ApiError> {
        let workflow = Arc::new(read(&submission)?);
        let resume = asks_to_resume(&submission).unwrap_or(workflow.resume && submission.workdir.is_some());
        let open = if let Work::Open(open) = &submission.work { Some(open.into()) } else { None };
        let Submission { workdir, policy, bounds, fail_fast, targets, force, queueing, caller, .. } =
            submission;
        let priority = queueing.priority.unwrap_or(workflow.priority);
        workflow::parse_priority(&priority.to_string()).map_err(ApiError::bad_request)?;
        if priority > 0 && asker.role != Role::Admin {
            return Err(ApiError::forbidden(
                "a priority above 0 needs an admin's token. Lower your other runs' instead",
            ));
        }
        let record = RunRecord {
            policy: policy.unwrap_or(workflow.policy),
            user: asker.run_as.clone(),
            workdir,
            environment: Some(source_of(caller.as_ref())),
            notices: Vec::from_iter(self.limits_notice(caller.as_ref())),
            bounds,
            fail_fast,
            resume,
            targets,
            forced: force,
            priority,
            no_overlap: queueing.no_overlap || workflow.no_overlap,
            booking: queueing.booking,
            open,
            ..RunRecord::new(id, &workflow, &asker.owner, self.clock.now())
        };
        Ok(DueSurvey { request: SurveyRequest::new(&record, workflow), record, caller: caller.map(Arc::new) })
    }

    /// Returns the survey of a run that is not going to be started.
    pub(super) fn survey_of(
        &self,
        asker: &Identity,
        mut submission: Submission,
    ) -> Result<DueSurvey, ApiError> {
        submission.caller = submission.caller.or_else(|| self.default_caller.clone());
        self.new_run(asker, RunId(Uuid::new_v4()), submission)
    }

    async fn start(
        self: Arc<Self>,
        caller: Identity,
        key: Option<String>,
        mut submission: Submission,
    ) -> Result<RunId, ApiError> {
        if let Some(booking) = submission.queueing.booking.clone() {
            self.own_booking(&caller, booking).await?;
        }
        self.require_writable()?;
        let (id, owner, fixed_nodes) =
            (RunId(Uuid::new_v4()), caller.owner.clone(), self.fixed_nodes().await?);
        let _alone = match &key {
            Some(key) => Some(self.exclusively((&owner, key)).await),
            None => None,
        };
        let app = self.clone();
        let (id, fresh) = (self.blocking(move |store| {
            let mut writes = vec![Write::Listed(id)];
            if let Some(key) = key {
                let digest = digest_of(&submission)?;
                match store.request(&owner, &key)? {
                    Some(earlier) if earlier.digest == digest => return Ok((earlier.run, None)),
                    Some(earlier) => {
                        let detail = format!(
                            "this Idempotency-Key started the run {}, from another request",
                            earlier.run
                        );
                        return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, detail));
                    }
                    None => writes.push(Write::Idempotency {
                        owner: owner.clone(),
                        key,
                        request: Request { digest, run: id },
                    }),
                }
            }
            // With a workdir they stay in the submission, which is then refused.
            let uploads = match submission.workdir {
                None => take_uploads(&mut submission, app.clock.now()),
                Some(_) => Vec::new(),
            };
            let run = app.new_run(&caller, id, submission)?;
            fixed_nodes.map_or(Ok(()), |nodes| fit::check_nodes(&run.request.workflow, &nodes))?;
            if run.record.resume {
                refuse_if_live(store, &run.record)?;
            }
            if !run.record.targets.is_empty() || !run.record.forced.is_empty() {
                app.check_targets(&run)?;
            }
            let DueSurvey { request: SurveyRequest { workflow, .. }, record, caller } = run;
            let history = models_of(store, &app.core, &store.kinds_for(&workflow, &owner)?)?;
            app.uploads.claim(&owner, &uploads, || {
                store.put_workflow(id, &workflow, caller.as_deref())?;
                store.put_uploads(id, &owner, &uploads)
            })?;
            let source = RunSource { caller, history, uploads, ..RunSource::new(record, workflow) };
            Ok((id, Some((source.prepare(), writes))))
        }))
        .await?;
        if let Some((run, writes)) = fresh {
            (self.core.change(|core, _| {
                core.write(writes);
                core.add_run(run);
            }))
            .await?;
        }
        Ok(id)
    }
}
