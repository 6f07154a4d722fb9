//! Replaces the paths that stand for `mem://NAME` in an order with the files that one attempt has on this node. Pure.
//!
//! Those paths lie in the working directory, where no link could serve: other nodes and runs may share that folder,
//! and read other versions.

use highwater_common::link::{Feed, Launch};
use highwater_common::text::OsText;
use highwater_common::workflow::remote::DATASETS_FOLDER;
use highwater_common::workflow::{Input, SplitHeader};

/// Gives the path for a dataset's name, or `None` to leave that name's path as it is.
pub type PathOf<'a> = &'a dyn Fn(&str) -> Option<String>;

fn rewrite_text(text: &mut String, path_of: PathOf) {
    if !text.contains(DATASETS_FOLDER) {
        return;
    }
    let mut parts = text.split(DATASETS_FOLDER);
    let mut rewritten = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let end = part.find(|next: char| !next.is_ascii_alphanumeric() && !"._-".contains(next));
        let (name, rest) = part.split_at(end.unwrap_or(part.len()));
        match path_of(name).filter(|_| !rewritten.ends_with('/')) {
            Some(path) => rewritten.extend([&path, rest]),
            None => rewritten.extend([DATASETS_FOLDER, part]),
        }
    }
    *text = rewritten;
}

fn words(argv: &mut [OsText]) -> impl Iterator<Item = &mut String> {
    argv.iter_mut().filter_map(|word| if let OsText::Text(text) = word { Some(text) } else { None })
}

fn paths(inputs: &mut [Input]) -> impl Iterator<Item = &mut String> {
    inputs.iter_mut().filter_map(|input| if let Input::Path(path) = input { Some(path) } else { None })
}

pub fn rewrite(launch: &mut Launch, path_of: PathOf) {
    let Launch { argv, env, pipe, inputs, outputs, named_values, wrap, .. } = launch;
    let mut texts: Vec<&mut String> = words(argv).chain(paths(inputs)).chain(outputs).collect();
    texts.extend(env.iter_mut().map(|(_, value)| value));
    texts.extend(named_values.iter_mut().flat_map(|named| paths(&mut named.values)));
    for step in pipe {
        texts.extend(words(&mut step.argv).chain(step.env.iter_mut().map(|(_, value)| value)));
    }
    texts.extend(&mut wrap.stdout);
    if let Some(Feed::Segment { path, .. }) = &mut wrap.stdin {
        texts.push(path);
    }
    if let Some(SplitHeader::OfInput { path, .. }) = wrap.header.as_deref_mut() {
        texts.push(path);
    }
    texts.into_iter().for_each(|text| rewrite_text(text, path_of));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_at_the_start_of_a_path_are_replaced() {
        let mut text =
            "cat '.highwater/mem/a' -i.highwater/mem/a .highwater/mem/ab /x/.highwater/mem/a".to_owned();
        rewrite_text(&mut text, &|name| (name == "a").then(|| "/shm/a".into()));
        assert_eq!(text, "cat '/shm/a' -i/shm/a .highwater/mem/ab /x/.highwater/mem/a");
    }
}
