//! Admission and loans, against a model kernel which checks the bounds at every single write.

use std::collections::HashMap;
use std::time::Duration;

use highwater_common::ids::{AttemptId, RunId};
use highwater_common::link::{Cap, Group, LEARNED_FLOOR, Launch};
use highwater_common::units::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fixtures::{attempt, launch, pipe};
use crate::ledger::*;

const fn mib(count: u64) -> Bytes {
    Bytes::mib(count)
}

const SCRATCH: Holder = Holder::Scratch(RunId(uuid::Uuid::nil()));

struct Held {
    /// As if it were an attempt by itself.
    launch: Launch,
    cap: Bytes,
    used: Bytes,
}

struct Kernel {
    capacity: Bytes,
    held: HashMap<Holder, Held>,
    writes: usize,
}

impl Kernel {
    fn check(&self) {
        let mut groups = HashMap::<GroupId, (Option<Bytes>, Bytes)>::new();
        for Held { launch, cap, .. } in self.held.values() {
            groups.entry(GroupId::of(launch)).or_insert((launch.group.cap, Bytes::ZERO)).1 += *cap;
            match launch.cap {
                Cap::Fixed => assert_eq!(*cap, launch.reservation),
                Cap::Learned { max } => {
                    assert!((launch.reservation..=max.unwrap_or(Bytes::MAX)).contains(cap))
                }
                Cap::Shared { max } => assert!(*cap <= max.unwrap_or(Bytes::MAX)),
            }
        }
        let taken = groups.into_iter().map(|(group, (bound, caps))| {
            assert!(group.shared || caps <= bound.unwrap_or(Bytes::MAX), "{group} has {caps}");
            if group.shared { bound.unwrap() } else { caps }
        });
        assert!(taken.sum::<Bytes>() <= self.capacity);
    }

    fn write(&mut self, holder: Holder, cap: Bytes) {
        self.held.get_mut(&holder).unwrap().cap = cap;
        self.writes += 1;
        self.check();
    }
}

impl Caps for Kernel {
    fn lower(&mut self, holder: Holder, _: Limits, to: Limits) -> Result<(), Bytes> {
        // An earlier step of a pipe that is being admitted has no cap yet.
        let Some(used) = self.held.get(&holder).map(|held| held.used) else { return Ok(()) };
        if !to.have_room_for(used) {
            return Err(used);
        }
        self.write(holder, to.cap);
        Ok(())
    }

    fn raise(&mut self, holder: Holder, to: Limits) -> bool {
        self.write(holder, to.cap);
        true
    }
}

/// Its steps and its scratch, each as if it were an attempt.
fn holders(whole: &Launch) -> Vec<(Holder, Launch)> {
    let part = |reservation, cap| Launch { reservation, cap, pipe: Vec::new(), ..whole.clone() };
    let mut steps: Vec<_> = whole.pipe.iter().map(|step| part(step.reservation, step.cap)).collect();
    steps.extend(whole.pipe.is_empty().then(|| whole.clone()));
    let holders = (0..).map(|position| StepId { attempt: whole.attempt, position }.into());
    let scratch = whole.scratch.map(|size| (SCRATCH, part(size, Cap::Learned { max: None })));
    holders.zip(steps).chain(scratch).collect()
}

struct Node {
    ledger: Ledger,
    kernel: Kernel,
}

impl Node {
    fn new(capacity: Bytes) -> Self {
        Self { ledger: Ledger::new(capacity), kernel: Kernel { capacity, held: HashMap::new(), writes: 0 } }
    }

    fn start(&mut self, launch: Launch) -> bool {
        let admitted = self.ledger.admit(&launch, Duration::ZERO, &mut self.kernel);
        if admitted {
            for (holder, launch) in holders(&launch) {
                let cap = self.ledger.entry(holder).unwrap().cap;
                self.kernel.held.entry(holder).or_insert(Held { launch, cap, used: Bytes::ZERO });
            }
            self.kernel.check();
        }
        admitted
    }

    fn end(&mut self, task: u32) {
        self.ledger.release(attempt(task));
        self.kernel.held.retain(|holder, _| holder.attempt() != Some(attempt(task)));
    }

    /// The ledger does not know until it looks.
    fn grow_unseen(&mut self, task: u32, used: Bytes) {
        if let Some(held) = self.kernel.held.get_mut(&attempt(task).into()) {
            held.used = used.min(held.cap);
        }
    }

    fn sample(&mut self, task: u32, used: Bytes) {
        self.grow_unseen(task, used);
        if let Some(used) = self.kernel.held.get(&attempt(task).into()).map(|held| held.used) {
            self.ledger.observe(attempt(task), used, &mut self.kernel);
        }
    }

    fn cap(&self, task: u32) -> Bytes {
        self.kernel.held[&attempt(task).into()].cap
    }
}

