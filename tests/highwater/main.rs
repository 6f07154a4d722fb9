//! Tests that run real processes through the `highwater` binary.
//!
//! Under the name `helper`, this program is also the task that they run.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod bookings;
mod caps;
mod checkpoints;
mod choosing;
mod clock;
mod cluster;
mod containers;
mod cpus;
mod daily_work;
mod dataset_tasks;
mod datasets;
mod draining;
mod environments;
mod example;
mod exec;
mod fetching;
mod filling;
mod foreach;
mod fresh_run;
mod gpus;
mod harness;
mod health;
mod helper;
mod history;
mod hung_mount;
mod isolation;
mod jobs;
mod jvm;
mod least_memory;
mod leftovers;
mod local;
mod log_files;
mod measuring;
mod nested;
mod network;
mod on_end;
mod outputs;
mod pages;
mod partition;
mod pause_views;
mod pausing;
mod peers;
mod pipes;
mod planning;
mod processes;
mod project;
mod recovery;
mod reloading;
mod results;
mod resuming;
mod roles;
mod s3;
mod sampling;
mod schema;
mod scratch;
mod sharing;
mod sheets;
mod shims;
mod slurm;
mod spark;
mod splitting;
mod stages;
mod store;
mod temporary;
mod tuning;
mod tutorial;
mod uploads;
mod users;
mod versions;
mod why;
mod wiring;
mod workflows;

use std::process::ExitCode;

use libtest_mimic::Arguments;

/// The tests mostly wait, so more run at once than there are cores.
const THREADS: usize = 4;

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name.as_encoded_bytes().ends_with(b"helper")) {
        return helper::main();
    }
    harness::inherited::keep_files_from_children();
    harness::inherited::keep_ignored_signals_from_children();
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(THREADS);
    let suites = [
        bookings::trials,
        caps::trials,
        checkpoints::trials,
        choosing::trials,
        clock::trials,
        cluster::trials,
        containers::trials,
        cpus::trials,
        daily_work::trials,
        dataset_tasks::trials,
        datasets::trials,
        draining::trials,
        environments::trials,
        example::trials,
        exec::trials,
        fetching::trials,
        filling::trials,
        foreach::trials,
        gpus::trials,
        health::trials,
        history::trials,
        hung_mount::trials,
        isolation::trials,
        jobs::trials,
        jobs::lifetime::trials,
        jobs::routes::trials,
        jvm::trials,
        least_memory::trials,
        local::trials,
        log_files::trials,
        measuring::trials,
        outputs::trials,
        leftovers::trials,
        fresh_run::trials,
        pages::trials,
        pause_views::trials,
        pausing::trials,
        peers::trials,
        pipes::trials,
        planning::trials,
        processes::trials,
        project::trials,
        scratch::trials,
        sharing::trials,
        sheets::trials,
        shims::trials,
        shims::engines::trials,
        slurm::trials,
        spark::trials,
        splitting::trials,
        stages::trials,
        nested::trials,
        network::trials,
        on_end::trials,
        partition::trials,
        recovery::trials,
        recovery::kills::trials,
        recovery::reports::trials,
        reloading::trials,
        results::trials,
        results::outputs::trials,
        results::retention::trials,
        results::stand_in::trials,
        resuming::trials,
        roles::trials,
        s3::trials,
        sampling::trials,
        schema::trials,
        store::trials,
        temporary::trials,
        tuning::trials,
        tutorial::trials,
        uploads::trials,
        uploads::routes::trials,
        uploads::selection::trials,
        users::trials,
        versions::trials,
        wiring::trials,
        why::trials,
        workflows::trials,
    ];
    libtest_mimic::run(&arguments, suites.iter().flat_map(|trials| trials()).collect()).exit_code()
}
