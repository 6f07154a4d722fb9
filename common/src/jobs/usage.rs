//! Sums up the memory that jobs requested, reserved and used, and puts that into words.

use indexmap::IndexMap;

use crate::api::{RuleUsage, Usage, UsageFigures};
use crate::attempt::Outcome;
use crate::attempt_span::{AttemptSpan, SpanState};
use crate::curve::Point;
use crate::units::Bytes;
use crate::wording::{counted, memory_time, paused_in_words, rough_percent, with_commas};
use crate::workflow::Workflow;

/// The text has a line for at most this many rules.
const MOST_RULES_IN_TEXT: usize = 5;

/// `spans` are the run's attempts, sorted by task and then by time. Only those that have ended count.
pub fn usage(workflow: &Workflow, spans: &[AttemptSpan]) -> Usage {
    let counts = |span: &&AttemptSpan| {
        matches!(span.state, SpanState::Ended(_)) && span.task.index() < workflow.tasks.len()
    };
    let ended: Vec<&AttemptSpan> = spans.iter().filter(counts).collect();
    let (mut total, mut by_rule) = (UsageFigures::default(), IndexMap::<String, UsageFigures>::new());
    for attempts in ended.chunk_by(|one, next| one.task == next.task) {
        let task = workflow.task(attempts[0].task);
        let figures = figures_of_job(task.memory().requested(), attempts);
        add(&mut total, figures);
        add(by_rule.entry(task.stem()).or_default(), figures);
    }
    let mut rules: Vec<_> = by_rule.into_iter().map(|(rule, figures)| RuleUsage { rule, figures }).collect();
    let weight = |rule: &RuleUsage| rule.figures.requested_byte_s.max(rule.figures.reserved_byte_s);
    rules.sort_by(|one, other| weight(other).total_cmp(&weight(one)));
    Usage { text: describe(&total, &rules), total, rules }
}

fn seconds(span: &AttemptSpan) -> f64 {
    (span.end.unwrap_or(span.start) - span.start).as_secs_f64()
}

/// Within its request the job would have run once and without a pause, so both count against what was saved.
fn figures_of_job(request: Option<Bytes>, attempts: &[&AttemptSpan]) -> UsageFigures {
    let over_time = |size: fn(&AttemptSpan) -> Bytes, at_point: fn(&Point) -> Bytes| -> f64 {
        let mean = |span: &AttemptSpan| match span.curve.points() {
            points @ [_, ..] if span.has_forecast => {
                points.iter().map(at_point).sum::<Bytes>().as_f64() / points.len() as f64
            }
            _ => size(span).as_f64(),
        };
        attempts.iter().map(|span| mean(span) * seconds(span)).sum()
    };
    // A reservation grows with the attempt's use.
    let reserved = over_time(|span| span.reserved.max(span.used.unwrap_or_default()), |point| point.reserved);
    let at_work = |span: &AttemptSpan| (seconds(span) - span.pauses.total.as_secs_f64()).max(0.0);
    let requested = request.zip(attempts.last()).map(|(request, last)| request.as_f64() * at_work(last));
    let gave_way = attempts.iter().filter(|span| span.state == SpanState::Ended(Outcome::GaveWay));
    let peak = attempts.iter().filter_map(|span| span.used).max();
    UsageFigures {
        jobs: 1,
        jobs_with_request: u64::from(request.is_some()),
        restarts: attempts.len() as u64 - 1,
        gave_way: gave_way.count() as u64,
        paused_s: attempts.iter().map(|span| span.pauses.total.as_secs_f64()).sum(),
        requested_byte_s: requested.unwrap_or(0.0),
        reserved_byte_s: reserved,
        used_byte_s: over_time(|span| span.used.unwrap_or_default(), |point| point.used),
        saved_byte_s: requested.map_or(0.0, |requested| requested - reserved),
        largest_request_bytes: request,
        largest_peak_bytes: peak,
        jobs_over_request: u64::from(request.is_some() && peak > request),
    }
}

