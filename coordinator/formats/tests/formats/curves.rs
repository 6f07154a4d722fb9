//! Memory curves, as JSON Lines.

use highwater_formats::Format;

use crate::*;

pub const LINES: &str = r#"{"kind":"sort","input_bytes":1024,"requested_bytes":8192,"requested_cpus":4,"used_cpus":2.5,"duration_s":10,"curve_bytes":[1000,2000,4000,1000]}
{"curve_bytes":[7e3],"kind":"zip","input_bytes":null}
{"kind":"zip","duration_s":1,"curve_bytes":[0,0]}
{"kind":"zip","duration_s":1,"curve_bytes":null}
"#;

#[test]
fn a_line_gives_its_peak_its_shape_and_its_other_figures() {
    let reading = read(LINES);
    assert_eq!((reading.format, peaks(&reading)), (Format::Curves, vec![("sort", 4000), ("zip", 7000)]));
    assert_eq!(skipped(&reading), [(Skip::Unmeasured, 2)]);
    let [sort, zip] = [0, 1].map(|position| &reading.rows[position].observation);
    assert_eq!([details(sort), details(zip)], ["1 KiB, 8 KiB, 10.0s, 25.0s, -", "-, -, -, -, -"]);
    assert_eq!(sort.shape.unwrap().0[..], [[25; 4], [50; 4], [100; 4], [25; 4]].concat());
    assert_eq!(zip.shape.unwrap().0, [100; 16]);
}

#[test]
fn lines_that_differ_only_in_their_curves_are_different_tasks() {
    let other = read(LINES.replace("1000,2000,4000", "2000,1000,4000"));
    assert_ne!(fingerprints(&other)[0], fingerprints(&read(LINES))[0]);
}

#[test]
fn a_last_line_that_is_cut_short_is_skipped() {
    let reading = read(format!(r#"{LINES}{{"kind":"zip","curve_bytes":[9000,"#));
    assert_eq!((reading.rows.len(), reading.skipped[&Skip::CutShort]), (2, 1));
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    for (line, message) in [
        (r#"{"kind":"a","duration_s":1}"#, "line 1: the line has no `curve_bytes`"),
        (r#"{"curve_bytes":[1]}"#, "line 1: the line has no `kind`"),
        (r#"{"kind":"a","curve_bytes":[1,-2]}"#, "step 2 of `curve_bytes` is null or negative"),
        (r#"{"kind":"a","curve_bytes":[1e30]}"#, "1e30 in `curve_bytes`"),
        (r#"{"kind":"a","curve_bytes":["much"]}"#, "expected a number"),
        (r#"{"kind":"a","curve_bytes":5}"#, "line 1: the JSON cannot be read at column"),
        (r#"{"kind":"a","used_cpus":NaN,"curve_bytes":[1]}"#, "NaN at column 25 is not JSON. Write null"),
        ("[", "jq -c '.[]'"),
        ("{", "jq -c ."),
    ] {
        assert_refused(format!("{line}\n{LINES}"), message);
    }
}
