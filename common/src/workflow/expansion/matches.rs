//! Finds, for each item of a group, the members of another group that share its axes.

use std::collections::HashMap;

use crate::ids::TaskId;
use crate::text::excerpt;
use crate::workflow::dependencies::shared_axes;
use crate::workflow::view::TaskView;

/// The members of one writer, by their values on the axes that it shares with the reader.
pub(super) struct MemberIndex<'a> {
    writer: TaskView<'a>,
    /// The names of the values to compare, in the reader and in the writer.
    own_names: Vec<String>,
    their_names: Vec<String>,
    members: HashMap<Vec<&'a str>, Vec<TaskId>>,
}

/// Returns the member's values for these names. A column of an item with several rows gives a key for each value.
fn keys<'a>(member: TaskView<'a>, names: &[String]) -> Vec<Vec<&'a str>> {
    let mut keys = vec![Vec::new()];
    for name in names {
        let values = member.distinct_values(name);
        let longer =
            |key: &Vec<&'a str>| values.iter().map(|value| [key, &[*value][..]].concat()).collect::<Vec<_>>();
        keys = keys.iter().flat_map(longer).collect();
    }
    keys
}

impl<'a> MemberIndex<'a> {
    /// `item` is any item of the `reader`. It shows which columns the items have.
    pub fn new(reader: TaskView, item: TaskView, writer: TaskView<'a>) -> Self {
        let mut index =
            Self { writer, own_names: Vec::new(), their_names: Vec::new(), members: HashMap::new() };
        let members = || writer.members().into_iter().flatten().map(|id| writer.workflow.task(id));
        let Some(first) = members().next() else { return index };
        for mut shared in shared_axes(reader, writer) {
            // Items that cannot be read yet could match anything.
            if item.is_stand_in_on(&shared.axes[0]) || first.is_stand_in_on(&shared.axes[1]) {
                continue;
            }
            let has = |member: TaskView, name: &str| !member.distinct_values(name).is_empty();
            shared.values.retain(|[own, theirs]| has(item, own) && has(first, theirs));
            for [own, theirs] in if shared.values.is_empty() { vec![shared.axes] } else { shared.values } {
                index.own_names.push(own);
                index.their_names.push(theirs);
            }
        }
        for member in members() {
            for key in keys(member, &index.their_names) {
                index.members.entry(key).or_default().push(member.id());
            }
        }
        index
    }

    /// Returns the members that belong to this item, in item order.
    pub fn matches(&self, item: TaskView) -> Vec<TaskId> {
        // The keys borrow from the item, which does not live as long as the index.
        let members: &HashMap<Vec<&str>, Vec<TaskId>> = &self.members;
        let found = keys(item, &self.own_names).into_iter().filter_map(|key| members.get(&key));
        let mut found: Vec<TaskId> = found.flatten().copied().collect();
        found.sort_unstable();
        found.dedup();
        found
    }

    /// Words the error for an item that no member belongs to.
    pub fn describe_no_match(&self, item: TaskView) -> String {
        let (name, writer) = (item.name(), self.writer.name());
        let Some(example) = self.writer.members().and_then(|mut members| members.next()) else {
            return format!(
                "{name} reads from `{writer}`, which has no items. Add `optional: true` to its `from`"
            );
        };
        let wanted = self.own_names.iter().zip(&self.their_names).map(|(own, theirs)| {
            format!("`{theirs}` is {}", excerpt(&item.distinct_values(own).join(" or ")))
        });
        format!(
            "{name} reads from `{writer}`, which has no member whose {}. Its members are such as {}. Give both the \
             same items, or add `optional: true` or `all: true` to the `from`",
            wanted.collect::<Vec<_>>().join(" and "),
            self.writer.workflow.task(example).name()
        )
    }
}
