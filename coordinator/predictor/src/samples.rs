//! Extrapolates memory and duration from runs on small samples of an input to a run on the whole input.

use std::time::Duration;

use highwater_common::units::{Bytes, duration};

/// The size of each sample, in millionths of the input. Together they are under a twelfth of it.
pub const MILLIONTHS: [u32; 3] = [7_500, 20_000, 50_000];

/// Two runs of the same work can differ by this much in their peaks.
const JITTER: Bytes = Bytes::kib(512);
/// Memory counts as levelling off once its slope has fallen below this share of the earlier slope.
const LEVELLING_RATIO: f64 = 0.6;
/// Time is assumed to grow as the input to this power if the program keeps its input in memory. Such a program sorts
/// or looks things up, and outgrows the processor's caches. The figure is the mean over twelve such programs and
/// sizes, which ranged from 0.99 to 1.19.
const IN_MEMORY_POWER: f64 = 1.13;
/// A measured power below this cannot be told from noise in the timings, and is ignored.
const MIN_STEEP_POWER: f64 = 1.5;
/// A measured power is also ignored if the last two timings differ by fewer seconds than this. Caches or one stall
/// would then distort the timings as much as quadratic growth does.
const MIN_GAP_SECONDS: f64 = 1.0;

type Point = (f64, f64);

fn slope((x0, y0): Point, (x1, y1): Point) -> f64 {
    ((y1 - y0) / (x1 - x0)).max(0.0)
}

/// Estimates the peak and duration for `input`. Each sample is (input, peak, seconds), with the smallest input
/// first. Returns `None` without two samples of different size, since a fixed cost cannot then be told from a slope.
pub fn extrapolate(samples: &[(Bytes, Bytes, f64)], input: Bytes) -> Option<(Bytes, Duration)> {
    let mut samples = samples.to_vec();
    samples.dedup_by(|later, first| later.0 <= first.0);
    let peaks: Vec<Point> = samples.iter().map(|(input, peak, _)| (input.as_f64(), peak.as_f64())).collect();
    let times: Vec<Point> = samples.iter().map(|(input, _, seconds)| (input.as_f64(), *seconds)).collect();
    let input = input.as_f64().max(peaks.last()?.0);
    let (peak, keeps_input) = peak(&peaks, input)?;
    let power = steep_power(&times).unwrap_or(if keeps_input { IN_MEMORY_POWER } else { 1.0 });
    Some((Bytes::from_f64(peak), duration::from_seconds(seconds(&times, power, input)?)))
}

/// Returns the extrapolated peak, and whether the peak grows linearly with the input.
fn peak(points: &[Point], input: f64) -> Option<(f64, bool)> {
    let (earlier, &[middle, last]) = points.split_last_chunk()?;
    let most = points.iter().map(|point| point.1).fold(0.0, f64::max);
    if last.1 - middle.1 < JITTER.as_f64() {
        return Some((most, false));
    }
    if earlier.last().is_some_and(|first| slope(middle, last) < LEVELLING_RATIO * slope(*first, middle)) {
        let power = slope((middle.0.ln(), middle.1.ln()), (last.0.ln(), last.1.ln()));
        return Some((most * (input / last.0).powf(power.min(1.0)), false));
    }
    Some((most + slope(middle, last) * (input - last.0), true))
}

/// Returns the power of the input by which time grows, if the timings clearly show a steep one.
fn steep_power(points: &[Point]) -> Option<f64> {
    let &[first, middle, last] = points.last_chunk()?;
    let rise = slope(middle, last) / slope(first, middle);
    let power = 1.0 + rise.ln() / ((middle.0 + last.0) / (first.0 + middle.0)).ln();
    (power.is_finite() && power >= MIN_STEEP_POWER && last.1 - middle.1 >= MIN_GAP_SECONDS)
        .then(|| power.min(2.0))
}

/// Evaluates `fixed + c × input ^ power`, fitted through the first and the last sample.
fn seconds(points: &[Point], power: f64, input: f64) -> Option<f64> {
    let [first, last] = [points.first()?, points.last()?].map(|(x, y)| (x.powf(power), *y));
    Some(last.1 + slope(first, last) * (input.powf(power) - last.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ratios of what is extrapolated to the truth, for laws in MiB and seconds of an input in MiB.
    fn ratios(peak: fn(f64) -> f64, seconds: fn(f64) -> f64) -> (f64, f64) {
        let mib = |size: f64| Bytes::mib(1).times(size);
        let sizes = MILLIONTHS.map(|share| f64::from(share) / 1000.0);
        let (memory, time) =
            extrapolate(&sizes.map(|it| (mib(it), mib(peak(it)), seconds(it))), mib(1000.0)).unwrap();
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
            let sample =
                |it: usize| (Bytes(MILLIONTHS[it].into()), Bytes::mib(1).times(peaks[it]), seconds[it]);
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
}
