//! What the node holds, and how much of that the coordinator has heard. Pure.

use std::collections::BTreeMap;

use highwater_common::link::{DatasetReport, Holding, Stamp};
use uuid::Uuid;

/// The first report that carried some news, or `None` if none has yet. Every later report carries it too, until one of
/// them is answered.
type FirstSent = Option<Stamp>;

#[derive(Debug)]
pub struct Holdings {
    /// A dataset of which nothing is left stays until the coordinator has heard that.
    all: BTreeMap<Uuid, Holding>,
    unheard: BTreeMap<Uuid, FirstSent>,
    /// Present while the coordinator has yet to hear the whole list.
    owed_list: Option<FirstSent>,
    has_news: bool,
}

impl Default for Holdings {
    fn default() -> Self {
        Self { all: BTreeMap::new(), unheard: BTreeMap::new(), owed_list: Some(None), has_news: false }
    }
}

impl Holdings {
    pub fn get(&self, dataset: Uuid) -> Option<&Holding> {
        self.all.get(&dataset)
    }

    /// Returns true if this is news.
    pub fn set(&mut self, holding: Holding) -> bool {
        let is_same = match self.all.get(&holding.dataset) {
            Some(known) => *known == holding,
            None => holding.is_nothing() && holding.refusal.is_none(),
        };
        if !is_same {
            self.unheard.insert(holding.dataset, None);
            self.all.insert(holding.dataset, holding);
            self.has_news = true;
        }
        !is_same
    }

    pub fn owe_list(&mut self) {
        self.owed_list = Some(None);
        self.has_news = true;
    }

    pub fn has_news(&self) -> bool {
        self.has_news
    }

    pub fn report(&mut self, stamp: Stamp) -> DatasetReport {
        self.has_news = false;
        for first_sent in self.unheard.values_mut().chain(&mut self.owed_list) {
            first_sent.get_or_insert(stamp);
        }
        // A whole list that is empty takes no room in a report.
        let is_partial = self.owed_list.is_none() && !self.all.is_empty();
        let holdings = if is_partial {
            self.unheard.keys().filter_map(|dataset| self.all.get(dataset)).cloned().collect()
        } else {
            self.all.values().cloned().collect()
        };
        DatasetReport { holdings, is_partial }
    }

    /// The coordinator has taken in the report with this stamp, or a later one.
    pub fn on_heard(&mut self, stamp: Stamp) {
        let is_heard = |first_sent: &FirstSent| first_sent.is_some_and(|first| first <= stamp);
        self.owed_list.take_if(|first_sent| is_heard(first_sent));
        self.unheard.retain(|dataset, first_sent| {
            if is_heard(first_sent)
                && let Some(holding) = self.all.get_mut(dataset)
            {
                holding.refusal = None;
                if holding.is_nothing() {
                    self.all.remove(dataset);
                }
            }
            !is_heard(first_sent)
        });
    }
}

#[cfg(test)]
mod tests {
    use highwater_common::datasets::BlockSet;

    use super::*;

    fn holding(dataset: u128, blocks: u32) -> Holding {
        let room: BlockSet = (0..blocks).collect();
        Holding { dataset: Uuid::from_u128(dataset), room, ..Holding::default() }
    }

    fn stamp(sequence: u64) -> Stamp {
        Stamp { epoch: 1, sequence }
    }

    #[test]
    fn a_change_is_in_every_report_until_one_that_has_it_is_answered() {
        let mut holdings = Holdings::default();
        holdings.set(holding(1, 1));
        holdings.set(holding(2, 1));
        assert!(!holdings.report(stamp(1)).is_partial);
        holdings.on_heard(stamp(1));
        assert_eq!(holdings.report(stamp(2)), DatasetReport { holdings: Vec::new(), is_partial: true });

        holdings.set(holding(2, 0));
        assert_eq!(holdings.report(stamp(3)).holdings, [holding(2, 0)]);
        holdings.on_heard(stamp(2));
        assert_eq!(holdings.report(stamp(4)).holdings, [holding(2, 0)]);
        holdings.on_heard(stamp(3));
        assert_eq!(holdings.report(stamp(5)).holdings, []);

        holdings.owe_list();
        assert_eq!(
            holdings.report(stamp(6)),
            DatasetReport { holdings: vec![holding(1, 1)], is_partial: false }
        );
    }
}
