//! Lists, finds and removes datasets.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use highwater_common::api::{Dataset, DatasetList};
use highwater_common::text::nearest;
use highwater_common::workflow::remote::check_dataset_name;
use highwater_scheduler::View;
use highwater_scheduler::records::DatasetKey;
use serde::Deserialize;
use utoipa::IntoParams;

use super::waiting;
use crate::api::problem::Refusal;
use crate::api::{ApiError, App, extract};
use crate::auth::{Identity, Role};

/// How long a request waits for nodes to give up blocks. It takes longer only while a task still reads them.
pub const FREEING: Duration = Duration::from_secs(1);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Whose {
    /// The live run whose task made the dataset. It is needed only if several datasets have the name.
    run: Option<String>,
    /// For admins: the dataset's owner, if that is not the caller.
    owner: Option<String>,
}

pub fn check_name(name: &str) -> Result<(), ApiError> {
    check_dataset_name(name).map_err(ApiError::bad_request)?;
    if name.is_ascii() {
        Ok(())
    } else {
        Err(ApiError::bad_request("a dataset's name has only ASCII. Change it"))
    }
}

impl Whose {
    pub async fn key(self, app: &App, caller: &Identity, name: String) -> Result<DatasetKey, ApiError> {
        check_name(&name)?;
        let owner = self.owner.unwrap_or_else(|| caller.owner.clone());
        if owner != caller.owner && caller.role != Role::Admin {
            return Err(ApiError::forbidden("only an admin can name another owner's dataset"));
        }
        let run = match self.run {
            Some(run) => Some(extract::run_id(app, caller, run).await?),
            None => None,
        };
        Ok(DatasetKey { owner, run, name })
    }
}

/// A key without a run means the dataset that was put, or else the only one of its name that a live run has made.
pub fn find(view: View, key: &DatasetKey) -> Result<(DatasetKey, Dataset), ApiError> {
    let DatasetKey { owner, run, name } = key;
    let mut namesakes = view.dataset_keys(owner).filter(|other| run.is_none() && other.name == *name);
    if let Some(dataset) = view.dataset(key) {
        return Ok((key.clone(), dataset));
    }
    match (namesakes.next().and_then(|only| Some((only.clone(), view.dataset(only)?))), namesakes.next()) {
        (Some(found), None) => Ok(found),
        (Some(_), Some(_)) => {
            Err(ApiError::conflict(format!("several runs have a dataset {name}. Name the run")))
        }
        (None, _) => {
            let others =
                view.dataset_keys(owner).map(|other| other.name.as_str()).filter(|other| other != name);
            let hint = nearest(name, others)
                .map_or("`highwater data list` lists them".into(), |near| format!("Did you mean `{near}`?"));
            Err(ApiError::not_found(format!("there is no dataset {name}. {hint}")))
        }
    }
}

/// The caller's datasets. An admin gets everybody's.
#[utoipa::path(get, path = "/api/v1/datasets", operation_id = "list_datasets",
    responses((status = 200, description = "The datasets", body = DatasetList), Refusal))]
pub async fn list(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
) -> Result<Json<DatasetList>, ApiError> {
    let owner = (caller.role != Role::Admin).then_some(caller.owner);
    let datasets = app.core.ask(move |core, _| core.scheduler.view().datasets(owner.as_deref())).await?;
    Ok(Json(DatasetList { datasets }))
}

/// Removes a dataset. Those who are reading it can finish, and its memory is free after that.
#[utoipa::path(delete, path = "/api/v1/datasets/{name}", operation_id = "remove_dataset",
    params(("name" = String, Path, description = "The dataset's name"), Whose),
    responses((status = 200, description = "The dataset, as it was", body = Dataset), Refusal))]
pub async fn remove(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(name): Path<String>,
    Query(whose): Query<Whose>,
) -> Result<Json<Dataset>, ApiError> {
    app.require_writable()?;
    let key = whose.key(&app, &caller, name).await?;
    let removed = app.core.change(move |core, _| {
        let (key, dataset) = find(core.scheduler.view(), &key)?;
        core.scheduler.remove_dataset(&key);
        Ok::<_, ApiError>(dataset)
    });
    let dataset = removed.await??;
    waiting::until(&app, FREEING, |scheduler, _, is_last| {
        (is_last || !scheduler.view().expects_room_for_datasets()).then_some(())
    })
    .await?;
    Ok(Json(dataset))
}
