//! Wrong settings, and faults of the network and of the server.

use serde_json::Value;

use super::server::{Fate, SECRET, Server};
use crate::harness::*;

const COPY: &str = r#"cp "${inputs[0]}" "${outputs[0]}""#;

#[track_caller]
fn assert_fails(task: &Value, expected: &str) {
    assert_state(task, "failed");
    assert!(text(&task["reason"]).contains(expected), "expected `{expected}` in {task:#}");
}

/// It takes three parts or ranges.
fn large_content() -> Vec<u8> {
    let mut content = fastrand::Rng::with_seed(1).choose_multiple(0..=u8::MAX, 251).repeat(70_000);
    content.extend(b"end");
    content
}

pub fn a_fault_is_named_and_no_credential_shows(machine: &mut Machine, server: &Server) {
    server.put("lab/private/a", "a");
    server.put("open/a", "open");
    machine.write("keys/secret", format!("{SECRET}\n"));
    machine
        .write("keys/profiles", format!("[lab]\naws_access_key_id = all\naws_secret_access_key = {SECRET}"));
    let no_keys = "AWS_ACCESS_KEY_ID: '', AWS_SECRET_ACCESS_KEY: '', AWS_CONFIG_FILE: keys/profiles";
    let workflow = format!(
        r#"defaults: {{ run: 'true', inputs: [s3://lab/private/] }}
tasks:
  by_secret: {{ secrets: {{ AWS_SECRET_ACCESS_KEY: {{ file: keys/secret }} }} }}
  by_profile: {{ env: {{ {no_keys}, AWS_PROFILE: lab }} }}
  unsigned: {{ env: {{ AWS_SKIP_SIGNATURE: 'true' }}, inputs: [s3://open/a] }}
  may_only_list: {{ env: {{ AWS_ACCESS_KEY_ID: lister }}, after: by_secret }}
  unsigned_in_vain: {{ env: {{ AWS_SKIP_SIGNATURE: 'true' }} }}
  wrong_secret: {{ env: {{ AWS_SECRET_ACCESS_KEY: wrong }}, inputs: [s3://lab/private/a] }}
  missing: {{ inputs: [s3://lab/private/b] }}
  no_match: {{ inputs: ['s3://lab/private/*.b'] }}
  no_bucket: {{ inputs: [], outputs: [s3://nowhere/a], run: touch ran }}
  no_output: {{ inputs: [], outputs: [s3://lab/unmade] }}
  no_split: {{ split: {{ input: s3://nowhere/b, output: joined }} }}
  no_secret: {{ secrets: {{ AWS_SESSION_TOKEN: {{ file: nowhere }} }} }}
  spoilt: {{ inputs: [], outputs: [s3://lab/spoilt], run: touch $outputs }}"#
    );
    server.treat(|request| if request.starts_with("PUT") { Fate::Refuse(400) } else { Fate::Pass });
    let run = machine.run(&workflow, &[]);
    for task in ["by_secret", "by_profile", "unsigned"] {
        assert_state(&run["tasks"][task], "succeeded");
    }
    for (task, expected) in [
        ("may_only_list", "could not get s3://lab/private/a: access is denied"),
        ("unsigned_in_vain", "denied without credentials"),
        ("wrong_secret", "refuses the AWS_SECRET_ACCESS_KEY"),
        ("missing", "its input s3://lab/private/b is missing"),
        ("no_match", "its input s3://lab/private/*.b matches nothing"),
        ("no_bucket", "could not write s3://nowhere/a"),
        ("no_output", "its output s3://lab/unmade is missing"),
        ("no_split", "has no such bucket"),
        ("no_secret", "its secret file nowhere cannot be read"),
        ("spoilt", "answered 400 Spoilt"),
    ] {
        assert_fails(&run["tasks"][task], expected);
    }
    assert!(!machine.has("ran") && !run.to_string().contains(SECRET));
    // The caller's environment is in a private file of the coordinator's.
    let found = machine.shell(&format!("grep -rlF {SECRET} state .highwater")).stdout;
    assert!(found.lines().all(|file| file.contains("callers")), "{found}");
}

pub fn passing_faults_cost_no_work_and_damage_is_never_used(machine: &mut Machine, server: &Server) {
    let content = large_content();
    machine.write("large", &content);
    let mut fates = vec![
        ("uploads", Fate::Refuse(503)),
        ("partNumber=2", Fate::LoseAnswer),
        ("POST /lab/large?uploadId", Fate::LoseAnswer),
    ];
    server.treat(move |request| {
        fates.iter().position(|(part, _)| request.contains(part)).map_or(Fate::Pass, |at| fates.remove(at).1)
    });
    assert_eq!(
        outcomes(&machine.run_task(COPY, "inputs: [large], outputs: [s3://lab/large]")),
        ["succeeded"]
    );
    assert!(server.bytes("lab/large").unwrap() == content && !server.has_unfinished_uploads());

    // With one try for each call, the first fetch ends at the cut, and the next goes on from there.
    machine.highwater(&["clean"]).succeeded();
    let mut is_first = true;
    server.treat(move |request| match request.contains("bytes=8388608-") && std::mem::take(&mut is_first) {
        true => Fate::Cut,
        false => Fate::Pass,
    });
    let keys = "inputs: [s3://lab/large], outputs: [back], env: { AWS_MAX_ATTEMPTS: 1 }";
    assert_eq!(outcomes(&machine.run_task(COPY, keys)), ["succeeded"]);
    assert!(std::fs::read(machine.path("back")).unwrap() == content);
    assert_eq!(
        [server.count("GET /lab/large bytes=0-"), server.count("GET /lab/large bytes=8388608-")],
        [1, 2]
    );

    machine.highwater(&["clean"]).succeeded();
    server.put("lab/small", "small");
    server.treat(|request| if request.starts_with("GET /lab/") { Fate::Corrupt } else { Fate::Pass });
    for key in ["small", "large"] {
        assert_fails(
            &machine.run_task("true", &format!("inputs: [s3://lab/{key}]")),
            "did not match its checksum",
        );
        assert!(!machine.has(&format!(".highwater/s3/lab/{key}")));
    }

    server.pass_all();
    assert_state(&machine.run_task("true", "inputs: [s3://lab/small]"), "succeeded");
    server.treat(|_| Fate::Refuse(503));
    machine.set("AWS_MAX_ATTEMPTS", "1");
    let resumed = machine.highwater(&["run", "flow.yaml", "--resume"]);
    assert!(
        resumed.code != Some(0) && resumed.stdout.contains("could not read s3://lab/small"),
        "{resumed:?}"
    );
}

pub fn a_failed_or_cancelled_upload_leaves_no_object_and_no_parts(machine: &mut Machine, server: &Server) {
    machine.write("large", large_content());
    server.put("lab/half/large", "earlier");
    let workflow = r#"tasks:
  task: { run: 'cp large "${outputs[1]}"; touch "${outputs[0]}"', outputs: [s3://lab/half/small, s3://lab/half/large] }"#;
    let assert_untouched = || {
        assert_eq!((server.text("lab/half/large"), server.bytes("lab/half/small")), ("earlier".into(), None));
        eventually("the parts are aborted", || !server.has_unfinished_uploads());
    };
    let spoil =
        |fate| server.treat(move |request| if request.contains("partNumber=3") { fate } else { Fate::Pass });
    spoil(Fate::Refuse(403));
    let run = machine.run(workflow, &[]);
    assert_fails(&run["tasks"]["task"], "exited with status 0, but could not upload s3://lab/half/large");
    assert!(run["notices"].to_string().contains("set aside"), "{run:#}");
    assert_untouched();

    spoil(Fate::Hang);
    let id = machine.start(workflow);
    eventually("all parts are under way", || server.count("PUT") == 3);
    assert!(server.has_unfinished_uploads());
    assert_eq!(machine.json(&["clean"])["s3_copies"]["in_use"], true);
    machine.highwater(&["cancel", &id]).succeeded();
    assert_eq!(outcomes(&machine.await_run(&id)["tasks"]["task"]), ["cancelled"]);
    assert_untouched();
}
