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
fn output_without_a_header_or_its_line_of_dashes_is_refused_with_the_flag_to_use() {
    assert_refused(JOBS.split_once('\n').unwrap().1, "without -n");
    assert_refused("JobID   JobName   State   MaxRSS\n5   a   COMPLETED\n", "sacct -P");
}

#[test]
fn the_waiting_members_of_an_array_are_one_unfinished_job_and_each_part_of_a_het_job_is_a_job() {
    let jobs = "JobID|JobName|State|MaxRSS\n7_[3,7,12]|a|PENDING|\n8_[1-50%2]|a|PENDING|\n9_[1,3-9:2...]|a|CANCELLED by 0|\n\
                10+0|left|COMPLETED|\n10+0.batch|batch|COMPLETED|1M\n10+1|right|COMPLETED|\n10+1.0|x|COMPLETED|2M\n";
    for jobs in [jobs.into(), jobs.replace('|', ",")] {
        let reading = read(jobs);
        assert_eq!(peaks(&reading), [("left", MIB), ("right", 2 * MIB)]);
        assert_eq!(skipped(&reading), [(Skip::Unsuccessful, 1), (Skip::Unfinished, 2)]);
    }
}

#[test]
fn a_name_may_hold_quotes_and_the_separator() {
    for separator in ["|", ",", "\t", ";"] {
        for name in ["\"open", "shut\"", "5\" disk", "it's", "a|b", "a,b;c\td", "\"a|b", "f(a,b", "\""] {
            let reading = read(JOBS.replace('|', separator).replace("fold", name));
            assert_eq!(
                peaks(&reading),
                [(&*name.replace('\t', " "), 1536 * MIB), ("scan", 3 * MIB)],
                "{separator}"
            );
        }
    }
    let jobs = "JobID|JobName|State|MaxRSS|Comment\n5|\"a|b|COMPLETED||c\"\n5.0|x|COMPLETED|1M|d|e\n";
    assert_eq!(peaks(&read(jobs)), [("\"a|b", MIB)]);
}

#[test]
fn every_state_that_slurm_documents_is_known() {
    let states = "BOOT_FAIL CANCELLED COMPLETING CONFIGURING DEADLINE EXPEDITING FAILED LAUNCH_FAILED NODE_FAIL \
                  OUT_OF_MEMORY PENDING POWER_UP_NODE PREEMPTED RECONFIG_FAIL REQUEUED REQUEUE_FED REQUEUE_HOLD \
                  RESIZING RESV_DEL_HOLD REVOKED RUNNING SIGNALING SPECIAL_EXIT STAGE_OUT STOPPED SUSPENDED TIMEOUT \
                  UPDATE_DB OUT_OF_ME+ CANCELLED+";
    for state in states.split(' ') {
        let reading = read(JOBS.replace("RUNNING", state));
        assert_eq!((&reading.rows, reading.notices.len()), (&read(JOBS).rows, 0), "{state}");
    }
}

#[test]
fn an_odd_row_is_named_and_costs_only_its_own_job() {
    for (old, new, notice) in [
        ("70|fold|COMPLETED", "70|fold|MISLAID", "line 2: `MISLAID` under `State`"),
        ("1.50G", "lots", "line 5: `lots` under `MaxRSS`"),
        ("70.0|python|COMPLETED|", "70.0|", "line 5: the row has 9 cells"),
    ] {
        let reading = read(JOBS.replace(old, new));
        assert_eq!((peaks(&reading), reading.skipped[&Skip::Unreadable]), (vec![("scan", 3 * MIB)], 1));
        assert!(reading.notices[0].contains(notice), "{:?}", reading.notices);
    }
    let reading = read(JOBS.replace("\n71|", "\nsacct: error: slow\n71|"));
    assert_eq!((&reading.rows, reading.skipped[&Skip::Unreadable]), (&read(JOBS).rows, 1));
    assert!(reading.notices[0].contains("line 6: `sacct: error: slow`"));
    assert_refused("JobID|MaxRSS\n1.2E+07|\n1.2E+07|1M\n", "line 2: `1.2E+07` under `JobID`");
}

