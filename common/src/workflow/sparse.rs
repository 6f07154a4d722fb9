//! A map for the keys that few tasks have. A queue may hold a million tasks, and an empty one takes a single word.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
#[expect(clippy::box_collection, reason = "the box is what makes it small")]
pub struct Sparse<V>(Option<Box<BTreeMap<String, V>>>);

impl<V> Sparse<V> {
    pub fn is_empty(&self) -> bool {
        self.0.as_ref().is_none_or(|map| map.is_empty())
    }

    /// Unlike that of the map itself, this does not make room for an empty one.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.0.iter_mut().flat_map(|map| map.values_mut())
    }
}

impl<V> Default for Sparse<V> {
    fn default() -> Self {
        Self(None)
    }
}

impl<V: PartialEq + 'static> PartialEq for Sparse<V> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<V: 'static> Deref for Sparse<V> {
    type Target = BTreeMap<String, V>;

    fn deref(&self) -> &Self::Target {
        self.0.as_deref().unwrap_or(const { &BTreeMap::new() })
    }
}

impl<V: 'static> DerefMut for Sparse<V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.0.get_or_insert_default()
    }
}

impl<V> FromIterator<(String, V)> for Sparse<V> {
    fn from_iter<I: IntoIterator<Item = (String, V)>>(entries: I) -> Self {
        BTreeMap::from_iter(entries).into()
    }
}

impl<V> From<BTreeMap<String, V>> for Sparse<V> {
    fn from(map: BTreeMap<String, V>) -> Self {
        Self((!map.is_empty()).then(|| map.into()))
    }
}
