//! The items of a `foreach`: its axes multiplied, each with a label that no other has.

use std::borrow::Cow;
use std::collections::HashSet;

use super::limits::MAX_ITEMS;
use super::listing::{Listing, Source};
use super::names::into_label;
use super::patterns::{Axis, Foreach, Member, Role};
use super::view::TaskView;

/// `listings` has one for each axis that is read. The last axis changes fastest.
pub(super) fn for_each(
    group: TaskView,
    foreach: &Foreach,
    listings: &[Listing],
    mut visit: impl FnMut(String, Member) -> Result<(), String>,
) -> Result<(), String> {
    let (mut read, mut axes) = (listings.iter().zip(group.sources()), Vec::new());
    for (name, axis) in &foreach.axes {
        let (listing, source) = match axis {
            Axis::Given(listing) => (Cow::Borrowed(listing), None),
            &Axis::Range { first, step, count, width } => {
                let rows = range(first, step, count, width).map(|number| vec![number]).collect();
                (Cow::Owned(Listing { rows, ..Listing::default() }), None)
            }
            Axis::Read(_) => {
                let (listing, source) = read.next().ok_or("its items could not be read")?;
                (Cow::Borrowed(listing), Some(source))
            }
        };
        check(&listing, source.as_ref(), foreach.allow_empty)?;
        axes.push((name, listing));
    }
    let leader = group.leader().map(|id| group.workflow.task(id));
    let followed: Vec<_> = match leader {
        Some(leader) => leader.members().into_iter().flatten().map(Some).collect(),
        None => vec![None],
    };
    let count = axes.iter().try_fold(followed.len(), |count, (_, axis)| count.checked_mul(axis.rows.len()));
    let count = count.filter(|count| *count <= MAX_ITEMS);
    let count = count.ok_or_else(|| format!("it has more than {MAX_ITEMS} items. Give each task several"))?;

    let mut labels = HashSet::with_capacity(count);
    for index in 0..count {
        let (mut stride, mut values) = (count / followed.len(), Vec::new());
        let follows = followed[index / stride];
        let first =
            follows.zip(leader).map(|(id, leader)| &group.workflow.task(id).name()[leader.name().len()..]);
        let mut keys: Vec<&str> =
            first.and_then(|it| it.strip_prefix('[')?.strip_suffix(']')).into_iter().collect();
        for (name, axis) in &axes {
            stride /= axis.rows.len();
            let row = &axis.rows[index / stride % axis.rows.len()];
            keys.push(&row[0]);
            values.push(((*name).clone(), row[0].clone()));
            let cells = axis.columns.iter().zip(row).filter(|(column, _)| !column.is_empty());
            values.extend(cells.map(|(column, cell)| (format!("{name}.{column}"), cell.clone())));
        }
        let mut label = label(&keys.join(","));
        // Items may differ only in what a name cannot show.
        while !labels.insert(label.clone()) {
            label = format!("{label} #{}", index + 1);
        }
        visit(label, Member { group: group.id(), role: Role::Item, follows, values })?;
    }
    Ok(())
}

pub(super) fn range(first: i64, step: i64, count: u32, width: usize) -> impl Iterator<Item = String> {
    (0..count)
        .map(move |index| format!("{:0width$}", i128::from(first) + i128::from(step) * i128::from(index)))
}

fn label(text: &str) -> String {
    let visible = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    let text: String =
        if text.contains(char::is_control) { text.chars().map(visible).collect() } else { text.into() };
    if text.len() > super::limits::MAX_NAME_BYTES { into_label(&text) } else { text }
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
    let is_sound = |row: &Vec<String>| {
        row.len() == listing.columns.len().max(1) && !row.iter().any(|it| it.contains('\0'))
    };
    if !listing.rows.iter().all(is_sound) {
        return Err(format!("a row of `{origin}` lacks a value, or holds a NUL byte"));
    }
    repeated(listing)
        .map_or(Ok(()), |item| Err(format!("`{origin}` has the item `{}` twice. Remove one", label(item))))
}

pub(super) fn repeated(listing: &Listing) -> Option<&str> {
    let mut seen = HashSet::with_capacity(listing.rows.len());
    listing.rows.iter().filter_map(|row| row.first()).map(String::as_str).find(|key| !seen.insert(*key))
}
