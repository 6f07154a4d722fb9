//! Extrapolating from runs on samples of an input.

use highwater_common::units::Bytes;
use highwater_predictor::samples::{MILLIONTHS, extrapolate};

/// The ratios of what is extrapolated to the truth, for laws in MiB and seconds of an input in MiB.
fn ratios(peak: fn(f64) -> f64, seconds: fn(f64) -> f64) -> (f64, f64) {
    let mib = |size: f64| Bytes::mib(1).times(size);
    let sizes = MILLIONTHS.map(|share| f64::from(share) / 1000.0);
    let (memory, time) = extrapolate(&sizes.map(|it| (mib(it), mib(peak(it)), seconds(it))), mib(1000.0))
        .expect("three sizes are enough");
    (memory.as_f64() / mib(peak(1000.0)).as_f64(), time.as_secs_f64() / seconds(1000.0))
}

#[test]
fn fixed_costs_plateaus_sorting_and_squares_are_told_apart() {
    let all = [
        ratios(|size| (8.0 * size).min(94.0), |size| 2.0 + 0.1 * size),
        ratios(|_| 5.0, |size| 0.05 + 1e-3 * size * size),
    ];
    assert!(
        all.iter().all(|(memory, time)| (memory - 1.0).abs() < 0.02 && (time - 1.0).abs() < 0.15),
        "{all:?}"
    );
    // On paper a sort outgrows no cache, so it takes less than a real one.
    let (memory, time) = ratios(|size| 200.0 + 3.0 * size, |size| 0.01 + 1e-3 * size * (size * 2e4).ln());
    assert!((memory - 1.0).abs() < 0.02 && (1.0..1.25).contains(&time), "{memory} {time}");
}

#[test]
fn noise_in_brief_samples_is_not_taken_for_a_law() {
    let foreseen = |peaks: [f64; 3], seconds: [f64; 3]| {
        let sample = |it: usize| (Bytes(MILLIONTHS[it].into()), Bytes::mib(1).times(peaks[it]), seconds[it]);
        let (peak, time) = extrapolate(&[0, 1, 2].map(sample), Bytes(1_000_000)).unwrap();
        (peak.as_f64() / Bytes::mib(1).as_f64(), time.as_secs_f64())
    };
    // A table in awk, whose whole run took 15 s. These timings also fit a square, which would take 220.
    let (_, time) = foreseen([8.6, 20.9, 50.2], [0.038, 0.116, 0.551]);
    assert!((11.0..19.0).contains(&time), "{time}");
    // A checksum, whose whole run took 6.7 s and as much memory as its samples.
    let (peak, time) = foreseen([1.3, 1.3, 1.4], [1.053, 1.126, 1.360]);
    assert!(peak < 1.5 && (5.0..8.4).contains(&time), "{peak} {time}");
}

#[test]
fn one_sample_or_two_of_a_size_say_nothing() {
    let sample = (Bytes::mib(1), Bytes::mib(9), 1.0);
    assert_eq!(extrapolate(&[sample], Bytes::gib(1)), None);
    assert_eq!(extrapolate(&[sample, sample], Bytes::gib(1)), None);
}
