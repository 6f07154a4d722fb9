//! Answers the coordinator's questions about files, with the rights of the task's user.

use std::collections::{HashSet, VecDeque};
use std::mem::take;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use highwater_common::ids::RunId;
use highwater_common::link::{Caller, FetchFailure, Probe, Probed};
use highwater_common::units::Bytes;
use highwater_common::workflow::{Input, Listing, Source};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::blocking::pool;
use crate::fetching::{Means, StandIns};
use crate::files::FileInspector;
use crate::listing::{self, MOST_SENT};
use crate::objects::ProbeLooks;
use crate::outputs::{self, LeftoverSearch, Records, VisibilityLock};
use crate::remote_inputs;
use crate::task_user::{TaskUser, acting_as};

/// A batch of answers is closed once its listings come to this size. With the last listing it still fits in a report.
const FULL_BATCH: Bytes = Bytes::mib(4);
const PAUSE: Duration = Duration::from_millis(100);
/// A batch that takes longer than this may be stuck on a hung mount.
const SLOW_BATCH: Duration = Duration::from_millis(500);

/// Answers probes on other threads, since a file system may keep a probe waiting for any length of time.
pub struct Prober {
    means: Arc<Means>,
    default_user: Option<String>,
    /// The environment of tasks that bring none.
    inherited: Arc<Caller>,
    batches: JoinSet<Progress>,
}

/// A batch of probes that one thread is answering in order.
#[derive(Default)]
struct Queue {
    waiting: VecDeque<Probe>,
    /// The run of the probe that the thread is working on.
    current_run: Option<RunId>,
    answers: Vec<Probed>,
    /// Probes whose answer has to wait, as for a file that has not appeared yet.
    postponed: Vec<Probe>,
}

struct BatchInProgress {
    queue: Arc<Mutex<Queue>>,
    finished: oneshot::Receiver<()>,
}

#[derive(Default)]
struct Progress {
    answers: Vec<Probed>,
    /// The probes that a new batch is to answer.
    left: VecDeque<Probe>,
    /// Set if the batch's thread is still at work.
    unfinished: Option<BatchInProgress>,
}

fn lock(queue: &Mutex<Queue>) -> MutexGuard<'_, Queue> {
    queue.lock().unwrap_or_else(PoisonError::into_inner)
}

impl BatchInProgress {
    /// Waits for the batch. A slow batch keeps only the probes of the run that it is working on, and gives up the rest.
    async fn progress(mut self) -> Progress {
        loop {
            let is_finished = timeout(SLOW_BATCH, &mut self.finished).await.is_ok();
            let mut queue = lock(&self.queue);
            let kept_run = queue.current_run.filter(|_| !is_finished);
            let (kept, mut left): (VecDeque<_>, _) =
                take(&mut queue.waiting).into_iter().partition(|probe| Some(probe.run) == kept_run);
            queue.waiting = kept;
            left.extend(take(&mut queue.postponed));
            let answers = take(&mut queue.answers);
            drop(queue);
            if is_finished || !left.is_empty() || !answers.is_empty() {
                return Progress { answers, left, unfinished: (!is_finished).then_some(self) };
            }
        }
    }
}

impl Prober {
    pub fn new(means: Arc<Means>, default_user: Option<String>, inherited: Caller) -> Self {
        Self { means, default_user, inherited: Arc::new(inherited), batches: JoinSet::new() }
    }

    pub fn ask(&mut self, probes: VecDeque<Probe>) {
        let Some(first) = probes.front() else { return };
        let mut batch = Batch {
            means: self.means.clone(),
            default_user: self.default_user.clone(),
            inherited: self.inherited.clone(),
            objects: ProbeLooks::default(),
        };
        let queue =
            Arc::new(Mutex::new(Queue { current_run: Some(first.run), waiting: probes, ..Queue::default() }));
        let (finish, finished) = oneshot::channel();
        self.batches.spawn(BatchInProgress { queue: queue.clone(), finished }.progress());
        // Tokio's blocking threads are limited in number, and its runtime waits for them when it shuts down.
        pool::spawn(move || {
            batch.answer_all(&queue);
            _ = finish.send(());
        });
    }

