//! All that is known of one kind, and the answers that have been worked out from it.

use std::collections::HashMap;
use std::hash::Hash;

use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::sizing::Habits;
use highwater_common::units::Bytes;

use crate::duration::{DurationModel, NodeSpeeds, Outlook};
use crate::forecast::{FeatureNames, Place, PlaceKey};
use crate::memory::{MemoryModel, Price};
use crate::{MemoryEstimate, Query, stack};

/// The most answers of each sort that are kept for a kind.
const MOST_ANSWERS: usize = 1024;
/// The stack is fitted again when the runs have grown by a quarter, or by this many.
const LONGEST_STACK_WAIT: u64 = 2000;

/// The answers given since the last revision.
#[derive(Clone, Debug, Default)]
struct Answers {
    memory: HashMap<(PlaceKey, [Option<Bytes>; 3]), Option<MemoryEstimate>>,
    duration: HashMap<PlaceKey, Option<Outlook>>,
}

fn keep<K: Eq + Hash, V>(answers: &mut HashMap<K, V>, question: K, answer: V) {
    if answers.len() >= MOST_ANSWERS {
        answers.clear();
    }
    answers.insert(question, answer);
}

#[derive(Clone, Debug, Default)]
pub struct Model {
    pub names: FeatureNames,
    pub memory: MemoryModel,
    pub duration: DurationModel,
    pub habits: Habits,
    revision: u64,
    answers: Option<Box<Answers>>,
    /// Names the latest fit that was handed out, and the number of runs that there had been by then.
    pub fit_ticket: u64,
    runs_at_fit: u64,
}

impl Model {
    /// Returns whether the model must be revised.
    pub fn observe(&mut self, observation: &Observation, speeds: &mut NodeSpeeds) -> bool {
        let has_new_names = self.names.extend(&observation.features);
        let place = self.names.place(observation.input_bytes, &observation.features);
        has_new_names
            | self.note_habits(observation)
            | self.memory.observe(&place, observation)
            | self.duration.observe(&place, observation, speeds)
    }

    /// A task that started before a habit was known does not report it, so a success never takes one away.
    /// Returns whether they have changed.
    fn note_habits(&mut self, observation: &Observation) -> bool {
        let (known, seen) = (self.habits, observation.habits);
        if observation.outcome == Outcome::Succeeded {
            self.habits = Habits {
                jvms_at_once: seen.jvms_at_once.or(known.jvms_at_once),
                rereads_files: seen.rereads_files || known.rereads_files,
                enough_bytes: seen.enough_bytes.max(known.enough_bytes),
                last_heap: seen.last_heap.or(known.last_heap),
            };
        }
        self.habits != known
    }

    /// Takes in the runs that wait. A revision must follow.
    pub fn settle(&mut self) {
        self.memory.forecaster.settle();
        self.duration.settle();
    }

    pub fn revise(&mut self, revision: u64, price: Price) {
        self.revision = revision;
        self.answers = None;
        self.memory.renew_terms(price);
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    fn runs(&self) -> u64 {
        self.memory.forecaster.first_serial() + self.memory.forecaster.window().len() as u64
    }

    pub fn wants_fit(&self) -> bool {
        let window = self.memory.forecaster.window();
        window.len() >= stack::LEAST_RUNS
            && self.runs() >= self.runs_at_fit + (self.runs_at_fit / 4).min(LONGEST_STACK_WAIT)
            && window.iter().any(|sample| sample.place.features != window[0].place.features)
    }

    pub fn await_fit(&mut self, ticket: u64) {
        (self.fit_ticket, self.runs_at_fit) = (ticket, self.runs());
    }

    pub fn memory(&mut self, query: &Query) -> Option<MemoryEstimate> {
        let place = self.memory.forecaster.round(self.names.place(query.input, query.features));
        let question = (place.key(), [query.requested, query.exceeded, Some(query.largest)]);
        if let Some(answer) = self.answers.as_ref().and_then(|answers| answers.memory.get(&question)) {
            return answer.clone();
        }
        let seconds = self.outlook(place.clone()).map(|outlook| outlook.anywhere().mean.as_secs_f64());
        let answer = self.memory.estimate(&place, query, seconds);
        if self.memory.forecaster.is_ripe() {
            keep(&mut self.answers.get_or_insert_default().memory, question, answer.clone());
        }
        answer
    }

    pub fn duration(&mut self, query: &Query) -> Option<Outlook> {
        self.outlook(self.names.place(query.input, query.features))
    }

    fn outlook(&mut self, place: Place) -> Option<Outlook> {
        let place = self.duration.forecaster.round(place);
        let question = place.key();
        if let Some(answer) = self.answers.as_ref().and_then(|answers| answers.duration.get(&question)) {
            return *answer;
        }
        let answer = self.duration.outlook(&place);
        if self.duration.forecaster.is_ripe() {
            keep(&mut self.answers.get_or_insert_default().duration, question, answer);
        }
        answer
    }
}
