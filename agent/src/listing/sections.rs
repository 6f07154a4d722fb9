//! Finds the samples in a sheet that has sections, as Illumina's sequencers and converters write it.
//!
//! Version 1 has its samples under `[Data]`. Version 2 has a `[NAME_Data]` for each program that reads it, of which
//! `[BCLConvert_Data]` lists every sample. Settings and other sections may come before and after.

use highwater_common::workflow::column_name;

/// These section names, and those that end in `data` or `settings`, show that a sheet has sections.
const KNOWN: [&str; 3] = ["header", "reads", "manifests"];

pub struct Section<'a> {
    /// The name, spelt like a column name. It is empty for the text before the first section.
    name: String,
    lines_above: usize,
    body: &'a str,
}

impl Section<'_> {
    /// Returns the body with blank lines in place of the text above it, so that each line keeps its number.
    pub fn text(&self) -> String {
        "\n".repeat(self.lines_above) + self.body
    }

    pub fn is_data(&self) -> bool {
        self.name.rsplit('_').next() == Some("data")
    }

    /// A lower rank is more likely to hold the samples. Returns `None` for a section that cannot hold them.
    fn rank(&self) -> Option<u8> {
        match self.name.as_str() {
            "data" | "bclconvert_data" => Some(0),
            "cloud_data" => Some(2),
            _ if self.is_data() => Some(1),
            "" if self.body.lines().any(is_table_row) => Some(4),
            "" => None,
            name if is_known(name) => None,
            _ => Some(3),
        }
    }
}

fn is_known(name: &str) -> bool {
    matches!(name.rsplit('_').next(), Some("data" | "settings")) || KNOWN.contains(&name)
}

/// Removes the separators and quotes that a spreadsheet adds around a line.
fn bare(line: &str) -> &str {
    line.trim_matches(|c: char| c.is_whitespace() || ",;|\"".contains(c))
}

fn is_table_row(line: &str) -> bool {
    !bare(line).is_empty() && !bare(line).starts_with('#')
}

/// Reads a line such as `[Data]`. Only a known section may have a remark beside its name.
fn section_name(line: &str) -> Option<String> {
    let (written, rest) = bare(line).strip_prefix('[')?.split_once(']')?;
    Some(column_name(written)).filter(|name| !name.is_empty() && (rest.is_empty() || is_known(name)))
}

/// Returns the sections that may hold the samples, likeliest first, or `None` for a sheet without sections.
pub fn tables(text: &str) -> Option<Vec<Section<'_>>> {
    let mut sections = vec![Section { name: String::new(), lines_above: 0, body: text }];
    let (mut start, mut offset) = (0, 0);
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        if let Some(name) = section_name(line) {
            sections.last_mut()?.body = &text[start..offset];
            start = offset + line.len();
            sections.push(Section { name, lines_above: number, body: &text[start..] });
        }
        offset += line.len();
    }
    if !sections.iter().any(|section| is_known(&section.name)) {
        return None;
    }
    sections.retain(|section| section.rank().is_some());
    sections.sort_by_key(Section::rank);
    Some(sections)
}
