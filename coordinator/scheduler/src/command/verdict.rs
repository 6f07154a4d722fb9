//! What follows an attempt: the task's end, or another try.

use highwater_common::attempt::Outcome;
use highwater_common::jvm;
use highwater_common::link::{AttemptResult, Cap};
use highwater_common::units::Bytes;
use highwater_common::workflow::TaskView;

use super::giving_way;
use crate::records::{AttemptRecord, TaskRecord};

/// A task may be lost with its node so many times. Without a limit, a task that crashes nodes would crash them all.
const MOST_LOSSES: u32 = 5;

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Succeeded,
    Failed(String),
    /// Run the task again at once, without using up a retry.
    Again,
    /// Run the task again after its `retry_delay`. This has used up a retry.
    Retry,
}

/// The most memory that a task can be given, and whether a node or the run's bound sets that.
#[derive(Clone, Copy)]
pub enum Ceiling {
    Node(Bytes),
    Run(Bytes),
    /// No node that the task may use is up.
    Unknown,
}

impl Ceiling {
    pub fn less(self, taken: Bytes) -> Self {
        match self {
            Self::Node(most) => Self::Node(most - taken),
            Self::Run(most) => Self::Run(most - taken),
            Self::Unknown => self,
        }
    }

    /// Returns the largest cap that a task can have outgrown while there is still a larger one to give it.
    fn just_below(self) -> Bytes {
        match self {
            Self::Node(most) | Self::Run(most) => most - Bytes(1),
            Self::Unknown => Bytes::MAX,
        }
    }
}

/// Judges a plain command: counts the attempt in `record`, and decides what follows.
pub fn judge(
    task: TaskView,
    record: &mut TaskRecord,
    attempt: &AttemptRecord,
    result: &AttemptResult,
    ceiling: Ceiling,
) -> Verdict {
    let reason = result.reason.clone().unwrap_or_else(|| result.outcome.to_string());
    let verdict = match (result.outcome, attempt.cap) {
        (Outcome::Succeeded, _) => return Verdict::Succeeded,
        (Outcome::GaveWay, _) if record.setbacks().gave_way_at.is_none() => {
            giving_way::note(record.setbacks_mut(), attempt, result, ceiling.just_below());
            Verdict::Again
        }
        // A node that has a protected task give way is at fault. Counting that as a loss puts a limit on it.
        (Outcome::Lost | Outcome::Cancelled | Outcome::GaveWay, _) => {
            record.losses += 1;
            if record.losses > MOST_LOSSES {
                return Verdict::Failed(format!("was lost {} times. The last time: {reason}", record.losses));
            }
            Verdict::Again
        }
        (Outcome::OutOfMemory, Cap::Learned { max } | Cap::Shared { max })
            if result.memory_evidence.sized_for.is_some() =>
        {
            raise_own_limit(task, record, result, ceiling);
            match nothing_larger(attempt.claim.memory, max, ceiling) {
                Some(advice) if !resize_heaps(record, result) => {
                    return ordinary_failure(
                        task,
                        record,
                        format!("{reason}. Unless it sets that limit itself, it {advice}"),
                    );
                }
                _ => Verdict::Again,
            }
        }
        (Outcome::OutOfMemory, _) if override_heap(task, record, result, ceiling) => Verdict::Again,
        (Outcome::OutOfMemory, _) if resize_heaps(record, result) => Verdict::Again,
        (Outcome::OutOfMemory, Cap::Learned { max } | Cap::Shared { max }) if result.ran_out_of_heap => {
            if let Some(advice) = enlarge_heap(record, result, max, ceiling) {
                return Verdict::Failed(advice);
            }
            Verdict::Again
        }
        (Outcome::OutOfMemory, Cap::Shared { .. }) => {
            record.setbacks_mut().exceeded = record.setbacks().exceeded.max(result.peak);
            Verdict::Again
        }
        (Outcome::OutOfMemory, Cap::Learned { max }) => {
            let had = result.cap.unwrap_or_default().max(attempt.at_start().memory);
            record.setbacks_mut().exceeded = record.setbacks().exceeded.max(Some(had));
            if let Some(advice) = nothing_larger(had, max, ceiling) {
                return Verdict::Failed(advice);
            }
            Verdict::Again
        }
        (Outcome::OutOfMemory, Cap::Fixed) => {
            let size = attempt.shown.reserved_bytes;
            let advice =
                format!("needs more than its fixed {size}. Raise `memory`, or remove it to have it learned");
            return ordinary_failure(task, record, advice);
        }
        (Outcome::Failed | Outcome::TimedOut, _) => return ordinary_failure(task, record, reason),
    };
    if task.rerun() { verdict } else { Verdict::Failed(format!("{reason}, and may not be started twice")) }
}

/// Fails a task whose attempt changed its inputs. A retry would start from other files, and could give a wrong result.
pub fn unless_inputs_changed(task: TaskView, verdict: Verdict, result: &AttemptResult) -> Verdict {
    match (verdict, &result.changed_input) {
        (Verdict::Again | Verdict::Retry, Some(input)) => {
            let reason = result.reason.clone().unwrap_or_else(|| result.outcome.to_string());
            let remedy = if task.job().is_some() { "run it again" } else { "use `highwater retry`" };
            Verdict::Failed(format!(
                "{reason}. It is not retried, as its input {input} was changed, moved or removed while it ran. \
                 Put that right, and then {remedy}"
            ))
        }
        (verdict, _) => verdict,
    }
}

