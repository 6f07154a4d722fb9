//! Plain and weighted medians.

/// Returns the median of (value, weight) pairs.
pub fn weighted_median(mut values: Vec<(f64, f64)>) -> Option<f64> {
    values.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let mut to_half = values.iter().map(|value| value.1).sum::<f64>() / 2.0;
    for (value, weight) in values {
        to_half -= weight;
        if to_half < 0.0 {
            return Some(value);
        }
    }
    None
}

/// Returns the median. Of an even number of values it takes the upper middle one.
pub fn median(mut values: Vec<f64>) -> Option<f64> {
    let middle = values.len() / 2;
    (!values.is_empty()).then(|| *values.select_nth_unstable_by(middle, f64::total_cmp).1)
}
