//! Which paths with wildcards overlap, and the index that finds them.

use std::path::Path;

use highwater_common::ids::RunId;
use highwater_common::workflow::{Footprint, PathIndex, PathPattern};
use proptest::prelude::*;

use super::*;

fn glob(text: &str) -> PathPattern {
    PathPattern::of_glob("/run", text)
}

#[test]
fn names_after_a_double_star_must_match_only_between_files() {
    for (one, other, overlaps) in [
        ("**/a/*.txt", "d/a/x.txt", true),
        ("**/a/*.txt", "a/x.txt", true),
        ("**/a/*.txt", "d/b/x.txt", false),
        ("**/a/*.txt", "d/b/", true),
        ("**/a/", "d/a/e/x.txt", true),
        ("**/a/", "d/b/x.txt", true),
        ("**/a/*.txt", "d/*", true),
        ("**/a/*", "d/b", true),
        ("d/**", "d/e/f", true),
        ("**/a/**/x", "d/**/b/x", true),
        ("**/a/x", "d/**/b/x", true),
        ("**/a/x.txt", "d/**/b/x.txt", false),
    ] {
        assert_eq!(glob(one).overlaps(&glob(other)), overlaps, "{one} {other}");
        assert_eq!(glob(other).overlaps(&glob(one)), overlaps, "{other} {one}");
    }
}

#[test]
fn a_search_compares_few_paths_wherever_the_wildcards_are() {
    let families = [
        ("a/x.sN.txt", "a/*.sN.txt"),
        ("b/sN.x.txt", "b/sN.*"),
        ("c/x.sN.y", "c/*.sN.*"),
        ("dN/dN.txt", "*/dN.txt"),
        ("e/aN/eN/x.txt", "e/*/eN/*.txt"),
        ("f/a/fN.txt", "**/fN.txt"),
        ("g/a/gN/x.txt", "**/gN/*.txt"),
        ("h/a.sN.txt", "h/[ab].sN.tx?"),
        ("i/*.sN.txt", "i/*.sN.txt"),
        ("j/*.sN.*", "j/a.sN.a"),
        ("k/**/sN/*.txt", "k/a/b/sN/x.txt"),
        ("l/sN/", "l/sN/*.txt"),
    ];
    let numbered = |text: &str, number: usize| glob(&text.replace('N', &number.to_string()));
    for (output, input) in families {
        let index: PathIndex<usize> = (0..1000).map(|number| (numbered(output, number), number)).collect();
        let mut excess_work = 0;
        for number in 0..1000 {
            let matches = index.search(&numbered(input, number));
            assert_eq!(matches.values, [&number], "{input}");
            excess_work += matches.excess_work;
        }
        // Comparing every pair would take 1,000,000.
        assert!(excess_work < 20_000, "{input} took {excess_work}");
    }
}

#[test]
fn ten_thousand_readers_with_a_leading_wildcard_each_wait_for_their_own_writer() {
    let readers = (0..10_000).map(|n| format!("r{n}: {{ inputs: 'd/*.s{n}.txt' }}"));
    let writers = (0..10_000).map(|n| format!("w{n}: {{ outputs: d/x.s{n}.txt }}"));
    let tasks: Vec<String> = readers.chain(writers).collect();
    let expected: Vec<String> = (0..10_000).map(|n| format!("r{n}<w{n}")).collect();
    assert_eq!(edges(&read(&with_tasks(&[&tasks.join("\n  ")]))), expected);
}

/// An input, an output, and whether the input could match something that the output's task writes.
const GATHERS: [(&str, &str, bool); 9] = [
    ("**/*.txt", "d/b/", true),
    ("**/a/*", "d/b", true),
    ("d/**/a/*.txt", "d/{{ item }}", true),
    ("**/a/*", "d/x.bam", true),
    ("**/a/", "d/x.bam", true),
    ("d/**/*.txt", "e/b", false),
    ("d/*.txt", "d/b", false),
    ("**/*.txt", "d/x.bam", false),
    ("**/s17/*.txt", "d/s18/x.txt", false),
];

fn writer_of(output: &str) -> String {
    let foreach = if output.contains("{{") { "foreach: [x], " } else { "" };
    format!("w: {{ {foreach}outputs: '{output}' }}")
}

#[test]
fn a_double_star_waits_for_an_output_that_may_be_a_folder() {
    for (input, output, waits) in GATHERS {
        let workflow = read(&with_tasks(&[&format!("r: {{ inputs: '{input}' }}"), &writer_of(output)]));
        assert_eq!(edges(&workflow) == ["r<w"], waits, "{input} {output}");
    }
}

#[test]
fn a_run_with_a_double_star_is_kept_apart_from_one_whose_output_may_be_a_folder() {
    let footprint = |task: &str| {
        Footprint::of(&read(&with_tasks(&[task])), RunId(uuid::Uuid::nil()), Some(Path::new("/run")))
    };
    for (input, output, meets) in GATHERS {
        let reader = footprint(&format!("r: {{ inputs: '{input}', outputs: /elsewhere/sum.csv }}"));
        let writer = footprint(&writer_of(output));
        assert_eq!([reader.meets(&writer), writer.meets(&reader)], [meets; 2], "{input} {output}");
    }
}

/// A few forms of path, in which each `N` is to be replaced, so that the index has groups of many members.
fn form() -> impl Strategy<Value = String> {
    "((N|NN|N\\*|\\*N|\\*N\\*|N\\*N\\*N|\\*|\\*\\*)/){0,3}(N|NNN|N\\*|\\*N|\\*NN\\*|N\\*N|\\*|\\*\\*)(\\.a|\\.N|/)?"
}

fn paths() -> impl Strategy<Value = Vec<PathPattern>> {
    let letters = prop::collection::vec("[abé]{16}", 25);
    (prop::collection::vec(form(), 3), letters).prop_map(|(forms, letters)| {
        let fill = |form: &String, letters: &String| {
            glob(
                &letters
                    .chars()
                    .fold(form.clone(), |path, letter| path.replacen('N', &letter.to_string(), 1)),
            )
        };
        forms.iter().flat_map(|form| letters.iter().map(move |letters| fill(form, letters))).collect()
    })
}

proptest! {
    #[test]
    fn the_index_finds_exactly_what_comparing_every_path_finds(outputs in paths(), inputs in paths()) {
        let index: PathIndex<usize> = outputs.iter().cloned().zip(0..).collect();
        for input in &inputs {
            let mut found: Vec<usize> = index.search(input).values.into_iter().copied().collect();
            found.sort_unstable();
            let expected: Vec<usize> = (0..outputs.len()).filter(|at| outputs[*at].overlaps(input)).collect();
            prop_assert_eq!(found, expected, "{:?}", input);
        }
    }
}
