//! The ways to name jobs on a command line: `12`, `12_3` and `12_[3-5,9]`. Pure.

use super::digits::number;
use super::indices::Array;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobId {
    pub number: u64,
    /// With `None`, the id of an array stands for all its elements.
    pub indices: Option<Vec<u32>>,
}

impl JobId {
    pub fn parse(text: &str) -> Option<Self> {
        let (id, indices) = match text.split_once('_') {
            None => (text, None),
            Some((id, "*")) => (id, None),
            Some((id, list)) => {
                // `squeue` prints an array's throttle inside the brackets.
                let list = list.strip_prefix('[').and_then(|list| list.strip_suffix(']')).unwrap_or(list);
                (id, Some(Array::parse(list)?.indices))
            }
        };
        Some(Self { number: number(id)?, indices })
    }
}

/// Splits a list of ids at the commas that are outside brackets.
pub fn split_list(list: &str) -> Vec<&str> {
    let mut is_in_brackets = false;
    let ends_an_id = move |letter: char| {
        is_in_brackets = letter == '[' || (is_in_brackets && letter != ']');
        letter == ',' && !is_in_brackets
    };
    list.split(ends_an_id).filter(|id| !id.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_has_jobs_and_elements() {
        let read: Vec<_> = split_list("4,5_1,6_[1,3-4%2],x").into_iter().map(JobId::parse).collect();
        let id = |number, indices: Option<&[u32]>| Some(JobId { number, indices: indices.map(Vec::from) });
        assert_eq!(read, [id(4, None), id(5, Some(&[1])), id(6, Some(&[1, 3, 4])), None]);
    }
}
