//! Snakemake benchmarks.

use crate::*;

pub const PLAIN: &str = "\
s\th:m:s\tmax_rss\tmax_vms\tmax_uss\tmax_pss\tcpu_time
12.50\t0:00:12\t100.50\t900.00\t80.00\t90.00\t24.10
0.01\t0:00:00\t0\t0\t0\t0\t0.00
3.00\t0:00:03\tNA\tNA\tNA\tNA\tNA
0.20\t0:00:00\t-\t-\t-\t-\t0.00
";

pub const LINES: &str = r#"{"h:m:s": "0:00:02", "input_size_mb": {"a, b.txt": 1.5, "c": 2.5}, "max_rss": 1.125, "resources": {"mem_mb": 1000, "mem_mib": 954}, "rule_name": "map", "s": 2.125}
{"h:m:s": "0:00:00", "max_rss": null, "s": 0.1}
"#;

#[test]
fn memory_is_in_mebibytes_and_zero_is_unmeasured() {
    let reading = read(PLAIN);
    assert_eq!(peaks(&reading), [("sample", 201 * MIB / 2)]);
    assert_eq!(details(&reading.rows[0].observation), "-, -, 12.5s, 24.1s, -");
    assert_eq!(skipped(&reading), [(Skip::Unmeasured, 3)]);
}

#[test]
fn extended_columns_give_the_rule_its_input_and_its_request() {
    let reading = read(
        "h:m:s\tmax_rss\trule_name\tresources\tinput_size_mb\n\
         1 day, 1:00:00\t8\tcall\t{'_cores': 1, 'mem_mib': 2048}\t{'a.bam': 10.0, 'b.bam': 6.0}\n",
    );
    assert_eq!(peaks(&reading), [("call", 8 * MIB)]);
    assert_eq!(details(&reading.rows[0].observation), "16 MiB, 2 GiB, 90000.0s, -, -");
}

#[test]
fn json_lines_read_like_the_table() {
    let reading = read(LINES);
    assert_eq!(peaks(&reading), [("map", 9 * MIB / 8)]);
    assert_eq!(details(&reading.rows[0].observation), "4 MiB, 954 MiB, 2.1s, -, -");
    assert_eq!(skipped(&reading), [(Skip::Unmeasured, 1)]);
}
