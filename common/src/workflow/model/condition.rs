//! A task's `if` key. It is parsed before any value is filled in, so a value is never read as part of the condition.

use serde::{Deserialize, Serialize};

use crate::workflow::placeholders::has_placeholders;

/// What people and their programs write for "no" or "nothing", besides zero. Letter case does not count.
const FALSE_WORDS: [&str; 12] = ["", "false", "f", "no", "n", "off", "none", "null", "na", "n/a", "nan", "-"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    /// The condition as the file has it, for messages.
    pub written: String,
    pub test: Test,
}

/// Params are filled in, and items are placeholders.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    IsTrue(String),
    Equal(String, String),
    Not(Box<Test>),
    All(Vec<Test>),
    Any(Vec<Test>),
}

fn is_true(value: &str) -> bool {
    let value = value.trim();
    let is_zero = value.contains('0') && value.chars().all(|c| "0.,".contains(c));
    !is_zero && !FALSE_WORDS.iter().any(|word| word.eq_ignore_ascii_case(value))
}

impl Test {
    /// Returns `None` if the answer depends on a placeholder that `fill` leaves in place.
    pub(crate) fn holds(&self, fill: &dyn Fn(&str) -> String) -> Option<bool> {
        let value = |text: &str| Some(fill(text)).filter(|value| !has_placeholders(value));
        let (tests, decisive) = match self {
            Self::IsTrue(text) => return Some(is_true(&value(text)?)),
            Self::Equal(one, other) => return Some(value(one)? == value(other)?),
            Self::Not(test) => return test.holds(fill).map(|holds| !holds),
            Self::All(tests) => (tests, false),
            Self::Any(tests) => (tests, true),
        };
        let answers: Vec<_> = tests.iter().map(|test| test.holds(fill)).collect();
        if answers.contains(&Some(decisive)) {
            Some(decisive)
        } else {
            (!answers.contains(&None)).then_some(!decisive)
        }
    }

    /// Calls `visit` with each text that may contain placeholders.
    pub(crate) fn for_each_text(&mut self, visit: &mut dyn FnMut(&mut String)) {
        match self {
            Self::IsTrue(text) => visit(text),
            Self::Equal(one, other) => {
                visit(one);
                visit(other);
            }
            Self::Not(test) => test.for_each_text(visit),
            Self::All(tests) | Self::Any(tests) => {
                for test in tests {
                    test.for_each_text(visit);
                }
            }
        }
    }
}
