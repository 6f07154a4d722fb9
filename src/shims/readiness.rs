//! Decides whether a job can be sent to the coordinator, and what it is to wait for there. Pure.
//!
//! The coordinator can wait for all of several jobs of the same run. A job that waits for anything else is kept back
//! until that has happened.

use highwater_common::api::{After, Milestone};
use highwater_common::units::Time;

use super::spool::{Batch, Part, Prerequisite, Standing, State};

/// The most conditions that the jobs of one batch are sent with. An array may wait for all of another array.
const MOST_CONDITIONS: usize = 100_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    /// The job can be sent with these conditions.
    After(Vec<After>),
    Later,
    Never,
}

/// An earlier batch that a job waits for.
#[derive(Clone, Copy)]
pub struct Earlier<'a> {
    pub batch: &'a Batch,
    pub standings: &'a [Standing],
    pub is_unsent: bool,
}

/// Returns the readiness of each of a batch's jobs, or `None` if one of them has to be kept back.
pub fn of_batch(batch: &Batch, earlier: &[Earlier], now: Time) -> Option<Vec<Readiness>> {
    if batch.gate.not_before.is_some_and(|time| time > now) {
        return None;
    }
    let (mut all, mut conditions) = (Vec::new(), 0);
    for position in 0..batch.size() {
        match of_job(batch, position, earlier, now) {
            Readiness::Later => return None,
            Readiness::After(after) => {
                conditions += after.len();
                all.push(Readiness::After(after));
            }
            Readiness::Never => all.push(Readiness::Never),
        }
        if conditions > MOST_CONDITIONS {
            return None;
        }
    }
    // The coordinator would skip a job whose conditions fail.
    let must_stay = batch.gate.outlasts_failure && (conditions > 0 || all.contains(&Readiness::Never));
    (!must_stay).then_some(all)
}

pub fn of_job(batch: &Batch, position: usize, earlier: &[Earlier], now: Time) -> Readiness {
    let each: Vec<Readiness> = (batch.gate.prerequisites.iter())
        .map(|wanted| match earlier.iter().find(|other| other.batch.id == wanted.batch) {
            Some(other) => of_prerequisite(batch, position, wanted, *other, now),
            None => Readiness::Never,
        })
        .collect();
    if batch.gate.needs_any && each.len() > 1 {
        return match each.iter().all(|one| *one == Readiness::Never) {
            true => Readiness::Never,
            false if each.contains(&Readiness::After(Vec::new())) => Readiness::After(Vec::new()),
            false => Readiness::Later,
        };
    }
    if each.contains(&Readiness::Never) {
        return Readiness::Never;
    }
    let mut all = Vec::new();
    for one in each {
        let Readiness::After(after) = one else { return Readiness::Later };
        all.extend(after);
    }
    Readiness::After(all)
}

fn of_prerequisite(
    batch: &Batch,
    position: usize,
    wanted: &Prerequisite,
    other: Earlier,
    now: Time,
) -> Readiness {
    let one = match wanted.part {
        Part::All => None,
        Part::Position(position) => Some(position),
        Part::SameIndex => batch.index(position).and_then(|index| other.batch.position_of_index(index)),
    };
    let positions = one.map_or(0..other.batch.size(), |position| position..position + 1);
    let is_decided = |standing: &Standing| match wanted.when {
        Milestone::Start => {
            standing.started_at.or(standing.ended_at).is_some_and(|at| at + wanted.delay <= now)
        }
        _ => standing.state.has_ended(),
    };
    let undecided: Vec<usize> = positions.clone().filter(|at| !is_decided(&other.standings[*at])).collect();
    let has_failure = other.standings[positions.clone()]
        .iter()
        .any(|standing| standing.state.has_ended() && standing.state != State::Completed);
    // `afternotok` on an array waits for all its elements, and then needs one of them to have failed.
    let when = match wanted.when {
        Milestone::Success if has_failure => return Readiness::Never,
        Milestone::Failure if has_failure => Milestone::End,
        Milestone::Failure if undecided.is_empty() => return Readiness::Never,
        Milestone::Failure if undecided.len() > 1 => return Readiness::Later,
        when => when,
    };
    let coordinator_can_wait = other.batch.run == batch.run && !other.is_unsent && wanted.delay.is_zero();
    if !undecided.is_empty() && !coordinator_can_wait {
        return Readiness::Later;
    }
    Readiness::After(undecided.into_iter().map(|at| After { job: other.batch.task_name(at), when }).collect())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::spool::Gate;
    use super::*;

    use State::{Completed, Failed, Running};

    /// Says what the elements 1 and 2 of an array in run 1 wait for, given an earlier array with the same indices.
    fn decide(wanted: &[(Milestone, Part)], needs_any: bool, run: u128, states: [State; 2]) -> String {
        let prerequisites = wanted.iter().map(|(when, part)| Prerequisite {
            batch: 1,
            part: *part,
            when: *when,
            delay: Duration::ZERO,
        });
        let gate = Gate { prerequisites: prerequisites.collect(), needs_any, ..Gate::default() };
        let (earlier, batch) =
            (Batch::example(1, run, Some("1-2")), Batch { gate, ..Batch::example(3, 1, Some("1-2")) });
        let standings = states.map(|state| Standing { state, ..Standing::default() });
        let earlier = [Earlier { batch: &earlier, standings: &standings, is_unsent: false }];
        let words = |readiness: Readiness| match readiness {
            Readiness::After(after) => {
                after.iter().map(|it| format!("{:?} {}", it.when, it.job)).collect::<Vec<_>>().join("+")
            }
            other => format!("{other:?}"),
        };
        of_batch(&batch, &earlier, Time::EPOCH)
            .map_or("kept".into(), |all| all.into_iter().map(words).collect::<Vec<_>>().join(", "))
    }

    #[test]
    fn the_coordinator_waits_only_for_unfinished_jobs_of_the_same_run() {
        let all_succeed = [(Milestone::Success, Part::All)];
        assert_eq!(decide(&all_succeed, false, 1, [Completed, Running]), "Success x[1_2], Success x[1_2]");
        assert_eq!(decide(&all_succeed, false, 2, [Completed, Running]), "kept");
        assert_eq!(decide(&all_succeed, false, 2, [Completed, Completed]), ", ");
        assert_eq!(decide(&all_succeed, false, 2, [Failed, Running]), "Never, Never");
    }

    #[test]
    fn aftercorr_pairs_the_elements() {
        assert_eq!(
            decide(&[(Milestone::Success, Part::SameIndex)], false, 1, [Failed, Running]),
            "Never, Success x[1_2]"
        );
    }

    #[test]
    fn afternotok_needs_all_elements_to_end_and_one_to_fail() {
        let decide = |states| decide(&[(Milestone::Failure, Part::All)], false, 1, states);
        assert_eq!(decide([Running, Running]), "kept");
        assert_eq!(decide([Failed, Running]), "End x[1_2], End x[1_2]");
        assert_eq!(decide([Completed, Running]), "Failure x[1_2], Failure x[1_2]");
        assert_eq!(decide([Completed, Completed]), "Never, Never");
    }

    #[test]
    fn one_of_several_alternatives_is_enough() {
        let decide =
            |states| decide(&[0, 1].map(|at| (Milestone::Success, Part::Position(at))), true, 1, states);
        assert_eq!(decide([Failed, Running]), "kept");
        assert_eq!(decide([Running, Completed]), ", ");
        assert_eq!(decide([Failed, Failed]), "Never, Never");
    }
}
