//! Files as editors, Windows and spreadsheets save them, and files that cannot be read.

use std::io::Read;

use crate::native::CSV;
use crate::*;

const TABLES: [(&str, char); 4] =
    [(CSV, ','), (nextflow::HUMAN, '\t'), (snakemake::PLAIN, '\t'), (sacct::JOBS, '|')];

#[test]
fn line_ends_and_encodings_change_nothing() {
    for file in
        TABLES.map(|(file, _)| file).into_iter().chain([spark::LOG, wfformat::CURRENT, snakemake::LINES])
    {
        let marked = format!("\u{feff}{file}");
        let variants: [Vec<u8>; 6] = [
            file.replace('\n', "\r\n").into(),
            file.replace('\n', "\r").into(),
            file.trim_end_matches('\n').into(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            marked.into(),
        ];
        variants.iter().for_each(|variant| assert_eq!(read(variant), read(file)));
    }
}

#[test]
fn the_layout_of_a_table_changes_nothing() {
    for (file, separator) in TABLES {
        let each_row = |change: fn(Vec<&str>) -> String| -> String {
            file.lines().map(|line| change(line.split(separator).collect()) + "\n").collect()
        };
        let (header, body) = file.split_once('\n').unwrap();
        let variants = [
            each_row(|cells| cells.join(";").replace('.', ",")),
            each_row(|cells| cells.join(" \t ")),
            each_row(|cells| format!("\"{}\"", cells.join("\",\""))),
            each_row(|cells| format!("\"{}\"", cells.join("\", \""))),
            each_row(|cells| cells.into_iter().rev().collect::<Vec<_>>().join("\t")),
            format!("{}\n{body}", header.to_uppercase().replace('_', " ")),
            format!("Peaks by kind, name and state\n\n{header}\n \n{separator}{separator}\n{body}\n\n"),
            format!("{header}\n\u{feff}{file}"),
        ];
        variants.iter().for_each(|variant| assert_eq!(read(variant), read(file), "{variant}"));
    }
}

#[test]
fn a_second_header_may_have_other_columns() {
    assert_eq!(peaks(&read("kind,peak_bytes\na,1\npeak_bytes,x,kind\n2,,b\n")), [("a", 1), ("b", 2)]);
}

#[test]
fn exponents_and_grouped_digits_are_the_same_number() {
    for number in ["1.2E+09", "1200000000.0", "\"1,200,000,000\"", "1 200 000 000"] {
        assert_eq!(read(CSV.replace("1200000000", number)), read(CSV), "{number}");
    }
}

#[test]
fn a_number_that_reads_two_ways_is_settled_by_the_others_or_refused() {
    let seconds = |file| read(file).rows[0].observation.duration.unwrap().as_secs_f64();
    assert_eq!(seconds("kind\tpeak_bytes\tduration_s\na\t1\t1,250\na\t1\t2,5\n"), 1.25);
    assert_eq!(seconds("kind\tpeak_bytes\tduration_s\na\t1\t1,250\na\t1\t2.5\n"), 1250.0);
    assert_refused(
        "kind\tpeak_bytes\tduration_s\na\t1\t1,250\n",
        "line 2: `1,250` under `duration_s` could have",
    );
}

#[test]
fn dates_are_read_as_spreadsheets_write_them_or_left_unknown_with_a_notice() {
    let ended = |date: &str| read(format!("kind;peak_bytes;ended_at\na;1;{date}\n"));
    let dates =
        ["14/03/2025 18:00", "3/14/25 6:00 PM", "14.03.2025 18:00:00", "14 Mar 2025 18:00", "45730.75"];
    for date in dates {
        assert_eq!(ended(date), ended("2025-03-14T18:00:00Z"), "{date}");
    }
    let unclear = ended("03/04/2025 18:00");
    assert_eq!(unclear.rows[0].observation.ended_at, None);
    assert!(unclear.notices[0].contains("line 2: `03/04/2025 18:00` under `ended_at` could have the day"));
}

#[test]
fn a_last_line_that_is_still_being_written_is_skipped() {
    let reading = read(format!("{CSV}sort,12"));
    assert_eq!((&reading.rows, reading.skipped[&Skip::CutShort]), (&read(CSV).rows, 1));
}

#[test]
fn a_refusal_names_the_file_the_line_and_the_cause() {
    let with = |row: &str| format!("Title\r\n\r\n{CSV}\r\n{row}\nzip,1,1,1,1\n");
    assert_refused(with("a,1,lots,1,1"), "sample.txt, line 9: `lots` under `peak_bytes` is not a size");
    assert_refused(with("a,1,-5,1,1"), "line 9: `-5`");
    assert_refused(with("a,1"), "line 9: the row has 2 cells, but the header has 5");
    assert_refused(with("\"a,1,1,1,1"), "line 9: a quote opens here");
    assert_refused("", "the file is empty");
    assert_refused("Dear all\n", "`Dear all` starts no format");
}

#[test]
fn a_row_without_an_end_is_refused_at_the_limit() {
    let error = highwater_formats::read(CSV.as_bytes().chain(std::io::repeat(b'x')), &Naming::default());
    assert_eq!(
        error.unwrap_err().to_string(),
        "the input, line 6: the row is longer than the limit of 4 MiB"
    );
}

#[test]
fn quotes_mean_the_same_as_in_a_sheet() {
    let file = "peak_bytes,kind\n1, \"a, b\" \n2,\"5\" disk\n3,\"say \"\"hi\"\"\"\n4,\"two\n\nlines\"\n";
    assert_eq!(peaks(&read(file)), [("a, b", 1), ("\"5\" disk", 2), ("say \"hi\"", 3), ("two  lines", 4)]);
    assert_refused(format!("{file}5,\"open\n6,swallowed\n"), "line 8: a quote opens here");
}
