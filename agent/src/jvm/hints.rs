//! Reads from a task's command and scripts what its JVMs' options must allow for. Pure.
//!
//! The options are fixed before any JVM starts, so the text is all that there is to go by.

use highwater_common::units::Bytes;

/// How many JVMs a loop is assumed to run at once, until they have been counted.
const JVMS_OF_A_LOOP: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hints {
    /// The task reads what `java -version` prints. A JVM that is given options prints a line about them first.
    pub reads_version: bool,
    /// The task asks a JVM to print something, which must then stay on stdout.
    pub reads_vm_output: bool,
    /// The task's largest `-Xms`.
    pub initial_heap: Bytes,
    /// The task's `-XX:MaxRAMPercentage`, as a fraction.
    pub heap_share: Option<f64>,
    /// How many JVMs the task seems to run at once. It is 0 if nothing points to more than one.
    pub jvms_at_once: usize,
}

impl Hints {
    pub fn read(&mut self, text: &str) {
        let lines = || text.lines().filter(|line| !line.trim_start().starts_with('#'));
        for line in lines().filter(|line| line.contains("-X") || line.contains("-ver")) {
            self.reads_version |= reads_version(line);
            self.reads_vm_output |= line.contains("-XX:+Print") || line.contains("-verbose");
            let initial =
                values(line, "-Xms").filter_map(|size| size.parse().ok().or_else(|| with_unit(size)));
            self.initial_heap = initial.map(Bytes).fold(self.initial_heap, Bytes::max);
            let mut shares = values(line, "-XX:MaxRAMPercentage=").filter_map(|it| it.parse::<f64>().ok());
            self.heap_share = shares.next().map(|percent| percent / 100.0).or(self.heap_share);
        }
        if text.contains("java") {
            let in_pipe = lines().flat_map(|line| line.split(';')).map(piped_jvms).max().unwrap_or(0);
            let mut side_by_side = 0;
            if lines().any(|line| jvms_in(line) > 0 && runs_in_background(line)) {
                side_by_side = lines().map(jvms_in).sum();
                if lines().any(repeats) {
                    side_by_side = side_by_side.max(JVMS_OF_A_LOOP);
                }
            }
            self.jvms_at_once = self.jvms_at_once.max(in_pipe).max(side_by_side);
        }
    }
}

/// Returns the value after each occurrence of an option, as far as it consists of letters, digits and dots.
fn values<'a>(line: &'a str, option: &'a str) -> impl Iterator<Item = &'a str> {
    let ends = |letter: char| !letter.is_ascii_alphanumeric() && letter != '.';
    line.split(option).skip(1).filter_map(move |rest| rest.split(ends).next())
}

/// The bytes in a size such as `512m`.
fn with_unit(size: &str) -> Option<u64> {
    let (number, unit) = size.split_at_checked(size.len().checked_sub(1)?)?;
    let power = ["k", "m", "g", "t"].iter().position(|known| unit.eq_ignore_ascii_case(known))?;
    number.parse::<u64>().ok()?.checked_mul(1 << (10 * (power + 1)))
}

/// A JVM prints its version on stderr. A shell script that reads it must redirect stderr, and a script in another
/// language has the option in quotes.
fn reads_version(line: &str) -> bool {
    let Some((before, after)) = line.split_once("-version") else { return false };
    let is_java = ["java", "jvm", "jre", "jdk"].iter().any(|name| before.to_lowercase().contains(name));
    let is_captured =
        after.starts_with(['"', '\'']) || ["2>", "&>", "|&"].iter().any(|sign| after.contains(sign));
    let is_discarded = after.split('|').next().is_some_and(|redirections| redirections.contains("/dev/null"));
    let filter = after.split('|').nth(1).unwrap_or_default().trim_start();
    let finds_its_line =
        (filter.starts_with("grep") && filter.contains("version")) || filter.contains("/version/");
    is_java && is_captured && !is_discarded && !finds_its_line && !before.contains("-XX:+Print")
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|letter: char| letter.is_whitespace() || "\"';&|()".contains(letter))
}

fn jvms_in(line: &str) -> usize {
    words(line).filter(|word| *word == "java" || word.ends_with("/java")).count()
}

/// The JVMs in the longest pipeline of a command.
fn piped_jvms(command: &str) -> usize {
    let pipelines = command.split("&&").flat_map(|part| part.split("||"));
    let count = |pipeline: &str| pipeline.split('|').filter(|stage| jvms_in(stage) > 0).count();
    pipelines.map(count).filter(|count| *count > 1).max().unwrap_or(0)
}

fn fans_out(line: &str) -> bool {
    words(line).any(|word| word == "parallel") || (line.contains("xargs") && line.contains(" -P"))
}

fn runs_in_background(line: &str) -> bool {
    let without_other_signs =
        ["&&", ">&", "&>", "<&", "|&"].iter().fold(line.to_owned(), |rest, sign| rest.replace(sign, ""));
    without_other_signs.contains('&') || fans_out(line)
}

fn repeats(line: &str) -> bool {
    words(line).any(|word| matches!(word, "for" | "while")) || fans_out(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hints(text: &str) -> Hints {
        let mut hints = Hints::default();
        hints.read(text);
        hints
    }

    #[test]
    fn a_reading_of_the_version_counts_only_if_another_first_line_could_mislead_it() {
        for misled in [
            "v=$(java -version 2>&1 | head -n 1 | cut -d'\"' -f2)",
            "\"$JAVA_HOME/bin/java\" -version 2>version.txt",
            "said=`$JAVACMD -version 2>&1`",
            "java --version 2>&1 | head -1 | grep version",
            "said = subprocess.run([java, '-version'], capture_output=True)",
        ] {
            assert!(hints(misled).reads_version, "{misled}");
        }
        for unharmed in [
            "java -version",
            "java -version >/dev/null 2>&1",
            "java -version 2>&1 | grep -i version",
            "java -version 2>&1 | awk -F '\"' '/version/ { print $2 }'",
            "java -XX:+PrintFlagsFinal -version 2>&1 | grep MaxHeapSize",
            "ffmpeg -version 2>&1 | head -1; java Main",
            "# java -version 2>&1 | head -1",
        ] {
            assert!(!hints(unharmed).reads_version, "{unharmed}");
        }
    }

    #[test]
    fn the_tasks_own_sizes_are_read_where_they_are_literal() {
        let found =
            hints("java -Xms1G -XX:MaxRAMPercentage=62.5 A; java \"-Xms512m\" -Xms$size -Xms99999999999t B");
        assert_eq!((found.initial_heap, found.heap_share), (Bytes::gib(1), Some(0.625)));
    }

    #[test]
    fn jvms_count_as_several_only_side_by_side() {
        for (text, count) in [
            ("java A && java B 2>&1 | tee log; java C || java D", 0),
            ("java A | sort | /opt/bin/java B", 2),
            ("java A &\njava B &\njava C\nwait", 3),
            ("for n in 1 2 3; do\n  java A $n &\ndone; wait", 4),
            ("for n in 1 2 3; do java A $n; done", 0),
            ("ls | xargs -P 8 -n 1 java A", 4),
        ] {
            assert_eq!(hints(text).jvms_at_once, count, "{text}");
        }
    }
}
