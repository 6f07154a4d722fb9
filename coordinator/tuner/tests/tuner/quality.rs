//! How much of the true front a search finds. With `--nocapture` these print their figures.
//!
//! A search sees noisy measurements. Only the front that it reports is scored, and by the true costs.

use highwater_tuner::{Setting, Tuner, Yardstick, front};

use crate::landscapes::{FAMILIES, Family, Landscape, bowls};

/// The mean shares of the hypervolume that the tuner and random search reach.
fn compare(family: &Family, runs: usize, seeds: u32) -> (f64, f64) {
    let (mut tuned, mut random) = (Vec::new(), Vec::new());
    for seed in 0..u64::from(seeds) {
        let mut landscape = Landscape::new(family, seed);
        let mut tuner = Tuner::new(landscape.grid.clone(), seed);
        landscape.search(&mut tuner, runs);
        let drawn = landscape.draw(runs);
        let yardstick = Yardstick::near_the_front(&landscape.truths());
        let score =
            |front: Vec<(&Setting, _)>| yardstick.share(front.iter().filter_map(|it| landscape.truth(it.0)));
        tuned.push(score(tuner.front()));
        random.push(score(front(drawn.iter().filter_map(|(setting, cost)| Some((setting, (*cost)?))))));
    }
    let mean = |shares: &[f64]| shares.iter().sum::<f64>() / f64::from(seeds);
    let words = |shares: &[f64]| {
        let reached = shares.iter().filter(|share| **share >= 0.95).count();
        format!("{:.1}%, and 95% with {reached} seeds of {seeds}", 100.0 * mean(shares))
    };
    println!("{}, {runs} runs. Tuner: {}. Random: {}", family.name, words(&tuned), words(&random));
    (mean(&tuned), mean(&random))
}

#[test]
fn a_third_of_the_runs_reaches_95_percent_of_the_hypervolume_where_random_search_does_not() {
    let shares = FAMILIES.map(|family| compare(&family, family.sizes.iter().product::<usize>() / 3, 40));
    assert!(shares.iter().all(|(tuned, random)| *tuned >= 0.95 && *random < 0.92), "{shares:?}");
}

#[test]
fn a_hundred_runs_reach_95_percent_of_a_million_settings() {
    let family = Family { name: "a million settings", sizes: &[10, 10, 5, 5, 5, 5, 4, 4], shape: bowls };
    let (tuned, random) = compare(&family, 100, 2);
    assert!(tuned >= 0.95 && random < 0.6, "{tuned} against {random}");
}
