//! `s3://` against a real server. The cases share one start of it, and each has a machine and a prefix of its own.

mod clusters;
mod faults;
mod server;
mod workflows;

use self::server::Server;
use crate::harness::*;

crate::trials! {
    [Program("weed"), Program("curl"), Root] => [tasks_read_and_write_objects],
}

type Case = (&'static str, fn(&mut Machine, &Server));

macro_rules! cases {
    ($($case:path),+ $(,)?) => { [$((stringify!($case), $case as fn(&mut Machine, &Server))),+] };
}

fn tasks_read_and_write_objects(_: &mut Machine) {
    let cases: &[Case] = &cases![
        workflows::resuming_follows_the_objects_and_not_their_copies,
        workflows::prefixes_globs_sheets_and_splits_work_as_with_files,
        workflows::what_an_earlier_run_left_in_s3_is_not_gathered,
        workflows::an_object_is_updated_in_place_and_a_failure_leaves_it_alone,
        faults::a_fault_is_named_and_no_credential_shows,
        faults::passing_faults_cost_no_work_and_damage_is_never_used,
        faults::a_failed_or_cancelled_upload_leaves_no_object_and_no_parts,
        clusters::nodes_that_share_a_folder_download_an_object_once,
        clusters::without_a_workdir_objects_are_fetched_as_the_tasks_user,
    ];
    let (server, mut failed) = (Server::start(), Vec::new());
    for (name, case) in cases {
        let mut machine = Machine::new("auto");
        server.introduce(&mut machine);
        server.pass_all();
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| case(&mut machine, &server))).is_err() {
            failed.push(name);
        }
    }
    assert!(failed.is_empty(), "{failed:?}");
}