#[test]
fn needed_cache_is_reserved_and_gets_what_comes_free_before_a_start_does() {
    let mut node = Node::new(mib(1000));
    assert!(node.start(launch(1)) && node.start(fixed(2, mib(900))));
    let step = StepId { attempt: attempt(1), position: 0 };
    node.ledger.note_pressure(step, Pressure { cache: mib(300), wants_loan: true, ..Pressure::default() });
    node.sample(1, mib(10));
    assert_eq!(node.cap(1), mib(100));

    node.end(2);
    assert!(!node.start(fixed(3, mib(900))));
    assert!(node.start(fixed(3, mib(600))));
    assert!(node.ledger.entry(step).unwrap().reservation >= mib(310) && node.cap(1) >= mib(310));
}

fn fixed(task: u32, size: Bytes) -> Launch {
    Launch { cap: Cap::Fixed, reservation: size, ..launch(task) }
}

#[test]
fn a_learned_attempt_alone_has_the_node_until_another_needs_it() {
    let mut node = Node::new(mib(1000));
    assert!(node.start(launch(1)));
    assert_eq!(node.cap(1), mib(1000));
    assert!(node.start(fixed(2, mib(900))));
    assert_eq!(node.cap(1), mib(100));
    node.end(2);
    node.sample(1, mib(10));
    assert_eq!(node.cap(1), mib(1000));
}

#[test]
fn a_loan_that_is_in_use_declines_the_start_and_becomes_a_reservation() {
    let mut node = Node::new(mib(1000));
    node.start(launch(1));
    node.grow_unseen(1, mib(600));
    assert!(!node.start(fixed(2, mib(500))));
    assert_eq!(node.ledger.take_changed(), [attempt(1)]);
    assert!((mib(600)..mib(650)).contains(&node.ledger.entry(attempt(1)).unwrap().reservation));
    assert!(node.start(fixed(3, mib(350))));
}

#[test]
fn one_that_passes_its_reservation_gets_nearly_all_from_its_quiet_neighbours() {
    let mut node = Node::new(mib(3000));
    (0..10).for_each(|task| assert!(node.start(launch(task))));
    node.sample(4, mib(110));
    assert!(node.cap(4) > mib(1800), "{}", node.cap(4));
}

#[test]
fn on_a_full_node_an_overrunner_takes_nothing_from_a_neighbour() {
    let mut node = Node::new(mib(200));
    (0..2).for_each(|task| assert!(node.start(launch(task))));
    node.sample(0, mib(100));
    assert_eq!((node.cap(0), node.cap(1)), (mib(100), mib(100)));
    assert_eq!(node.ledger.least_headroom(), None);
}

#[test]
fn a_steady_flood_writes_no_caps_but_those_of_its_new_attempts() {
    for slots in [2, 7, 64] {
        let mut node = Node::new(Bytes::gib(64));
        for task in 0..1000u32 {
            if task == 4 * slots {
                node.kernel.writes = 0;
            }
            task.checked_sub(slots).into_iter().for_each(|oldest| node.end(oldest));
            assert!(node.start(launch(task)));
        }
        assert_eq!(node.kernel.writes, 0, "with {slots} slots");
    }
}

#[test]
fn the_floor_gives_way_to_a_lower_ceiling() {
    let mut node = Node::new(mib(24));
    let tiny = |task, max| Launch { reservation: mib(1), cap: Cap::Learned { max }, ..launch(task) };
    assert!(node.start(tiny(1, None)));
    assert!(!node.start(tiny(2, None)));
    assert!(node.start(tiny(3, Some(mib(8)))));
    assert_eq!((node.cap(1), node.cap(3)), (LEARNED_FLOOR, mib(8)));
}

#[test]
fn a_shared_cap_counts_once_and_until_its_last_attempt_ends() {
    let mut node = Node::new(mib(1000));
    let group = Group { stage: Some(0), cap: Some(mib(800)) };
    (0..20).for_each(|task| {
        assert!(node.start(Launch { cap: Cap::Shared { max: None }, group, ..launch(task) }))
    });
    (1..20).for_each(|task| node.end(task));
    assert!(!node.start(fixed(20, mib(201))));
    node.end(0);
    assert!(node.start(fixed(21, mib(1000))));
}

#[test]
fn less_capacity_recalls_loans_but_not_commitments() {
    let mut node = Node::new(mib(1000));
    node.start(launch(1));
    node.ledger.set_capacity(mib(50), &mut node.kernel);
    assert_eq!(node.cap(1), mib(100));
    assert!(!node.start(fixed(2, mib(1))));
}

#[test]
fn a_pipe_and_its_scratch_enter_together_or_not_at_all() {
    let mut node = Node::new(mib(1000));
    let steps = [(mib(300), Cap::Learned { max: None }), (mib(500), Cap::Fixed)];
    assert!(!node.start(Launch { scratch: Some(mib(201)), ..pipe(1, &steps) }));
    assert!(node.ledger.entries().is_empty());
    assert!(node.start(Launch { scratch: Some(mib(200)), ..pipe(1, &steps) }));
    assert_eq!((node.cap(1), node.ledger.capped()), (mib(300), mib(1000)));
}