    /// Returns as many answers as one report can take, or `None` if nothing is asked. Further answers are worked out
    /// only as these are fetched, so large listings do not gather in memory. It is safe to cancel.
    pub async fn next_batch(&mut self) -> Option<Vec<Probed>> {
        let Progress { answers, left, unfinished } = self.batches.join_next().await?.unwrap_or_default();
        if let Some(batch) = unfinished {
            self.batches.spawn(batch.progress());
        }
        self.ask(left);
        Some(answers)
    }
}

/// Waits before probes that could not be answered are tried again, and takes that off their patience.
fn pause(postponed: &mut [Probe]) {
    std::thread::sleep(PAUSE);
    for filing in postponed.iter_mut().filter_map(|probe| probe.filing.as_deref_mut()) {
        let Some(awaited) = &mut filing.awaited else { continue };
        awaited.patience = awaited.patience.saturating_sub(PAUSE);
        if awaited.patience.is_zero() {
            filing.awaited = None;
        }
    }
}

/// What the probes of one batch share.
struct Batch {
    means: Arc<Means>,
    default_user: Option<String>,
    inherited: Arc<Caller>,
    objects: ProbeLooks,
}

impl Batch {
    fn answer_all(&mut self, queue: &Mutex<Queue>) {
        let (mut size, mut has_answered) = (Bytes::ZERO, false);
        while size < FULL_BATCH {
            let (probe, alike) = {
                let mut queue = lock(queue);
                let Some(probe) = queue.waiting.pop_front() else { break };
                queue.current_run = Some(probe.run);
                let alike = self.objects.alike(&probe, queue.waiting.iter());
                (probe, alike)
            };
            let Some(mut answer) = self.answer(&probe) else {
                lock(queue).postponed.push(probe);
                continue;
            };
            let defaults = (&*self.inherited, self.default_user.as_deref());
            self.objects.complete((&probe, &alike), &mut answer, &self.means.state, defaults);
            size += answer.listings.iter().flatten().map(listing::size).sum();
            has_answered = true;
            lock(queue).answers.push(answer);
        }
        if !has_answered {
            let mut postponed = take(&mut lock(queue).postponed);
            pause(&mut postponed);
            lock(queue).postponed = postponed;
        }
    }

    /// Returns `None` if the answer has to wait.
    fn answer(&mut self, probe: &Probe) -> Option<Probed> {
        let run_as = probe.user.as_deref().or(self.default_user.as_deref()).map_or(Ok(None), TaskUser::find);
        let answer = run_as.map_err(|error| error.to_string()).and_then(|run_as| {
            let make = |list| StandIns::make(&self.means, run_as.as_ref(), probe, list);
            match probe.elsewhere.as_deref().map(make).transpose() {
                Ok(stand_ins) => acting_as(run_as.as_ref(), || self.look(probe, stand_ins.as_ref()))
                    .map_err(|error| error.to_string()),
                Err(failure) => Ok(Some(failed(probe, failure))),
            }
        });
        answer.unwrap_or_else(|cause| {
            let (files, listings) = (vec![None; probe.paths.len()], vec![Err(cause); probe.sources.len()]);
            Some(Probed { files, listings, ..Probed::to(probe) })
        })
    }

