//! The most that a workflow may hold. Together these bound the time and memory that reading one takes.

/// The size of a workflow or cluster file.
pub const MAX_WORKFLOW_BYTES: usize = 256 << 20;

/// The tasks of one workflow.
pub const MAX_TASKS: usize = 2_000_000;

/// The keys, values and list items written in one file.
pub const MAX_VALUES: usize = 50_000_000;

/// Lists and maps inside one another, also by way of aliases.
pub const MAX_NESTING: usize = 64;

/// How much may be added by each of these: a file's aliases, its tasks' full paths, a workflow's filled-in params and
/// `tune` ranges, and the names and values of one group's members.
pub const MAX_EXPANSION_BYTES: usize = 512 << 20;

/// The memory for the names, values, arguments and paths of all the members of a run's groups.
pub const MAX_MEMBER_BYTES: usize = 1 << 30;

/// The dependencies between tasks. A dependency that is given in two ways counts twice.
pub const MAX_EDGES: usize = 50_000_000;

/// The name of a workflow, task, kind, node, resource, feature, param or variable.
pub const MAX_NAME_BYTES: usize = 255;

/// A path as written, with its params filled in. Linux accepts no longer path.
pub const MAX_PATH_BYTES: usize = 4095;

/// The features of one task, with those of `defaults`.
pub const MAX_FEATURES: usize = 64;

/// The faults that one error lists.
pub const MAX_FAULTS: usize = 20;

/// The items of one `foreach`, with its axes multiplied, and the matches of one glob.
pub const MAX_ITEMS: usize = 1_000_000;

/// A file of lines or a sheet, and the paths that one glob matches.
pub const MAX_LISTING_BYTES: usize = 32 << 20;

/// The parts of one `split`.
pub const MAX_PARTS: u32 = 10_000;

/// The steps of one `pipe`.
pub const MAX_STEPS: usize = 32;

/// The groups in one chain of `each`.
pub const MAX_CHAIN: usize = 256;

/// Parentheses inside one another in an `if`.
pub const MAX_CONDITION_NESTING: usize = 8;

/// How deeply files may `use` one another.
pub const MAX_USE_DEPTH: usize = 16;

/// The `use` keys in a workflow and all the files that it uses.
pub const MAX_USES: usize = 10_000;

/// The parameters of one `tune`.
pub const MAX_PARAMETERS: usize = 8;

/// The combinations of the parameters of one `tune`.
pub const MAX_SETTINGS: usize = 1_000_000;
