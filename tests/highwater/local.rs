//! The local server: one for a state directory, there when it is needed and gone soon after.

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        two_runs_share_the_machine_and_status_sees_both,
        clients_that_come_at_once_get_one_server,
        the_server_leaves_when_idle_and_its_runs_are_remembered,
        the_server_and_its_tasks_end_when_the_state_directory_vanishes,
        a_settings_file_gives_defaults_and_a_misspelt_key_is_refused,
        a_bad_setting_of_the_local_server_is_named,
        each_slurm_job_has_a_server_of_its_own_with_the_jobs_memory,
        a_task_has_a_short_way_into_a_long_tmpdir,
        completions_know_the_commands,
    ],
    [Program("script")] => [a_terminal_shows_memory_used_against_reserved],
}

fn two_runs_share_the_machine_and_status_sees_both(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_MEMORY", "300MiB");
    let workflow = "defaults: { run: helper touch 80 await go sleep 0.1, memory: 100MiB }\n\
                    tasks: { a: {}, b: {}, c: {}, d: {} }";
    let clients = ["one.yaml", "two.yaml"].map(|file| {
        machine.write(file, workflow);
        machine.command(&["run", file, "--json"]).spawn().unwrap()
    });
    eventually("both runs are listed", || machine.json(&["status"])["runs"].as_array().unwrap().len() == 2);
    eventually("their use is shown", || {
        mebibytes(&machine.json(&["nodes"])["nodes"][0]["used_bytes"]) >= 240.0
    });
    machine.write("go", "");
    let [one, two] = clients.map(|client| Printed::from(client.wait_with_output().unwrap()).json());
    [&one, &two].into_iter().for_each(|run| assert_state(run, "succeeded"));
    assert_eq!(most_reserved(&[&one, &two]), 300.0);
    eventually("nothing is left", || machine.daemons().is_empty());
}

fn clients_that_come_at_once_get_one_server(machine: &mut Machine) {
    machine.write("flow.yaml", "tasks: { t: { run: echo $PPID >>parents; helper await go, memory: 32MiB } }");
    let clients: Vec<_> = (0..8).map(|_| machine.command(&["run", "flow.yaml"]).spawn().unwrap()).collect();
    eventually("all run", || machine.has("parents") && machine.read("parents").lines().count() == 8);
    machine.write("go", "");
    assert!(clients.into_iter().all(|mut client| client.wait().unwrap().success()));
    assert_eq!(machine.read("parents").lines().collect::<std::collections::HashSet<_>>().len(), 1);
}

fn the_server_leaves_when_idle_and_its_runs_are_remembered(machine: &mut Machine) {
    machine.run_task("echo hello", "");
    eventually("the server has left", || machine.daemons().is_empty());
    assert_state(&machine.json(&["status", "last"]), "succeeded");
    assert_eq!(machine.highwater(&["logs", "last", "task"]).stdout, "hello\n");
}

fn the_server_and_its_tasks_end_when_the_state_directory_vanishes(machine: &mut Machine) {
    machine.start("tasks: { t: { run: echo $$ >task; exec helper await never } }");
    let task = machine.await_pid("task");
    eventually("it is removed", || std::fs::remove_dir_all(machine.path("state")).is_ok());
    eventually("all have ended", || machine.daemons().is_empty() && !is_alive(task));
}

fn a_settings_file_gives_defaults_and_a_misspelt_key_is_refused(machine: &mut Machine) {
    let file = machine.path("settings.toml");
    machine.unset("HIGHWATER_NODE_MEMORY").set("HIGHWATER_CONFIG", file);
    machine.write("settings.toml", "[local]\nmemory = '300MiB'\ncpus = 3\n");
    let node = &machine.json(&["nodes"])["nodes"][0];
    assert_eq!((mebibytes(&node["memory_bytes"]), node["cpus"].as_f64()), (300.0, Some(8.0)));
    machine.write("settings.toml", "[local]\nmemroy = '300MiB'\n");
    machine.highwater(&["nodes"]).refused(2, "Did you mean `memory`?");
}

