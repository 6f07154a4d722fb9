//! How long the folders of runs without a `workdir` stay on their nodes, and what users are told about that.

use std::io;
use std::path::Path;
use std::time::Duration;

use highwater_common::api::Unfetched;
use highwater_common::link::{Folder, Label};
use highwater_common::units::{Time, duration};
use highwater_scheduler::records::RunRecord;
use serde::{Deserialize, Serialize};

use crate::private_file;

const FILE: &str = "keep-results.json";
/// A folder whose time ran out while its node could not be reached stays this long after the node is back.
const GRACE: Duration = Duration::from_secs(24 * 3600);
/// A stored notice that starts with one of these is the durable mark that a run's files are being removed.
const DISCARDED: &str = "The files of this run were discarded";
const EXPIRED: &str = "The files of this run expired";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Limit {
    keep: Duration,
    /// When the operator set the limit, or last lowered it. No folder's time is counted from before then.
    since: Time,
}

/// By default there is no limit, and files stay until they are discarded.
#[derive(Clone, Copy, Debug, Default)]
pub struct ResultRetention(Option<Limit>);

/// What a sweep does with a folder.
#[derive(Debug, PartialEq, Eq)]
pub enum Fate {
    Keep,
    Label(Label),
    RemoveIfEmpty,
    /// The folder's run has been discarded.
    Remove,
    /// The folder's time is up.
    Expire,
}

impl ResultRetention {
    /// Takes up `--keep-results`, and remembers in the state directory since when it has applied.
    pub fn open(state_dir: &Path, keep: Duration, now: Time) -> Self {
        let path = state_dir.join(FILE);
        let stored: Option<Limit> =
            std::fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let since = stored.filter(|stored| stored.keep <= keep).map_or(now, |stored| stored.since);
        let limit = (keep != Duration::MAX).then_some(Limit { keep, since });
        if limit != stored
            && let Err(error) = save(&path, limit)
        {
            tracing::warn!("cannot update {}: {error}", path.display());
        }
        Self(limit)
    }

    pub fn keep(self) -> Duration {
        self.0.map_or(Duration::MAX, |limit| limit.keep)
    }

    pub fn kept_until(self, ended_at: Time) -> Option<Time> {
        self.0.map(|limit| ended_at.max(limit.since) + limit.keep)
    }

    /// `run` is `None` if the coordinator has no record of the run. The folder's node has been reachable without a
    /// break from `reachable_since` until `now`.
    pub fn fate(self, folder: &Folder, run: Option<&RunRecord>, reachable_since: Time, now: Time) -> Fate {
        if run.is_some_and(|run| !run.state.has_ended()) {
            return Fate::Keep;
        } else if run.is_some_and(was_discarded) {
            return Fate::Remove;
        } else if folder.is_empty {
            return Fate::RemoveIfEmpty;
        }
        // Without a label, nothing shows whose the files are or what that user was told.
        let Some(label) = run.map_or_else(|| folder.label.clone(), label_of) else { return Fate::Keep };
        let has_expired = match self.kept_until(label.ended_at) {
            Some(until) if until < reachable_since => reachable_since + GRACE.min(self.keep()) <= now,
            Some(until) => until <= now,
            None => false,
        };
        if has_expired {
            Fate::Expire
        } else if folder.label.as_ref() != Some(&label) {
            Fate::Label(label)
        } else {
            Fate::Keep
        }
    }

    /// Tells the user of a run without a `workdir` where its files are, how to fetch them and until when.
    pub fn notice(self, run: &RunRecord) -> Option<String> {
        if run.workdir.is_some() || removal_notice(run).is_some() {
            return None;
        }
        let until = match (self.0, run.ended_at.and_then(|end| self.kept_until(end))) {
            (_, Some(until)) => format!("are removed at {until:.0}, fetched or not"),
            (Some(limit), None) => {
                format!("are removed {} after the run ends, fetched or not", duration::human(limit.keep))
            }
            (None, None) => "stay until they are discarded".into(),
        };
        let id = run.id;
        Some(format!(
            "Any files that this run makes are on its nodes, in work/{id} under the agent's state directory, and \
             {until}. Fetch them with `highwater download {id}`, and free their space with `highwater discard`."
        ))
    }
}

