//! A map that takes a single word of memory while it is empty. It is for keys that few of a million tasks have.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
#[expect(clippy::box_collection, reason = "the box is what makes it small")]
pub struct CompactMap<V>(Option<Box<BTreeMap<String, V>>>);

impl<V> CompactMap<V> {
    pub fn is_empty(&self) -> bool {
        self.0.as_ref().is_none_or(|map| map.is_empty())
    }

    /// Unlike the method reached through `DerefMut`, this does not allocate a map when there is none.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.0.iter_mut().flat_map(|map| map.values_mut())
    }
}

impl<V> Default for CompactMap<V> {
    fn default() -> Self {
        Self(None)
    }
}

impl<V: PartialEq + 'static> PartialEq for CompactMap<V> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<V: 'static> Deref for CompactMap<V> {
    type Target = BTreeMap<String, V>;

    fn deref(&self) -> &Self::Target {
        self.0.as_deref().unwrap_or(const { &BTreeMap::new() })
    }
}

impl<V: 'static> DerefMut for CompactMap<V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.0.get_or_insert_default()
    }
}

impl<V> FromIterator<(String, V)> for CompactMap<V> {
    fn from_iter<I: IntoIterator<Item = (String, V)>>(entries: I) -> Self {
        BTreeMap::from_iter(entries).into()
    }
}

impl<V> From<BTreeMap<String, V>> for CompactMap<V> {
    fn from(map: BTreeMap<String, V>) -> Self {
        Self((!map.is_empty()).then(|| map.into()))
    }
}
