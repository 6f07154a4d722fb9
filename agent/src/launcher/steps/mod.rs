//! Splits an attempt into its steps, and combines their results. An attempt that is not a `pipe` has one step. Pure.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use highwater_common::attempt::Outcome;
use highwater_common::link::{AttemptResult, Launch, Step};
use highwater_common::text::{OsText, single_quoted};
use highwater_common::units::Bytes;

use super::verdict::Stop;
use crate::ledger::StepId;
use crate::wrapper;

/// What a shell exits with when its command is killed by SIGPIPE.
const BROKEN_PIPE_STATUS: i32 = 128 + libc::SIGPIPE;

/// These stay well below bubblewrap's limit of 9,000 arguments, and the kernel's limit of 128 KiB for one argument.
const MOST_ARGUMENTS: usize = 1000;
const MOST_BYTES: usize = 64 << 10;

fn count(launch: &Launch) -> usize {
    launch.pipe.len().max(1)
}

pub fn ids(launch: &Launch) -> impl Iterator<Item = StepId> + use<> {
    let attempt = launch.attempt;
    (0..count(launch)).map(move |position| StepId { attempt, position })
}

/// Returns a step as if it were an attempt by itself.
pub fn launch_of(whole: &Arc<Launch>, position: usize) -> Arc<Launch> {
    let Some(Step { argv, passes_inputs, env, reservation, cap, sizing, threads, sets_thread_variables }) =
        whole.pipe.get(position).cloned()
    else {
        return whole.clone();
    };
    let mut step = Launch {
        argv,
        passes_inputs,
        reservation,
        cap,
        sizing,
        threads,
        sets_thread_variables,
        pipe: Vec::new(),
        ..Launch::clone(whole)
    };
    step.env.extend(env);
    if position > 0 {
        step.wrap.stdin = None;
    }
    if position + 1 < count(whole) {
        step.wrap.stdout = None;
        if let Some(sandbox) = &mut step.wrap.sandbox {
            sandbox.checks_outputs = false;
        }
    }
    Arc::new(step)
}

/// Whether the shell text of any step, with the paths of the inputs, is too much to pass as arguments.
pub fn has_long_text(launch: &Launch, input_paths: &[String]) -> bool {
    let steps = launch.pipe.iter().map(|step| (&step.argv, step.passes_inputs));
    let shells =
        steps.chain([(&launch.argv, launch.passes_inputs)]).filter(|(_, passes_inputs)| *passes_inputs);
    let longest = shells.map(|(argv, _)| argv.iter().map(|word| word.as_bytes().len()).sum::<usize>()).max();
    longest.is_some_and(|text| {
        input_paths.len() > MOST_ARGUMENTS
            || text + input_paths.iter().map(String::len).sum::<usize>() > MOST_BYTES
    })
}

/// Returns the arguments to spawn for a step: its wrapper, its command and the paths of its inputs.
///
/// With `text_file`, the shell reads its text and the paths from that file, whose content is returned too.
pub fn command<'a>(
    step: &'a Launch,
    input_paths: &[String],
    text_file: Option<&Path>,
) -> (Cow<'a, [OsText]>, Option<Vec<u8>>) {
    let (mut argv, mut content) = (Cow::from(&step.argv), None);
    if step.passes_inputs {
        match (argv.to_mut().as_mut_slice(), text_file) {
            ([.., text, _name], Some(file)) => {
                let paths: Vec<String> = input_paths.iter().map(|path| single_quoted(path)).collect();
                content =
                    Some([format!("set -- {}; ", paths.join(" ")).as_bytes(), text.as_bytes()].concat());
                *text = format!(". {}", single_quoted(&file.to_string_lossy())).into();
            }
            _ => argv.to_mut().extend(input_paths.iter().map(|path| path.as_str().into())),
        }
    }
    if !step.wrap.is_empty() {
        argv = wrapper::command(&step.wrap, argv.into_owned()).into();
    }
    (argv, content)
}

