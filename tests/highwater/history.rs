//! Importing, exporting and forgetting history, and what runs make of it.

use serde_json::{Value, json};

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        an_import_reports_what_it_skipped_and_adds_nothing_twice,
        benchmarks_go_to_their_rules_whichever_part_of_the_path_that_is,
        one_unreadable_file_keeps_all_from_being_imported,
        a_running_run_sees_an_import_and_a_later_one_sees_it_forgotten,
        a_default_kind_starts_warm_from_an_import_for_its_workflow,
        a_new_kind_borrows_from_its_pipeline_and_the_commands_say_so,
        an_export_restores_the_history_in_a_fresh_store,
        imported_curves_give_a_kind_its_shape_which_an_export_keeps,
        the_routes_import_export_and_forget,
    ],
}

/// Three attempts of 300 MiB, and one that was not measured.
const PEAKS: &str = "kind,input_bytes,peak_bytes,duration_s,requested_bytes\n\
                     big,,314572800,1,\nbig,,314572800,1,\nbig,,314572800,1,\nbig,,0,1,\n";

fn import(machine: &Machine, arguments: &[&str]) -> Value {
    machine.write("peaks.csv", PEAKS);
    machine.json(&[&["history", "import", "peaks.csv"], arguments].concat())
}

fn reserved(task: &Value) -> f64 {
    mebibytes(&last(task)["reserved_bytes"])
}

fn an_import_reports_what_it_skipped_and_adds_nothing_twice(machine: &mut Machine) {
    machine.write("copy.csv", PEAKS.replace(',', ";").replace('\n', "\r\n"));
    let first = import(machine, &["copy.csv"]);
    assert_eq!([&first["imported"], &first["skipped"], &first["largest_peak_bytes"]], [3, 5, 300 << 20]);
    assert_eq!(first["skipped_by_reason"], json!({ "already_imported": 3, "unmeasured": 2 }));
    assert_eq!(import(machine, &[])["imported"], 0);
    assert_eq!(import(machine, &["--kind", "other"])["imported"], 3);
    assert_eq!(machine.json(&["history", "forget", "big"])["forgotten"], 3);
    machine.highwater(&["history", "forget", "big"]).refused(2, "has no history");
    assert_eq!(import(machine, &[])["imported"], 3);
}

fn benchmarks_go_to_their_rules_whichever_part_of_the_path_that_is(machine: &mut Machine) {
    let files =
        ["one/benchmarks/s1/a", "one/benchmarks/s2/a", "two/benchmarks/ear/b", "two/benchmarks/c/ear"];
    let files = files.map(|file| format!("{file}.tsv"));
    for (peak, file) in (10..).zip(&files) {
        machine.write(file, format!("s\tmax_rss\n1.5\t{peak}\n"));
    }
    machine.write("two/workflow/rules/all.smk", "rule b:\nrule c:\n");
    let arguments: Vec<&str> =
        ["history", "import"].into_iter().chain(files.iter().map(String::as_str)).collect();
    assert_eq!(machine.json(&arguments)["imported_by_kind"], json!({ "a": 2, "b": 1, "c": 1 }));
}

fn one_unreadable_file_keeps_all_from_being_imported(machine: &mut Machine) {
    machine.write("good.csv", PEAKS);
    machine.write("bad.csv", PEAKS.replace(",0,", ",lots,"));
    machine.highwater(&["history", "import", "good.csv", "bad.csv"]).refused(2, "bad.csv, line 5: `lots`");
    assert_eq!(machine.json(&["history"])["kinds"], json!([]));
}

fn a_running_run_sees_an_import_and_a_later_one_sees_it_forgotten(machine: &mut Machine) {
    // This run keeps the server, and so its models, alive throughout.
    let holder = machine.start("tasks: { hold: { run: helper await end, memory: 32MiB } }");
    let run = machine.start(
        "tasks:\n  gate: { run: helper await go, memory: 32MiB }\n  \
         task: { run: 'true', kind: big, memory: { start: 40MiB }, after: [gate] }",
    );
    import(machine, &[]);
    machine.write("go", "");
    assert!(reserved(&machine.await_run(&run)["tasks"]["task"]) >= 300.0);
    assert_eq!(machine.json(&["history", "forget", "big"])["forgotten"], 4);
    assert_eq!(reserved(&machine.run_task("true", "kind: big, memory: { start: 40MiB }")), 40.0);
    machine.write("end", "");
    assert_state(&machine.await_run(&holder), "succeeded");
}

