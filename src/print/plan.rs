//! A plan.

use highwater_common::api::Plan;

use super::{line, seconds, table};

const MOST_SHOWN: usize = 100;

pub fn one(plan: &Plan) {
    let mut tasks: Vec<_> = plan.tasks.iter().collect();
    tasks.sort_by(|a, b| a.1.start_s.total_cmp(&b.1.start_s));
    let rows = tasks.iter().take(MOST_SHOWN).map(|(name, task)| {
        [
            (*name).clone(),
            task.node.to_string(),
            seconds(task.start_s),
            seconds(task.end_s),
            task.memory_bytes.to_string(),
        ]
    });
    table(["TASK", "NODE", ">START", ">END", ">MEMORY"], rows);
    if tasks.len() > MOST_SHOWN {
        line(format_args!("… and {} more. --json has them all.", tasks.len() - MOST_SHOWN));
    }
    line("");
    for (number, stage) in plan.stages.iter().flatten().enumerate().take(MOST_SHOWN) {
        line(format_args!("Stage {}: {}", number + 1, some_of(stage, ", ")));
    }
    line(format_args!("Critical path: {}", some_of(&plan.critical_path, " → ")));
    plan.notices.iter().for_each(|notice| line(format_args!("Note: {notice}")));
    let (makespan, bound) = (seconds(plan.makespan_s), seconds(plan.lower_bound_s));
    line(format_args!("Under {} it takes {makespan}. No plan takes less than {bound}.", plan.policy));
}

fn some_of(names: &[String], separator: &str) -> String {
    const MOST: usize = 20;
    let rest = (names.len() > MOST).then(|| format!(" … and {} more", names.len() - MOST));
    names[..names.len().min(MOST)].join(separator) + &rest.unwrap_or_default()
}
