//! Lists the runs that have files on nodes, which `highwater download` does when it is given no run.

use std::process::ExitCode;

use highwater_common::api::{FolderList, RunFolder};

use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::print::{self, harmless, or_dash};

pub async fn list(client: &mut Client, options: &ClientArgs) -> Result<ExitCode, Failure> {
    let list: FolderList = client.get(&["folders"], &[]).await?;
    options.show(&list, |list| {
        for unreached in &list.unreached {
            print::note(format_args!(
                "Note: folders may be missing, because {}.",
                harmless(&unreached.reason)
            ));
        }
        if list.folders.is_empty() {
            print::line("None of your runs has files on a node that answers.");
        } else {
            print::table(
                ["RUN", "NAME", "OWNER", ">ENDED", "NODE", "KEPT UNTIL"],
                list.folders.iter().map(row),
            );
        }
    });
    Ok(ExitCode::SUCCESS)
}

/// The whole id is shown, because a run that the coordinator has forgotten cannot be named by the start of its id.
fn row(folder: &RunFolder) -> [String; 6] {
    let until = match (folder.kept_until, folder.ended_at, &folder.owner) {
        (Some(time), ..) => format!("{time:.0}"),
        (None, None, Some(_)) => "after the run ends".into(),
        _ => "you discard it".into(),
    };
    [
        folder.run.to_string(),
        or_dash(folder.name.as_ref()),
        or_dash(folder.owner.as_ref()),
        or_dash(folder.ended_at.map(print::ago)),
        folder.node.to_string(),
        until,
    ]
}
