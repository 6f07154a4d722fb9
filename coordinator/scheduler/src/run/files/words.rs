//! Picks the words out of a text that could be paths. No language is parsed, and a word that names no file costs only
//! a look-up, so this errs towards too many words.

use std::collections::BTreeSet;

/// A command may change into this many folders, and still have its words looked for in each.
const MOST_FOLDERS: usize = 4;
/// No path is longer than this.
const LONGEST_WORD: usize = 4095;

fn is_break(character: char) -> bool {
    character.is_whitespace() || ";|&()<>`=,:[]{}‘’".contains(character)
}

/// Fills in each `$NAME` and `${NAME}` that is among the variables. Of two with one name, the later counts.
fn filled(text: &str, variables: &[(String, String)]) -> String {
    let mut pieces = text.split('$');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let inner = piece.strip_prefix('{');
        let start = inner.unwrap_or(piece);
        let length = start.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
        let (name, rest) = start.split_at(length);
        let rest = if inner.is_some() { rest.strip_prefix('}') } else { Some(rest) };
        match variables.iter().rfind(|(known, _)| known == name).zip(rest) {
            Some(((_, value), rest)) => filled.extend([value, rest]),
            None => filled.extend(["$", piece]),
        }
    }
    filled
}

/// Returns the possible paths and globs in these texts, and the values of the variables, which a script may read.
pub fn possible_paths(texts: &[String], variables: &[(String, String)]) -> BTreeSet<String> {
    let mut words: BTreeSet<String> = variables.iter().map(|(_, value)| value.clone()).collect();
    let mut folders = Vec::new();
    for text in texts.iter().map(|text| filled(text, variables)) {
        let unquoted = text.replace(['"', '\'', '\\'], "");
        let plain: Vec<&str> = unquoted.split(is_break).filter(|word| !word.is_empty()).collect();
        folders.extend(plain.windows(2).filter(|pair| pair[0] == "cd").map(|pair| pair[1].to_owned()));
        // A path with spaces in it stands in quotes, or is an argument by itself.
        let quoted = ['"', '\''].into_iter().flat_map(|quote| text.split(quote).skip(1).step_by(2));
        words.extend(plain.into_iter().chain(quoted).chain([&text[..]]).map(String::from));
    }
    words.retain(|word| {
        word.len() <= LONGEST_WORD && word.contains(char::is_alphanumeric) && !word.contains(['$', '\n'])
    });
    let relative = || words.iter().filter(|word| !word.starts_with('/'));
    let within = |folder: &String| Vec::from_iter(relative().map(|word| format!("{folder}/{word}")));
    let moved: Vec<String> = folders.iter().take(MOST_FOLDERS).flat_map(within).collect();
    words.extend(moved);
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_found_behind_quotes_options_variables_and_a_change_of_folder() {
        let text = r#"cd out; tool --ref=ref.fa "day $n.txt" ${n}x/*.gz <in.txt "$unknown/b" | awk '$1 * 2'"#;
        let found = possible_paths(&[text.into()], &[("n".into(), "7".into())]);
        for path in ["ref.fa", "day 7.txt", "7x/*.gz", "in.txt", "out/in.txt", "7"] {
            assert!(found.contains(path), "{path} is not in {found:?}");
        }
        assert!(found.iter().all(|word| word != "*" && !word.ends_with("/b")), "{found:?}");
    }
}
