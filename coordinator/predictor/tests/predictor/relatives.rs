//! What a kind with little or no history takes from related kinds.

use highwater_common::attempt::Outcome;
use highwater_common::history::Kind;
use highwater_predictor::{Lender, Predictor};

use crate::support::*;

fn owned(owner: &str, name: &str) -> Kind {
    Kind { owner: Some(owner.into()), name: name.into() }
}

/// A predictor that has seen these runs of each of so many kinds of the pipeline `p`.
fn pipeline(kinds: usize, runs: &[Run]) -> Predictor {
    let mut predictor = Predictor::default();
    for number in 0..kinds {
        runs.iter().for_each(|run| predictor.observe(&kind(&format!("p/step{number}")), &run.0));
    }
    predictor
}

/// The borrowed size in MiB, where a fair share is 8,000 MiB.
fn borrowed(predictor: &Predictor, kind: &Kind, task: &Run) -> Option<(f64, Lender)> {
    let guess = task.0.requested_bytes.unwrap_or(mib(8000.0));
    predictor.borrow(kind, &task.query(), guess).map(|it| (in_mib(it.bytes).round(), it.lender))
}

/// The first reservation of a new kind of the pipeline, after it has had one run.
fn after_one_run(predictor: Predictor, run: Run, task: &Run) -> f64 {
    let mut learner = Learner { predictor, kind: kind("p/new") };
    learner.see(run);
    learner.first(task)
}

#[test]
fn a_request_is_cut_to_the_largest_share_that_the_pipeline_has_used() {
    let (new, task) = (kind("p/new"), task().requested(10_000.0));
    let runs = [peak(100.0).requested(1000.0)];
    assert_eq!(borrowed(&pipeline(2, &runs), &new, &task), None, "two kinds are too few");
    assert_eq!(borrowed(&pipeline(3, &[peak(100.0)]), &new, &task), None, "they had no requests");

    let mut predictor = pipeline(3, &runs);
    assert_eq!(borrowed(&predictor, &new, &task), Some((2500.0, Lender::Pipeline)), "a quarter at least");
    assert_eq!(borrowed(&predictor, &kind("other/new"), &task), None);
    let revision = predictor.revision(&new);
    predictor.observe(&kind("p/large"), &peak(400.0).requested(1000.0).0);
    assert_eq!(borrowed(&predictor, &new, &task), Some((5000.0, Lender::Pipeline)));
    assert_ne!(predictor.revision(&new), revision);
    predictor.observe(&kind("p/tight"), &peak(900.0).requested(1000.0).0);
    assert_eq!(borrowed(&predictor, &new, &task), None);
}

#[test]
fn without_a_request_a_task_gets_what_the_largest_kind_needed_up_to_its_fair_share() {
    let size = |need| borrowed(&pipeline(3, &[peak(need)]), &kind("p/new"), &task());
    assert_eq!((size(4000.0), size(20_000.0)), (Some((5000.0, Lender::Pipeline)), None));
}

#[test]
fn a_step_may_need_as_much_as_another_step_of_the_same_tool() {
    let mut predictor = pipeline(3, &[peak(10.0).requested(1000.0)]);
    predictor.observe(&kind("p/BWA_INDEX"), &peak(4000.0).requested(80_000.0).0);
    let size = |name| borrowed(&predictor, &kind(name), &task().requested(8000.0)).unwrap().0;
    assert_eq!((size("p/BWA_MEM"), size("p/FASTQC")), (5000.0, 2000.0));
}

#[test]
fn a_namesake_is_scaled_to_a_larger_input_and_can_raise_a_fair_share_but_no_request() {
    let mut predictor = Predictor::default();
    predictor.observe(&kind("RNASEQ:QC:SORT"), &peak(2000.0).input(10.0).0);
    let size = |predictor: &Predictor, task: Run| borrowed(predictor, &kind("chipseq/BAM:SORT"), &task);
    assert_eq!(size(&predictor, task().input(1.0)), Some((2500.0, Lender::Namesake)));
    assert_eq!(size(&predictor, task().input(20.0)), Some((5000.0, Lender::Namesake)));
    assert_eq!(size(&predictor, task().input(2000.0)), None);
    predictor.observe(&kind("RNASEQ:QC:SORT"), &peak(16_000.0).0);
    assert_eq!(size(&predictor, task()), Some((20_000.0, Lender::Namesake)));
    assert_eq!(size(&predictor, task().requested(9000.0)), None);
}

