//! Asks S3 about the objects that the tasks of a survey read and write.

use std::collections::HashMap;
use std::path::Path;

use highwater_common::link::{Caller, Examinee, Listed, ObjectAccess, Project};
use highwater_common::s3::{Cause, Fault, Found};
use highwater_common::workflow::remote::is_object;
use highwater_common::workflow::{Input, Source, normalize};

use super::shelf::Shelf;
use super::worker::Case;
use crate::objects::{Looks, ObjectMakers, S3Process, Surroundings, Tries, listing_of};
use crate::successes::site::Site;
use crate::successes::states;
use crate::task_user::TaskUser;

/// Says how the tasks of one survey reach S3.
pub struct Reach<'a> {
    pub project: &'a Project,
    /// The environment that the run's tasks get.
    pub caller: &'a Caller,
    pub run_as: Option<&'a TaskUser>,
}

/// What has been found for some tasks.
pub struct Sightings<'a> {
    reach: Reach<'a>,
    looks: HashMap<Surroundings, Looks>,
}

fn objects_of(task: &Examinee) -> impl Iterator<Item = Input> {
    let outputs = task.outputs.iter().filter(|output| is_object(output)).map(|it| Input::Path(it.clone()));
    task.inputs.iter().filter(|input| is_object(input.text())).cloned().chain(outputs)
}

impl<'a> Reach<'a> {
    fn surroundings(&self, workdir: &Path, access: &ObjectAccess) -> Surroundings {
        let workdir = self.project.directory.join(workdir);
        Surroundings::new(&workdir, access, self.project.caller.as_deref(), self.caller, self.run_as)
    }

    pub fn look(self, tasks: impl Iterator<Item = &'a Examinee>) -> Sightings<'a> {
        let mut wanted = HashMap::<Surroundings, Vec<Input>>::new();
        for task in tasks {
            let Some(access) = &task.access else { continue };
            wanted
                .entry(self.surroundings(task.workdir.as_ref(), access))
                .or_default()
                .extend(objects_of(task));
        }
        let look = |(surroundings, inputs): (Surroundings, _)| {
            let looks = surroundings.look(self.run_as, Tries::Some, inputs);
            (surroundings, looks)
        };
        Sightings { looks: wanted.into_iter().map(look).collect(), reach: self }
    }

    /// Lists a source that is in S3. A row belongs to an output if all its objects are as that output's task left them.
    pub fn list(
        &self,
        shelf: &Shelf,
        site: &Site,
        source: &Source,
        access: &ObjectAccess,
    ) -> Result<Listed, String> {
        let surroundings = self.surroundings(site.workdir(), access);
        let mut process =
            S3Process::start(&surroundings, self.run_as, &|| false).map_err(|fault| fault.reason)?;
        let mut outputs = Vec::new();
        let find_outputs = |_: &Input, found: &mut Found| {
            ObjectMakers::new(&shelf.records, self.project.run).drop_outdated(found);
            let (files, mut search) = (states::of_objects(site, &found.objects), shelf.output_search(site));
            for (row, path) in found.matches.iter().enumerate() {
                let (path, folder) = (path.trim_end_matches('/'), format!("{}/", path.trim_end_matches('/')));
                let Some(output) = shelf.known_outputs().output_around(path) else { continue };
                let from = |start: &str| files[files.partition_point(|file| *file.path < *start)..].iter();
                let inside = from(&folder).take_while(|file| file.path.starts_with(&folder));
                if from(path)
                    .take(1)
                    .filter(|it| it.path == path)
                    .chain(inside)
                    .all(|it| search.in_list(it).is_some())
                {
                    outputs.push((row, normalize(&site.root().join(output))));
                }
            }
        };
        let listing = listing_of(&mut process, Tries::Some, source, find_outputs)?;
        Ok(Listed { listing, outputs })
    }
}

impl Sightings<'_> {
    /// Lets the site know the task's objects, and returns the first fault in looking at them.
    pub fn show(&self, &Case { task, site, shelf, .. }: &Case) -> Option<&Fault> {
        let looks = self.looks.get(&self.reach.surroundings(task.workdir.as_ref(), task.access.as_ref()?))?;
        let own: Vec<_> = objects_of(task).filter_map(|input| looks.get_key_value(&input)).collect();
        site.forget_objects();
        let makers = ObjectMakers::new(&shelf.records, self.reach.project.run);
        for (input, look) in &own {
            let Ok(mut found) = (*look).clone() else { continue };
            if !task.takes_leftovers {
                makers.drop_outdated(&mut found);
            }
            site.add_objects([((*input).clone(), found)]);
        }
        let faults = own.into_iter().filter_map(|(_, look)| look.as_ref().err());
        faults.min_by_key(|fault| fault.cause == Cause::Denied)
    }
}
