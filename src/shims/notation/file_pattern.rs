//! The patterns of `--output`, `--error` and `--input`, such as `slurm-%A_%a.out`. Pure.

use super::digits::split_digits;

/// What Slurm writes for the index of a job that is not part of an array.
const NO_INDEX: u32 = u32::MAX - 1;
const WIDEST_NUMBER: usize = 10;

/// Stands for the node's name in a path until the job has a node. No real path has this character.
pub const UNKNOWN_NODE: &str = "\0";

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub job_id: u64,
    /// For a job that is not part of an array, this is its own id.
    pub array_id: u64,
    pub index: Option<u32>,
    /// The number of an `srun`. It is `None` for the script itself.
    pub step: Option<u64>,
    pub name: &'a str,
    pub user: &'a str,
    pub node: &'a str,
}

pub fn expand(pattern: &str, facts: Facts) -> String {
    if pattern.contains('\\') {
        // A backslash anywhere switches all replacements off. Two of them stand for one.
        return pattern.split("\\\\").map(|part| part.replace('\\', "")).collect::<Vec<_>>().join("\\");
    }
    let (mut path, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('%') {
        path += before;
        let (digits, after_digits) = split_digits(after);
        let width = digits.parse().unwrap_or(0).min(WIDEST_NUMBER);
        let mut letters = after_digits.chars();
        match letters.next().and_then(|letter| replacement(letter, width, facts)) {
            Some(text) => {
                path += &text;
                rest = letters.as_str();
            }
            None => {
                path.push('%');
                rest = after;
            }
        }
    }
    path + rest
}

fn replacement(letter: char, width: usize, facts: Facts) -> Option<String> {
    let padded = |number: u64| format!("{number:0width$}");
    Some(match (letter, facts.step) {
        ('%', _) => "%".into(),
        ('A', _) => padded(facts.array_id),
        ('a', _) => padded(facts.index.unwrap_or(NO_INDEX).into()),
        ('J', Some(step)) => format!("{}.{step}", padded(facts.job_id)),
        ('j' | 'J', _) => padded(facts.job_id),
        ('N', _) => facts.node.into(),
        ('n' | 't', _) => padded(0),
        ('s', step) => step.map_or("batch".into(), padded),
        ('u', _) => facts.user.into(),
        ('x', _) => facts.name.into(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_letters_are_replaced_unless_there_is_a_backslash() {
        let facts =
            Facts { job_id: 9, array_id: 7, index: Some(3), step: None, name: "%j", user: "u", node: "n1" };
        assert_eq!(expand("%A_%3a_%j_%x_%u_%N_%s_%%j_%z_%", facts), "7_003_9_%j_u_n1_batch_%j_%z_%");
        assert_eq!(expand("%a", Facts { index: None, ..facts }), "4294967294");
        assert_eq!(expand("a\\_%j", facts), "a_%j");
    }
}