#[test]
fn one_owners_kinds_lend_to_no_other_owner_and_to_no_shared_kind() {
    let mut predictor = Predictor::default();
    for name in ["p/a", "p/b", "p/align"] {
        predictor.observe(&owned("ann", name), &peak(100.0).0);
    }
    for name in ["p/new", "q/align"] {
        assert!(borrowed(&predictor, &owned("ann", name), &task()).is_some());
        assert_eq!(borrowed(&predictor, &owned("bob", name), &task()), None);
        assert_eq!(borrowed(&predictor, &kind(name), &task()), None);
        assert_eq!(borrowed(&predictor.copy_of_relatives("bob"), &owned("ann", name), &task()), None);
    }
    predictor.observe(&kind("align"), &peak(4000.0).0);
    assert_eq!(borrowed(&predictor, &owned("bob", "q/align"), &task()), Some((5000.0, Lender::Namesake)));
}

#[test]
fn a_kind_that_has_run_out_of_memory_borrows_no_more() {
    let mut predictor = pipeline(3, &[peak(100.0)]);
    predictor.observe(&kind("p/new"), &peak(2000.0).input(100.0).outcome(Outcome::OutOfMemory).0);
    assert_eq!(borrowed(&predictor, &kind("p/new"), &task().input(1.0)), None);
}

#[test]
fn a_kind_lends_when_it_is_absorbed_or_unloaded_but_not_when_it_is_forgotten() {
    let mut predictor = Predictor::default();
    predictor.absorb(pipeline(3, &[peak(100.0)]));
    predictor.unload(&kind("p/step0"));
    assert!(borrowed(&predictor, &kind("p/new"), &task()).is_some());
    predictor.forget(&kind("p/step0"));
    assert_eq!(borrowed(&predictor, &kind("p/new"), &task()), None);
}

#[test]
fn a_flood_of_kinds_leaves_few_relatives_and_does_not_keep_outdating_borrowed_sizes() {
    let mut predictor = Predictor::default();
    predictor.observe(&kind("earlier/align"), &peak(100.0).0);
    let mut revisions = std::collections::BTreeSet::new();
    for number in 0..2000 {
        predictor.observe(&kind(&format!("p/step{number}")), &peak(100.0).0);
        revisions.insert(predictor.revision(&kind("p/new")));
    }
    assert_eq!((predictor.lenders(&kind("p/new")), revisions.len()), (48, 48));
    assert!(borrowed(&predictor, &kind("later/align"), &task()).is_some());
}

#[test]
fn a_short_history_gets_a_wider_margin_in_a_pipeline_whose_kinds_spread_widely() {
    let margin_beside = |peaks: [f64; 3]| {
        let runs = peaks.map(|size| peak(size).input(50.0).seconds(1000.0));
        after_one_run(pipeline(6, &runs), peak(1000.0).input(50.0), &task().input(49.0)) / 1000.0
    };
    assert_within(margin_beside([1000.0; 3]), 1.0, 1.4);
    assert_within(margin_beside([1000.0, 2000.0, 500.0]), 2.0, 10.0);
}

#[test]
fn one_run_is_scaled_to_a_larger_input_as_the_other_kinds_of_the_pipeline_scale() {
    let size_beside = |power: f64| {
        let runs = [10.0, 11.0, 12.0, 14.0, 16.0]
            .map(|input: f64| peak(100.0 * input.powf(power)).input(input).seconds(1000.0));
        after_one_run(pipeline(10, &runs), peak(100.0).input(10.0), &task().input(160.0))
    };
    assert_within(size_beside(0.0), 100.0, 300.0);
    assert_within(size_beside(1.0), 1000.0, 3000.0);
}

#[test]
fn tasks_without_inputs_count_as_repeats_unless_the_pipelines_other_kinds_belie_that() {
    let size_beside = |kinds, peaks: [f64; 2]| {
        after_one_run(pipeline(kinds, &peaks.map(|size| peak(size).seconds(1000.0))), peak(1000.0), &task())
    };
    assert!(size_beside(2, [500.0, 1000.0]) > 1300.0);
    assert!(size_beside(1, [500.0, 1000.0]) <= 1201.0, "one kind may be an exception");
    assert!(size_beside(2, [1.0, 5.0]) <= 1201.0, "tiny needs are mostly noise");
}
