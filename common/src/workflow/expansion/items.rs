//! Enumerates the items of a `foreach`: every combination of its axes, each with a unique label.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use crate::workflow::limits::{MAX_ITEMS, MAX_NAME_BYTES};
use crate::workflow::listing::{Listing, Source};
use crate::workflow::model::{Axis, Foreach, Member, ROW_SEPARATOR, ROWS_SUFFIX, Role, range_items};
use crate::workflow::names::into_label;
use crate::workflow::natural_order;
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
                match source {
                    Source::Glob(_) => Cow::Owned(in_natural_order(listing)),
                    Source::Sheet { is_grouped: true, .. } => Cow::Owned(grouped(listing)),
                    Source::Sheet { .. } | Source::Lines(_) => Cow::Borrowed(listing),
                }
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
        for (name, written, axis) in &axes {
            stride /= axis.rows.len();
            let row = &axis.rows[index / stride % axis.rows.len()];
            keys.push(&row[0]);
            values.push(((*name).clone(), row[0].clone()));
            let cells = axis.columns.iter().zip(row).filter(|(column, _)| !column.is_empty());
            let is_grouped = matches!(written, Axis::Read(source) if source.is_grouped());
            for (column, cell) in cells {
                if is_grouped {
                    values.push((format!("{name}.{column}{ROWS_SUFFIX}"), cell.clone()));
                }
                let mut rows = cell.split(ROW_SEPARATOR);
                if let Some(first) = rows.next().filter(|first| rows.all(|other| other == *first)) {
                    values.push((format!("{name}.{column}"), first.into()));
                }
            }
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

fn in_natural_order(listing: &Listing) -> Listing {
    let mut listing = listing.clone();
    listing.rows.sort_by(|one, other| natural_order::compare(&one[0], &other[0]));
    listing
}

/// Makes one row of all those that have the same key, in the place of the first. Its first cell is the key. The others
/// are the sheet's columns, each with the values of all those rows.
fn grouped(listing: &Listing) -> Listing {
    let (mut rows, mut positions) = (Vec::<Vec<String>>::new(), HashMap::new());
    for row in &listing.rows {
        let position = *positions.entry(&row[0]).or_insert(rows.len());
        let Some(joined) = rows.get_mut(position) else {
            rows.push([&row[..1], row].concat());
            continue;
        };
        for (all, cell) in joined[1..].iter_mut().zip(row) {
            all.extend([ROW_SEPARATOR, cell]);
        }
    }
    let columns = [String::new()].into_iter().chain(listing.columns.iter().cloned()).collect();
    Listing { columns, rows, notices: Vec::new() }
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
    match listing.repeated_key().filter(|_| !source.is_some_and(Source::is_grouped)) {
        Some(item) => Err(format!("`{origin}` has the item `{}` twice. Remove one", label(item))),
        None => Ok(()),
    }
}
