//! Text with holes: the `{{ … }}` whose values are known only once a pattern is expanded.
//!
//! A hole is a name between two NULs, which no text of a user's can hold. So a filled value is never taken for one.
//! The name starts with the depth of its file under `use`, as an item may be passed down in a param.

const MARK: char = '\0';

pub(super) fn hole(depth: usize, name: &str) -> String {
    format!("{MARK}{depth}:{name}{MARK}")
}

pub(super) fn has_holes(text: &str) -> bool {
    text.contains(MARK)
}

/// All before the first hole.
pub(super) fn start(text: &str) -> &str {
    text.split(MARK).next().unwrap_or_default()
}

/// The depth and name of each hole.
pub(super) fn names(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split(MARK).skip(1).step_by(2).filter_map(parse)
}

fn parse(hole: &str) -> Option<(usize, &str)> {
    let (depth, name) = hole.split_once(':')?;
    Some((depth.parse().ok()?, name))
}

/// Leaves the holes that `value` has nothing for.
pub(super) fn fill<T: AsRef<str>>(text: &str, value: impl Fn(usize, &str) -> Option<T>) -> String {
    let mut filled = String::with_capacity(text.len());
    for (index, piece) in text.split(MARK).enumerate() {
        match parse(piece).filter(|_| index % 2 == 1) {
            None => filled.push_str(piece),
            Some((depth, name)) => match value(depth, name) {
                Some(value) => filled.push_str(value.as_ref()),
                None => filled.push_str(&hole(depth, name)),
            },
        }
    }
    filled
}

/// As it was written.
pub fn shown(text: &str) -> String {
    fill(text, |_, name| Some(format!("{{{{ {name} }}}}")))
}

/// A glob that matches just this text.
pub(super) fn escaped(text: &str) -> String {
    let mut glob = String::with_capacity(text.len());
    for c in text.chars() {
        if "*?[".contains(c) { glob.extend(['[', c, ']']) } else { glob.push(c) }
    }
    glob
}
