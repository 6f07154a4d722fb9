//! `highwater jobs wait` waits for some or all of a run's jobs.

use std::collections::{BTreeMap, HashSet};
use std::process::ExitCode;

use highwater_common::api::{JobPage, Run, TaskState};

use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::follow::get_across_restarts;
use crate::print;

pub async fn execute(run: &str, names: &[String], options: &ClientArgs) -> Result<ExitCode, Failure> {
    let mut client = Client::connect(&options.target)?;
    // `last` may come to mean another run meanwhile.
    let id = client.get::<Run>(&["runs", run], &[]).await?.id.to_string();
    let path = ["runs", &id, "jobs"];
    let listed: JobPage = client.get(&path, &[("all", "true".into())]).await?;
    let known: HashSet<&String> = listed.jobs.iter().map(|job| &job.name).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(name)) {
        return Err(Failure::BadInput(format!(
            "the run has no job `{name}`. `highwater jobs list {run}` names them"
        )));
    }
    let named: HashSet<&String> = names.iter().collect();
    let awaited = listed.jobs.into_iter().filter(|job| named.is_empty() || named.contains(&job.name));
    let mut jobs: BTreeMap<_, _> = awaited.map(|job| (job.number, job)).collect();
    let (mut left, mut cursor) = (jobs.values().filter(|job| !job.state.has_ended()).count(), String::new());
    while left > 0 {
        let page: JobPage =
            get_across_restarts(&mut client, &path, &[("after", cursor), ("wait", "30s".into())]).await?;
        for ended in page.jobs {
            if let Some(job) = jobs.get_mut(&ended.number).filter(|job| !job.state.has_ended()) {
                *job = ended;
                left -= 1;
            }
        }
        cursor = page.next;
        if page.run_state.has_ended() {
            break;
        }
    }
    let jobs: Vec<_> = jobs.into_values().collect();
    options.show(&jobs, |jobs| print::jobs::list(jobs));
    let have_all_succeeded = jobs.iter().all(|job| job.state == TaskState::Succeeded);
    Ok(if have_all_succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
