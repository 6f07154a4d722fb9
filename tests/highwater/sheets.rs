//! Sheets, lines and globs are read on a node, as users save them.

use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_sheet_gives_the_same_tasks_however_it_was_saved,
        a_fault_in_a_sheet_fails_its_task_and_names_the_line,
        the_run_says_which_rows_of_a_sheet_were_left_out,
        lines_from_a_windows_editor_stay_text,
        a_glob_skips_dot_files_in_a_folder_whose_own_name_looks_like_a_pattern,
        a_remote_agent_delivers_more_listings_than_one_report_holds,
    ],
}

const SHEET: &str = r#"tasks:
  t:
    foreach: { axes: { s: { csv: samples.csv, key: sample_id } } }
    run: echo "$s_sample_id=$s_dose" >>seen"#;

/// Runs a workflow whose tasks each add a line to `seen`, and gives those in order.
#[track_caller]
fn seen(machine: &Machine, workflow: &str) -> Vec<String> {
    machine.write("seen", "");
    assert_state(&machine.run(workflow, &[]), "succeeded");
    let mut lines: Vec<_> = machine.read("seen").lines().map(String::from).collect();
    lines.sort();
    lines
}

fn a_sheet_gives_the_same_tasks_however_it_was_saved(machine: &mut Machine) {
    let unicode_text = "\u{feff}Sample ID\tDose\r\n010\t1,5\r\nZoë\t\r\n".encode_utf16();
    let saved: [Vec<u8>; 7] = [
        b"sample_id;dose\r\n010;1,5\r\nZo\xeb;\r\n".into(),
        "[Header],\nDate,May\n[Data],\nSample_ID,Dose\n010,\"1,5\"\nZoë,\n[Settings],\nAdapter,ACGT\n".into(),
        "sample_id,dose\n010,\"1,5\"\nZoë,\n".into(),
        "\u{feff}Doses in May;;\r\n;;\r\nDOSE;Sample ID;\r\n1,5;010;\r\n;;\r\n;Zoë;\r\n".into(),
        "sep=|\r sample-id | dose \r 010 | 1,5 \rZoë".into(),
        "# made by a script\n#sample_id\tdose\n010\t1,5\n\nZoë\n".into(),
        unicode_text.flat_map(u16::to_le_bytes).collect(),
    ];
    for content in saved {
        machine.write("samples.csv", &content);
        assert_eq!(seen(machine, SHEET), ["010=1,5", "Zoë="], "{}", String::from_utf8_lossy(&content));
    }
}

fn a_fault_in_a_sheet_fails_its_task_and_names_the_line(machine: &mut Machine) {
    machine.write("flow.yaml", SHEET);
    machine.highwater(&["run", "flow.yaml"]).refused(1, "samples.csv is missing");
    for (content, fault) in [
        (&b"sampel id,dose\na,1\n"[..], "Did you mean `sampel_id`?"),
        (b"sample_id,dose\na,1\n\na,2\n", "`a` on both line 2 and line 4"),
        (b"sample_id,dose\na,1,5\n", "3 cells on line 2"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
    ] {
        machine.write("samples.csv", content);
        machine.highwater(&["run", "flow.yaml"]).refused(1, fault);
    }
    assert!(!machine.has("seen"));
}

fn the_run_says_which_rows_of_a_sheet_were_left_out(machine: &mut Machine) {
    machine.write("flow.yaml", SHEET);
    machine.write("samples.csv", "sample_id,dose\na,1\n#b,2\nTotal,3\n");
    let printed = machine.highwater(&["run", "flow.yaml"]);
    printed.succeeded();
    assert_eq!(machine.read("seen"), "a=1\n");
    let said = format!("{}{}", printed.stdout, printed.stderr);
    assert!(said.contains("`#b` on line 3") && said.contains("a row of totals, on line 4"), "{said}");
}

fn lines_from_a_windows_editor_stay_text(machine: &mut Machine) {
    machine.write("items", "\u{feff}-n\r\n\r\n$(touch hit) 'a' \"b\"\r\n 010\r\n*");
    let workflow = r#"tasks: { t: { foreach: { lines: items }, run: 'printf "%s\n" "$item" >>seen' } }"#;
    assert_eq!(seen(machine, workflow), [" 010", "$(touch hit) 'a' \"b\"", "*", "-n"]);
    assert!(!machine.has("hit"));
}

fn a_glob_skips_dot_files_in_a_folder_whose_own_name_looks_like_a_pattern(machine: &mut Machine) {
    for name in ["a.txt", "._a.txt", "deep/er/b c.txt", ".git/d.txt", "e.csv"] {
        machine.write(&format!("run [2]/{name}"), "");
    }
    let workflow = r#"tasks: { t: { workdir: "run [2]", foreach: { glob: "**/*.txt" }, run: 'echo "$item" >>../seen' } }"#;
    assert_eq!(seen(machine, workflow), ["a.txt", "deep/er/b c.txt"]);
}

/// A control character takes six bytes in JSON, so small files make large listings. No task starts, since `none` is
/// empty.
fn a_remote_agent_delivers_more_listings_than_one_report_holds(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 1, &[]);
    let line = |number| format!("{number}{}\n", "\x01".repeat(1000));
    machine.write("large", (0..2900).map(line).collect::<String>());
    machine.write("none", "");
    let task =
        "{ foreach: { axes: { a: { lines: large }, b: { lines: none } } }, allow_empty: true, run: exit 1 }";
    let folder = Value::from(machine.root().to_str());
    machine.write(
        "flow.yaml",
        format!("defaults: {{ workdir: {folder} }}\ntasks: {{ w: {task}, x: {task}, y: {task}, z: {task} }}"),
    );
    assert_state(&machine.json(&["submit", "flow.yaml", "--wait"]), "succeeded");
}
