//! Asks S3 whether the objects in a lineage are still as their tasks read or made them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use highwater_common::api::Lineage;
use highwater_common::link::{Caller, ObjectAccess};
use highwater_common::s3::Object;
use highwater_common::workflow::Input;
use highwater_common::workflow::remote::url_or_path;

use crate::objects::{Surroundings, Tries};
use crate::task_user::TaskUser;

/// The present version of each object, or `None` for one that is missing. An object that could not be looked at has
/// no entry.
pub type Versions = HashMap<String, Option<u64>>;

/// The workflow's credentials are not at hand, so those of the caller are used, with the endpoint and the region that
/// the tasks had.
pub fn look(
    paths: HashSet<String>,
    lineage: &Lineage,
    caller: &Caller,
    run_as: Option<&TaskUser>,
) -> Versions {
    let mut env = BTreeMap::new();
    for (name, value) in lineage.tasks.iter().flat_map(|task| &task.variables) {
        let is_place =
            name.starts_with("AWS_ENDPOINT") || (name.starts_with("AWS_") && name.ends_with("REGION"));
        if is_place && env.entry(name.clone()).or_insert_with(|| value.clone()) != value {
            return Versions::new();
        }
    }
    let access = ObjectAccess { env, ..ObjectAccess::default() };
    let surroundings = Surroundings::new(Path::new("/"), &access, None, caller, run_as);
    let looks = surroundings.look(run_as, Tries::Few, paths.into_iter().map(Input::Path)).into_iter();
    let version_at = |path: &str, objects: &[Object]| {
        objects.iter().find(|object| object.path == path).map(Object::version)
    };
    looks
        .filter_map(|(input, look)| {
            Some((input.text().into(), version_at(input.text(), &look.ok()?.objects)))
        })
        .collect()
}

pub fn put_urls_into(lineage: &mut Lineage) {
    let mut paths: Vec<&mut String> = lineage.files.iter_mut().map(|file| &mut file.path).collect();
    for task in &mut lineage.tasks {
        paths.extend(task.inputs.iter_mut().map(|file| &mut file.path).chain(&mut task.outputs));
    }
    for path in paths {
        *path = url_or_path(path).into_owned();
    }
}