pub fn ordinary_failure(task: TaskView, record: &mut TaskRecord, reason: String) -> Verdict {
    record.failures += 1;
    if task.rerun() && record.failures <= task.retries() { Verdict::Retry } else { Verdict::Failed(reason) }
}

/// Has the next attempt's heaps sized for the number of JVMs that this attempt ran. Returns true if that is worth
/// another attempt. The number must be higher than any before, so that such attempts come to an end.
fn resize_heaps(record: &mut TaskRecord, result: &AttemptResult) -> bool {
    let counted = result.memory_evidence.habits.jvms_at_once.or(Some(1));
    let is_news = result.memory_evidence.heaps_were_missized && counted > record.setbacks().jvms_at_once;
    if is_news {
        record.setbacks_mut().jvms_at_once = counted;
    }
    is_news
}

/// For a job whose `-Xmx` may come from its request: has the next attempts' heaps set by Highwater, if that heap ran
/// out or is larger than the job can ever have. Returns true if so, which is at most once for a job.
fn override_heap(task: TaskView, record: &mut TaskRecord, result: &AttemptResult, ceiling: Ceiling) -> bool {
    let is_learned = result.jvm.is_some_and(|jvm| jvm.heap_is_learned);
    if !task.knows_request() || is_learned || record.setbacks().own_heap.is_some() {
        return false;
    }
    // A JVM that fails at once may be gone before its heap has been read.
    let heap = result.jvm.map(|jvm| jvm.heap_max_bytes).unwrap_or_default();
    let with_room_beside = jvm::reservation_for(heap);
    let outgrown = if result.ran_out_of_heap {
        with_room_beside
    } else if result.jvm.is_some() && with_room_beside > ceiling.just_below() {
        result.cap.unwrap_or_default()
    } else {
        return false;
    };
    let setbacks = record.setbacks_mut();
    setbacks.own_heap = Some(heap);
    setbacks.exceeded = setbacks.exceeded.max(Some(outgrown.min(ceiling.just_below())));
    true
}

/// For a task that failed with its own out-of-memory error: records the memory that it sized itself for as too small.
/// From the second such failure on, the size is doubled as well, since the task's limit may not follow its memory at
/// all.
fn raise_own_limit(task: TaskView, record: &mut TaskRecord, result: &AttemptResult, ceiling: Ceiling) {
    let (allowance, setbacks) = (result.cap.unwrap_or_default(), record.setbacks_mut());
    let sized_for =
        result.memory_evidence.sized_for.filter(|_| !task.names_its_memory()).unwrap_or(allowance);
    let growth = if std::mem::replace(&mut setbacks.has_said_too_little, true) { 2.0 } else { 1.0 };
    setbacks.exceeded = setbacks.exceeded.max(Some(sized_for.times(growth).min(ceiling.just_below())));
}

/// Has the next attempt get twice the memory and twice the heap. Returns advice for the user if that cannot help.
fn enlarge_heap(
    record: &mut TaskRecord,
    result: &AttemptResult,
    max: Option<Bytes>,
    ceiling: Ceiling,
) -> Option<String> {
    let had = result.cap.unwrap_or_default();
    // A script may work its heap out from the task's memory. Only a second try shows that it does not.
    let own_heap = result.jvm.filter(|jvm| !jvm.heap_is_learned).map(|jvm| jvm.heap_max_bytes);
    if let Some(heap) = own_heap {
        let earlier_heap = record.setbacks_mut().own_heap.replace(heap);
        if earlier_heap >= Some(heap) {
            return Some(format!(
                "ran out of the Java heap of {heap} that it sets itself. Raise its -Xmx, or remove that to have it \
                 learned"
            ));
        }
    }
    let doubled = had.times(2.0).max(jvm::reservation_for(jvm::heap_for(had).times(2.0)));
    record.setbacks_mut().exceeded =
        record.setbacks().exceeded.max(Some((doubled - Bytes(1)).min(ceiling.just_below())));
    nothing_larger(had, max, ceiling)
}

/// Returns advice for the user if a task that outgrew `had` cannot be given more.
fn nothing_larger(had: Bytes, max: Option<Bytes>, ceiling: Ceiling) -> Option<String> {
    // The kernel rounds a cap down to whole pages.
    let reached = |limit: Bytes| had + Bytes::kib(64) >= limit;
    match (max, ceiling) {
        (Some(max), _) if reached(max) => Some(format!("needs more than its `max` of {max}. Raise that")),
        (_, Ceiling::Run(most)) if reached(most) => {
            Some(format!("needs more than the {most} that the run is bounded to. Raise --memory"))
        }
        (_, Ceiling::Node(most)) if reached(most) => Some(format!(
            "needs more than the largest node has ({most}). Make it need less, or add a larger node"
        )),
        _ => None,
    }
}
