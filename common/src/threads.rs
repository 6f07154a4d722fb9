//! The variables by which libraries and runtimes are told how many threads to start.

/// The variable that tells a task how many threads to start.
pub const THREADS_VARIABLE: &str = "HIGHWATER_TASK_THREADS";

/// Lists the thread variables that the node has set for a task, as `NAME=value` with spaces between, so that a run
/// inside the task can tell them from the user's own.
pub const SET_BY_NODE_VARIABLE: &str = "HIGHWATER_TASK_THREAD_VARIABLES";

const OPENMP: &str = "OMP_NUM_THREADS";
const NUMEXPR: &str = "NUMEXPR_NUM_THREADS";

/// NumExpr prints an error if it is asked for more threads than this.
const MOST_NUMEXPR_THREADS: u64 = 64;

/// Each thread variable, with the other variables that its library reads for the same purpose. Setting it would
/// override those, so it is left alone if the user has set any of them.
const VARIABLES: [(&str, &[&str]); 11] = [
    (OPENMP, &[]),
    ("OPENBLAS_NUM_THREADS", &["GOTO_NUM_THREADS", OPENMP]),
    ("MKL_NUM_THREADS", &[OPENMP]),
    ("BLIS_NUM_THREADS", &[OPENMP]),
    ("VECLIB_MAXIMUM_THREADS", &[]),
    (NUMEXPR, &["NUMEXPR_MAX_THREADS", OPENMP]),
    ("NUMBA_NUM_THREADS", &[]),
    ("RAYON_NUM_THREADS", &["RAYON_RS_NUM_CPUS"]),
    ("POLARS_MAX_THREADS", &[]),
    ("JULIA_NUM_THREADS", &[]),
    ("GOMAXPROCS", &[]),
];

/// Returns the variables to set for a task that is to start so many threads, with their values.
pub fn variables_to_set(threads: u64, is_set_by_user: impl Fn(&str) -> bool) -> Vec<(&'static str, u64)> {
    let mut wanted = Vec::new();
    for (name, overridden) in VARIABLES {
        if !is_set_by_user(name) && !overridden.iter().any(|other| is_set_by_user(other)) {
            wanted.push((name, if name == NUMEXPR { threads.min(MOST_NUMEXPR_THREADS) } else { threads }));
        }
    }
    wanted
}

/// Returns true if a word of a command sets `OMP_NUM_THREADS`, as in `OMP_NUM_THREADS=1 mpirun …`. Text that only
/// repeats its value, as in `echo OMP_NUM_THREADS=$OMP_NUM_THREADS`, does not count.
fn sets_openmp(word: &str) -> bool {
    let mut after_each_name = word.split(OPENMP).skip(1);
    after_each_name.any(|rest| {
        rest.strip_prefix('=').is_some_and(|value| !value.trim_start_matches(['"', '$', '{']).is_empty())
    })
}

/// Returns true if a command sets this variable in a way that another thread variable could override.
pub fn is_set_in_command<'a>(name: &str, mut words: impl Iterator<Item = &'a [u8]>) -> bool {
    name == OPENMP && words.any(|word| sets_openmp(&String::from_utf8_lossy(word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_variable_is_set_that_would_override_one_of_the_users() {
        let left_out = |own: &str| {
            let set = variables_to_set(4, |name| name == own);
            let names = VARIABLES.iter().map(|(name, _)| *name);
            names.filter(|name| !set.contains(&(*name, 4))).collect::<Vec<_>>()
        };
        assert_eq!(left_out("PATH"), [""; 0]);
        assert_eq!(left_out("GOMAXPROCS"), ["GOMAXPROCS"]);
        assert_eq!(left_out("GOTO_NUM_THREADS"), ["OPENBLAS_NUM_THREADS"]);
        assert_eq!(
            left_out(OPENMP),
            [OPENMP, "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", NUMEXPR]
        );
    }

    #[test]
    fn numexpr_is_not_asked_for_more_than_it_allows() {
        let set = variables_to_set(96, |_| false);
        assert!(set.contains(&(NUMEXPR, 64)) && set.contains(&(OPENMP, 96)));
    }

    #[test]
    fn an_assignment_is_told_from_a_mention() {
        for text in ["OMP_NUM_THREADS=1 mpirun a", "export OMP_NUM_THREADS=\"$n\"; a"] {
            assert!(sets_openmp(text), "{text}");
        }
        for text in ["echo $OMP_NUM_THREADS", "echo OMP_NUM_THREADS=${OMP_NUM_THREADS} >seen"] {
            assert!(!sets_openmp(text), "{text}");
        }
    }
}
