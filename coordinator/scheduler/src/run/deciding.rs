//! What becomes of a task whose parents have ended, before it is queued: it may be reused, expanded or sampled.

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::link::{Probe, Probed, ReuseCheck};
use highwater_common::units::{Bytes, Time};
use highwater_common::workflow::{self, Findings, Pattern, TaskView};
use highwater_predictor::Predictor;

use super::{Input, Phase, Run};
use crate::choices::{self, Room};
use crate::cluster::{Cluster, NodeIndex};
use crate::resume::{Judgement, Precedents};

/// Inputs within about this factor of each other get the same setting.
const LIKE_SIZE: f64 = 1.1;
/// A run keeps no more notices than this about its sheets and lists.
const MOST_NOTICES: usize = 20;

/// The members of the others have files of their own, and are reused one by one.
fn acts_as_one(task: TaskView) -> bool {
    !matches!(task.pattern(), Some(Pattern::Foreach(_) | Pattern::Use(_)))
}

impl Run {
    /// Whether an earlier success may yet stand for it.
    fn may_be_reused(&self, id: TaskId) -> bool {
        self.precedents.is_some() && self.task(id).is_undecided && acts_as_one(self.workflow.task(id))
    }

    /// What a node is asked about a task in [`Phase::Probing`].
    pub fn probe(&self, now: Time, id: TaskId, node: NodeIndex) -> Probe {
        let task = self.workflow.task(id);
        let reuse = self.may_be_reused(id).then(|| ReuseCheck {
            outputs: task.outputs().to_vec(),
            command_texts: task.command_texts(),
            env: self.task_env(id),
            caller: self.caller.clone(),
            container: task.container().cloned(),
        });
        Probe {
            run: self.record.id,
            task: id,
            workdir: self.workdir(id),
            paths: if acts_as_one(task) { task.inputs().to_vec() } else { Vec::new() },
            sources: task.sources(),
            filing: self.filing(now, id, node),
            reuse: reuse.map(Box::new),
            user: self.record.user.clone(),
        }
    }

    /// Has a node look at an undecided task, unless there is nothing to look at.
    pub(super) fn inquire(&mut self, id: TaskId) {
        let task = self.workflow.task(id);
        let has_files = (acts_as_one(task) && !task.inputs().is_empty()) || !task.sources().is_empty();
        // Choosing a setting needs to know of a node at least.
        if has_files || self.may_be_reused(id) || matches!(task.pattern(), Some(Pattern::Tune(_))) {
            self.set_phase(id, Phase::Probing);
        } else {
            self.groups.undecided.push_back((id, None));
            self.set_phase(id, Phase::Deciding);
        }
    }

    pub fn on_probed(&mut self, answer: Probed) {
        let id = answer.task;
        if !self.tasks.get(id.index()).is_some_and(|task| task.phase == Phase::Probing) {
            return;
        }
        self.add_notices(id, &answer.notices);
        let task = self.workflow.task(id);
        let inputs = answer.files.iter().take(task.inputs().len()).map(|file| file.map(|file| file.size));
        let total = inputs.sum::<Option<Bytes>>().filter(|_| !task.inputs().is_empty());
        self.tasks[id.index()].input = Input::Known(total.map(|total| task.share_of(total)));
        self.tasks[id.index()].sized = None;
        if self.task(id).is_undecided {
            self.groups.undecided.push_back((id, Some(answer)));
            self.set_phase(id, Phase::Deciding);
        } else {
            self.admit(id);
        }
    }

    /// Settles every task in [`Phase::Deciding`], and those that come after them at once.
    pub fn decide(&mut self, cluster: &Cluster, oversubscribe: bool, predictor: &mut Predictor) {
        while let Some((id, answer)) = self.groups.undecided.pop_front() {
            if self.task(id).phase != Phase::Deciding || self.is_reused(id, answer.as_ref()) {
                continue;
            }
            self.tasks[id.index()].is_undecided = false;
            self.see(cluster, oversubscribe);
            let decided = match self.workflow.task(id).pattern() {
                Some(_) => self.expand(id, answer, cluster, predictor),
                None => self.sample_or_admit(id, predictor),
            };
            if let Err(reason) = decided {
                self.end_task(id, TaskState::Failed, Some(reason));
                self.groups.has_failed |= !self.workflow.task(id).is_excused();
            }
        }
    }

