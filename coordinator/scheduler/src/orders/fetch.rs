//! The order to fetch one task's inputs, with the grants that their holders ask for.

use std::collections::HashSet;

use highwater_common::ids::TaskId;
use highwater_common::link::{Access, Fetch, FetchId, FileList, Terms, WantedFile};

use super::objects::object_order;
use crate::cluster::{Cluster, NodeFetch, NodeIndex};
use crate::queue::live_holders;
use crate::run::{NeededFile, Run};

/// An order names at most this many holders of a file.
const MOST_HOLDERS: usize = 2;

pub fn fetch(id: FetchId, fetch: &NodeFetch, run: &Run, node: NodeIndex, cluster: &Cluster) -> Fetch {
    let (task, record) = (fetch.task, run.record());
    // The node's answer counts for the files that it lacked at first, even if it is known to have some by now.
    let lacked: HashSet<&str> = fetch.files.iter().map(|placed| &placed.path[..]).collect();
    let mut files = run.needed_files(task);
    files.retain(|needed| lacked.contains(&needed.file.placed.path[..]) || is_lacking(needed, node, cluster));
    Fetch {
        id,
        run: run.id(),
        task,
        workdir: run.workdir(task),
        owner: record.owner.clone(),
        user: record.user.clone(),
        objects: object_order(run, task),
        delivery: file_list(files, run, task, node, cluster),
        datasets: Vec::new(),
    }
}

/// Lists the files that a task needs, and that the node which is to probe them lacks.
pub fn files_elsewhere(run: &Run, task: TaskId, node: NodeIndex, cluster: &Cluster) -> Option<Box<FileList>> {
    let mut files = run.needed_files(task);
    files.retain(|needed| is_lacking(needed, node, cluster));
    file_list(files, run, task, node, cluster).map(Box::new)
}

fn is_lacking(needed: &NeededFile, node: NodeIndex, cluster: &Cluster) -> bool {
    live_holders(needed.file, cluster).all(|holder| holder != node)
}

fn file_list(
    files: Vec<NeededFile>,
    run: &Run,
    task: TaskId,
    node: NodeIndex,
    cluster: &Cluster,
) -> Option<FileList> {
    if files.is_empty() {
        return None;
    }
    let record = run.record();
    let folder = run.workdir(task).run_with_folder(run.id()).or(record.reports_on).unwrap_or(run.id());
    let mut peers = indexmap::IndexMap::new();
    let mut wanted = Vec::new();
    for NeededFile { file, parts } in files {
        let mut holders: Vec<NodeIndex> =
            live_holders(file, cluster).filter(|holder| *holder != node).collect();
        // Different tasks ask different holders, so that a file which many nodes need does not all come from one.
        let first = task.index() % holders.len().max(1);
        holders.rotate_left(first);
        let offers =
            holders.into_iter().filter_map(|holder| Some((holder, cluster[holder].offer_to_peers.as_ref()?)));
        let holders = offers.take(MOST_HOLDERS).map(|(holder, offer)| {
            let (path, digest) = (file.placed.path.clone(), file.placed.content.digest);
            let access = Access::Content { run: folder, path, digest };
            let terms = Terms { owner: record.owner.clone(), user: record.user.clone(), access };
            (peers.insert_full(holder, &offer.peer).0, offer.key.grant(terms))
        });
        let holders = holders.collect();
        wanted.push(WantedFile {
            placed: file.placed.clone(),
            parts,
            holders,
            is_uploaded: file.is_uploaded,
        });
    }
    let peers = peers.into_values().cloned().collect();
    Some(FileList {
        run: folder,
        workflow: run.workflow.name.clone(),
        owner: record.owner.clone(),
        files: wanted,
        peers,
    })
}
