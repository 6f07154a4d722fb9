//! Looks at a task's files, also those in S3, for the commands that need no node: `check`, `plan` and `tune`.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use highwater_common::link::{Caller, ObjectAccess};
use highwater_common::units::Bytes;
use highwater_common::workflow::remote::is_object;
use highwater_common::workflow::{Input, Listing, Source, TaskView};

use super::items::listing_of;
use super::process::{Looks, S3Process, Surroundings, Tries};
use crate::{files, listing, proc};

/// Returns this process's variables and umask.
pub fn own_caller() -> Caller {
    let environment = std::env::vars_os().map(|(name, value)| (name.into(), value.into())).collect();
    Caller { environment, umask: proc::own_umask().unwrap_or(0o022), ..Caller::default() }
}

fn surroundings(task: TaskView, directory: &Path, caller: &Caller) -> Option<Surroundings> {
    let access = ObjectAccess::of(task)?;
    Some(Surroundings::new(&directory.join(task.workdir()), &access, None, caller, None))
}

/// Returns the items of one of a group's sources. `directory` is the run directory.
pub fn list_for(group: TaskView, directory: &Path, source: &Source) -> Result<Listing, String> {
    let in_s3 = is_object(source.text()).then(|| surroundings(group, directory, &own_caller())).flatten();
    let Some(surroundings) = in_s3 else { return listing::list(&directory.join(group.workdir()), source) };
    let mut process = S3Process::start(&surroundings, None, &|| false).map_err(|fault| fault.reason)?;
    listing_of(&mut process, Tries::Few, source, |_, _| {})
}

/// Returns for each task the total size of its inputs, or else the first input that cannot be used, and why.
pub fn input_sizes<'a>(
    tasks: &[TaskView<'a>],
    directory: &Path,
) -> Vec<Result<Bytes, (&'a Input, io::Error)>> {
    let (caller, mut wanted) = (own_caller(), HashMap::<Surroundings, Vec<Input>>::new());
    for task in tasks {
        let objects = task.inputs().iter().filter(|input| is_object(input.text()));
        if let Some(surroundings) =
            objects.clone().next().and_then(|_| surroundings(*task, directory, &caller))
        {
            wanted.entry(surroundings).or_default().extend(objects.cloned());
        }
    }
    let look = |(surroundings, inputs): (Surroundings, _)| {
        let looks = surroundings.look(None, Tries::Few, inputs);
        (surroundings, looks)
    };
    let (looks, mut known): (HashMap<_, Looks>, _) = (wanted.into_iter().map(look).collect(), HashMap::new());
    let mut total_of = |task: TaskView<'a>| {
        let own = surroundings(task, directory, &caller).and_then(|surroundings| looks.get(&surroundings));
        let size = |input: &'a Input| {
            let size = match own.and_then(|looks| looks.get(input)) {
                Some(Ok(found)) if found.matches.is_empty() => Err((io::ErrorKind::NotFound, String::new())),
                Some(Ok(found)) => Ok(found.size()),
                Some(Err(fault)) => Err((io::ErrorKind::Other, fault.reason.clone())),
                None => known
                    .entry((task.workdir(), input))
                    .or_insert_with(|| {
                        let look = files::look(&directory.join(task.workdir()), input);
                        look.map(|(facts, _)| facts.size).map_err(|error| (error.kind(), error.to_string()))
                    })
                    .clone(),
            };
            size.map_err(|(kind, text)| (input, io::Error::new(kind, text)))
        };
        task.inputs().iter().map(size).sum()
    };
    tasks.iter().map(|task| total_of(*task)).collect()
}
