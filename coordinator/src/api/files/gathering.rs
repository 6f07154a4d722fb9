//! Makes one listing of a run's files: each declared output once, in its current version, and whatever else the
//! nodes have.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_common::api::{
    FilePage, LostOutput, OmittedFile, OutputLink, RunFile, UnreachedNode, link_stays_inside,
};
use highwater_common::content::{Form, Item, Placed};
use highwater_common::ids::NodeName;
use highwater_common::link::{Entry, FolderRequest, Omission, OutputEntry, Page, Presence, ServedFile};
use highwater_scheduler::records::NodeRecord;

use super::access::Location;
use super::nodes::{self, Answers};
use crate::api::run_outputs::{Output, modified_at};
use crate::api::{ApiError, App};
use crate::result_retention::removal_notice;

/// Which of a run's files a page is about.
#[derive(Clone)]
pub struct Scope {
    pub under: String,
    pub after: Option<String>,
    pub limit: usize,
    pub only_outputs: bool,
}

/// What is known about one path.
#[derive(Default)]
struct Findings {
    /// What the holders of a declared output say.
    members: Vec<(NodeName, OutputEntry)>,
    /// What the nodes list.
    entries: Vec<(NodeName, Entry)>,
    /// Why no holder of the output at this path has answered.
    loss: Option<String>,
}

/// The findings of one page.
#[derive(Default)]
struct Found {
    by_path: BTreeMap<PathBuf, Findings>,
    /// Beyond this path, some findings are missing.
    end: Option<PathBuf>,
}

impl Found {
    fn at(&mut self, path: &str) -> &mut Findings {
        self.by_path.entry(path.into()).or_default()
    }

    fn end_by(&mut self, path: Option<PathBuf>) {
        self.end = self.end.take().into_iter().chain(path).min();
    }

    /// A node that has more entries may have some that sort anywhere after its last, so the page must end there.
    fn add_entries(&mut self, node: &NodeName, page: Page<Entry>) {
        self.end_by(page.items.last().filter(|_| page.has_more).map(|entry| entry.path.as_str().into()));
        for entry in page.items {
            self.at(&entry.path).entries.push((node.clone(), entry));
        }
    }

    fn add_members(&mut self, node: &NodeName, page: Page<OutputEntry>) {
        self.end_by(page.items.last().filter(|_| page.has_more).map(|entry| entry.path.as_str().into()));
        for member in page.items {
            self.at(&member.path).members.push((node.clone(), member));
        }
    }

    /// Keeps at most `limit` paths after `after`, and none from `unasked` on. Returns the cursor of the next page.
    fn cut(&mut self, after: Option<&Path>, limit: usize, unasked: Option<&Path>) -> Option<String> {
        let new = self.by_path.keys().filter(|path| Some(path.as_path()) > after);
        let new: Vec<&PathBuf> =
            new.take_while(|path| unasked.is_none_or(|unasked| *path < unasked)).collect();
        if unasked.is_some() || new.len() > limit {
            let last = new.iter().take(limit).next_back().map(|path| path.to_path_buf());
            self.end_by(last);
        }
        let end = self.end.take()?;
        self.by_path.retain(|path, _| *path <= end);
        Some(end.to_string_lossy().into_owned())
    }
}