fn add(sum: &mut UsageFigures, more: UsageFigures) {
    sum.jobs += more.jobs;
    sum.jobs_with_request += more.jobs_with_request;
    sum.restarts += more.restarts;
    sum.gave_way += more.gave_way;
    sum.paused_s += more.paused_s;
    sum.requested_byte_s += more.requested_byte_s;
    sum.reserved_byte_s += more.reserved_byte_s;
    sum.used_byte_s += more.used_byte_s;
    sum.saved_byte_s += more.saved_byte_s;
    sum.largest_request_bytes = sum.largest_request_bytes.max(more.largest_request_bytes);
    sum.largest_peak_bytes = sum.largest_peak_bytes.max(more.largest_peak_bytes);
    sum.jobs_over_request += more.jobs_over_request;
}

fn jobs(count: u64) -> String {
    counted(with_commas(count), "job")
}

fn describe(total: &UsageFigures, rules: &[RuleUsage]) -> String {
    if total.jobs == 0 {
        return "No job has run, so no memory was requested, reserved or used.".into();
    }
    let requested = match total.jobs_with_request {
        0 => "none".into(),
        _ => memory_time(total.requested_byte_s),
    };
    let (reserved, used) = (memory_time(total.reserved_byte_s), memory_time(total.used_byte_s));
    let mut lines = vec![format!(
        "Memory of {}: {requested} requested, {reserved} reserved, {used} used.",
        jobs(total.jobs)
    )];
    lines.extend(describe_saving(total));
    if total.jobs_over_request > 0 {
        lines.push(format!("{} needed more than was requested.", jobs(total.jobs_over_request)));
    }
    if total.restarts > 0 {
        lines.push(format!("Highwater made {}.", counted(with_commas(total.restarts), "restart")));
    }
    if total.gave_way > 0 {
        lines.push(format!("{} gave way, so that others had the memory to go on.", jobs(total.gave_way)));
    }
    if let Some(time) = paused_in_words(total.paused_s) {
        lines.push(format!("Jobs were paused for {time} in all, waiting for memory."));
    }
    lines.extend(rules.iter().take(MOST_RULES_IN_TEXT).map(describe_rule));
    if rules.len() > MOST_RULES_IN_TEXT {
        lines.push(format!(
            "  The run's page has {}.",
            counted(rules.len() - MOST_RULES_IN_TEXT, "more rule")
        ));
    }
    lines.join("\n")
}

fn describe_saving(total: &UsageFigures) -> Option<String> {
    if total.requested_byte_s <= 0.0 {
        return None;
    }
    let share = total.saved_byte_s / total.requested_byte_s;
    Some(if share >= 0.001 {
        format!(
            "That saved {}, or {} of what was requested.",
            memory_time(total.saved_byte_s),
            rough_percent(share)
        )
    } else if total.used_byte_s < total.requested_byte_s / 2.0 {
        "That saved nothing yet. A rule's first jobs get their request, and later ones what those have used."
            .into()
    } else {
        "That saved nothing, as in all the jobs used over half of what they requested.".into()
    })
}

