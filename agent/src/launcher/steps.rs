//! What an attempt's steps run. Pure.

use std::borrow::Cow;

use highwater_common::link::Launch;
use highwater_common::text::OsText;

use crate::wrapper;

/// All that is spawned for a step: its wrapper, its command and the paths of its inputs.
pub fn command<'a>(step: &'a Launch, input_paths: &[String]) -> Cow<'a, [OsText]> {
    let mut argv = Cow::from(&step.argv);
    if step.passes_inputs {
        argv.to_mut().extend(input_paths.iter().map(|path| path.as_str().into()));
    }
    if step.wrap.is_empty() { argv } else { wrapper::command(&step.wrap, argv.into_owned()).into() }
}
