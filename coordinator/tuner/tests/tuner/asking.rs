//! What the tuner asks for, whatever it is told.

use std::collections::BTreeSet;

use fastrand::Rng;
use highwater_tuner::{Cost, Grid, Tuner, Yardstick};

use crate::landscapes::{FAMILIES, Landscape};

#[test]
fn every_setting_is_asked_for_once_unless_history_has_it() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let grid = Grid::new((0..rng.usize(1..=3)).map(|_| rng.usize(1..=4)));
        let mut tuner = Tuner::new(grid.clone(), seed);
        let mut left: BTreeSet<_> = grid.settings().collect();
        assert_eq!(left.len(), grid.count());
        let (failures, figures) = (rng.u8(..=4), &[0.0, 1.0, 1e-9, 1e15][..rng.usize(1..=4)]);
        let result = |rng: &mut Rng| {
            let [time, memory] = [(); 2].map(|()| figures[rng.usize(..figures.len())]);
            (rng.u8(..4) >= failures).then_some(Cost { time, memory })
        };
        for known in grid.settings().skip(1).step_by(rng.usize(1..20)) {
            left.remove(&known);
            tuner.tell(known, result(&mut rng));
        }
        while let Some(setting) = tuner.ask() {
            assert!(left.remove(&setting), "seed {seed}: {setting:?} again");
            // Now and then a run is lost, and has no result.
            if rng.u8(..8) > 0 {
                tuner.tell(setting, result(&mut rng));
            }
        }
        assert!(left.is_empty(), "seed {seed}: {left:?} never came");
    }
}

#[test]
fn the_seed_decides_the_search() {
    let asked = |seed| {
        let mut landscape = Landscape::new(&FAMILIES[0], 1);
        landscape.search(&mut Tuner::new(landscape.grid.clone(), seed), 15)
    };
    assert_eq!(asked(1), asked(1));
    assert_ne!(asked(1), asked(2));
}

#[test]
fn history_leads_the_first_runs_to_the_front() {
    let [cold, seeded] = [0, 15].map(|known| {
        let share = |seed| {
            let mut landscape = Landscape::new(&FAMILIES[1], seed);
            let mut tuner = Tuner::new(landscape.grid.clone(), seed);
            landscape.draw(known).into_iter().for_each(|(setting, cost)| tuner.tell(setting, cost));
            let asked = landscape.search(&mut tuner, 5);
            Yardstick::near_the_front(&landscape.truths())
                .share(asked.iter().filter_map(|it| landscape.truth(it)))
        };
        (0..20).map(share).sum::<f64>() / 20.0
    });
    assert!(seeded > cold + 0.3, "{seeded} against {cold}");
}

#[test]
fn the_search_turns_away_from_a_region_that_fails() {
    // The faster half fails, so a search that only followed the slope would spend all its runs there.
    let run = |at: &[usize]| {
        let cost = Cost { time: (20 - at[0] + at[2]) as f64, memory: (1 + at[0] + at[1]) as f64 };
        (at[0] < 10).then_some(cost)
    };
    let mut failures = 0;
    for seed in 0..10 {
        let mut tuner = Tuner::new(Grid::new([20, 10, 10]), seed);
        for _ in 0..30 {
            let setting = tuner.ask().unwrap();
            let cost = run(&setting);
            failures += u32::from(cost.is_none());
            tuner.tell(setting, cost);
        }
    }
    assert!(failures < 120, "{failures} of 300 runs failed");
}

#[test]
fn a_later_result_replaces_an_earlier_one() {
    let mut tuner = Tuner::new(Grid::new([2]), 0);
    let slow = Cost { time: 2.0, memory: 2.0 };
    tuner.tell(vec![0], Some(Cost { time: 1.0, memory: 1.0 }));
    tuner.tell(vec![1], Some(slow));
    tuner.tell(vec![0], None);
    assert_eq!(tuner.front(), [(&vec![1], slow)]);
}
