//! Matches one name of a path against one name of a glob, as a node does.

const SPECIAL: [char; 3] = ['*', '?', '['];

pub fn has_wildcards(name: &str) -> bool {
    name.contains(SPECIAL)
}

/// Returns the text with which every match starts, and that with which every match ends.
pub fn fixed_ends(pattern: &str) -> (&str, &str) {
    let start = pattern.split(SPECIAL).next().unwrap_or_default();
    (start, pattern.rsplit(['*', '?', ']']).next().filter(|end| !end.contains('[')).unwrap_or_default())
}

/// Wildcards do not match the dot at the start of a name.
pub fn matches(pattern: &str, name: &str) -> bool {
    if name.starts_with('.') && !pattern.starts_with('.') {
        return false;
    }
    let (mut pattern, mut name) = (pattern, name);
    // What follows the latest star, and the part of the name that this star has not taken yet.
    let mut star: Option<(&str, &str)> = None;
    loop {
        if let Some(after) = pattern.strip_prefix('*') {
            (pattern, star) = (after, Some((after, name)));
            continue;
        }
        let Some((character, rest)) = split_first(name) else { return pattern.is_empty() };
        if let Some(after) = take_one(pattern, character) {
            (pattern, name) = (after, rest);
            continue;
        }
        let Some((after, untaken)) = star else { return false };
        let Some((_, untaken)) = split_first(untaken) else { return false };
        (pattern, name, star) = (after, untaken, Some((after, untaken)));
    }
}

fn split_first(text: &str) -> Option<(char, &str)> {
    let mut characters = text.chars();
    Some((characters.next()?, characters.as_str()))
}

/// Returns the rest of the pattern, if its first element matches this character.
fn take_one(pattern: &str, character: char) -> Option<&str> {
    let (first, rest) = split_first(pattern)?;
    match (first, split_class(rest)) {
        ('?', _) => Some(rest),
        ('[', Some((members, is_negated, after))) => {
            (is_among(character, members) != is_negated).then_some(after)
        }
        _ => (first == character).then_some(rest),
    }
}

/// Takes the text after a `[`. Returns the members of the class, whether it is negated, and what follows it.
fn split_class(text: &str) -> Option<(&str, bool, &str)> {
    let (text, is_negated) = text.strip_prefix('!').map_or((text, false), |rest| (rest, true));
    // The first member may be a `]`.
    let (first, rest) = split_first(text)?;
    let end = first.len_utf8() + rest.find(']')?;
    Some((&text[..end], is_negated, &text[end + 1..]))
}

fn is_among(character: char, mut members: &str) -> bool {
    while let Some((first, rest)) = split_first(members) {
        let (last, rest) = rest.strip_prefix('-').and_then(split_first).unwrap_or((first, rest));
        if (first..=last).contains(&character) {
            return true;
        }
        members = rest;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stars_marks_and_classes_match_as_in_a_shell() {
        let matching =
            [("*", "a"), ("a*b*c", "abxbc"), ("?é", "üé"), ("[a-c]1", "b1"), ("[!a]", "b"), ("[*]", "*")];
        for (pattern, name) in matching.into_iter().chain([("[[]x]", "[x]"), ("[]]", "]"), (".*", ".a")]) {
            let (start, end) = fixed_ends(pattern);
            assert!(matches(pattern, name) && name.starts_with(start) && name.ends_with(end), "{pattern}");
        }
        for (pattern, name) in
            [("*", ".a"), ("a*b", "abc"), ("?", "ab"), ("[a-c]", "d"), ("[*]", "a"), ("a?", "a")]
        {
            assert!(!matches(pattern, name), "{pattern}");
        }
    }
}