pub async fn page(app: &Arc<App>, location: &Location, scope: &Scope) -> Result<FilePage, ApiError> {
    let Scope { under, after, limit, only_outputs } = scope.clone();
    let known_nodes = app.blocking(|store| Ok(store.nodes()?)).await?;
    let known_nodes: HashMap<_, _> = known_nodes.iter().map(|node| (&node.name, node)).collect();
    // The first of these may have been listed whole already, and the last only marks where the page must end.
    let reaching = location.outputs.reaching(Path::new(&scope.under), scope.after.as_deref().map(Path::new));
    let mut outputs: Vec<&Output> = reaching.take(limit + 2).collect();
    let unasked = outputs.drain((limit + 1).min(outputs.len())..).next().map(|it| Path::new(&it.placed.path));

    let listed = if only_outputs { BTreeSet::new() } else { location.nodes.clone() };
    let listing =
        nodes::ask_each(app, &listed, FolderRequest::List { run: location.run, under, after, limit });
    let (listings, holdings) =
        tokio::join!(listing, ask_holders(app, location, scope, &outputs, &known_nodes));
    let mut found = Found::default();
    note_losses(&mut found, &outputs, &holdings, &known_nodes);
    listings.given.into_iter().for_each(|(node, page)| found.add_entries(&node, page));
    holdings.given.into_iter().for_each(|(node, page)| found.add_members(&node, page));

    let next = found.cut(scope.after.as_deref().map(Path::new), limit, unasked);
    let is_bypassed =
        |it: &UnreachedNode| has_gone_on_without(location, &it.node, known_nodes.get(&it.node).copied());
    let (bypassed, unreached): (Vec<_>, Vec<_>) = listings.unreached.into_iter().partition(is_bypassed);
    let mut page = FilePage {
        run: location.run,
        has_ended: location.record.as_ref().is_none_or(|run| run.state.has_ended()),
        ended_at: location.ended_at,
        kept_until: location.ended_at.and_then(|end| app.result_retention.kept_until(end)),
        removed: location.record.as_ref().and_then(removal_notice).cloned(),
        files: Vec::new(),
        links: Vec::new(),
        empty_folders: Vec::new(),
        omitted: Vec::new(),
        lost: Vec::new(),
        unreached: [location.unreached.clone(), unreached].concat(),
        bypassed,
        next,
    };
    let members = found.by_path.values().flat_map(|findings| &findings.members);
    let described: HashSet<String> =
        members.filter(|(_, it)| it.item.is_some()).map(|(_, it)| it.output.clone()).collect();
    for (path, mut findings) in found.by_path {
        // Another holder may have the manifest that one lacks.
        findings.members.retain(|(_, it)| it.item.is_some() || !described.contains(&it.output));
        add_to_page(&mut page, app, location, &path, findings);
    }
    Ok(page)
}

/// Returns the nodes that may still have an output. A node that has a new state directory has none of its old files.
fn holders_of(output: &Output, known_nodes: &HashMap<&NodeName, &NodeRecord>) -> BTreeSet<NodeName> {
    let holders = output.holders.iter();
    let kept =
        holders.filter(|holder| known_nodes.get(&holder.node).is_none_or(|node| node.agent == holder.agent));
    kept.map(|holder| holder.node.clone()).chain(output.allocation.clone()).collect()
}

async fn ask_holders(
    app: &Arc<App>,
    location: &Location,
    scope: &Scope,
    outputs: &[&Output],
    known_nodes: &HashMap<&NodeName, &NodeRecord>,
) -> Answers<Page<OutputEntry>> {
    let mut held = BTreeMap::<NodeName, Vec<Placed>>::new();
    for output in outputs {
        for node in holders_of(output, known_nodes) {
            held.entry(node).or_default().push(output.placed.clone());
        }
    }
    let ask = |node: NodeName| {
        let (app, Scope { under, after, limit, .. }) = (app.clone(), scope.clone());
        let request = FolderRequest::ListOutputs {
            run: location.run,
            outputs: held[&node].clone(),
            under,
            after,
            limit,
        };
        async move { nodes::ask(&app, &node, request).await }
    };
    nodes::gather(&held.keys().cloned().collect(), ask).await
}

fn note_losses(
    found: &mut Found,
    outputs: &[&Output],
    holdings: &Answers<Page<OutputEntry>>,
    known_nodes: &HashMap<&NodeName, &NodeRecord>,
) {
    let reasons: HashMap<_, _> = holdings.unreached.iter().map(|it| (&it.node, &it.reason)).collect();
    for output in outputs {
        let holders = holders_of(output, known_nodes);
        if holders.iter().all(|node| reasons.contains_key(node)) {
            let reason = holders.first().map_or("no node has a copy any more", |node| reasons[node]);
            found.at(&output.placed.path).loss = Some(reason.into());
        }
    }
}

/// Returns true if a node that does not answer is unlikely to have results that the listing lacks, or was lost before
/// the run's end, so that the run has made up for it.
fn has_gone_on_without(location: &Location, node: &NodeName, known: Option<&NodeRecord>) -> bool {
    let went_down_first = |since| location.ended_at.is_none_or(|end| since <= end);
    location.is_joined
        && (!location.outputs.nodes_with_undeclared_results.contains(node)
            || known.and_then(|node| node.down_since).is_some_and(went_down_first))
}

