//! Keeps the items of a `foreach` within what a node can send to the coordinator.

use highwater_common::units::Bytes;
use highwater_common::workflow::{Listing, MAX_ITEMS};

/// The most that the listings of one `foreach` may take as JSON. A coordinator accepts reports of 64 MiB.
pub const MOST_SENT: Bytes = Bytes::mib(48);

/// Collects rows and checks the limits on the way, since short rows can take many times their size in the file.
#[derive(Default)]
pub struct Rows {
    pub rows: Vec<Vec<String>>,
    pub size: Bytes,
}

impl Rows {
    pub fn push(&mut self, row: Vec<String>) -> Result<(), String> {
        self.size += row_size(&row);
        self.rows.push(row);
        if self.rows.len() > MAX_ITEMS {
            Err(format!("has more than {MAX_ITEMS} items, the most that a `foreach` takes. Divide it"))
        } else if self.size > MOST_SENT {
            Err(format!(
                "has items that come to more than {MOST_SENT} as JSON. Divide it, or drop unused columns"
            ))
        } else {
            Ok(())
        }
    }
}

/// Returns an upper bound on the listing's size as JSON.
pub fn size(listing: &Listing) -> Bytes {
    listing.rows.iter().chain([&listing.columns, &listing.notices]).map(|row| row_size(row)).sum()
}

pub fn row_size(row: &[String]) -> Bytes {
    let escaped = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\t' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    Bytes(3 + row.iter().map(|value| 3 + value.bytes().map(escaped).sum::<u64>()).sum::<u64>())
}
