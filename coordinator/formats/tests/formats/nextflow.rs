//! Nextflow traces.

use crate::*;

pub const HUMAN: &str = "\
task_id\thash\tname\tstatus\texit\tsubmit\tduration\trealtime\t%cpu\tpeak_rss\tpeak_vmem\trchar
1\tab/12cd34\talign (liver)\tCOMPLETED\t0\t2025-03-14 10:00:00.000\t2m 10s\t1m 40s\t150.0%\t1.5 GB\t9 GB\t200 MB
2\tcd/56ef78\talign (lung)\tFAILED\t137\t2025-03-14 10:00:01.000\t5s\t4s\t-\t-\t-\t-
3\tef/90ab12\tcount\tCACHED\t0\t2025-03-13 09:00:00.000\t1.5s\t500ms\t80.0%\t12 MB\t1 GB\t468 B
4\t01/34cd56\tcount\tCOMPLETED\t0\t2025-03-14 10:00:02.000\t1s\t0\t0.0%\t0\t2 GB\t0
";

#[test]
fn human_units_are_powers_of_1024_and_only_measured_successes_count() {
    let reading = read(HUMAN);
    assert_eq!(peaks(&reading), [("align", 1536 * MIB), ("count", 12 * MIB)]);
    assert_eq!(details(&reading.rows[0].observation), "200 MiB, -, 100.0s, 150.0s, 2025-03-14T10:02:10Z");
    assert_eq!(skipped(&reading), [(Skip::Unsuccessful, 1), (Skip::Unmeasured, 1)]);
}

#[test]
fn raw_units_are_bytes_and_milliseconds_with_any_separator() {
    for separator in [",", "|", "#", " ", "::"] {
        let trace = "peak_rss,process,memory,realtime,complete\n1048576,sort,2097152,1500,1741946400000\n";
        let reading = read(trace.replace(',', separator));
        assert_eq!(peaks(&reading), [("sort", MIB)], "{separator}");
        assert_eq!(details(&reading.rows[0].observation), "-, 2 MiB, 1.5s, -, 2025-03-14T10:00:00Z");
    }
}

#[test]
fn a_cached_row_is_the_run_that_it_repeats() {
    let resumed = HUMAN.replace("COMPLETED", "CACHED").replace("1.5 GB", "1600000000");
    assert_eq!(fingerprints(&read(&resumed)), fingerprints(&read(HUMAN)));
    assert_eq!(read(format!("{HUMAN}{resumed}")).rows, read(HUMAN).rows);
}

#[test]
fn virtual_memory_is_never_taken_for_need() {
    assert_refused(
        "name\tstatus\tpeak_vmem\na\tCOMPLETED\t1 GB\n",
        "line 1: the header has no column `peak_rss`",
    );
}

#[test]
fn a_row_of_totals_is_refused_and_a_negative_time_is_unknown() {
    assert_refused("name,status,peak_rss\na,COMPLETED,1\nTotal,,1\n", "line 3: the row has no status");
    assert_eq!(read("name,realtime,peak_rss\na,-2s,1\n").rows[0].observation.duration, None);
}

#[test]
fn an_unquoted_separator_in_a_tag_stays_in_its_cell() {
    let trace = "tag,name,peak_rss\n[id:a, paired:true],trim ([id:a, paired:true]),1 MB\n";
    assert_eq!(peaks(&read(trace)), [("trim", MIB)]);
}

#[test]
fn a_script_of_several_lines_is_one_cell() {
    let middle = "name\tscript\tpeak_rss\na\t\n  sort \\\n\n  x\n\t1 MB\nb\ttrue\t2 MB\n";
    let indented =
        "name\tscript\tstatus\tpeak_rss\na\t\n\tsort\n\tuniq\n\tCOMPLETED\t1 MB\nb\ttrue\tCOMPLETED\t2 MB\n";
    let last = "name\tpeak_rss\tscript\na\t1 MB\t\n  sort x\n  uniq\nb\t2 MB\ttrue\n";
    for trace in [middle, indented, last] {
        assert_eq!(peaks(&read(trace)), [("a", MIB), ("b", 2 * MIB)], "{trace}");
    }
}