fn save(path: &Path, limit: Option<Limit>) -> io::Result<()> {
    match limit {
        Some(limit) => private_file::write(path, &serde_json::to_vec(&limit)?),
        None => std::fs::remove_file(path),
    }
}

fn label_of(run: &RunRecord) -> Option<Label> {
    Some(Label { name: run.name.clone(), owner: run.owner.clone(), ended_at: run.ended_at? })
}

pub fn discarded_notice(by: &str, now: Time, unfetched: Option<&Unfetched>) -> String {
    format!("{DISCARDED} by {by} at {now:.0}.{}", warning(unfetched))
}

pub fn expired_notice(now: Time, unfetched: Option<&Unfetched>) -> String {
    format!("{EXPIRED} at {now:.0}, under the coordinator's --keep-results.{}", warning(unfetched))
}

fn warning(unfetched: Option<&Unfetched>) -> String {
    unfetched.filter(|it| it.files > 0).map(|unfetched| format!(" {unfetched}.")).unwrap_or_default()
}

pub fn was_discarded(run: &RunRecord) -> bool {
    run.notices.iter().any(|notice| notice.starts_with(DISCARDED))
}

/// Returns the notice that says when the run's files were discarded or expired, if that has happened.
pub fn removal_notice(run: &RunRecord) -> Option<&String> {
    run.notices.iter().find(|notice| notice.starts_with(DISCARDED) || notice.starts_with(EXPIRED))
}

#[cfg(test)]
mod tests {
    use highwater_common::ids::RunId;

    use super::*;

    fn days(count: u64) -> Duration {
        Duration::from_secs(count * 24 * 3600)
    }

    fn day(number: u64) -> Time {
        Time::EPOCH + days(number)
    }

    fn folder(ended_at: Option<Time>) -> Folder {
        let label = ended_at.map(|ended_at| Label { name: "flow".into(), owner: "ana".into(), ended_at });
        Folder { run: RunId(uuid::Uuid::nil()), path: String::new(), is_empty: false, label }
    }

    #[test]
    fn a_new_or_lowered_limit_gives_old_folders_its_whole_period_and_a_restart_does_not() {
        let state = tempfile::tempdir().unwrap();
        let until = |keep, now| ResultRetention::open(state.path(), keep, day(now)).kept_until(day(1));
        assert_eq!(until(days(10), 100), Some(day(110)));
        assert_eq!(until(days(10), 105), Some(day(110)));
        assert_eq!(until(days(20), 106), Some(day(120)));
        assert_eq!(until(days(10), 115), Some(day(125)));
        assert_eq!(until(Duration::MAX, 116), None);
        assert_eq!(until(days(10), 200), Some(day(210)));
    }

    #[test]
    fn a_forgotten_runs_folder_expires_only_if_it_has_a_label_and_there_is_a_limit() {
        let limited = ResultRetention(Some(Limit { keep: days(10), since: day(0) }));
        let fate =
            |retention: ResultRetention, end, now| retention.fate(&folder(end), None, day(0), day(now));
        assert_eq!(fate(limited, Some(day(5)), 14), Fate::Keep);
        assert_eq!(fate(limited, Some(day(5)), 15), Fate::Expire);
        assert_eq!(fate(limited, None, 9999), Fate::Keep);
        assert_eq!(fate(ResultRetention::default(), Some(day(5)), 9999), Fate::Keep);
    }

    #[test]
    fn a_folder_whose_time_ran_out_while_its_node_was_down_stays_another_day() {
        let limited = ResultRetention(Some(Limit { keep: days(10), since: day(0) }));
        let fate = |now| limited.fate(&folder(Some(day(5))), None, day(40), day(now));
        assert_eq!([fate(40), fate(41)], [Fate::Keep, Fate::Expire]);
    }
}
