//! The ledger against a model kernel, which checks the bounds at every single write.

use std::collections::HashMap;

use highwater_common::link::Group;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::fixtures::{attempt, launch};

const fn mib(count: u64) -> Bytes {
    Bytes::mib(count)
}

struct Held {
    launch: Launch,
    cap: Bytes,
    used: Bytes,
}

struct Kernel {
    capacity: Bytes,
    held: HashMap<AttemptId, Held>,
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

    fn write(&mut self, attempt: AttemptId, cap: Bytes) {
        self.held.get_mut(&attempt).unwrap().cap = cap;
        self.writes += 1;
        self.check();
    }
}

impl Caps for Kernel {
    fn lower(&mut self, attempt: AttemptId, cap: Bytes) -> Result<(), Bytes> {
        let used = self.held[&attempt].used;
        if crowds(used, cap) {
            return Err(used);
        }
        self.write(attempt, cap);
        Ok(())
    }

    fn raise(&mut self, attempt: AttemptId, cap: Bytes) -> bool {
        self.write(attempt, cap);
        true
    }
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
        let admitted = self.ledger.admit(&launch, &mut self.kernel);
        if admitted {
            let cap = self.ledger.entry(launch.attempt).unwrap().cap;
            self.kernel.held.insert(launch.attempt, Held { launch, cap, used: Bytes::ZERO });
            self.kernel.check();
        }
        admitted
    }

    fn end(&mut self, task: u32) {
        self.ledger.release(attempt(task));
        self.kernel.held.remove(&attempt(task));
    }

    /// The ledger does not know until it looks.
    fn grow_unseen(&mut self, task: u32, used: Bytes) {
        if let Some(held) = self.kernel.held.get_mut(&attempt(task)) {
            held.used = used.min(held.cap);
        }
    }

    fn sample(&mut self, task: u32, used: Bytes) {
        self.grow_unseen(task, used);
        if let Some(used) = self.kernel.held.get(&attempt(task)).map(|held| held.used) {
            self.ledger.observe(attempt(task), used, &mut self.kernel);
        }
    }

    fn cap(&self, task: u32) -> Bytes {
        self.kernel.held[&attempt(task)].cap
    }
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
    assert_eq!(node.ledger.take_grown(), [attempt(1)]);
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

#[derive(Clone, Debug)]
enum Step {
    Start { kind: u8, reservation: u64, stage: u32 },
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
                Step::End => node.end(task),
                Step::Sample(used) => node.sample(task, mib(used)),
                Step::GrowUnseen(used) => node.grow_unseen(task, mib(used)),
            }
            for entry in node.ledger.entries() {
                prop_assert_eq!(entry.cap, node.kernel.held[&entry.attempt].cap);
                prop_assert!(entry.used.max(entry.committed) <= entry.cap && entry.used <= entry.committed);
            }
        }
    }
}
