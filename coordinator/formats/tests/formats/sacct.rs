//! Slurm's sacct.

use crate::*;

pub const JOBS: &str = "\
JobID|JobName|State|MaxRSS|MaxVMSize|ReqMem|NCPUS|NNodes|Elapsed|TotalCPU|End
70|fold|COMPLETED|||500Mc|4|1|1-00:00:10|02:03.500|2025-03-14T10:00:00
70.batch|batch|COMPLETED|2048K|9G|500Mc|4|1|1-00:00:10|00:00.500|2025-03-14T10:00:00
70.extern|extern|COMPLETED|5G|9G|500Mc|4|1|1-00:00:10|00:00:00|2025-03-14T10:00:00
70.0|python|COMPLETED|1.50G|9G|500Mc|4|1|1-00:00:00|02:03.000|2025-03-14T10:00:00
71|fold|CANCELLED by 1000|||8G|4|1|00:00:00|00:00:00|2025-03-14T11:00:00
72|fold|RUNNING|||8G|4|1|00:01:00|00:00:00|Unknown
73_1|scan|COMPLETED|||8G|4|2|00:01:00|00:00:00|2025-03-14T12:00:00
73_1.batch|batch|COMPLETED|3M|9G||4|1|00:01:00|00:00:00|2025-03-14T12:00:00
";

#[test]
fn a_job_has_the_peak_of_its_largest_step_but_extern() {
    let reading = read(JOBS);
    assert_eq!(peaks(&reading), [("fold", 1536 * MIB), ("scan", 3 * MIB)]);
    assert_eq!(details(&reading.rows[0].observation), "-, 2 GiB, 86410.0s, 123.5s, 2025-03-14T10:00:00Z");
    assert_eq!(details(&reading.rows[1].observation), "-, 4 GiB, 60.0s, -, 2025-03-14T12:00:00Z");
    assert_eq!(skipped(&reading), [(Skip::Unsuccessful, 1), (Skip::Unfinished, 1)]);
}

#[test]
fn a_trailing_bar_and_a_step_that_lost_its_zero_change_nothing() {
    assert_eq!(read(JOBS.replace('\n', "|\n")), read(JOBS));
    assert_eq!(read(JOBS.replace("70.0", "70")), read(JOBS));
}

#[test]
fn figures_that_slurm_lacks_are_unknown_and_grouped_seconds_are_whole() {
    for lacking in ["16?", "18014398509481984K"] {
        assert_eq!(read(JOBS.replace("2048K", lacking)), read(JOBS));
    }
    let reading = read("JobID;ElapsedRaw;MaxRSS\n5;7.164;\n5.0;7.164;1K\n");
    assert_eq!(reading.rows[0].observation.duration.unwrap().as_secs(), 7164);
}

#[test]
fn a_bar_in_a_name_stays_in_its_cell() {
    assert_eq!(peaks(&read(JOBS.replace("scan", "zcat|wc")))[1], ("zcat|wc", 3 * MIB));
}

#[test]
fn a_requeued_job_has_only_the_steps_of_its_last_run() {
    let jobs = "JobID|JobName|State|MaxRSS\n5|a|REQUEUED|\n5.batch|batch|CANCELLED|9M\n5|a|COMPLETED|\n5.batch|batch|COMPLETED|1M\n";
    assert_eq!(peaks(&read(jobs)), [("a", MIB)]);
}

#[test]
fn a_job_whose_steps_are_cut_off_is_left_for_later() {
    assert_eq!(peaks(&read(format!("{JOBS}73_1.0|big|COMPL"))), [("fold", 1536 * MIB)]);
}

#[test]
fn output_without_a_header_or_with_padding_is_refused_with_the_flag_to_use() {
    assert_refused(JOBS.split_once('\n').unwrap().1, "without -n");
    assert_refused("JobID   JobName   State   MaxRSS\n-----   -------   -----   ------\n", "sacct -P");
}