pub const PADDED: &str = "\
JobID           JobName      State     MaxRSS    Elapsed
------------ ---------- ---------- ---------- ----------
12345678       my été  COMPLETED              00:00:03
12345678.ba+      batch  COMPLETED      2048K   00:00:03
12345678.ex+     extern  COMPLETED         9G   00:00:03
12345685_10         c++  COMPLETED            10-00:00:+
12345685_10+      batch  COMPLETED         1M   00:00:03
12345685_10+     extern  COMPLETED         9G   00:00:03
12345685_10+    python3  COMPLETED         3M   00:00:03
12345685_[1+        c++    PENDING              00:00:00
12345686            big OUT_OF_ME+              00:00:03
12345687     a_rather_+  COMPLETED              00:00:03
12345687.ba+      batch  COMPLETED         4M   00:00:03
";

#[test]
fn padded_output_is_read_and_a_name_that_it_cut_short_makes_no_kind() {
    for padded in [PADDED.replace('\n', " \n"), PADDED.into()] {
        let reading = read(&padded);
        assert_eq!(peaks(&reading), [("my été", 2 * MIB), ("c++", 3 * MIB)]);
        assert_eq!(
            skipped(&reading),
            [(Skip::Unsuccessful, 1), (Skip::Unfinished, 1), (Skip::Unreadable, 1)]
        );
        assert!(reading.notices[0].contains("line 12: `a_rather_…` under `JobName` is cut short"));
    }
}

pub const JSON: &str = r#"{"jobs": [
  {"job_id": 74, "name": "scan", "array": {"job_id": 73, "task_id": {"set": true, "number": 1}},
   "state": {"current": ["COMPLETED"]}, "time": {"elapsed": 60, "end": 1741953600},
   "tres": {"requested": [{"type": "mem", "count": 8192}, {"type": "node", "count": 2}]},
   "steps": [{"step": {"name": "batch"}, "tres": {"requested": {"max": [{"type": "mem", "count": 3145728}]}}},
             {"step": {"name": "extern"}, "tres": {"requested": {"max": [{"type": "mem", "count": 9999999}]}}}]},
  {"job_id": 75, "name": "scan", "state": {"current": "RUNNING"}, "steps": []},
  {"job_id": 76, "name": "scan", "state": {"current": "MISLAID"}}
]}"#;

#[test]
fn json_gives_the_same_job_as_the_table() {
    let older =
        JSON.replace(r#"{"set": true, "number": 1}"#, "1").replace(r#"["COMPLETED"]"#, r#""COMPLETED""#);
    for json in [JSON, &older] {
        let reading = read(json);
        assert_eq!(reading.rows, read(JOBS).rows[1..]);
        assert_eq!(skipped(&reading), [(Skip::Unfinished, 1), (Skip::Unreadable, 1)]);
        assert!(reading.notices[0].contains("`MISLAID` of job 76"));
    }
}

#[test]
fn a_peak_that_is_only_the_limit_filled_with_page_cache_is_not_learned() {
    let job = |figures: &str| {
        read(format!(
            "JobID|JobName|State|ReqMem|MaxRSS|MaxVMSize|MaxDiskRead|MaxDiskWrite\n5|a|COMPLETED|1G||||\n5.0|x|COMPLETED||{figures}\n"
        ))
    };
    let filled = job("1023M|0|20G|1G");
    assert_eq!(skipped(&filled), [(Skip::Unmeasured, 1)]);
    assert!(filled.notices.concat().contains("the page cache filled job 5"));
    for figures in ["1023M|2G|20G|1G", "1023M|0|1M|1M", "1023M||20G|1G"] {
        assert_eq!(peaks(&job(figures)), [("a", 1023 * MIB)], "{figures}");
    }
    assert!(job("500M|0|20G|1G").notices[0].contains("includes the page cache"));
}
