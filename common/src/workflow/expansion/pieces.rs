//! Makes the members that each work on a piece of a task's input: the parts of a `split`, and samples.

use super::members::Members;
use crate::ids::TaskId;
use crate::sizing::LEARNED_FLOOR;
use crate::units::{Bytes, Cpus};
use crate::workflow::model::{
    Command, Contained, Environment, Feed, Input, Memory, Role, Sample, Settings, Split, When, part_file,
};
use crate::workflow::paths::check_inside;
use crate::workflow::{placeholders, remote};

impl Members<'_> {
    pub fn add_parts(&mut self, split: &Split, size: Bytes, parts: u32, first: TaskId) -> Result<(), String> {
        let (Some(input), Some(output)) = (self.group.inputs().last(), self.group.outputs().first()) else {
            return Err("the `input` or `output` of its `split` is empty".into());
        };
        if let Some(wire) = self.group.wires().last().filter(|wire| wire.origin().is_some())
            && let count @ 2.. = self.group.inputs_of(wire, &|_| true).len()
        {
            return Err(format!(
                "its `split` takes one file, but its `from` gives {count}. Pick one with `output`"
            ));
        }
        // The parts are kept beside the output, so that the join copies within one file system.
        let (parent, file) = output
            .rsplit_once('/')
            .map_or((String::new(), output.as_str()), |(parent, file)| (format!("{parent}/"), file));
        let mut folder = format!("{parent}.{file}.{parts}-parts");
        if remote::is_remote(output) {
            // Only the joined output goes to S3 or into a dataset. Its parts are ordinary files.
            folder = folder.replacen('/', "/parts/", 1);
        }
        for part in 0..parts {
            let feed = Feed::Segment { path: input.text().into(), size, part, parts, by: split.by };
            let settings = Settings {
                outputs: Some([part_file(&folder, part)].into()),
                duration: self.group.duration().map(|whole| whole / parts),
                ..Settings::default()
            };
            self.add(&(part + 1).to_string(), self.member(Role::Part(feed)), settings)?;
        }
        let mut settings = Settings {
            run: split.join.clone(),
            inputs: Some([Input::Glob { glob: format!("{}/*", placeholders::escape_glob(&folder)) }].into()),
            when: Some(When::Success),
            duration: self.group.duration().map(|whole| whole / 100),
            ..Settings::default()
        };
        if split.join.is_none() {
            // The node joins the parts itself, which takes little memory and no container or devices.
            settings.run = Some(Command::Argv(Vec::new()));
            settings.cpus = Some(Cpus::ONE);
            settings.memory = Some(Memory::Learned { start: Some(LEARNED_FLOOR), max: None });
            settings.container = Some(Box::new(Contained { within: None }));
            if self.group.environment().is_some() {
                settings.extras_mut().environment = Some(Environment::default());
            }
            settings.resources = self.group.resources().into_keys().map(|name| (name, 0)).collect();
        }
        let group = self.group;
        self.settings_bytes += settings.fill(&|depth, name| group.value(depth, name), self.bytes_left())?;
        let join = self.add("join", self.member(Role::Join(Feed::Parts { folder, parts })), settings)?;
        join.parents = (first.0..first.0 + parts).map(TaskId).collect();
        Ok(())
    }

    pub fn add_samples(&mut self, shares: &[u32], first: TaskId) -> Result<(), String> {
        let Some(sampling) = self.group.sampling() else { return Ok(()) };
        let group = self.group;
        let mut files = group.inputs().to_vec();
        if sampling.inputs.is_empty() {
            files.retain(|file| matches!(file, Input::Path(path) if !path.ends_with('/')));
        } else {
            if group.gatherer().is_some() {
                let plain = group.wires().iter().filter(|wire| wire.origin().is_none());
                files = plain.flat_map(|wire| group.inputs_of(wire, &|_| true)).collect();
            }
            files = sampling.inputs.iter().filter_map(|position| files.get(*position).cloned()).collect();
        }
        let paths: Vec<String> = files.iter().map(|file| file.text().into()).collect();
        check_inside(paths.iter().chain(self.group.outputs()).map(String::as_str))?;
        for (number, millionths) in (1..).zip(shares.iter().copied()) {
            let role = Role::Sample(Sample { paths: paths.clone(), millionths, by: sampling.by });
            let duration = self.group.duration().map(|whole| whole.mul_f64(f64::from(millionths) / 1e6));
            let settings =
                Settings { retries: Some(0), when: Some(When::Success), duration, ..Settings::default() };
            // Samples run one at a time, so that none slows another.
            let before = (number > 1).then(|| TaskId(first.0 + number - 2));
            self.add(&format!("sample {number}"), self.member(role), settings)?.parents.extend(before);
        }
        Ok(())
    }
}
