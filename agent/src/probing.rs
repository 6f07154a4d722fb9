//! Answers the coordinator's questions about files, with the rights of the task's user.

use std::collections::VecDeque;
use std::sync::Arc;

use highwater_common::link::{Probe, Probed};
use highwater_common::units::Bytes;
use highwater_common::workflow::{Listing, Source};
use tokio::task::JoinSet;

use crate::account::{Account, acting_as};
use crate::files;
use crate::listing::{self, MOST_SENT};
use crate::state_dir::StateDir;

/// A batch of answers is closed once its listings come to this. With the last one it still fits in a report.
const FULL_BATCH: Bytes = Bytes::mib(4);

/// Works on other threads, since a file system may keep it waiting for any time.
pub struct Prober {
    state: Arc<StateDir>,
    default_user: Option<String>,
    /// Each gives its answers, and the questions that it left.
    batches: JoinSet<(Vec<Probed>, VecDeque<Probe>)>,
}

impl Prober {
    pub fn new(state: Arc<StateDir>, default_user: Option<String>) -> Self {
        Self { state, default_user, batches: JoinSet::new() }
    }

    pub fn ask(&mut self, mut probes: VecDeque<Probe>) {
        if probes.is_empty() {
            return;
        }
        let (state, user) = (self.state.clone(), self.default_user.clone());
        self.batches.spawn_blocking(move || {
            let (mut answers, mut size) = (Vec::new(), Bytes::ZERO);
            while size < FULL_BATCH
                && let Some(probe) = probes.pop_front()
            {
                let answer = answer(&state, &probe, user.as_deref());
                size += answer.listings.iter().flatten().map(listing::size).sum();
                answers.push(answer);
            }
            (answers, probes)
        });
    }

    /// As many answers as one report can take, or `None` if nothing is asked. Further ones are worked out only
    /// as these are fetched, so large listings do not gather in memory. It is safe to cancel.
    pub async fn next_batch(&mut self) -> Option<Vec<Probed>> {
        let (answers, left) = self.batches.join_next().await?.unwrap_or_default();
        self.ask(left);
        Some(answers)
    }
}

fn answer(state: &StateDir, probe: &Probe, default_user: Option<&str>) -> Probed {
    let workdir = state.workdir(probe.run, &probe.workdir);
    let look = || {
        let files = probe.paths.iter().map(|input| files::look(&workdir, input).ok().map(|(facts, _)| facts));
        (files.collect(), list_all(&probe.sources, |source| listing::list(&workdir, source)))
    };
    let account = probe.user.as_deref().or(default_user).map_or(Ok(None), Account::find);
    let (files, listings) = account
        .map_err(|error| error.to_string())
        .and_then(|account| acting_as(account.as_ref(), look).map_err(|error| error.to_string()))
        .unwrap_or_else(|cause| (vec![None; probe.paths.len()], vec![Err(cause); probe.sources.len()]));
    Probed { run: probe.run, task: probe.task, files, listings }
}

/// The listings of one probe travel together, so they share one limit.
fn list_all(
    sources: &[Source],
    list: impl Fn(&Source) -> Result<Listing, String>,
) -> Vec<Result<Listing, String>> {
    let mut total = Bytes::ZERO;
    let within_limit = |source| {
        let listing = list(source)?;
        total += listing::size(&listing);
        let (Source::Glob(name) | Source::Lines(name) | Source::Sheet { path: name, .. }) = source;
        let fault =
            || format!("{name} brings the items of its `foreach` to more than {MOST_SENT}. Divide it");
        (total <= MOST_SENT).then_some(listing).ok_or_else(fault)
    };
    sources.iter().map(within_limit).collect()
}

#[cfg(test)]
mod tests {
    use highwater_common::ids::TaskId;
    use highwater_common::link::Workdir;

    use super::*;
    use crate::fixtures::{launch, tree};

    #[tokio::test]
    async fn many_large_listings_come_in_batches_that_each_fit_in_a_report() {
        let folder = tree(&[("items", &"x".repeat(3 << 20))]);
        let mut prober = Prober::new(Arc::new(StateDir::create(&folder.path().join("state")).unwrap()), None);
        let probe = |task| Probe {
            run: launch(1).attempt.run,
            task: TaskId(task),
            workdir: Workdir::At(folder.path().into()),
            paths: Vec::new(),
            sources: vec![Source::Lines("items".into())],
            user: None,
        };
        prober.ask((0..5).map(probe).collect());
        let mut batches = Vec::new();
        while let Some(batch) = prober.next_batch().await {
            batches.push(batch.iter().map(|answer| answer.task.0).collect::<Vec<_>>());
        }
        assert_eq!(batches, [&[0, 1][..], &[2, 3], &[4]]);
    }

    #[test]
    fn the_axes_of_one_foreach_share_the_limit() {
        let large =
            |_: &Source| Ok(Listing { rows: vec![vec!["\x01".repeat(5 << 20)]], ..Listing::default() });
        let listings = list_all(&["a", "b"].map(|name| Source::Lines(name.into())), large);
        assert!(listings[0].is_ok());
        assert!(listings[1].as_ref().is_err_and(|fault| fault.starts_with("b brings the items")));
    }
}
