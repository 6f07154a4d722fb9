//! Finds the samples in a sheet that has sections, as Illumina's sequencers and converters write it. Pure.
//!
//! Version 1 has its samples under `[Data]`. Version 2 has a `[NAME_Data]` for each program that reads it, of which
//! `[BCLConvert_Data]` lists every sample. Settings and other sections may come before and after.

use highwater_common::workflow::column_name;

/// Besides those that end in `data` or `settings`, these show that a line in brackets is no value.
const KNOWN: [&str; 3] = ["header", "reads", "manifests"];

pub struct Section<'a> {
    /// As a column would be named. It is empty for what comes before the first section.
    name: String,
    lines_above: usize,
    body: &'a str,
}

impl Section<'_> {
    /// With blank lines in place of what is above it, so that each line keeps its number.
    pub fn text(&self) -> String {
        "\n".repeat(self.lines_above) + self.body
    }

    pub fn is_data(&self) -> bool {
        self.name.rsplit('_').next() == Some("data")
    }

    /// `None` for a section that holds no table of samples.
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

/// A spreadsheet pads each line with separators, and may quote its cells.
fn bare(line: &str) -> &str {
    line.trim_matches(|c: char| c.is_whitespace() || ",;|\"".contains(c))
}

fn is_table_row(line: &str) -> bool {
    !bare(line).is_empty() && !bare(line).starts_with('#')
}

/// Only a known section may have a remark beside its name.
fn section_name(line: &str) -> Option<String> {
    let (written, rest) = bare(line).strip_prefix('[')?.split_once(']')?;
    Some(column_name(written)).filter(|name| !name.is_empty() && (rest.is_empty() || is_known(name)))
}

/// The sections that may hold the samples, with the likeliest first. `None` for a sheet without sections.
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
