//! Adds to a probe's answer what is in S3, without downloading any input.

use std::collections::HashSet;

use highwater_common::ids::{RunId, TaskId};
use highwater_common::link::{Caller, FileFacts, ObjectOrder, Probe, Probed};
use highwater_common::s3::{Fault, Found};
use highwater_common::workflow::Input;
use highwater_common::workflow::remote::is_object;

use super::items::listing_of;
use super::makers::ObjectMakers;
use super::process::{Looks, S3Process, Surroundings, Tries};
use crate::outputs::Records;
use crate::state_dir::StateDir;
use crate::task_user::{TaskUser, acting_as};

/// At most this many probes are looked into at once.
const MOST_AHEAD: usize = 256;

/// What was found for the probes of one batch that are yet to be answered. Asking for each in turn would take long.
#[derive(Default)]
pub struct ProbeLooks {
    covered: HashSet<(RunId, TaskId)>,
    looks: Looks,
}

fn objects_of(probe: &Probe) -> impl Iterator<Item = Input> {
    probe.paths.iter().filter(|input| is_object(input.text())).cloned()
}

impl ProbeLooks {
    /// Returns those of the waiting probes that can be looked into together with this one, unless it has been.
    pub fn alike<'a>(&self, probe: &Probe, waiting: impl Iterator<Item = &'a Probe>) -> Vec<Probe> {
        let Some(order) = probe.objects.as_ref().filter(|_| !self.covered.contains(&(probe.run, probe.task)))
        else {
            return Vec::new();
        };
        let is_alike = |other: &&Probe| {
            let has_same_access = other.objects.as_ref().is_some_and(|it| it.access == order.access);
            other.run == probe.run && other.workdir == probe.workdir && has_same_access
        };
        waiting.take(MOST_AHEAD).filter(is_alike).cloned().collect()
    }

    /// `alike` is what [`Self::alike`] has returned.
    pub fn complete(
        &mut self,
        (probe, alike): (&Probe, &[Probe]),
        answer: &mut Probed,
        state: &StateDir,
        (inherited, default_user): (&Caller, Option<&str>),
    ) {
        let Some(order) = probe.objects.as_deref().filter(|_| answer.failure.is_none()) else { return };
        let Ok(run_as) = probe.user.as_deref().or(default_user).map_or(Ok(None), TaskUser::find) else {
            return;
        };
        let (workdir, run_as) = (state.workdir(probe.run, &probe.workdir), run_as.as_ref());
        let surroundings =
            Surroundings::new(&workdir, &order.access, order.caller.as_deref(), inherited, run_as);
        if objects_of(probe).next().is_some() && !self.covered.contains(&(probe.run, probe.task)) {
            let all = || alike.iter().chain([probe]);
            self.covered = all().map(|probe| (probe.run, probe.task)).collect();
            self.looks = surroundings.look(run_as, Tries::Some, all().flat_map(objects_of));
        }
        let has_sources = probe.sources.iter().any(|source| is_object(source.text()));
        let process = has_sources.then(|| S3Process::start(&surroundings, run_as, &|| false));
        _ = acting_as(run_as, || {
            let project = state.workdir(probe.run, &order.project);
            let records = Records::new(&project, &workdir, &order.workflow, 0).for_run(probe.run);
            let makers = ObjectMakers::new(&records, probe.run);
            if let Some(process) = process {
                add_listings(probe, order, &makers, process, answer);
            }
            self.add_sizes(probe, order, &makers, answer);
        });
    }

    fn add_sizes(&self, probe: &Probe, order: &ObjectOrder, makers: &ObjectMakers, answer: &mut Probed) {
        for (input, facts) in probe.paths.iter().zip(&mut answer.files).filter(|(it, _)| is_object(it.text()))
        {
            *facts = None;
            match self.looks.get(input).cloned() {
                Some(Ok(mut found)) => {
                    makers.take_leftovers(order, input, &mut found);
                    *facts = found
                        .matches
                        .first()
                        .map(|_| FileFacts { size: found.size(), ..FileFacts::default() });
                }
                // A `split` fails with this as its reason. Any other task goes on, and its fetch meets the fault.
                Some(Err(fault)) if probe.sources.is_empty() && answer.listings.is_empty() => {
                    answer.listings.push(Err(fault.reason));
                }
                _ => {}
            }
        }
    }
}

fn add_listings(
    probe: &Probe,
    order: &ObjectOrder,
    makers: &ObjectMakers,
    mut process: Result<S3Process, Fault>,
    answer: &mut Probed,
) {
    let mut leftovers = Vec::new();
    for (source, listing) in
        probe.sources.iter().zip(&mut answer.listings).filter(|(it, _)| is_object(it.text()))
    {
        let adjust =
            |input: &Input, found: &mut Found| leftovers.extend(makers.take_leftovers(order, input, found));
        *listing = match &mut process {
            Ok(process) => listing_of(process, Tries::Some, source, adjust),
            Err(fault) => Err(fault.reason.clone()),
        };
    }
    answer.notices.extend(ObjectMakers::notice(&leftovers));
}