fn a_bad_setting_of_the_local_server_is_named(machine: &mut Machine) {
    let file = machine.path("settings.toml");
    machine.set("HIGHWATER_CONFIG", file);
    for (setting, fault) in [
        ("memory = 'lots'", "`memory` in [local] is wrong: `lots`"),
        ("cpus = [1, 2]", "`cpus` in [local] is wrong: it takes one value"),
        ("resource = ['gpu=0,1', 'licence']", "`resource` in [local] is wrong: `licence`"),
        ("enforcement = true", "`enforcement` in [local] is wrong: `true`"),
        ("state_dir = '/elsewhere'", "`state_dir` goes under [client]"),
    ] {
        machine.write("settings.toml", format!("[local]\n{setting}\n"));
        machine.highwater(&["nodes"]).refused(2, fault);
    }
    machine.write("settings.toml", "");
    machine
        .set("HIGHWATER_KEEP_LOGS", "ages")
        .highwater(&["nodes"])
        .refused(2, "HIGHWATER_KEEP_LOGS is wrong");
}

fn each_slurm_job_has_a_server_of_its_own_with_the_jobs_memory(machine: &mut Machine) {
    let home = machine.path("state");
    machine.unset("HIGHWATER_STATE_DIR").unset("HIGHWATER_NODE_MEMORY").set("XDG_STATE_HOME", home);
    let [first, second] = [1, 2].map(|number| format!("{}{number}", std::process::id()));
    let mut runs = Vec::new();
    for (job, memory) in [(&first, 428.0), (&second, 628.0)] {
        machine.set("SLURM_JOB_ID", job).set("SLURM_MEM_PER_NODE", memory.to_string());
        runs.push(machine.start(&format!("tasks: {{ t: {{ run: helper mark {job} await go }} }}")));
        machine.await_file(job);
        assert_eq!(mebibytes(&machine.json(&["nodes"])["nodes"][0]["memory_bytes"]), memory - 128.0);
    }
    assert_eq!(machine.set("SLURM_JOB_ID", &first).json(&["status", "last"])["id"], runs[0]);
    machine.write("go", "");
    for job in [&first, &second] {
        assert_state(&machine.set("SLURM_JOB_ID", job).json(&["status", "last", "--watch"]), "succeeded");
    }
}

fn a_task_has_a_short_way_into_a_long_tmpdir(machine: &mut Machine) {
    machine.write("a folder with a long name, as batch systems make them/other", "");
    let long = machine.path("a folder with a long name, as batch systems make them");
    let script =
        r#"echo "$TMPDIR" >given; touch "$TMPDIR/own"; find "$TMPDIR" -type f -exec realpath {} + >found"#;
    assert_state(&machine.set("TMPDIR", &long).run_task(script, ""), "succeeded");
    let (given, found) = (machine.read("given"), machine.read("found"));
    assert!(given.len() < 20 && found.starts_with(long.to_str().unwrap()), "{given}{found}");
    assert!(!std::path::Path::new(&given).parent().unwrap().is_symlink());
    assert!(!std::path::Path::new(found.trim()).exists());
}

fn completions_know_the_commands(machine: &mut Machine) {
    let script = "source <(highwater completions bash); COMP_WORDS=(highwater ret); COMP_CWORD=1; \
                  _highwater highwater ret highwater; echo ${COMPREPLY[@]}";
    assert_eq!(machine.shell(script).stdout, "retry\n");
}

fn a_terminal_shows_memory_used_against_reserved(machine: &mut Machine) {
    machine.write("flow.yaml", "tasks: { hog: { run: helper touch 100 await go, memory: 200MiB } }");
    let arguments =
        ["--quiet", "--flush", "--return", "--command", "stty cols 100; highwater run flow.yaml", "screen"];
    let mut command = machine.set("TERM", "xterm").program("script", &arguments);
    let mut terminal =
        command.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::null()).spawn().unwrap();
    let screen =
        || String::from_utf8_lossy(&std::fs::read(machine.path("screen")).unwrap_or_default()).into_owned();
    eventually("the gauge is half full", || screen().contains("hog ███████████░"));
    assert!(screen().contains("MiB of 200 MiB"), "{}", screen());
    machine.write("go", "");
    let _input = terminal.stdin.take();
    assert!(terminal.wait().unwrap().success());
}
