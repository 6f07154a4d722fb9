//! `highwater tune`, and the settings that later runs take.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        later_runs_take_the_fastest_setting_that_fits,
        settings_run_one_at_a_time_and_leave_the_real_outputs_alone,
        a_further_search_goes_on_from_history_unless_the_input_has_grown,
        the_search_goes_on_past_settings_that_fail_or_run_out_of_memory_or_time,
        a_search_in_which_nothing_succeeds_fails_with_the_last_log,
        ctrl_c_ends_the_running_setting_and_shows_the_front_so_far,
        the_time_limit_ends_the_running_setting,
        a_foreach_is_tuned_on_its_first_item_and_values_stay_text,
        a_million_settings_can_be_searched,
        what_cannot_be_tuned_is_refused_with_the_way_out,
    ],
}

/// Writes a workflow of one task. `$REAL` is the real folder, where the script notes what it did.
fn write(machine: &mut Machine, keys: &str, script: &str) {
    let root = machine.root().to_owned();
    machine.set("REAL", root);
    machine.write("flow.yaml", format!("tasks:\n  work: {{ run: {}, {keys} }}", Value::from(script)));
}

#[track_caller]
fn tune(machine: &Machine, flags: &[&str]) -> Value {
    machine.json(&[&["tune", "flow.yaml", "work"], flags].concat())
}

fn names(settings: &Value) -> Vec<&str> {
    settings.as_array().unwrap().iter().map(|setting| text(&setting["name"])).collect()
}

fn later_runs_take_the_fastest_setting_that_fits(machine: &mut Machine) {
    let script = r#"
        case $tune_way in
          poor) helper touch 250 sleep 3 ;;
          small) helper touch 10 sleep 3 ;;
          fast) helper touch 150 sleep 0.2 ;;
        esac"#;
    write(machine, "tune: { way: [poor, small, fast] }", script);
    let search = tune(machine, &[]);
    assert_eq!(names(&search["front"]), ["way=fast", "way=small"]);
    assert!((150.0..170.0).contains(&mebibytes(&search["front"][0]["peak_bytes"])), "{search:#}");
    for (flags, setting) in [(&[][..], "way=fast"), (&["--memory", "100MiB"], "way=small")] {
        let again = tune(machine, flags);
        assert_eq!((&again["runs"], text(&again["choice"])), (&json!(0), setting));
        let run = machine.json(&[&["run", "flow.yaml"], flags].concat());
        assert_eq!(outcomes(&run["tasks"][format!("work[{setting}]")]), ["succeeded"]);
    }
}

fn settings_run_one_at_a_time_and_leave_the_real_outputs_alone(machine: &mut Machine) {
    machine.write("in", "data");
    machine.write("out/result", "real");
    let script = r#"mkdir "$REAL/busy"; sleep 0.1; cp in out/result; touch new; rmdir "$REAL/busy""#;
    write(machine, "inputs: in, outputs: [out/result, new], tune: { a: [1, 2], b: [1, 2] }", script);
    let search = tune(machine, &[]);
    assert_eq!((names(&search["measured"]).len(), text(&search["ending"])), (4, "exhausted"), "{search:#}");
    assert_eq!(machine.read("out/result"), "real");
    assert!(!machine.has("new"));
}