fn a_default_kind_starts_warm_from_an_import_for_its_workflow(machine: &mut Machine) {
    import(machine, &["--workflow", "flow", "--kind", "task"]);
    assert!(reserved(&machine.run_task("true", "memory: { start: 40MiB }")) >= 300.0);
}

fn a_new_kind_borrows_from_its_pipeline_and_the_commands_say_so(machine: &mut Machine) {
    let rows = ["a", "b", "c"].map(|kind| format!("{kind},,1048576,1,1073741824\n")).concat();
    machine.write("small.csv", format!("kind,input_bytes,peak_bytes,duration_s,requested_bytes\n{rows}"));
    machine.json(&["history", "import", "small.csv", "--workflow", "flow"]);
    let says = |arguments: &[&str], part: &str| {
        let printed = machine.highwater(arguments).stdout;
        assert!(printed.contains(part), "{printed}");
    };
    says(&["history", "flow/a"], "its margin is borrowed from how the needs of 2 other kinds");

    machine.write("new.yaml", "name: flow\ntasks:\n  new: { run: 'true', memory: { start: 128MiB } }");
    says(&["plan", "new.yaml"], "1 of 1 tasks have no history, so their memory is borrowed");
    says(&["run", "--dry-run", "new.yaml"], "expects 32 MiB");
    let task = machine.run_task("true", "memory: { start: 128MiB }");
    assert_eq!((reserved(&task), text(&last(&task)["basis"])), (32.0, "pipeline"));
    says(&["explain", "last", "task"], "borrowed from the other kinds of its pipeline");
    says(&["explain", "last", "task"], "Guarantee: all of that from its start");
}

fn an_export_restores_the_history_in_a_fresh_store(machine: &mut Machine) {
    machine.run_task("helper touch 20 sleep 0.2", "features: { rows: 5 }");
    import(machine, &["--kind", "=big"]);
    assert_eq!(machine.json(&["history", "export", "--output", "all.csv"])["exported"], 4);
    assert_eq!(machine.json(&["history", "import", "all.csv"])["imported"], 0);

    let fresh = Machine::new("watchdog");
    fresh.write("all.csv", machine.read("all.csv"));
    assert_eq!(fresh.json(&["history", "import", "all.csv"])["imported"], 4);
    assert_eq!(fresh.highwater(&["history", "export"]).stdout, machine.read("all.csv"));
    assert_eq!(fresh.json(&["history", "export"]), machine.json(&["history", "export"]));
    assert_eq!(fresh.json(&["history", "flow/task"])["shared"], false);
}

fn the_routes_import_export_and_forget(machine: &mut Machine) {
    let (cluster, _) = Cluster::start(machine, 0, &[]);
    let benchmark = "s\th:m:s\tmax_rss\n2.0\t0:00:02\t1.00\n";
    let (status, report) = cluster.request("POST", "/api/v1/history?file=benchmarks/map.tsv", &[], benchmark);
    assert_eq!((status, &report["imported_by_kind"]), (200, &json!({ "map": 1 })));
    assert_eq!(cluster.request("POST", "/api/v1/history", &[], "nonsense").0, 400);
    let (_, export) = cluster.request("GET", "/api/v1/history?kind=map&format=json", &[], "");
    assert_eq!(export["observations"][0]["peak_bytes"], 1 << 20);
    assert_eq!([(); 2].map(|()| cluster.request("DELETE", "/api/v1/kinds/map", &[], "").0), [200, 404]);
}

fn imported_curves_give_a_kind_its_shape_which_an_export_keeps(machine: &mut Machine) {
    let line =
        |peak: u64| json!({ "kind": "rises", "duration_s": 8, "curve_bytes": [peak << 18, peak << 20] });
    machine.write("curves", format!("{}\n{}\n", line(100), line(120)));
    let typical = json!([[25; 8], [100; 8]].concat());
    assert_eq!(machine.json(&["history", "import", "curves"])["imported"], 2);
    assert_eq!(machine.json(&["history", "rises"])["shape"]["median"], typical);
    machine.json(&["history", "backtest", "curves"]);

    machine.json(&["history", "export", "--output", "all.csv"]);
    machine.json(&["history", "forget", "rises"]);
    assert_eq!(machine.json(&["history", "import", "all.csv"])["imported"], 2);
    assert_eq!(machine.json(&["history", "rises"])["observations"][1]["shape"], typical);
    let text = machine.highwater(&["history", "rises"]).stdout;
    assert!(text.contains("▂▂██") && text.contains("starts at 25% of its peak"), "{text}");
}