fn describe_rule(RuleUsage { rule, figures }: &RuleUsage) -> String {
    let asked = figures.largest_request_bytes.map_or("nothing".into(), |size| format!("up to {size}"));
    let used = figures.largest_peak_bytes.map(|size| format!(" and used up to {size}")).unwrap_or_default();
    format!("  {rule}: {} requested {asked}{used}.", jobs(figures.jobs))
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::time::Duration;

    use super::*;
    use crate::api::Job;
    use crate::ids::{RunId, TaskId};
    use crate::jobs::check_job;
    use crate::units::Time;

    fn span(task: u32, seconds: u64, reserved_gib: u64, used_gib: u64) -> AttemptSpan {
        AttemptSpan {
            run: RunId(uuid::Uuid::nil()),
            task: TaskId(task),
            node: "n1".into(),
            state: SpanState::Ended(Outcome::Succeeded),
            start: Time::EPOCH,
            end: Some(Time::EPOCH + Duration::from_secs(seconds)),
            reserved: Bytes::gib(reserved_gib),
            used: Some(Bytes::gib(used_gib)),
            has_forecast: false,
            cpu_seconds: None,
            curve: Default::default(),
            pauses: Default::default(),
        }
    }

    #[test]
    fn restarts_and_growth_count_against_the_saving_and_a_job_without_a_request_does_not() {
        let task = |(rule, request_gib): (&str, u64)| {
            let request_bytes = Some(Bytes::gib(request_gib));
            let job = Job { rule: rule.into(), argv: vec!["true".into()], request_bytes, ..Job::default() };
            check_job(job, Path::new("/w"), |_| String::new()).unwrap().into_task(rule.into())
        };
        let tasks = [("sort", 1), ("align", 8), ("plot", 0)].map(task).into();
        let spans = [span(0, 1, 1, 1), span(0, 2, 2, 3), span(1, 5, 2, 1), span(2, 4, 1, 1)];
        let usage = usage(&Workflow { tasks, ..Workflow::default() }, &spans);
        assert_eq!(
            usage.text,
            "Memory of 3 jobs: 42.0 GiB·s requested, 21.0 GiB·s reserved, 16.0 GiB·s used.\n\
             That saved 25.0 GiB·s, or 60% of what was requested.\n\
             1 job needed more than was requested.\n\
             Highwater made 1 restart.\n  \
             align: 1 job requested up to 8 GiB and used up to 1 GiB.\n  \
             sort: 1 job requested up to 1 GiB and used up to 3 GiB.\n  \
             plot: 1 job requested nothing and used up to 1 GiB."
        );
    }

    #[test]
    fn an_attempt_with_a_forecast_counts_along_its_curve_and_a_pause_of_no_length_is_not_mentioned() {
        let job = Job { rule: "sort".into(), argv: vec!["true".into()], ..Job::default() };
        let tasks =
            vec![check_job(job, Path::new("/w"), |_| String::new()).unwrap().into_task("sort".into())];
        let mut span = AttemptSpan { has_forecast: true, ..span(0, 1, 8, 7) };
        for (millis, gibibytes) in [(0, 1), (500, 7)] {
            let (used, reserved) = (Bytes::gib(gibibytes), Bytes::gib(gibibytes + 1));
            span.curve.add(Duration::from_millis(millis), Point { used, reserved, ..Point::default() });
        }
        span.pauses.total = Duration::from_micros(300);
        let text = usage(&Workflow { tasks, ..Workflow::default() }, &[span]).text;
        assert!(text.contains("5.0 GiB·s reserved, 4.0 GiB·s used") && !text.contains("paused"), "{text}");
    }

    #[test]
    fn a_pause_and_giving_way_count_against_the_saving() {
        let request_bytes = Some(Bytes::gib(8));
        let job = Job { rule: "sort".into(), argv: vec!["true".into()], request_bytes, ..Job::default() };
        let tasks =
            vec![check_job(job, Path::new("/w"), |_| String::new()).unwrap().into_task("sort".into())];
        let mut spans = [span(0, 1, 1, 1), span(0, 10, 2, 2)];
        spans[0].state = SpanState::Ended(Outcome::GaveWay);
        spans[1].pauses.total = Duration::from_secs(6);
        let Usage { total, text, .. } = usage(&Workflow { tasks, ..Workflow::default() }, &spans);
        assert_eq!((total.gave_way, total.paused_s), (1, 6.0));
        assert_eq!(total.saved_byte_s, Bytes::gib(8 * 4 - 21).as_f64());
        assert!(text.contains("1 job gave way") && text.contains("Jobs were paused for 6"), "{text}");
    }
}