#[test]
fn a_scratch_counts_once_in_the_bound_of_each_stage_until_it_is_released() {
    let mut node = Node::new(mib(1000));
    let user = |task, stage, size| {
        let group = Group { stage: Some(stage), cap: Some(mib(500)) };
        Launch { scratch: Some(mib(300)), group, ..fixed(task, mib(size)) }
    };
    assert!(node.start(user(1, 0, 100)) && node.start(user(2, 0, 100)));
    (1..=2).for_each(|task| node.end(task));
    assert!(!node.start(user(3, 1, 201)));
    assert!(!node.start(Launch {
        attempt: AttemptId { run: RunId(uuid::Uuid::max()), ..attempt(4) },
        ..fixed(4, mib(701))
    }));
    node.ledger.release_scratch(attempt(1).run);
    node.kernel.held.remove(&SCRATCH);
    assert!(node.start(fixed(5, mib(1000))));
}

#[test]
fn a_scratch_with_several_users_borrows_only_what_no_start_needs() {
    let mut node = Node::new(mib(1000));
    let run = attempt(1).run;
    (1..=2).for_each(|task| assert!(node.start(Launch { scratch: Some(mib(200)), ..fixed(task, mib(50)) })));
    node.ledger.lend_to_scratch(run, 1, &mut node.kernel);
    assert_eq!(node.kernel.held[&SCRATCH].cap, mib(200));
    node.ledger.lend_to_scratch(run, 2, &mut node.kernel);
    assert_eq!(node.kernel.held[&SCRATCH].cap, mib(600));
    assert!(node.start(fixed(3, mib(700))));
}

#[derive(Clone, Debug)]
enum Step {
    Start { kind: u8, reservation: u64, stage: u32 },
    Pipe(Vec<(u64, bool)>),
    End,
    Sample(u64),
    GrowUnseen(u64),
}

fn step() -> impl Strategy<Value = (u32, Step)> {
    let start = (0..4u8, 1..300u64, 0..3u32).prop_map(|(kind, reservation, stage)| Step::Start {
        kind,
        reservation,
        stage,
    });
    let step = prop_oneof![
        3 => start,
        1 => prop::collection::vec((16..200u64, any::<bool>()), 2..5).prop_map(Step::Pipe),
        2 => Just(Step::End),
        4 => (0..700u64).prop_map(Step::Sample),
        1 => (0..700u64).prop_map(Step::GrowUnseen),
    ];
    (0..8u32, step)
}

/// Whether a launch fits by commitments alone, which is how the coordinator reckons.
fn fits(ledger: &Ledger, launch: &Launch) -> bool {
    let group = GroupId::of(launch);
    let (shared, own): (Vec<_>, Vec<_>) = ledger.entries().iter().partition(|entry| entry.group.shared);
    let shared: HashMap<_, _> =
        shared.iter().map(|entry| (entry.group, ledger.group_cap(entry.group).unwrap())).collect();
    let on_node = own.iter().map(|entry| entry.committed).chain(shared.values().copied()).sum::<Bytes>();
    let in_group =
        own.iter().filter(|entry| entry.group == group).map(|entry| entry.committed).sum::<Bytes>();
    let size = match launch.cap {
        _ if !launch.pipe.is_empty() => launch.reservation,
        Cap::Shared { .. } if shared.contains_key(&group) => Bytes::ZERO,
        Cap::Shared { .. } => launch.group.cap.unwrap(),
        Cap::Fixed => launch.reservation,
        Cap::Learned { .. } => launch.reservation.max(LEARNED_FLOOR),
    };
    on_node + size <= ledger.capacity() && in_group + size <= launch.group.cap.unwrap_or(Bytes::MAX)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn caps_stay_within_their_bounds_and_only_what_does_not_fit_is_declined(
        steps in prop::collection::vec(step(), 1..150),
    ) {
        let mut node = Node::new(mib(1000));
        for (task, step) in steps {
            match step {
                Step::Start { kind, reservation, stage } => {
                    node.end(task);
                    let max = Some(mib(reservation + 50));
                    let cap = [Cap::Fixed, Cap::Learned { max: None }, Cap::Learned { max }, Cap::Shared { max }];
                    let bound = (stage > 0 || kind == 3).then_some(mib(300 + 100 * u64::from(stage)));
                    let group = Group { stage: Some(stage), cap: bound };
                    let launch = Launch { cap: cap[usize::from(kind)], reservation: mib(reservation), group, ..launch(task) };
                    prop_assert!(node.start(launch.clone()) || !fits(&node.ledger, &launch));
                }
                Step::Pipe(steps) => {
                    node.end(task);
                    let cap = |is_fixed| if is_fixed { Cap::Fixed } else { Cap::Learned { max: None } };
                    let steps: Vec<_> = steps.into_iter().map(|(size, is_fixed)| (mib(size), cap(is_fixed))).collect();
                    let launch = pipe(task, &steps);
                    prop_assert!(node.start(launch.clone()) || !fits(&node.ledger, &launch));
                }
                Step::End => node.end(task),
                Step::Sample(used) => node.sample(task, mib(used)),
                Step::GrowUnseen(used) => node.grow_unseen(task, mib(used)),
            }
            for entry in node.ledger.entries() {
                prop_assert_eq!(entry.cap, node.kernel.held[&entry.holder].cap);
                prop_assert!(entry.used.max(entry.committed) <= entry.cap && entry.used <= entry.committed);
            }
        }
    }
}
