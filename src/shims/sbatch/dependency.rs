//! Turns the value of `--dependency` into prerequisites.

use std::time::Duration;

use highwater_common::api::Milestone;

use crate::shims::complaint::Complaint;
use crate::shims::notation::digits::number;
use crate::shims::notation::job_id::JobId;
use crate::shims::spool::{Part, Prerequisite, Spool};

const PROBLEM: &str = "Batch job submission failed: Job dependency problem";

#[derive(Debug, PartialEq)]
enum Condition {
    Singleton,
    On { job: JobId, when: Milestone, is_paired: bool, delay: Duration },
}

/// Reads conditions such as `afterok:1:2_3,after:4+10`. With `?` in place of the commas, one of them is enough.
fn parse(text: &str) -> Option<Vec<Condition>> {
    let mut conditions = Vec::new();
    let mut kind = "afterany";
    for item in text.split([',', '?']).filter(|item| !item.is_empty()) {
        if item == "singleton" {
            conditions.push(Condition::Singleton);
            continue;
        }
        // Ids without a kind have that of the ids before them.
        let ids = match item.starts_with(|letter: char| letter.is_ascii_digit()) {
            true => item,
            false => {
                let ids;
                (kind, ids) = item.split_once(':')?;
                ids
            }
        };
        let when = match kind {
            "afterok" | "aftercorr" => Milestone::Success,
            "afternotok" => Milestone::Failure,
            "afterany" | "afterburstbuffer" => Milestone::End,
            "after" => Milestone::Start,
            _ => return None,
        };
        for id in ids.split(':') {
            let (id, minutes) = id.split_once('+').filter(|_| when == Milestone::Start).unwrap_or((id, "0"));
            let delay = Duration::from_secs(60) * number::<u32>(minutes)?;
            conditions.push(Condition::On {
                job: JobId::parse(id)?,
                when,
                is_paired: kind == "aftercorr",
                delay,
            });
        }
    }
    (!text.contains(',') || !text.contains('?')).then_some(conditions)
}

/// `name` is the name of the job that is being submitted.
pub fn resolve(text: &str, name: &str, spool: &Spool) -> Result<Vec<Prerequisite>, Complaint> {
    let mut prerequisites = Vec::new();
    for condition in parse(text).ok_or_else(|| Complaint::error(PROBLEM))? {
        let Condition::On { job, when, is_paired, delay } = condition else {
            if text.contains('?') {
                return Err(Complaint::unsupported("--dependency with both singleton and ?", "Use commas"));
            }
            let namesakes =
                spool.entries(spool.unfinished(None)?)?.into_iter().filter(|it| it.batch.name == name);
            let (part, when, delay) = (Part::All, Milestone::End, Duration::ZERO);
            prerequisites.extend(namesakes.map(|other| Prerequisite {
                batch: other.batch.id,
                part,
                when,
                delay,
            }));
            continue;
        };
        let found = spool.entries_with([job.number])?.pop().map(|entry| entry.batch);
        let Some(batch) = found.filter(|batch| !batch.positions(&job).is_empty()) else {
            // A job that is not known has ended, if it ever ran. But nothing says how.
            if matches!(when, Milestone::End | Milestone::Start) && !text.contains('?') {
                continue;
            }
            return Err(Complaint::error(PROBLEM));
        };
        let parts = match (job.indices.is_none() && job.number == batch.id, is_paired) {
            (true, true) => vec![Part::SameIndex],
            (true, false) => vec![Part::All],
            (false, _) => batch.positions(&job).into_iter().map(Part::Position).collect(),
        };
        prerequisites.extend(parts.into_iter().map(|part| Prerequisite {
            batch: batch.id,
            part,
            when,
            delay,
        }));
    }
    Ok(prerequisites)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_id_is_a_condition() {
        let on = |id, when, minutes: u64| Condition::On {
            job: JobId::parse(id).unwrap(),
            when,
            is_paired: false,
            delay: Duration::from_secs(60 * minutes),
        };
        let (success, start) = (Milestone::Success, Milestone::Start);
        let wanted = [
            on("1", success, 0),
            on("2_3", success, 0),
            on("5", success, 0),
            Condition::Singleton,
            on("4", start, 10),
        ];
        assert_eq!(parse("afterok:1:2_3,5,singleton,after:4+10").unwrap(), wanted);
        assert_eq!(parse("").unwrap(), []);
        for wrong in
            ["afterok", "afterok:", "afterok:x", "before:1", "afterok:1+5", "after:1?after:2,after:3"]
        {
            assert_eq!(parse(wrong), None, "{wrong}");
        }
    }
}
