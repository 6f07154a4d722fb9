//! Carries out surveys on worker threads: for live runs, for dry runs, and for `highwater adopt`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use highwater_common::api::{Adoption, Preview};
use highwater_common::link::{Project, Question};
use highwater_predictor::Predictor;
use highwater_scheduler::DueSurvey;
use highwater_scheduler::survey::{Survey, SurveyError, Verdicts};
use tokio::sync::mpsc::UnboundedReceiver;
use uuid::Uuid;

use super::inquiries::NodeFiles;
use super::{ApiError, App};

/// How long a run waits before it is surveyed again, if no node could be asked.
const PAUSE: Duration = Duration::from_secs(1);

impl From<SurveyError> for ApiError {
    fn from(error: SurveyError) -> Self {
        match error {
            SurveyError::Refused(cause) => Self::bad_request(cause),
            SurveyError::NoNode => Self::conflict(format!("{error}. Start an agent, and try again")),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    LiveRun,
    DryRun,
    Adoption,
}

/// Surveys each run that the scheduler asks for, until the coordinator shuts down.
pub async fn survey_until_closed(app: Arc<App>, mut due: UnboundedReceiver<DueSurvey>) {
    while let Some(Some(survey)) = app.closing.run_until_cancelled(due.recv()).await {
        let app = app.clone();
        tokio::spawn(async move {
            let (record, worker) = (survey.record.clone(), app.clone());
            let outcome = tokio::task::spawn_blocking(move || worker.verdicts(&survey)).await;
            let outcome = outcome.unwrap_or(Err(SurveyError::NoNode));
            if matches!(outcome, Err(SurveyError::NoNode)) {
                tokio::time::sleep(PAUSE).await;
            }
            _ = app.core.ask(move |core, _| core.scheduler.on_surveyed(&record, outcome)).await;
        });
    }
}

/// All these methods block.
impl App {
    fn with_files<T>(
        self: &Arc<Self>,
        DueSurvey { request, record, caller }: &DueSurvey,
        purpose: Purpose,
        work: impl FnOnce(&mut NodeFiles) -> Result<T, SurveyError>,
    ) -> Result<T, SurveyError> {
        let project = request.directory.clone().map(|directory| Project {
            survey: Uuid::new_v4(),
            run: record.id,
            directory,
            workflow: request.workflow.name.clone(),
            params: request.workflow.params.clone(),
            user: record.user.clone(),
            caller: caller.clone(),
            is_dry_run: purpose == Purpose::DryRun,
        });
        let mut files =
            NodeFiles::new(self.clone(), project, (purpose == Purpose::LiveRun).then_some(record.id));
        let outcome = work(&mut files);
        if !matches!(outcome, Err(SurveyError::NoNode)) {
            files.close();
        }
        outcome
    }

    /// Selects the tasks, and has them examined unless nothing would come of that.
    fn examined(
        &self,
        due: &DueSurvey,
        files: &mut NodeFiles,
        must_examine: bool,
    ) -> Result<Survey, SurveyError> {
        if due.record.resume {
            self.recall_stored_successes(due, files)?;
        }
        let mut survey = Survey::select(due.request.clone(), files)?;
        if must_examine {
            survey.examine(files)?;
        }
        Ok(survey)
    }

    fn recall_stored_successes(&self, due: &DueSurvey, files: &mut NodeFiles) -> Result<(), SurveyError> {
        let stored =
            self.store.stored_successes(&due.record).map_err(|it| SurveyError::Refused(it.to_string()))?;
        if stored.is_empty() {
            return Ok(());
        }
        let pinned =
            due.request.workflow.all_settings().map(|settings| settings.nodes.as_deref().unwrap_or_default());
        for nodes in pinned.collect::<BTreeSet<_>>() {
            files.tell(nodes, stored.clone(), Question::Recall)?;
        }
        Ok(())
    }

    fn verdicts(self: &Arc<Self>, due: &DueSurvey) -> Result<Verdicts, SurveyError> {
        self.with_files(due, Purpose::LiveRun, |files| {
            let mut survey = self.examined(due, files, due.record.resume)?;
            survey.decide()?;
            for (nodes, claims) in survey.claims() {
                files.tell(&nodes, claims, Question::Claim)?;
            }
            Ok(survey.verdicts())
        })
    }

    /// Refuses a target that the workflow cannot have. Without a node to ask, that is left to the run's own survey.
    pub(super) fn check_targets(self: &Arc<Self>, due: &DueSurvey) -> Result<(), ApiError> {
        let select = |files: &mut NodeFiles| Survey::select(due.request.clone(), files).map(drop);
        match self.with_files(due, Purpose::DryRun, select) {
            Err(SurveyError::NoNode) => Ok(()),
            checked => Ok(checked?),
        }
    }

    /// `relatives` comes from [`App::relatives_of`].
    pub(super) fn preview(
        self: &Arc<Self>,
        due: &DueSurvey,
        relatives: Predictor,
    ) -> Result<Preview, ApiError> {
        let mut survey = self.with_files(due, Purpose::DryRun, |files| self.examined(due, files, true))?;
        survey.decide()?;
        survey.check_expansions()?;
        let owner = &due.record.owner;
        let mut history = relatives;
        history.absorb(self.store.history_for(survey.workflow(), owner)?);
        let mut preview = survey.preview(owner, &mut history);
        if let Some(earlier) = self.store.live_earlier_run(&due.record)? {
            let earlier = earlier.short();
            preview
                .notices
                .push(format!("Run {earlier} of this workflow has not ended, and may yet change this."));
        }
        Ok(preview)
    }

    pub(super) fn adopt(self: &Arc<Self>, due: &DueSurvey, is_dry_run: bool) -> Result<Adoption, ApiError> {
        let Some(project) = &due.record.workdir else {
            return Err(ApiError::bad_request("adopting needs a workdir, which holds the outputs"));
        };
        let purpose = if is_dry_run { Purpose::DryRun } else { Purpose::Adoption };
        Ok(self.with_files(due, purpose, |files| {
            let plan = self.examined(due, files, true)?.adoption(project, files)?;
            for (nodes, successes) in plan.successes.into_iter().filter(|_| purpose == Purpose::Adoption) {
                files.tell(&nodes, successes, Question::Adopt)?;
            }
            Ok(plan.report)
        })?)
    }
}
