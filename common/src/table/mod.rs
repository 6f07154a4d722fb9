//! Reads delimited text, as tools write it and as people save it. Sample sheets and history files both come
//! through here: bytes become text, the header is found, and the text is cut into rows.

mod header;
mod reader;
mod row;
mod shape;
mod text;

pub use header::{Layout, Rating, find_header};
pub use reader::{ReadError, Reader};
pub use row::{MAX_COLUMNS, Row, is_total_label, may_be_value, trim};
pub use shape::{AmbiguousHeader, guess_header};
pub use text::{Decoded, Text, decode, describe_binary};