#[derive(Debug)]
struct StepEnd {
    position: usize,
    result: AttemptResult,
    stop: Option<Stop>,
}

/// Why a step did not succeed. The earlier variants better explain why the whole attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    OutOfMemory,
    OwnFailure,
    /// The whole attempt was ended from outside.
    Stopped,
    AnotherStep,
}

impl StepEnd {
    fn cause(&self) -> Option<Cause> {
        match (self.result.outcome, self.stop) {
            (Outcome::Succeeded, _) => None,
            (Outcome::OutOfMemory, _) => Some(Cause::OutOfMemory),
            (_, None | Some(Stop::OutOfMemory | Stop::ScratchFull(_))) => Some(Cause::OwnFailure),
            (_, Some(Stop::WithPipe)) => Some(Cause::AnotherStep),
            (_, Some(_)) => Some(Cause::Stopped),
        }
    }
}

/// The ends of an attempt's steps, in the order in which they came.
#[derive(Debug)]
pub struct Ends {
    count: usize,
    ends: Vec<StepEnd>,
}

impl Ends {
    pub fn of(launch: &Launch) -> Self {
        Self { count: count(launch), ends: Vec::with_capacity(count(launch)) }
    }

    /// Returns true if the step has failed.
    ///
    /// SIGPIPE is no failure once the next step has ended. Until then the pipe to it is open, so the signal came
    /// from something else, and what the step has written may be incomplete.
    pub fn add(&mut self, position: usize, mut result: AttemptResult, stop: Option<Stop>) -> bool {
        let broke = result.signal == Some(libc::SIGPIPE) || result.exit_code == Some(BROKEN_PIPE_STATUS);
        let has_lost_reader = self.ends.iter().any(|end| end.position == position + 1);
        if broke && has_lost_reader && stop.is_none() && result.outcome == Outcome::Failed {
            result.outcome = Outcome::Succeeded;
            result.reason = None;
        }
        let has_failed = result.outcome != Outcome::Succeeded;
        self.ends.push(StepEnd { position, result, stop });
        has_failed
    }

    pub fn are_all_in(&self) -> bool {
        self.ends.len() == self.count
    }

    pub fn into_result(mut self, launch: &Launch) -> AttemptResult {
        if let Some(only) = self.ends.pop_if(|_| launch.pipe.is_empty()) {
            return only.result;
        }
        let causes = self.ends.iter().filter_map(|end| Some((end.cause()?, end.position)));
        let culprit = causes.min_by_key(|(cause, _)| *cause);
        self.ends.sort_by_key(|end| end.position);
        let reserved = launch.pipe.iter().map(|step| step.reservation);
        let steps: Vec<AttemptResult> = self
            .ends
            .into_iter()
            .zip(reserved)
            .map(|(end, reserved)| AttemptResult { reserved, ..end.result })
            .collect();

        let mut whole = steps[culprit.map_or(self.count - 1, |(_, position)| position)].clone();
        if let Some((Cause::OutOfMemory | Cause::OwnFailure, position)) = culprit {
            whole.reason = whole.reason.map(|reason| format!("step {} {reason}", position + 1));
        }
        let total = |figure: fn(&AttemptResult) -> Option<Bytes>| {
            steps.iter().filter_map(figure).reduce(|total, more| total + more)
        };
        AttemptResult {
            peak: total(|step| step.peak),
            need: total(|step| step.need).and(total(|step| step.need.or(step.peak))),
            cap: total(|step| step.cap),
            jvm: None,
            shape: None,
            notices: steps.iter().flat_map(|step| step.notices.clone()).collect(),
            duration: steps.iter().map(|step| step.duration).max().unwrap_or_default(),
            paused: steps.iter().map(|step| step.paused).max().unwrap_or_default(),
            cpu_time: steps.iter().filter_map(|step| step.cpu_time).reduce(|total, more| total + more),
            cpu_wait: steps.iter().filter_map(|step| step.cpu_wait).reduce(|total, more| total + more),
            steps,
            ..whole
        }
    }
}
