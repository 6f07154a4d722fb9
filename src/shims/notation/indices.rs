//! The indices of a job array, such as `1,4-20:2%5`. Pure.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::digits::number;

/// No Slurm takes a larger index.
const LARGEST_INDEX: u32 = 4_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Array {
    /// In rising order, and never empty.
    pub indices: Vec<u32>,
    /// The step, if the array was written as one range with a step, and otherwise 1.
    pub step: u32,
    /// The most elements that may run at once.
    pub throttle: Option<u32>,
}

impl Array {
    pub fn parse(text: &str) -> Option<Self> {
        let (list, throttle) = match text.split_once('%') {
            Some((list, most)) => (list, Some(number(most)?).filter(|most| *most > 0)),
            None => (text, None),
        };
        let list = list.strip_prefix('[').and_then(|list| list.strip_suffix(']')).unwrap_or(list);
        let ranges: Vec<(u32, u32, u32)> =
            list.split(',').map(|range| parse_range(range.trim())).collect::<Option<_>>()?;
        let mut indices = BTreeSet::new();
        for (first, last, step) in &ranges {
            indices.extend((*first..=*last).step_by(usize::try_from(*step).ok()?));
        }
        let step = if let [(_, _, step)] = ranges[..] { step } else { 1 };
        Some(Self { indices: indices.into_iter().collect(), step, throttle })
    }
}

/// Returns the first index, the last and the step.
fn parse_range(text: &str) -> Option<(u32, u32, u32)> {
    let (first, rest) = text.split_once('-').unwrap_or((text, text));
    let (last, step) = rest.split_once(':').unwrap_or((rest, "1"));
    let (first, last, step) = (number(first)?, number(last)?, number(step)?);
    (first <= last && last <= LARGEST_INDEX && step > 0).then_some((first, last, step))
}

/// Writes rising indices as ranges. Slurm shows a step only for more than five indices that span more than ten.
pub fn write(indices: &[u32]) -> String {
    if let [first, second, _, _, _, .., last] = *indices
        && second - first > 1
        && last - first > 10
        && indices.windows(2).all(|pair| pair[1] - pair[0] == second - first)
    {
        return format!("{first}-{last}:{}", second - first);
    }
    let write_range = |range: &[u32]| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    };
    indices.chunk_by(|index, next| index + 1 == *next).map(write_range).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_steps_and_a_throttle_are_read() {
        assert_eq!(
            Array::parse("1-9:4%2"),
            Some(Array { indices: vec![1, 5, 9], step: 4, throttle: Some(2) })
        );
        assert_eq!(
            Array::parse("7,0-2,1%0"),
            Some(Array { indices: vec![0, 1, 2, 7], step: 1, throttle: None })
        );
        for wrong in ["", "x", "3-1", "1-3:0", "1,", "1%", "3:2", "0-4000001"] {
            assert_eq!(Array::parse(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn indices_are_written_as_ranges() {
        assert_eq!(write(&[1, 3, 4, 5, 9]), "1,3-5,9");
        assert_eq!(write(&[0, 2, 4, 6, 8]), "0,2,4,6,8");
        assert_eq!(write(&[0, 3, 6, 9, 12, 15]), "0-15:3");
    }
}