    /// Looks at the files as an attempt would see them, without leftovers.
    fn look(&mut self, probe: &Probe, stand_ins: Option<&StandIns>) -> Option<Probed> {
        let workdir = self.means.state.workdir(probe.run, &probe.workdir);
        let (mut answer, mut left_out) = (Probed::to(probe), HashSet::new());
        let read: Vec<Input> =
            probe.paths.iter().cloned().chain(probe.sources.iter().map(Input::from)).collect();
        let (mut _visibility, mut conflict) = (None, None);
        if let Some(filing) = probe.filing.as_deref() {
            let mut unseen = filing
                .awaited
                .as_ref()
                .map(|it| remote_inputs::wanted(it, &workdir, &read))
                .unwrap_or_default();
            remote_inputs::drop_visible(&mut unseen);
            let project = self.means.state.workdir(probe.run, &filing.project);
            let own = Records::new(
                &project,
                &workdir,
                &filing.workflow,
                probe.umask.unwrap_or(self.inherited.umask),
            );
            let records = &own.for_run(probe.run);
            if !unseen.is_empty() {
                return None;
            }
            VisibilityLock::restore_hidden(records);
            let remove = |name: &String| outputs::remove_temporary(records, probe.run, &workdir, name);
            answer.notices.extend(probe.removals.iter().filter_map(remove));
            if filing.takes_leftovers && records.exist() {
                _visibility = Some(VisibilityLock::try_keep_visible(records)?);
            } else if !read.is_empty() && records.exist() {
                _visibility = Some(VisibilityLock::keep_hidden(records));
                let mut search = LeftoverSearch::new(records, probe.run, filing);
                search.search(&workdir, &read);
                if !probe.sources.is_empty() {
                    conflict = search.note_reads().err();
                }
                // An attempt gives this notice itself, but a group has no attempt.
                answer.notices.extend(search.notice().filter(|_| !probe.sources.is_empty()));
                left_out
                    .extend(search.found.into_iter().map(|leftover| leftover.path).chain(search.withheld));
            }
        }
        let workdir = match stand_ins.map(|stand_ins| stand_ins.with_local(&read, &left_out)) {
            None => workdir,
            Some(Ok(stand_in)) => stand_in,
            Some(Err(failure)) => return Some(failed(probe, failure)),
        };
        let mut inspector = FileInspector::new(&workdir);
        inspector.left_out = left_out;
        answer.files =
            probe.paths.iter().map(|input| inspector.look(input).ok().map(|(facts, _)| facts)).collect();
        answer.listings = list_all(&probe.sources, |source| {
            if let Some(conflict) = &conflict {
                return Err(conflict.clone());
            }
            let mut listing = listing::list_on_node(&workdir, source)?;
            if matches!(source, Source::Glob(_)) {
                listing.rows.retain(|row| !row.iter().any(|path| inspector.is_left_out(path)));
            }
            Ok(listing)
        });
        Some(answer)
    }
}

fn failed(probe: &Probe, failure: FetchFailure) -> Probed {
    Probed { failure: Some(Box::new(failure)), ..Probed::to(probe) }
}

/// The listings of one probe are sent together, so they share one limit on their size.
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
    use crate::fixtures::{launch, means, tree};

    #[tokio::test]
    async fn many_large_listings_come_in_batches_that_each_fit_in_a_report() {
        let folder = tree(&[("items", &"x".repeat(3 << 20))]);
        let mut prober = Prober::new(means(&folder.path().join("state"), None), None, Caller::default());
        let probe = |task| Probe {
            run: launch(1).attempt.run,
            task: TaskId(task),
            workdir: Workdir::At(folder.path().into()),
            paths: Vec::new(),
            sources: vec![Source::Lines("items".into())],
            user: None,
            filing: None,
            objects: None,
            umask: None,
            removals: Vec::new(),
            elsewhere: None,
        };
        prober.ask((0..5).map(probe).collect());
        let mut batches = Vec::new();
        while let Some(batch) = prober.next_batch().await {
            batches.push(batch.iter().map(|answer| answer.task.0).collect::<Vec<_>>());
        }
        assert!(batches.iter().all(|batch| batch.len() <= 2), "{batches:?}");
        assert_eq!(batches.concat(), [0, 1, 2, 3, 4]);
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
