//! Finds the rule of each Snakemake benchmark that names it only in its path.
//!
//! In `benchmarks/A/B.tsv`, either A or B may be the rule, and the other is the sample. A Snakefile settles which.
//! Without a Snakefile, the files are compared: samples tend to be numbered, rules are named for what they do, and
//! the jobs of one rule use similar memory.

use std::collections::{BTreeMap, BTreeSet};

use highwater_common::units::Bytes;

use crate::naming::{name_in_path, stem_of_file};

/// The usual prefixes of numbered samples, as in `SRR123`.
const SAMPLE_STARTS: [&str; 12] =
    ["", "s", "sample", "patient", "rep", "chr", "srr", "err", "drr", "gsm", "na", "hg"];
/// The usual prefixes of numbered rules, as in `step1`.
const RULE_STARTS: [&str; 5] = ["step", "stage", "rule", "pass", "round"];
/// Words that rules are often named with, and samples hardly ever.
const RULE_WORDS: &str = "align annotate assemble bowtie bwa call compress convert count dedup download evaluate \
    fastp fastqc filter gatk hisat index kallisto map markdup merge minimap multiqc plot predict qc quant salmon \
    samtools sort split stats trim";
/// Memory decides only if one grouping of the files has less than this share of the other grouping's variance.
const CLEARLY_LESS: f64 = 0.5;

pub struct Benchmark<'a> {
    pub path: &'a str,
    /// The largest peak in the file.
    pub peak: Bytes,
    /// The rules of the Snakefile that the file belongs to, if one was found.
    pub rules: &'a BTreeSet<String>,
}

/// A file with the two names that its rule may have.
struct Choice<'a> {
    position: usize,
    folder: &'a str,
    file: &'a str,
    log_peak: f64,
}

/// Returns each file's rule, or `None` where the usual reading of its path should stand.
pub fn rules_of<'a>(files: &[Benchmark<'a>]) -> Vec<Option<&'a str>> {
    let mut rules: Vec<_> = files.iter().map(rule_of_snakefile).collect();
    let mut by_root = BTreeMap::<&str, Vec<Choice>>::new();
    for (position, benchmark) in files.iter().enumerate().filter(|(position, _)| rules[*position].is_none()) {
        if let Some((root, folder, file)) = levels(benchmark.path) {
            let log_peak = benchmark.peak.as_f64().max(1.0).ln();
            by_root.entry(root).or_default().push(Choice { position, folder, file, log_peak });
        }
    }
    for choices in by_root.values() {
        if let Some(is_file) = is_file_the_rule(choices) {
            for choice in choices {
                rules[choice.position] = Some(if is_file { choice.file } else { choice.folder });
            }
        }
    }
    rules
}

/// Returns the Snakefile's longest rule that appears as whole words in the last parts of the path.
fn rule_of_snakefile<'a>(benchmark: &Benchmark<'a>) -> Option<&'a str> {
    let parts = benchmark.path.rsplit('/').take(3).take_while(|part| !part.starts_with("benchmark"));
    let text = parts.collect::<Vec<_>>().join("/");
    let is_word = |rule: &&String| {
        text.match_indices(rule.as_str()).any(|(at, _)| {
            !text[..at].ends_with(char::is_alphanumeric)
                && !text[at + rule.len()..].starts_with(char::is_alphanumeric)
        })
    };
    benchmark.rules.iter().filter(is_word).max_by_key(|rule| rule.len()).map(String::as_str)
}

/// Splits a path into the part above the folder that may name the rule, that folder, and the file's own name.
fn levels(path: &str) -> Option<(&str, &str, &str)> {
    let (above, file) = path.rsplit_once('/')?;
    let (file, usual) = (stem_of_file(file)?, name_in_path(path)?);
    let folder = if usual == file { above.rsplit('/').next()? } else { usual };
    let root = &above[..above.rfind(folder)?];
    (!folder.is_empty() && !folder.to_lowercase().starts_with("benchmark")).then_some((root, folder, file))
}

/// Returns true if the files' names are the rules, false if the folders' names are, and `None` if it is unclear.
fn is_file_the_rule(choices: &[Choice]) -> Option<bool> {
    let folders: BTreeSet<_> = choices.iter().map(|choice| choice.folder).collect();
    let files: BTreeSet<_> = choices.iter().map(|choice| choice.file).collect();
    // A clue decides only if it points one way: `first` speaks for the folders, and `second` for the files.
    let decide = |first: bool, second: bool| (first != second).then_some(second);
    let by_memory = || {
        let (by_folder, by_file) =
            (pooled_variance(choices, |it| it.folder)?, pooled_variance(choices, |it| it.file)?);
        let is_clear = by_folder.min(by_file) < by_folder.max(by_file) * CLEARLY_LESS;
        (is_clear && folders.len() > 1 && files.len() > 1).then_some(by_file < by_folder)
    };
    decide(are_numbered_samples(&files), are_numbered_samples(&folders))
        .or_else(|| decide(has_rule_word(&folders), has_rule_word(&files)))
        .or_else(by_memory)
}

fn has_rule_word(names: &BTreeSet<&str>) -> bool {
    let mut words = names.iter().flat_map(|name| name.split(|c: char| !c.is_alphabetic()));
    words.any(|word| RULE_WORDS.split(' ').any(|known| known.eq_ignore_ascii_case(word)))
}

/// Whether each name is like `SRR123`, or differs from another only in its digits.
fn are_numbered_samples(names: &BTreeSet<&str>) -> bool {
    let pattern = |name: &str| name.to_lowercase().replace(|c: char| c.is_ascii_digit(), "");
    let mut counts = BTreeMap::<String, usize>::new();
    for name in names {
        *counts.entry(pattern(name)).or_default() += 1;
    }
    names.iter().all(|name| {
        let pattern = pattern(name);
        let word = pattern.trim_end_matches(['_', '-']);
        let is_numbered = counts[&pattern] > 1 || SAMPLE_STARTS.contains(&word);
        name.contains(|c: char| c.is_ascii_digit()) && is_numbered && !RULE_STARTS.contains(&word)
    })
}

/// Returns the variance of the peaks' logarithms within groups, or `None` if no group has two files.
fn pooled_variance<'a>(choices: &[Choice<'a>], group: impl Fn(&Choice<'a>) -> &'a str) -> Option<f64> {
    let mut groups = BTreeMap::<&str, Vec<f64>>::new();
    for choice in choices {
        groups.entry(group(choice)).or_default().push(choice.log_peak);
    }
    let squares = |peaks: &Vec<f64>| {
        let mean = peaks.iter().sum::<f64>() / peaks.len() as f64;
        peaks.iter().map(|peak| (peak - mean).powi(2)).sum::<f64>()
    };
    let freedom = choices.len() - groups.len();
    (freedom > 0).then(|| groups.values().map(squares).sum::<f64>() / freedom as f64)
}

/// The names of the rules and checkpoints in a Snakefile.
pub fn rules_in_snakefile(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| {
        let (start, _) = line.split_once(':')?;
        match start.split_whitespace().collect::<Vec<_>>()[..] {
            ["rule" | "checkpoint", name] | ["use", "rule", .., "as", name, "with"] => Some(name),
            _ => None,
        }
    })
}