fn a_further_search_goes_on_from_history_unless_the_input_has_grown(machine: &mut Machine) {
    let keys = "inputs: in, tune: { a: [1, 2, 3, 4, 5, 6], b: [1, 2, 3, 4, 5] }";
    write(machine, keys, r#"echo "$tune_a $tune_b" >>"$REAL/ran""#);
    let mut measured = Vec::new();
    for (size, flags) in [(1000, &[][..]), (1010, &["--runs", "15"]), (1000, &[]), (2000, &["--runs", "2"])] {
        machine.write("in", vec![b'x'; size]);
        measured.push(names(&tune(machine, flags)["measured"]).len());
    }
    assert_eq!(measured, [10, 25, 30, 2]);
    let ran = machine.read("ran");
    assert_eq!((ran.lines().count(), BTreeSet::from_iter(ran.lines().take(30)).len()), (32, 30));
}

fn the_search_goes_on_past_settings_that_fail_or_run_out_of_memory_or_time(machine: &mut Machine) {
    let script =
        "case $tune_way in fails) exit 3 ;; large) helper touch 300 sleep 9 ;; slow) sleep 600 ;; esac";
    write(machine, "timeout: 4s, tune: { way: [fails, large, good, slow] }", script);
    let search = tune(machine, &["--memory", "64MiB"]);
    assert_eq!(names(&search["front"]), ["way=good"]);
    for (way, cause) in [("fails", "3"), ("large", "memory"), ("slow", "4s")] {
        let failed = search["failed"].as_array().unwrap().iter().find(|it| it["setting"]["way"] == way);
        assert!(failed.is_some_and(|failed| text(&failed["reason"]).contains(cause)), "{way}: {search:#}");
    }
}

fn a_search_in_which_nothing_succeeds_fails_with_the_last_log(machine: &mut Machine) {
    write(machine, "tune: { a: [1, 2] }", "echo no such option >&2; false");
    let printed = machine.highwater(&["tune", "flow.yaml", "work"]);
    assert_eq!(printed.code, Some(1));
    assert!(printed.stdout.contains("| no such option") && !printed.stdout.contains("Later"), "{printed:?}");
}

/// The first setting to run succeeds, and the second never ends.
const HANGS: &str = r#"cd "$REAL"; if ! mkdir first; then echo $$ >pid; exec sleep 600; fi"#;

fn ctrl_c_ends_the_running_setting_and_shows_the_front_so_far(machine: &mut Machine) {
    write(machine, "tune: { a: [1, 2, 3] }", HANGS);
    let search = machine.command(&["tune", "flow.yaml", "work"]).spawn().unwrap();
    let task = machine.await_pid("pid");
    signal(search.id(), Signal::SIGINT);
    let printed = Printed::from(search.wait_with_output().unwrap());
    assert!(!is_alive(task));
    assert_eq!(printed.code, Some(1));
    let parts = ["SETTING", "Ran 1 of 3 settings. The search was cancelled", "take a="];
    assert!(parts.iter().all(|part| printed.stdout.contains(part)), "{printed:?}");
}

fn the_time_limit_ends_the_running_setting(machine: &mut Machine) {
    write(machine, "tune: { a: [1, 2, 3] }", HANGS);
    tune(machine, &["--runs", "1"]);
    let printed = machine.highwater(&["tune", "flow.yaml", "work", "--time", "2s", "--json"]);
    let search = printed.json();
    assert_eq!((printed.code, text(&search["ending"])), (Some(0), "time"), "{printed:?}");
    assert_eq!((names(&search["front"]).len(), names(&search["failed"]).len()), (1, 0));
    assert_state(&machine.json(&["status", "last"]), "cancelled");
}

fn a_foreach_is_tuned_on_its_first_item_and_values_stay_text(machine: &mut Machine) {
    let keys =
        r#"foreach: { glob: "*.txt" }, inputs: "{{ item }}", tune: { a: ["$(false)", "x,b=y]", "-n é/"] }"#;
    write(machine, keys, r#"printf '%s\n' "$param_x $item $tune_a" >>"$REAL/ran""#);
    machine.write("flow.yaml", format!("params: {{ x: }}\n{}", machine.read("flow.yaml")));
    machine.write("1.txt", "");
    machine.write("2.txt", "");
    assert_eq!([(); 2].map(|()| tune(machine, &["--set", "x=7"])["runs"].take()), [3, 0]);
    let ran = machine.read("ran");
    assert_eq!(
        BTreeSet::from_iter(ran.lines()),
        ["7 1.txt $(false)", "7 1.txt x,b=y]", "7 1.txt -n é/"].into()
    );
}

fn a_million_settings_can_be_searched(machine: &mut Machine) {
    let lists = ["a", "b", "c", "d", "e", "f"].map(|name| format!("{name}: {:?}", Vec::from_iter(0..10)));
    write(machine, &format!("tune: {{ {} }}", lists.join(", ")), "true");
    tune(machine, &["--runs", "10"]);
    let search = tune(machine, &["--runs", "2"]);
    assert_eq!((&search["settings"], names(&search["measured"]).len()), (&json!(1_000_000), 12));
}

fn what_cannot_be_tuned_is_refused_with_the_way_out(machine: &mut Machine) {
    let workflow = "
        tasks:
          make: { run: touch data, outputs: data }
          work: { run: 'true', inputs: data, tune: { a: [1, 2] } }";
    machine.write("flow.yaml", workflow);
    for (arguments, message) in [
        (&["work"][..], "data does not exist"),
        (&["make"], "nothing to tune"),
        (&["wrok"], "`work`"),
        (&["work", "--runs", "0"], "--runs"),
        (&["work", "--time", "10"], "has no unit"),
    ] {
        machine.highwater(&[&["tune", "flow.yaml"], arguments].concat()).refused(2, message);
    }
    assert!(!machine.has("data"));
}
