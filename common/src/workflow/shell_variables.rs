//! Finds the variables that shell text must get from its environment. Where it cannot tell, it finds none.

use std::collections::BTreeSet;

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn word_at(text: &str) -> &str {
    text.split(|character| !is_word_character(character)).next().unwrap_or_default()
}

/// Returns true if the text reads other code, which may set any variable.
fn loads_code(text: &str) -> bool {
    let mut commands = text.split(['\n', ';', '&', '|', '(', '{']);
    commands.any(|command| {
        let mut words = command.split_whitespace().skip_while(|word| matches!(*word, "then" | "do" | "else"));
        matches!(words.next(), Some("source" | "." | "eval"))
    })
}

/// Returns true if the name stands in the text other than as `$name` or `${name}`, as in `name=1` and `read name`, or
/// if the text allows for its being unset, as in `${name:-1}`.
fn is_provided_for(text: &str, name: &str) -> bool {
    text.match_indices(name).any(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + name.len()..]);
        if before.ends_with(is_word_character) || after.starts_with(is_word_character) {
            false
        } else if before.ends_with("${") {
            after.strip_prefix(':').unwrap_or(after).starts_with(['-', '=', '+'])
        } else {
            !before.ends_with('$') && !before.ends_with("${#")
        }
    })
}

/// Returns the variables that the text expands, outside single quotes and comments, and does not provide for.
pub(super) fn needed(text: &str) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    if loads_code(text) {
        return names;
    }
    let (mut characters, mut is_in_double_quotes) = (text.char_indices(), false);
    while let Some((at, character)) = characters.next() {
        let rest = &text[at + character.len_utf8()..];
        match character {
            '\\' => _ = characters.next(),
            '"' => is_in_double_quotes = !is_in_double_quotes,
            '$' => {
                let rest = rest.strip_prefix("{#").or(rest.strip_prefix('{')).unwrap_or(rest);
                names.insert(word_at(rest));
            }
            _ if is_in_double_quotes => {}
            '\'' => _ = characters.find(|(_, next)| *next == '\''),
            '#' if at == 0 || text[..at].ends_with(char::is_whitespace) => {
                _ = characters.find(|(_, next)| *next == '\n');
            }
            // A here-document with a quoted delimiter is in some other language.
            '<' if rest
                .strip_prefix('<')
                .is_some_and(|it| it.trim_start_matches(['-', ' ']).starts_with(['\'', '"', '\\']))
                && !text[..at].ends_with('<') =>
            {
                break;
            }
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty() && !is_provided_for(text, name));
    names
}
