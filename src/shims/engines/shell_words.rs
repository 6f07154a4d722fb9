//! Splits shell text into words, without expanding anything. Pure.

/// Quotes and backslashes are removed. Each character of an operator such as `&&` or `>` is a word by itself.
pub fn split(text: &str) -> Vec<String> {
    let (mut words, mut word, mut quote, mut letters) = (Vec::new(), String::new(), None, text.chars());
    while let Some(letter) = letters.next() {
        match (letter, quote) {
            (_, Some(open)) if letter == open => quote = None,
            ('\\', None | Some('"')) => word.extend(letters.next().filter(|next| *next != '\n')),
            (_, Some(_)) => word.push(letter),
            ('"' | '\'', None) => quote = Some(letter),
            (';' | '&' | '|' | '<' | '>', None) => words.extend([std::mem::take(&mut word), letter.into()]),
            (_, None) if letter.is_whitespace() => words.push(std::mem::take(&mut word)),
            (_, None) => word.push(letter),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

#[cfg(test)]
mod tests {
    #[test]
    fn quotes_and_backslashes_keep_a_word_together() {
        assert_eq!(
            super::split(r#"ln -s /a\ b/c\'d "e f"'\g'>h"#),
            ["ln", "-s", "/a b/c'd", r"e f\g", ">", "h"]
        );
    }
}
