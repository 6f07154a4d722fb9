//! `/api/v1/provenance`.

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::{Extension, Json};
use highwater_common::api::Lineage;
use highwater_common::ids::RunId;
use highwater_common::link::{Inquiry, LineageQuestion, Project, Question};
use uuid::Uuid;

use super::problem::Refusal;
use super::{ApiError, App, extract, guard};
use crate::auth::{Identity, Role};

fn node_path(name: &str, value: String) -> Result<PathBuf, ApiError> {
    extract::check_node_path(name, value.as_ref())?;
    Ok(value.into())
}

fn from_query(query: Vec<(String, String)>) -> Result<LineageQuestion, ApiError> {
    let mut question = LineageQuestion { paths: Vec::new(), workdir: None, depth: None };
    for (name, value) in query {
        match name.as_str() {
            "path" => question.paths.push(node_path(&name, value)?),
            "workdir" => question.workdir = Some(node_path(&name, value)?),
            // The router has refused every other name but `depth`.
            _ => match value.parse() {
                Ok(depth @ 1..) => question.depth = Some(depth),
                _ => return Err(ApiError::bad_request("depth must be a whole number, and at least 1")),
            },
        }
    }
    if question.paths.is_empty() {
        return Err(ApiError::bad_request("name a file with ?path="));
    }
    Ok(question)
}

/// Says which tasks made files, and from what, back to the raw data. It needs the role `submit`.
#[utoipa::path(get, path = "/api/v1/provenance", operation_id = "provenance",
    params(
        ("path" = Vec<String>, Query, description = "An absolute path on the nodes"),
        ("workdir" = Option<String>, Query, description = "The run directory, for a file that lies outside it"),
        ("depth" = Option<u32>, Query, minimum = 1, description = "How many tasks to go back. The default is all"),
    ),
    responses((status = 200, description = "The files and their tasks", body = Lineage), Refusal))]
pub async fn show(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<Json<Lineage>, ApiError> {
    // The answer tells as much about a node's files as a task could find out.
    guard::require(&caller, Role::Submit)?;
    let question = Question::Trace(from_query(query)?);
    let project = Project {
        survey: Uuid::new_v4(),
        run: RunId(Uuid::new_v4()),
        directory: PathBuf::new(),
        workflow: String::new(),
        params: Default::default(),
        user: caller.run_as,
        caller: None,
        is_dry_run: true,
    };
    let answer: Result<Lineage, String> =
        app.inquire(&[], Inquiry { project: project.into(), question }, None).await?;
    answer.map(Json).map_err(ApiError::not_found)
}
