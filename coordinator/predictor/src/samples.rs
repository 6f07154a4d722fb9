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
