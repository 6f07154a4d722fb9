//! `GET /api/v1/runs/{id}/files` lists one run's files, and `GET /api/v1/folders` the runs that have files.

use std::cmp::Reverse;
use std::path::Path as FilePath;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use highwater_common::api::{FilePage, FolderList, OmittedFile, RunFile, RunFolder};
use highwater_common::ids::NodeName;
use highwater_common::link::{Entry, Folder, FolderRequest, Page};
use highwater_scheduler::records::RunRecord;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{access, nodes};
use crate::api::problem::Refusal;
use crate::api::{ApiError, App, extract};
use crate::auth::Identity;
use crate::result_retention::{ResultRetention, removal_notice};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FilesQuery {
    /// Lists only this file, or what is beneath this folder.
    path: Option<String>,
    /// Lists only the files on this node.
    node: Option<String>,
    /// The most paths to return. The default is 100.
    #[param(minimum = 1, maximum = 10_000)]
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
}

/// The files that a run without a `workdir` has on its nodes. Only the run's owner and admins may list them.
#[utoipa::path(get, path = "/api/v1/runs/{id}/files", operation_id = "list_files",
    params(("id" = String, Path, description = "The run's id, the start of it, or `last`"), FilesQuery),
    responses((status = 200, description = "A page of files", body = FilePage), Refusal))]
pub async fn files(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
    Path(id): Path<String>,
    Query(query): Query<FilesQuery>,
) -> Result<Json<FilePage>, ApiError> {
    let limit = extract::page_size(query.limit)?;
    if let Some(path) = &query.path {
        access::require_plain(path)?;
    }
    let location = access::locate(&app, &caller, id, query.node).await?;
    let request = FolderRequest::List {
        run: location.run,
        under: query.path.unwrap_or_default(),
        after: query.after,
        limit,
    };
    let answers = nodes::ask_each(&app, &location.nodes, request).await;
    let (entries, next) = merge(answers.given, limit);
    let (mut files, mut omitted) = (Vec::new(), Vec::new());
    for (node, Entry { path, file }) in entries {
        match file {
            Ok(facts) => files.push(RunFile { path, node, facts }),
            Err(reason) => omitted.push(OmittedFile { path, node, reason }),
        }
    }
    Ok(Json(FilePage {
        run: location.run,
        has_ended: location.record.as_ref().is_none_or(|run| run.state.has_ended()),
        kept_until: location.ended_at.and_then(|end| app.result_retention.kept_until(end)),
        removed: location.record.as_ref().and_then(removal_notice).cloned(),
        files,
        omitted,
        unreached: [location.unreached, answers.unreached].concat(),
        next,
    }))
}

/// Merges the nodes' pages into one of at most `limit` paths, and returns it with the cursor of the next page.
fn merge(pages: Vec<(NodeName, Page<Entry>)>, limit: usize) -> (Vec<(NodeName, Entry)>, Option<String>) {
    // A node that has more entries may have some that sort anywhere after its last, so the page must end there.
    let mut possible_ends = Vec::new();
    let mut entries = Vec::new();
    for (node, page) in pages {
        possible_ends.extend(page.items.last().filter(|_| page.has_more).map(|entry| entry.path.clone()));
        entries.extend(page.items.into_iter().map(|entry| (node.clone(), entry)));
    }
    entries.sort_by(|(_, left), (_, right)| FilePath::new(&left.path).cmp(FilePath::new(&right.path)));
    let mut paths: Vec<&String> = entries.iter().map(|(_, entry)| &entry.path).collect();
    paths.dedup();
    if paths.len() > limit {
        possible_ends.push(paths[limit - 1].clone());
    }
    let end = possible_ends.into_iter().min_by(|left, right| FilePath::new(left).cmp(FilePath::new(right)));
    if let Some(end) = &end {
        entries.retain(|(_, entry)| FilePath::new(&entry.path) <= FilePath::new(end));
    }
    (entries, end)
}

/// The folders that the caller's runs have on the nodes, including runs that the coordinator has forgotten. An admin
/// sees everyone's.
#[utoipa::path(get, path = "/api/v1/folders", operation_id = "list_folders",
    responses((status = 200, description = "The folders that are not empty", body = FolderList), Refusal))]
pub async fn folders(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Identity>,
) -> Result<Json<FolderList>, ApiError> {
    let answers = nodes::gather(&nodes::all(&app).await?, |node| nodes::inventory(app.clone(), node)).await;
    let retention = app.result_retention;
    app.read(move |store| {
        let mut folders = Vec::new();
        for (node, inventory) in answers.given {
            for folder in inventory.into_iter().filter(|folder| !folder.is_empty) {
                let record = store.run(folder.run)?;
                folders.push(describe(node.clone(), folder, record, retention));
            }
        }
        folders.retain(|folder| access::may_have(&caller, folder.owner.as_deref()));
        folders.sort_by_key(|folder| (Reverse(folder.ended_at), folder.run));
        Ok(Json(FolderList { folders, unreached: answers.unreached }))
    })
    .await
}

fn describe(
    node: NodeName,
    folder: Folder,
    record: Option<RunRecord>,
    retention: ResultRetention,
) -> RunFolder {
    let (name, owner, ended_at) = match (record, folder.label) {
        (Some(run), _) => (Some(run.name), Some(run.owner), run.ended_at),
        (None, Some(label)) => (Some(label.name), Some(label.owner), Some(label.ended_at)),
        (None, None) => (None, None, None),
    };
    let kept_until = ended_at.and_then(|end| retention.kept_until(end));
    RunFolder { run: folder.run, name, owner, ended_at, node, path: folder.path, kept_until }
}

#[cfg(test)]
mod tests {
    use highwater_common::link::Omission;

    use super::*;

    fn page(paths: &[&str], has_more: bool) -> (NodeName, Page<Entry>) {
        let items =
            paths.iter().map(|path| Entry { path: path.to_string(), file: Err(Omission::Link) }).collect();
        ("node".into(), Page { items, has_more })
    }

    fn merged(pages: Vec<(NodeName, Page<Entry>)>, limit: usize) -> (String, Option<String>) {
        let (entries, next) = merge(pages, limit);
        (entries.into_iter().map(|(_, entry)| entry.path).collect::<Vec<_>>().join(" "), next)
    }

    #[test]
    fn a_page_keeps_the_copies_of_a_path_together_and_skips_nothing_that_a_node_held_back() {
        let pages = vec![page(&["a/z", "a.b"], false), page(&["a.b", "c"], false)];
        assert_eq!(merged(pages.clone(), 2), ("a/z a.b a.b".into(), Some("a.b".into())));
        assert_eq!(merged(pages, 3), ("a/z a.b a.b c".into(), None));
        let pages = vec![page(&["b"], true), page(&["a", "c"], false)];
        assert_eq!(merged(pages, 9), ("a b".into(), Some("b".into())));
    }
}
