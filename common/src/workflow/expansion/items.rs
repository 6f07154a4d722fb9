//! Enumerates the items of a `foreach`: every combination of its axes, each with a unique label.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::workflow::limits::{MAX_ITEMS, MAX_NAME_BYTES};
use crate::workflow::listing::{Listing, Source};
use crate::workflow::model::{Axis, Foreach, Member, Role, range_items};
use crate::workflow::names::into_label;
use crate::workflow::view::TaskView;

/// Calls `visit` with the label and the member for each item. The last axis changes fastest.
///
/// `listings` has one listing for each axis that is read from files.
pub(super) fn for_each(
    group: TaskView,
    foreach: &Foreach,
    listings: &[Listing],
    mut visit: impl FnMut(String, Member) -> Result<(), String>,
) -> Result<(), String> {
    let leader = group.leader().map(|id| group.workflow.task(id));
    let followed: Vec<_> = match leader {
        Some(leader) => leader.members().into_iter().flatten().map(Some).collect(),
        None => vec![None],
    };
    let (mut read, mut axes, mut count) = (listings.iter().zip(group.sources()), Vec::new(), followed.len());
    for (name, axis) in &foreach.axes {
        let listing = match axis {
            Axis::Given(listing) => {
                check(listing, None, foreach.allow_empty)?;
                Cow::Borrowed(listing)
            }
            Axis::Read(_) => {
                let (listing, source) = read.next().ok_or("its items could not be read")?;
                check(listing, Some(&source), foreach.allow_empty)?;
                Cow::Borrowed(listing)
            }
            Axis::Range { .. } => Cow::default(),
        };
        let length = if let Axis::Range { count, .. } = axis { *count as usize } else { listing.rows.len() };
        count = count.saturating_mul(length);
        axes.push((name, axis, listing));
    }
    if count > MAX_ITEMS {
        return Err(format!("it has more than {MAX_ITEMS} items. Give each task several"));
    } else if count == 0 {
        return Ok(());
    }
    // Ranges are written out only after their product is known to be within the limit.
    for (_, axis, listing) in &mut axes {
        if let Axis::Range { first, step, count, width } = **axis {
            listing.to_mut().rows =
                range_items(first, step, count, width).map(|number| vec![number]).collect();
        }
    }

    let mut labels = HashSet::with_capacity(count);
    for index in 0..count {
        let (mut stride, mut values) = (count / followed.len(), Vec::new());
        let follows = followed[index / stride];
        let mut keys: Vec<&str> = Vec::new();
        if let (Some(followed), Some(leader)) = (follows, leader) {
            // The label starts with that of the followed member.
            let bracketed = &group.workflow.task(followed).name()[leader.name().len()..];
            keys.extend(bracketed.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')));
        }
        for (name, _, axis) in &axes {
            stride /= axis.rows.len();
            let row = &axis.rows[index / stride % axis.rows.len()];
            keys.push(&row[0]);
            values.push(((*name).clone(), row[0].clone()));
            let cells = axis.columns.iter().zip(row).filter(|(column, _)| !column.is_empty());
            values.extend(cells.map(|(column, cell)| (format!("{name}.{column}"), cell.clone())));
        }
        let mut label = label(&keys.join(","));
        // Different items can have one label, as `a,b` with `c` and `a` with `b,c` do.
        while !labels.insert(label.clone()) {
            label = format!("{label} #{}", index + 1);
        }
        visit(label, Member { group: group.id(), role: Role::Item, follows, values })?;
    }
    Ok(())
}

/// Makes an item's keys fit for a task's name.
fn label(text: &str) -> String {
    let visible = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    let text: String =
        if text.contains(char::is_control) { text.chars().map(visible).collect() } else { text.into() };
    if text.len() > MAX_NAME_BYTES { into_label(&text) } else { text }
}

fn check(listing: &Listing, source: Option<&Source>, allow_empty: bool) -> Result<(), String> {
    let (origin, nothing) = match source {
        Some(Source::Glob(glob)) => (glob.as_str(), "matches nothing"),
        Some(Source::Lines(path)) => (path.as_str(), "has no lines"),
        Some(Source::Sheet { path, .. }) => (path.as_str(), "has no rows"),
        None => ("foreach", "has no items"),
    };
    if listing.rows.is_empty() && !allow_empty {
        return Err(format!("`{origin}` {nothing}. Set `allow_empty: true` if that is in order"));
    }
    let is_well_formed = |row: &Vec<String>| {
        row.len() == listing.columns.len().max(1) && !row.iter().any(|it| it.contains('\0'))
    };
    if !listing.rows.iter().all(is_well_formed) {
        return Err(format!("a row of `{origin}` lacks a value, or holds a NUL byte"));
    }
    match listing.repeated_key() {
        Some(item) => Err(format!("`{origin}` has the item `{}` twice. Remove one", label(item))),
        None => Ok(()),
    }
}