fn add_to_page(page: &mut FilePage, app: &App, location: &Location, path: &Path, findings: Findings) {
    match (location.outputs.around(path), findings.loss) {
        (Some(output), Some(reason)) => {
            let Placed { path, content } = output.placed.clone();
            let digest = matches!(content.form, Form::File | Form::Executable).then_some(content.digest);
            page.lost.push(LostOutput { path, reason, is_made_again: output.is_made_again, digest });
        }
        (Some(output), None) if !findings.members.is_empty() => {
            add_member(page, app, output, findings.members)
        }
        _ => {
            for (node, entry) in findings.entries {
                match entry.file {
                    _ if location.outputs.covers(&node, &entry) => {}
                    Ok(facts) => page.files.push(RunFile::undeclared(entry.path, node, facts)),
                    Err(reason) => page.omitted.push(OmittedFile { path: entry.path, node, reason }),
                }
            }
        }
    }
}

/// `copies` has what each holder says of one path.
fn add_member(page: &mut FilePage, app: &App, output: &Output, copies: Vec<(NodeName, OutputEntry)>) {
    let (path, item) = (copies[0].1.path.clone(), copies[0].1.item.clone());
    let is_sound = |(node, copy): &&(NodeName, OutputEntry)| {
        copy.presence == Presence::There && !app.output_cache.is_damaged(page.run, node, &path)
    };
    let mut sound: Vec<NodeName> = copies.iter().filter(is_sound).map(|(node, _)| node.clone()).collect();
    if sound.is_empty() {
        let changed = copies.iter().find(|(_, copy)| copy.presence != Presence::Gone);
        let (node, reason) = match changed {
            Some((node, _)) => (node, Omission::Changed),
            None if copies.iter().all(|(node, _)| output.used_on.contains(node)) => {
                (&copies[0].0, Omission::Removed)
            }
            None => (&copies[0].0, Omission::Missing),
        };
        return page.omitted.push(OmittedFile { path, node: node.clone(), reason });
    }
    let node = sound.remove(0);
    match item {
        Some(Item::File { digest, size_bytes, executable }) => {
            let (modified_at, version) = (modified_at(&output.placed.content), digest.to_string());
            let facts = ServedFile { size_bytes, modified_at, executable, version };
            let (digest, output) = (Some(digest), Some(output.placed.path.clone()));
            page.files.push(RunFile { path, node, facts, digest, output, also_on: sound, is_fetched: false });
        }
        Some(Item::Link { target }) if link_stays_inside(&path, &target) => {
            page.links.push(OutputLink { path, target })
        }
        Some(Item::Link { .. }) => page.omitted.push(OmittedFile { path, node, reason: Omission::Link }),
        Some(Item::Folder) | None => page.empty_folders.push(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(paths: &[&str], has_more: bool) -> Page<Entry> {
        let entry = |path: &&str| Entry { path: path.to_string(), file: Err(Omission::Link) };
        Page { items: paths.iter().map(entry).collect(), has_more }
    }

    fn merged(pages: &[Page<Entry>], limit: usize, unasked: Option<&str>) -> (String, Option<String>) {
        let mut found = Found::default();
        pages.iter().for_each(|page| found.add_entries(&"node".into(), page.clone()));
        let next = found.cut(None, limit, unasked.map(Path::new));
        let entries = found.by_path.into_values().flat_map(|findings| findings.entries);
        (entries.map(|(_, entry)| entry.path).collect::<Vec<_>>().join(" "), next)
    }

    #[test]
    fn a_page_keeps_the_copies_of_a_path_together_and_skips_nothing_that_was_held_back() {
        let pages = [page(&["a/z", "a.b"], false), page(&["a.b", "c"], false)];
        assert_eq!(merged(&pages, 2, None), ("a/z a.b a.b".into(), Some("a.b".into())));
        assert_eq!(merged(&pages, 3, None), ("a/z a.b a.b c".into(), None));
        assert_eq!(merged(&pages, 3, Some("a.b")), ("a/z".into(), Some("a/z".into())));
        let pages = [page(&["b"], true), page(&["a", "c"], false)];
        assert_eq!(merged(&pages, 9, None), ("a b".into(), Some("b".into())));
    }
}
