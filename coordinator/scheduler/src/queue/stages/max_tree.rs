//! Finds the first stage with enough free memory in logarithmic time: a tree of maxima.

use highwater_common::units::Bytes;

pub struct MaxTree {
    /// Entry `i` is the larger of entries `2i` and `2i + 1`. The second half has each stage's free memory.
    tree: Vec<Bytes>,
}

impl MaxTree {
    pub fn new(most_stages: usize) -> Self {
        Self { tree: vec![Bytes::ZERO; 2 * most_stages.next_power_of_two()] }
    }

    pub fn set(&mut self, stage: usize, room: Bytes) {
        let mut at = self.tree.len() / 2 + stage;
        self.tree[at] = room;
        while at > 1 {
            at /= 2;
            self.tree[at] = self.tree[2 * at].max(self.tree[2 * at + 1]);
        }
    }

    /// Returns the first stage at or after `from` with room for `memory`, which must be above zero.
    pub fn first(&self, from: usize, memory: Bytes) -> Option<usize> {
        self.search(1, 0..self.tree.len() / 2, from, memory)
    }

    fn search(&self, at: usize, span: std::ops::Range<usize>, from: usize, memory: Bytes) -> Option<usize> {
        if span.end <= from || self.tree[at] < memory {
            return None;
        }
        if span.len() == 1 {
            return Some(span.start);
        }
        let middle = span.start + span.len() / 2;
        self.search(2 * at, span.start..middle, from, memory)
            .or_else(|| self.search(2 * at + 1, middle..span.end, from, memory))
    }
}
