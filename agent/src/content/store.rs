//! What all of an agent's transfers share.

use highwater_common::units::Bytes;

use super::cache::Cache;
use super::claims::Claims;
use crate::state_dir::StateDir;

pub struct Store {
    pub cache: Cache,
    pub claims: Claims,
}

impl Store {
    /// With no `cache_size`, the cache takes a share of its file system.
    pub fn new(state: &StateDir, cache_size: Option<Bytes>) -> Self {
        Self { cache: Cache::new(state.path().join("content/cache"), cache_size), claims: Claims::default() }
    }
}
