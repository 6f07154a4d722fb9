//! Helpers for text that users wrote: storing it exactly, printing it safely, and suggesting a name for a misspelt one.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An argument or a variable as the kernel sees it: text, or an array of bytes where it is not UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum OsText {
    Text(String),
    Raw(Vec<u8>),
}

impl OsText {
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Raw(bytes) => bytes,
        }
    }

    pub fn as_os_str(&self) -> &OsStr {
        std::os::unix::ffi::OsStrExt::from_bytes(self.as_bytes())
    }
}

impl From<OsString> for OsText {
    fn from(text: OsString) -> Self {
        text.into_string().map_or_else(|raw| Self::Raw(raw.into_vec()), Self::Text)
    }
}

impl From<&str> for OsText {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for OsText {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

/// Quotes the text as one word for a shell. Inside single quotes, only a quote itself has a meaning.
pub fn single_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Quotes text if need be, so that it can be pasted into a shell as one word.
pub fn shell_word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_-./=:,+@%".contains(c));
    if is_plain { text.into() } else { single_quoted(text) }
}

/// Returns true for a character that has no glyph of its own, and so can hide in text or reorder the text around it.
///
/// These are Unicode's default-ignorable code points, its other invisible format characters, and its line and
/// paragraph separators. Variation selectors are left out, because they only choose the look of the character before.
pub fn is_invisible(character: char) -> bool {
    matches!(
        character,
        '\u{ad}' // Soft hyphen.
        | '\u{34f}' // Combining grapheme joiner.
        | '\u{61c}' // Arabic letter mark.
        | '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}' // Hangul fillers.
        | '\u{17b4}' | '\u{17b5}' // Khmer inherent vowels.
        | '\u{180e}' // Mongolian vowel separator.
        | '\u{200b}'..='\u{200f}' // Zero-width space and joiners, and direction marks.
        | '\u{2028}'..='\u{202e}' // Line and paragraph separators, and bidi embeddings and overrides.
        | '\u{2060}'..='\u{206f}' // Word joiner, invisible operators and bidi isolates.
        | '\u{feff}' // Byte-order mark.
        | '\u{fff0}'..='\u{fffb}' // Interlinear annotation.
        | '\u{13430}'..='\u{1343f}' // Format controls for hieroglyphs.
        | '\u{1bca0}'..='\u{1bca3}' // Format controls for shorthand.
        | '\u{1d173}'..='\u{1d17a}' // Format controls for music.
        | '\u{e0000}'..='\u{e00ff}' | '\u{e01f0}'..='\u{e0fff}' // Tags, and the reserved rest of their block.
    )
}

/// Replaces each [invisible](is_invisible) character with an escape such as `\u202e`.
///
/// The escapes are those of JSON, so a JSON document keeps its meaning.
pub fn escape_invisible(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || !text.contains(is_invisible) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_invisible(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                escaped += &format!("\\u{unit:04x}");
            }
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

/// Quotes the start of a value in backticks for a message: short, on one line and safe to print.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 60;
    let start: String = text.chars().take(MAX_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
    let ellipsis = if text.chars().nth(MAX_CHARS).is_some() { "…" } else { "" };
    format!("`{}{ellipsis}`", escape_invisible(&start))
}

/// Returns the name by which a workflow refers to a heading: `Sample ID` and `sample-id` are both `sample_id`.
pub fn column_name(heading: &str) -> String {
    let words = heading.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect::<Vec<_>>().join("_")
}

/// Returns the known name that `written` most likely stands for, if any is close. Of very many names, only as many are
/// compared as takes a moment.
pub fn nearest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written = written.to_lowercase();
    let tolerance = (written.chars().count() / 3).clamp(1, 4);
    let mut steps = 0;
    let affordable = known.into_iter().take_while(|name| {
        steps += name.len() * written.len();
        steps < 20_000_000
    });
    affordable
        .filter(|name| name.len().abs_diff(written.len()) <= 4 * tolerance)
        .map(|name| (strsim::osa_distance(&written, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= tolerance)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

/// Returns the end of a message about an unknown name: `. Did you mean `x`?`, or nothing.
pub fn did_you_mean<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(written, known).map(|name| format!(". Did you mean `{name}`?")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invisible_characters_are_escaped_and_other_text_is_left_alone() {
        let bidi_controls =
            "\u{61c}\u{200e}\u{200f}\u{202a}\u{202b}\u{202c}\u{202d}\u{202e}\u{2066}\u{2067}\u{2068}\u{2069}";
        assert!(escape_invisible(bidi_controls).is_ascii());
        assert_eq!(escape_invisible("é\u{202e}b\u{200b}"), r"é\u202eb\u200b");
        let visible = "e\u{301} שלום سلام 한글 ❤\u{fe0f}\u{a0}\n";
        assert_eq!(escape_invisible(visible), visible);
    }

    #[test]
    fn escaped_json_has_the_same_value() {
        let name = "\\\u{202e}\u{e0041}";
        let json = serde_json::to_string(name).unwrap();
        assert!(escape_invisible(&json).is_ascii());
        assert_eq!(serde_json::from_str::<String>(&escape_invisible(&json)).unwrap(), name);
    }
}