    /// Under `resume`: ends the task if an earlier success stands for it, or else notes why not.
    fn is_reused(&mut self, id: TaskId, answer: Option<&Probed>) -> bool {
        let task = self.workflow.task(id);
        let upstream = self.task(id).upstream;
        let (Some(precedents), Some(found), true) = (&mut self.precedents, answer, acts_as_one(task)) else {
            return false;
        };
        match precedents.judge(&self.workflow, found, upstream) {
            Judgement::Reuse(proof) => {
                let reason = format!("unchanged since run {}", proof.run.short());
                self.note_outputs(id, &proof.outputs);
                self.record_mut(id).proof = Some(Box::new(proof));
                self.end_task(id, TaskState::Succeeded, Some(reason));
                true
            }
            Judgement::Run { because } => {
                let whole = task.group().filter(|group| acts_as_one(*group));
                let because = whole
                    .and_then(|it| self.task(it.id()).record.runs_because.clone())
                    .unwrap_or(because.into());
                self.record_mut(id).runs_because = Some(because);
                false
            }
        }
    }

    /// A time for a result of this run's, which is later than any that it may reuse, whatever the clock has done.
    pub fn fresh_time(&self, now: Time) -> Time {
        self.precedents.as_ref().map(Precedents::end).unwrap_or_default().max(now)
    }

    fn expand(
        &mut self,
        id: TaskId,
        answer: Option<Probed>,
        cluster: &Cluster,
        predictor: &mut Predictor,
    ) -> Result<(), String> {
        let (files, listings) = answer.map(|answer| (answer.files, answer.listings)).unwrap_or_default();
        let listings = listings.into_iter().collect::<Result<Vec<_>, _>>()?;
        for notice in listings.iter().flat_map(|listing| &listing.notices) {
            if self.record.notices.len() < MOST_NOTICES && !self.record.notices.contains(notice) {
                self.record.notices.push(notice.clone());
            }
        }
        let (task, setting) = (self.workflow.task(id), &mut Vec::new());
        let nodes = self.lane(id).reach.nodes.iter().map(|node| cluster[*node].pool.capacity());
        let room = || Room::of(nodes, self.record.bounds);
        let findings = match task.pattern() {
            Some(Pattern::Split(split)) => {
                let input = task.inputs().len().saturating_sub(1);
                let size = files.get(input).copied().flatten().map(|file| file.size).ok_or_else(|| {
                    format!(
                        "its input {} is missing",
                        task.inputs().last().map(workflow::Input::text).unwrap_or_default()
                    )
                })?;
                let parts =
                    split.parts.unwrap_or_else(|| choices::parts(self.subject(id), size, &room(), predictor));
                Findings::Parts { size, parts }
            }
            Some(Pattern::Tune(_)) => {
                let subject = self.subject(id);
                #[expect(clippy::cast_possible_truncation, reason = "a logarithm is small")]
                let key = (
                    self.task(id).kind,
                    subject.input.unwrap_or_default().as_f64().max(1.0).log(LIKE_SIZE) as i64,
                );
                let known = self.groups.settings.get(&key).filter(|_| task.features().is_empty()).cloned();
                setting.push(known.unwrap_or_else(|| choices::setting(subject, &room(), predictor)));
                self.groups.settings.insert(key, setting[0].clone());
                Findings::Settings { values: setting, are_trials: false }
            }
            _ => Findings::Listings(&listings),
        };
        // A `retry` may run these again, and the members must then wait for them.
        let unsuccessful =
            task.awaited().filter(|parent| self.task(*parent).record.state != TaskState::Succeeded);
        let expansion = self.workflow.expand(id, findings, &unsuccessful.collect::<Vec<_>>())?;
        self.grow(expansion, predictor);
        Ok(())
    }
}
