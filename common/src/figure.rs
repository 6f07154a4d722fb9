//! Numbers in other tools' JSON, which may have been saved as text.

use std::fmt;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer};

/// Whether the text is one of the ways to write that there is no value.
pub fn is_missing(text: &str) -> bool {
    const WORDS: [&str; 10] = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "invalid"];
    WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// A figure of zero or more. A null, absent or negative figure is unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figure(pub Option<f64>);

impl Figure {
    pub fn or_zero(self) -> f64 {
        self.0.unwrap_or_default()
    }
}

impl<'de> Deserialize<'de> for Figure {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(None))
    }
}

impl Visitor<'_> for Figure {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number")
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self, E> {
        Ok(Self(Some(value).filter(|value| value.is_finite() && *value >= 0.0)))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Self, E> {
        self.visit_f64(value as f64)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Self, E> {
        self.visit_f64(value as f64)
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        match text.trim().parse() {
            Ok(value) => self.visit_f64(value),
            Err(_) if is_missing(text.trim()) => Ok(self),
            Err(_) => Err(E::invalid_value(de::Unexpected::Str(text), &self)),
        }
    }
}
