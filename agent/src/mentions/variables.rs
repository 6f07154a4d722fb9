//! Picks out the params and the caller's variables that a text mentions. Pure.

use highwater_common::link::Caller;

use super::words;

/// These variables differ from one shell or node to the next, and do not affect a result.
const SESSION_VARIABLES: [&str; 15] = [
    "_",
    "COLUMNS",
    "CUDA_VISIBLE_DEVICES",
    "DISPLAY",
    "HOME",
    "HOSTNAME",
    "LINES",
    "LOGNAME",
    "OLDPWD",
    "PATH",
    "PWD",
    "SHLVL",
    "TERM",
    "TMPDIR",
    "USER",
];
const SESSION_PREFIXES: [&str; 5] = ["HIGHWATER_", "SLURM_", "SSH_", "TMUX", "XDG_"];
/// A variable with one of these words in its name may be a credential, of which not even a digest is stored.
const CREDENTIAL_WORDS: [&str; 8] =
    ["ACCESS_KEY", "API_KEY", "CREDENTIAL", "PASSWD", "PASSWORD", "PRIVATE_KEY", "SECRET", "TOKEN"];
pub fn may_be_credential(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    CREDENTIAL_WORDS.iter().any(|word| name.contains(word))
}

fn may_affect_results(name: &str) -> bool {
    !SESSION_VARIABLES.contains(&name)
        && !SESSION_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        && !may_be_credential(name)
}

/// Returns false for a text that has no way to read a variable, in any language.
pub fn may_read_variables(text: &str) -> bool {
    text.contains('$') || ["env", "Env", "ENV", "param_"].iter().any(|word| text.contains(word))
}

#[derive(Clone, Debug, Default)]
pub struct Mentioned {
    /// The names of the params, without `param_`. The empty name shows that names are built at run time.
    pub params: Vec<String>,
    /// Indexes into the caller's environment.
    pub variables: Vec<usize>,
}

impl Mentioned {
    pub fn add(&mut self, other: &Self) {
        self.params.extend_from_slice(&other.params);
        self.variables.extend_from_slice(&other.variables);
        self.drop_repeats();
    }

    fn drop_repeats(&mut self) {
        self.params.sort_unstable();
        self.params.dedup();
        self.variables.sort_unstable();
        self.variables.dedup();
    }
}

/// The indexes of a caller's variables, sorted by name. Of two variables with one name, it has the later.
#[derive(Debug)]
pub struct CallerIndex(Vec<usize>);

impl CallerIndex {
    pub fn of(caller: &Caller) -> Self {
        let name = |index: &usize| caller.environment[*index].0.as_bytes();
        let mut indexes: Vec<usize> = (0..caller.environment.len()).rev().collect();
        indexes.sort_by_key(name);
        indexes.dedup_by_key(|index| name(index));
        Self(indexes)
    }

    pub fn mentioned_in(&self, caller: &Caller, text: &str) -> Mentioned {
        let mut mentioned = Mentioned::default();
        for word in words::identifiers(text) {
            mentioned.params.extend(word.strip_prefix("param_").map(String::from));
            let found =
                self.0.binary_search_by_key(&word.as_bytes(), |it| caller.environment[*it].0.as_bytes());
            mentioned.variables.extend(found.ok().filter(|_| may_affect_results(word)).map(|at| self.0[at]));
        }
        mentioned.drop_repeats();
        mentioned
    }
}
