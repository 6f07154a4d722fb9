//! The outputs that a run has just made. An NFS client believes for up to a minute that a file is not there, so a
//! task on another node may have to wait for them to appear.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::time::Duration;

use highwater_common::link::Awaited;
use highwater_common::units::Time;

use crate::cluster::NodeIndex;

const NFS_CACHE: Duration = Duration::from_secs(65);
/// At most this many recent outputs are looked at for one input.
const MOST_PER_INPUT: usize = 1000;

#[derive(Debug, Default)]
pub struct RecentOutputs {
    /// For each absolute path: the node that made it, and when.
    made: BTreeMap<String, (NodeIndex, Time)>,
    oldest_first: VecDeque<(Time, String)>,
}

impl RecentOutputs {
    pub fn add(&mut self, now: Time, node: NodeIndex, paths: impl Iterator<Item = String>) {
        let expired = self.oldest_first.partition_point(|(at, _)| *at + NFS_CACHE <= now);
        for (at, path) in self.oldest_first.drain(..expired) {
            if self.made.get(&path).is_some_and(|(_, last_made)| *last_made == at) {
                self.made.remove(&path);
            }
        }
        for path in paths {
            self.made.insert(path.clone(), (node, now));
            self.oldest_first.push_back((now, path));
        }
    }

    /// Returns the recent outputs of other nodes that a task on `node` may read, given how its inputs' paths start.
    pub fn awaited_on(
        &self,
        now: Time,
        node: NodeIndex,
        starts: impl Iterator<Item = String>,
    ) -> Option<Awaited> {
        if self.made.is_empty() {
            return None;
        }
        let (mut paths, mut patience) = (Vec::new(), Duration::ZERO);
        for start in starts {
            for (path, (maker, at)) in self.near(&start) {
                if *maker != node && *at + NFS_CACHE > now {
                    paths.push(path.clone());
                    patience = patience.max(*at + NFS_CACHE - now);
                }
            }
        }
        paths.sort_unstable();
        paths.dedup();
        (!paths.is_empty()).then_some(Awaited { paths, patience })
    }

    /// Lists the outputs whose paths begin with `start`, and the output folders that hold `start`.
    fn near<'a>(&'a self, start: &'a str) -> impl Iterator<Item = (&'a String, &'a (NodeIndex, Time))> {
        let folders = Path::new(start).ancestors().skip(1);
        let around = folders.filter_map(|folder| self.made.get_key_value(folder.to_str()?));
        let inside = self.made.range(start.to_owned()..).take_while(move |(path, _)| path.starts_with(start));
        around.chain(inside.take(MOST_PER_INPUT))
    }
}
