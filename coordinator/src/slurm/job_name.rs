//! The random names by which a coordinator recognises its own Slurm jobs.

use uuid::Uuid;

pub const JOB_PREFIX: &str = "highwater-";
const JOB_DIGITS: usize = 12;

pub fn new_job_name() -> String {
    format!("{JOB_PREFIX}{}", &Uuid::new_v4().simple().to_string()[..JOB_DIGITS])
}

pub fn is_job_name(name: &str) -> bool {
    let is_random =
        |digits: &str| digits.len() == JOB_DIGITS && digits.bytes().all(|it| it.is_ascii_hexdigit());
    name.strip_prefix(JOB_PREFIX).is_some_and(is_random)
}
