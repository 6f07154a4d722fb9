//! A kind with no history borrows its size from related kinds and from its running siblings.

use highwater_common::api::Basis;
use highwater_common::units::Bytes;

use crate::rig::{Rig, many, node, read, seconds, tasks};

const ASKS: &str = "memory: { start: 4GiB }";

/// Submits these tasks beside three that ask for 4 GiB, and ends those three at 100 MiB. `small2` ends last.
fn after_three_small(lines: &str) -> Rig {
    let mut rig = Rig::new([node("a", 64 << 10, 16)]);
    rig.submit(&(many("small", 3, ASKS) + lines));
    for name in ["small0", "small1", "small2"] {
        rig.end_needing(name, Bytes::mib(100));
    }
    rig
}

fn size(rig: &Rig, task: &str) -> (Bytes, Basis) {
    let id = rig.last(task).launch.attempt;
    let shown = &rig.disk.attempts.values().find(|attempt| attempt.id == id).unwrap().shown;
    (shown.reserved_bytes, shown.basis)
}

#[test]
fn a_new_kind_reserves_less_than_its_start_but_is_told_of_all_of_it() {
    let rig = after_three_small(&format!("new: {{ after: [small2], {ASKS} }}"));
    assert_eq!(size(&rig, "new"), (Bytes::gib(1), Basis::Pipeline));
    let sizing = rig.last("new").launch.sizing;
    assert_eq!((sizing.allowance, sizing.least_for_jvms), (Some(Bytes::gib(4)), Some(Bytes::gib(4))));
}

#[test]
fn a_task_that_counts_on_its_start_borrows_nothing() {
    for keys in ["rerun: false", "run: 'sort -S $HIGHWATER_TASK_MEMORY_BYTES'"] {
        let rig = after_three_small(&format!("new: {{ after: [small2], {keys}, {ASKS} }}"));
        assert_eq!(size(&rig, "new").0, Bytes::gib(4), "{keys}");
    }
}

#[test]
fn a_task_that_outgrows_a_borrowed_size_goes_back_to_its_fair_share() {
    let mut rig = after_three_small("new: { after: [small2], cpus: 2 }");
    assert_eq!(size(&rig, "new"), (Bytes::gib(2), Basis::Pipeline));
    rig.end_needing("new", Bytes::gib(7));
    assert_eq!(size(&rig, "new"), (Bytes::gib(8), Basis::Outgrown));
}

#[test]
fn only_a_few_tasks_go_at_a_borrowed_size_and_the_rest_do_not_wait() {
    let rig = after_three_small(&format!("each: {{ after: [small2], foreach: [a, b, c, d, e, f], {ASKS} }}"));
    let sizes: Vec<_> = rig.running().iter().map(|task| size(&rig, task).0.0 >> 30).collect();
    assert_eq!(sizes, [1, 1, 1, 1, 4, 4]);
}

#[test]
fn a_sibling_in_another_run_refutes_a_borrowed_size_and_then_the_start_itself() {
    let mut rig = after_three_small(&format!("new: {{ after: [small2], {ASKS} }}"));
    let first = rig.last("new");
    let mut size_beside = |used| {
        rig.set_use(&first, used);
        rig.submit(&format!("new: {{ {ASKS} }}"));
        size(&rig, "new")
    };
    assert_eq!(size_beside(Bytes::mib(500)), (Bytes::gib(1), Basis::Pipeline));
    assert_eq!(size_beside(Bytes::mib(3900)), (Bytes::gib(4), Basis::FirstGuess));
    assert_eq!(size_beside(Bytes::gib(8)), (Bytes::gib(10), Basis::FirstOfKind));
}

#[test]
fn siblings_that_have_stopped_growing_let_another_run_start_below_its_request() {
    for (grows_to, has_started) in [(500, true), (700, false)] {
        let mut rig = Rig::new([node("a", 7 << 10, 8)]);
        rig.submit(&format!("first: {{ kind: new, {ASKS} }}"));
        rig.submit(&format!("second: {{ kind: new, {ASKS} }}"));
        rig.set_use(&rig.last("first"), Bytes::mib(500));
        rig.pass(seconds(10));
        assert_eq!(rig.running(), ["first"]);
        rig.set_use(&rig.last("first"), Bytes::mib(grows_to));
        rig.pass(seconds(10));
        assert_eq!(rig.starts_of("second") == 1, has_started);
        if has_started {
            assert_eq!(size(&rig, "second"), (Bytes::gib(2), Basis::Siblings));
        }
    }
}

#[test]
fn what_one_run_learns_starts_a_task_that_waits_within_the_bounds_of_another() {
    let mut rig = Rig::new([node("a", 64 << 10, 16)]);
    let bounded = tasks(&format!("long: {{ memory: 3GiB }}\nwaits: {{ kind: new, {ASKS} }}"));
    rig.submit_with(bounded, |record| record.bounds.memory_bytes = Some(Bytes::gib(5)));
    rig.submit(&format!("teaches: {{ kind: new, {ASKS} }}"));
    assert_eq!(rig.running(), ["long", "teaches"]);
    rig.end_needing("teaches", Bytes::mib(100));
    assert_eq!(rig.running(), ["long", "waits"]);
    assert_eq!(size(&rig, "waits").1, Basis::History);
}

#[test]
fn a_step_borrows_from_its_owners_other_workflows_and_from_no_one_elses() {
    let mut rig = Rig::new([node("a", 64 << 10, 16)]);
    let submit = |rig: &mut Rig, workflow: &str, owner: &str| {
        let workflow = read(&format!("name: {workflow}\ntasks:\n  align: {{ run: x }}"));
        rig.submit_with(workflow, |record| record.owner = owner.into());
        size(rig, "align")
    };
    submit(&mut rig, "one", "ann");
    rig.end_needing("align", Bytes::gib(2));
    assert_eq!(submit(&mut rig, "two", "ann"), (Bytes::mib(2560), Basis::Namesake));
    assert_eq!(submit(&mut rig, "two", "bob"), (Bytes::gib(4), Basis::FairShare));
}

#[test]
fn a_runs_own_kinds_still_lend_after_a_restart() {
    let mut rig = after_three_small(&format!("gate: {{ memory: 1GiB }}\nnew: {{ after: [gate], {ASKS} }}"));
    rig.restart();
    rig.end_needing("gate", Bytes::mib(10));
    assert_eq!(size(&rig, "new"), (Bytes::gib(1), Basis::Pipeline));
}
