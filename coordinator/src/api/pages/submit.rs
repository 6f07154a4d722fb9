//! The page that checks, plans and starts a workflow.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::response::{Html, IntoResponse, Redirect, Response};
use highwater_common::api::{PlanRequest, Submission, Work, WorkflowText};
use highwater_common::workflow::Policy;
use highwater_pages::links;
use highwater_pages::submit::{Form, Verdict, page};
use uuid::Uuid;

use crate::api::{ApiError, App, guard, submissions};
use crate::auth::{Identity, Role};

fn shown(app: &App, token: &Identity, form: Form, verdict: &Verdict) -> Html<String> {
    Html(page(app.viewer(token), &Form { key: Uuid::new_v4().to_string(), ..form }, verdict))
}

pub async fn blank(State(app): State<Arc<App>>, Extension(token): Extension<Identity>) -> Html<String> {
    shown(&app, &token, Form::default(), &Verdict::Unchecked)
}

fn submission(form: &Form) -> Submission {
    // A browser ends each line of a text area with CR LF.
    let source = WorkflowText {
        text: form.text.replace("\r\n", "\n"),
        file: Some("pasted".into()),
        ..WorkflowText::default()
    };
    Submission {
        workdir: Some(form.workdir.trim()).filter(|path| !path.is_empty()).map(Into::into),
        policy: form.policy,
        ..Submission::of(Work::Workflow(source))
    }
}

async fn plan(app: &App, token: &Identity, submission: Submission) -> Result<Verdict, ApiError> {
    let (checked, mut plans) = (submission.clone(), Vec::new());
    let own = app.blocking(move |_| Ok(submissions::read(&checked)?.policy)).await?;
    for policy in Policy::ALL {
        let request = PlanRequest {
            submission: Submission { policy: Some(policy), ..submission.clone() },
            nodes: None,
            input_bytes: Default::default(),
            file_bytes: Default::default(),
            listings: Default::default(),
            confidence: None,
            node_memory_bytes: None,
        };
        let plan = app.plan(token.owner.clone(), request, false).await;
        plans.push((policy, plan.map(|(plan, _)| plan).map_err(|error| error.to_string())));
    }
    Ok(Verdict::Planned(plans, submission.policy.unwrap_or(own)))
}

async fn start(app: &Arc<App>, token: &Identity, form: &Form) -> Result<Redirect, ApiError> {
    guard::require(token, Role::Submit)?;
    // The key covers the whole form, so going back and changing the form starts another run.
    let key = crate::auth::digest(format!("{form:?}").as_bytes());
    let id = submissions::start(app, token.clone(), (!form.key.is_empty()).then_some(key), submission(form))
        .await?;
    Ok(Redirect::to(&links::run(id)))
}

pub async fn send(
    State(app): State<Arc<App>>,
    Extension(token): Extension<Identity>,
    axum::Form(form): axum::Form<Form>,
) -> Response {
    let answer = match form.start {
        true => start(&app, &token, &form).await.map(IntoResponse::into_response),
        false => plan(&app, &token, submission(&form))
            .await
            .map(|it| shown(&app, &token, form.clone(), &it).into_response()),
    };
    answer.unwrap_or_else(|error| {
        (error.status, shown(&app, &token, form, &Verdict::Refused(error.to_string()))).into_response()
    })
}
