//! Extrapolates from runs on small samples of an input to a run on all of it.

use std::time::Duration;

use highwater_common::units::{Bytes, duration};

/// The share of the input that each sample takes. Together they are under a twelfth of it.
pub const MILLIONTHS: [u32; 3] = [7_500, 20_000, 50_000];

/// Memory whose slope has fallen to this part of what it was is levelling off.
const LEVELLING: f64 = 0.6;
/// Between these powers of the input, a time is taken to grow as sorting does. Three timings cannot tell more.
const LIKE_SORTING: std::ops::Range<f64> = 1.03..1.5;
const SORTING: f64 = 1.1;

type Point = (f64, f64);

fn slope((x0, y0): Point, (x1, y1): Point) -> f64 {
    ((y1 - y0) / (x1 - x0)).max(0.0)
}

/// `samples` has the input, peak and seconds of each, smallest first. One cannot tell fixed cost from slope.
pub fn extrapolate(samples: &[(Bytes, Bytes, f64)], input: Bytes) -> Option<(Bytes, Duration)> {
    let mut samples = samples.to_vec();
    samples.dedup_by(|later, first| later.0 <= first.0);
    let peaks: Vec<Point> = samples.iter().map(|(input, peak, _)| (input.as_f64(), peak.as_f64())).collect();
    let times: Vec<Point> = samples.iter().map(|(input, _, seconds)| (input.as_f64(), *seconds)).collect();
    let input = input.as_f64().max(peaks.last()?.0);
    Some((Bytes::from_f64(peak(&peaks, input)?), duration::from_seconds(seconds(&times, input)?)))
}

fn peak(points: &[Point], input: f64) -> Option<f64> {
    let (earlier, &[middle, last]) = points.split_last_chunk()?;
    let most = points.iter().map(|point| point.1).fold(0.0, f64::max);
    if earlier.last().is_some_and(|first| slope(middle, last) < LEVELLING * slope(*first, middle)) {
        let power = slope((middle.0.ln(), middle.1.ln()), (last.0.ln(), last.1.ln()));
        return Some(most * (input / last.0).powf(power.min(1.0)));
    }
    Some(most + slope(middle, last) * (input - last.0))
}

/// fixed + c × input ^ power, through the first and the last sample.
fn seconds(points: &[Point], input: f64) -> Option<f64> {
    let ((first, _), (earlier, &[middle, last])) = (points.split_first()?, points.split_last_chunk()?);
    let bend = earlier.last().map(|first| {
        let rise = slope(middle, last) / slope(*first, middle);
        1.0 + rise.ln() / ((middle.0 + last.0) / (first.0 + middle.0)).ln()
    });
    let power = match bend.filter(|power| power.is_finite()).unwrap_or(1.0) {
        power if LIKE_SORTING.contains(&power) => power.min(SORTING),
        power if power < LIKE_SORTING.start => 1.0,
        power => power.min(2.0),
    };
    let stretched = |(x, y): Point| (x.powf(power), y);
    Some(last.1 + slope(stretched(*first), stretched(last)) * (input.powf(power) - last.0.powf(power)))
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
            ratios(|size| 200.0 + 3.0 * size, |size| 2.0 + 0.1 * size),
            ratios(|size| (8.0 * size).min(94.0), |size| 0.01 + 1e-3 * size * (size * 2e4).ln()),
            ratios(|_| 5.0, |size| 0.05 + 1e-3 * size * size),
        ];
        assert!(
            all.iter().all(|(memory, time)| (memory - 1.0).abs() < 0.02 && (time - 1.0).abs() < 0.15),
            "{all:?}"
        );
    }

    #[test]
    fn one_sample_or_two_of_a_size_say_nothing() {
        let sample = (Bytes::mib(1), Bytes::mib(9), 1.0);
        assert_eq!(extrapolate(&[sample], Bytes::gib(1)), None);
        assert_eq!(extrapolate(&[sample, sample], Bytes::gib(1)), None);
    }
}
