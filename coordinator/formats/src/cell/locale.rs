//! Works out how a table writes numbers and dates. Its unambiguous cells decide how the ambiguous ones are read.

use super::marks::{Marks, marks};

/// Each flag says that some cell shows the convention beyond doubt.
#[derive(Clone, Copy, Debug, Default)]
pub struct Locale {
    pub(super) decimal_point: bool,
    pub(super) decimal_comma: bool,
    /// Cells are separated by semicolons, which spreadsheets do where the comma marks decimals.
    pub(super) semicolons: bool,
    pub(super) day_first: bool,
    pub(super) month_first: bool,
}

impl Locale {
    pub fn of(separator: u8, cells: impl Iterator<Item = String>) -> Self {
        let mut locale = Self { semicolons: separator == b';', ..Self::default() };
        for cell in cells {
            let cell = cell.trim();
            if cell.bytes().all(|byte| byte.is_ascii_digit() || b".,".contains(&byte)) {
                let marks = marks(cell);
                locale.decimal_point |= marks == Some(Marks::Decimal('.'));
                locale.decimal_comma |= marks == Some(Marks::Decimal(','));
            }
            let mut parts = cell.splitn(3, ['/', '-']).map(str::parse::<u8>);
            if let (Some(Ok(first)), Some(Ok(second)), Some(_)) = (parts.next(), parts.next(), parts.next()) {
                locale.day_first |= first > 12;
                locale.month_first |= second > 12;
            }
        }
        locale
    }
}
