//! Tasks with an `environment`, built by the real tools from a channel and a wheel that each test makes.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [Program("micromamba")] => [
        tasks_and_runs_share_one_build_and_one_activation,
        a_list_a_pipe_and_a_split_run_in_the_environment,
        a_failed_build_is_shown_to_all_and_repeated_only_by_a_retry,
        a_moved_project_gets_a_new_environment_and_clean_removes_the_old,
        clean_keeps_an_environment_that_a_task_is_using,
        two_nodes_that_start_at_once_build_once,
        a_build_that_was_killed_is_made_again_from_nothing,
    ],
    [Program("micromamba"), EachEnforcement] => [
        a_build_counts_towards_neither_the_tasks_memory_nor_its_time,
        a_cancel_ends_a_build_and_a_run_that_waits_for_it_takes_over,
    ],
    [Program("micromamba"), Program("bwrap")] => [an_environment_is_mounted_in_the_tasks_container],
    [Program("micromamba"), Root] => [an_environment_is_built_as_the_tasks_user],
    [Program("uv")] => [uv_builds_a_venv_again_when_an_included_file_changes],
    [Python("ensurepip")] => [without_uv_a_venv_is_built_by_pip, a_missing_file_or_tool_is_named],
    [Program("lmod")] => [lmod_loads_modules],
    [Program("modulecmd")] => [environment_modules_loads_modules],
}

const CONDA: &str = "environment: { conda: env.yaml }";

fn write_script(machine: &Machine, name: &str, text: &str) {
    machine.write(name, format!("#!/bin/sh\n{text}\n"));
    std::fs::set_permissions(machine.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
}

fn make_packages(machine: &mut Machine, kind: &str) {
    machine.write("packages.py", include_str!("packages.py"));
    machine
        .shell(&format!("for version in 1 2; do {PYTHON} packages.py {kind} packages $version; done"))
        .succeeded();
    let home = machine.path("home");
    machine.write("home/.keep", "");
    machine.set("HOME", &home).set("MAMBA_ROOT_PREFIX", home.join("mamba")).set("XDG_CACHE_HOME", home);
}

/// Puts a script ahead of a tool on the `PATH`, which adds each call to `home/calls` and then runs the tool.
fn note_calls(machine: &Machine, tool: &str) {
    let (real, calls) = (machine.shell(&format!("type -P {tool}")).stdout, machine.path("home/calls"));
    let script = format!("echo \"$*\" >>{}\nexec {} \"$@\"", calls.display(), real.trim());
    write_script(machine, &format!("bin/{tool}"), &script);
}

fn calls(machine: &Machine, words: &str) -> usize {
    machine.read("home/calls").lines().filter(|call| call.starts_with(words)).count()
}

fn conda_file(machine: &Machine, package: &str) -> String {
    let channel = machine.path("packages");
    format!("channels: [{}, nodefaults]\ndependencies: [{package}]\n", channel.display())
}

/// Makes `env.yaml`, whose package runs the shell text `on_install` while it is installed.
fn set_up_conda(machine: &mut Machine, on_install: &str) {
    make_packages(machine, "conda");
    note_calls(machine, "micromamba");
    machine.write("env.yaml", conda_file(machine, "greet=1"));
    machine.write("on-install", format!("cd {}\n{on_install}\n", machine.root().display()));
    let script = machine.path("on-install");
    machine.set("ON_INSTALL", script);
}

const WAIT_FOR_GO: &str = "echo $$ >building; until [ -e go ]; do sleep 0.05; done";

fn greeting_workflow(name: &str) -> String {
    format!("name: {name}\ntasks:\n  task: {{ run: greet >{name}.txt, {CONDA} }}")
}

fn environments(machine: &Machine, arguments: &[&str]) -> Vec<(String, bool)> {
    let listed = machine.json(&[&["clean"], arguments].concat())["environments"].take();
    let state = |it: &Value| (text(&it["state"]).to_owned(), it["removed"] == true);
    let mut states: Vec<_> = listed.as_array().unwrap().iter().map(state).collect();
    states.sort();
    states
}

fn tasks_and_runs_share_one_build_and_one_activation(machine: &mut Machine) {
    set_up_conda(machine, "");
    machine.write("copy.yaml", machine.read("env.yaml"));
    let workflow = format!(
        r#"tasks:
  each:
    foreach: {{ range: [1, 20] }}
    run: test "$(greet) $GREETING" = "1 hello from $CONDA_PREFIX"
    {CONDA}
  own_path:
    run: test "$(greet) ${{PATH##*:}}" = "1 /last"
    env: {{ PATH: "{}:/usr/bin:/bin:/last" }}
    environment: {{ conda: copy.yaml }}
  outside: {{ run: "! type greet" }}"#,
        machine.path("bin").display()
    );
    let run = machine.run(&workflow, &[]);
    assert_state(&run, "succeeded");
    assert!(run["notices"].to_string().contains("was built by micromamba"), "{run:#}");
    assert_eq!((calls(machine, "env create"), calls(machine, "shell activate")), (1, 2));
    assert_state(&machine.run(&workflow, &[]), "succeeded");
    assert_eq!(calls(machine, "env create"), 1);

    machine.write("env.yaml", conda_file(machine, "greet=2"));
    assert_state(&machine.run(&greeting_workflow("edited"), &[]), "succeeded");
    assert_eq!(machine.read("edited.txt"), "2\n");
}

fn a_list_a_pipe_and_a_split_run_in_the_environment(machine: &mut Machine) {
    set_up_conda(machine, "");
    machine.write("lines", "a\nb\n");
    let workflow = format!(
        r#"defaults: {{ {CONDA} }}
tasks:
  list: {{ run: [greet] }}
  piped: {{ pipe: [greet, "cat - <(greet) >piped"] }}
  cut: {{ split: {{ input: lines, output: joined, parts: 2 }}, run: "cat; greet" }}
  without: {{ run: "! type greet", environment: false }}"#
    );
    assert_state(&machine.run(&workflow, &[]), "succeeded");
    assert_eq!(machine.highwater(&["logs", "last", "list"]).stdout, "1\n");
    assert_eq!([machine.read("piped"), machine.read("joined")], ["1\n1\n", "a\n1\nb\n1\n"]);
}

fn a_failed_build_is_shown_to_all_and_repeated_only_by_a_retry(machine: &mut Machine) {
    set_up_conda(machine, "");
    machine.write("env.yaml", conda_file(machine, "greet=3"));
    let keys =
        r#"foreach: { range: [1, 30] }, env: { OWN: "{{ item }}" }, log: "logs/{{ item }}", retries: 1"#;
    let run = machine.run(&format!("tasks:\n  t: {{ run: greet, {keys}, {CONDA} }}"), &[]);
    assert!(text(&run["tasks"]["t[30]"]["reason"]).contains("env.yaml could not be built"), "{run:#}");
    assert!(machine.highwater(&["logs", "last", "t[30]"]).stdout.contains("greet"));
    assert!(machine.read("logs/30").contains("greet"));
    assert_eq!(calls(machine, "env create"), 2);

    machine.shell(&format!("{PYTHON} packages.py conda packages 3; rm -r home/mamba")).succeeded();
    machine.highwater(&["retry", "last"]).succeeded();
    assert_state(&machine.await_run("last"), "succeeded");
    assert_eq!((calls(machine, "env create"), machine.read("logs/30")), (3, "3\n".into()));
}

fn a_build_counts_towards_neither_the_tasks_memory_nor_its_time(machine: &mut Machine) {
    set_up_conda(machine, "helper touch 200 sleep 6 && touch installed");
    // The end of another task must not take the build's processes with it.
    let workflow = format!(
        "tasks:\n  task: {{ run: greet, memory: 32MiB, timeout: 5s, {CONDA} }}\n  other: {{ run: sleep 1 }}"
    );
    let run = machine.run(&workflow, &[]);
    assert!(outcomes(&run["tasks"]["task"]) == ["succeeded"] && machine.has("installed"), "{run:#}");
    assert_eq!(outcomes(&machine.run_task("sleep 600", &format!("timeout: 200ms, {CONDA}"))), ["timed_out"]);
}

fn a_cancel_ends_a_build_and_a_run_that_waits_for_it_takes_over(machine: &mut Machine) {
    set_up_conda(machine, WAIT_FOR_GO);
    let cancel = |id: &str| {
        machine.highwater(&["cancel", id]).succeeded();
        assert_state(&machine.await_run(id), "cancelled");
    };
    let first = machine.start(&greeting_workflow("first"));
    let script = machine.await_pid("building");
    let second = machine.start(&greeting_workflow("second"));
    machine.shell("rm building");
    cancel(&first);
    eventually("the first build has ended", || !is_alive(script));
    machine.await_pid("building");
    machine.write("go", "");
    assert_state(&machine.await_run(&second), "succeeded");
    assert_eq!(machine.read("second.txt"), "1\n");
}

fn a_build_that_was_killed_is_made_again_from_nothing(machine: &mut Machine) {
    set_up_conda(machine, &format!("[ -e go ] || touch \"$PREFIX/half\"\n{WAIT_FOR_GO}"));
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    machine.write(
        "flow.yaml",
        format!("tasks:\n  t: {{ run: 'greet; test ! -e $CONDA_PREFIX/half', {CONDA} }}"),
    );
    machine.highwater(&["submit", "flow.yaml"]).succeeded();
    let script = machine.await_pid("building");
    cluster.kill_launcher("n1");
    eventually("the build has ended with its launcher", || !is_alive(script));
    machine.write("go", "");
    assert_state(&machine.await_run("last"), "succeeded");
}

fn two_nodes_that_start_at_once_build_once(machine: &mut Machine) {
    set_up_conda(machine, "sleep 1");
    let (_cluster, machine) = Cluster::start(machine, 2, &[]);
    let tasks = "a: { run: greet, nodes: n1 }, b: { run: greet, nodes: n2 }";
    machine.write("flow.yaml", format!("defaults: {{ {CONDA} }}\ntasks: {{ {tasks} }}"));
    assert_state(&machine.json(&["submit", "flow.yaml", "--wait"]), "succeeded");
    assert_eq!(calls(machine, "env create"), 1);
}

fn an_environment_is_built_as_the_tasks_user(machine: &mut Machine) {
    set_up_conda(machine, "");
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    machine.shell("chmod 755 .; mkdir open; chown -R nobody open home; cp env.yaml open").succeeded();
    cluster.add_agent(&["--run-as", "nobody"]);
    let keys = format!("env: {{ HOME: {} }}, log: logs/t, {CONDA}", machine.path("home").display());
    machine.write("open/flow.yaml", format!("tasks:\n  t: {{ run: greet, {keys} }}"));
    assert_state(&machine.json(&["submit", "open/flow.yaml", "--wait"]), "succeeded");
    assert_eq!(machine.shell("find open/.highwater open/logs ! -user nobody").stdout, "");
    assert_eq!(machine.read("open/logs/t"), "1\n");
}

fn a_moved_project_gets_a_new_environment_and_clean_removes_the_old(machine: &mut Machine) {
    set_up_conda(machine, "");
    machine.write("old/env.yaml", machine.read("env.yaml"));
    machine.write("old/flow.yaml", format!("tasks:\n  t: {{ run: 'echo $GREETING >said', {CONDA} }}"));
    machine
        .shell("highwater run old/flow.yaml && mv old 'new one' && highwater run new*/flow.yaml")
        .succeeded();
    assert!(machine.read("new one/said").contains("/new one/.highwater/environments/conda-"));

    let state = |state: &str, removed| (state.to_owned(), removed);
    assert_eq!(
        environments(machine, &["new one", "-n"]),
        [state("current", false), state("unusable", false)]
    );
    machine.write("new one/env.yaml", conda_file(machine, "greet=2"));
    assert_eq!(environments(machine, &["new one"]), [state("outdated", false), state("unusable", true)]);
    assert_eq!(environments(machine, &["new one", "--environments"]), [state("outdated", true)]);
    assert_eq!(environments(machine, &["new one"]), []);

    machine.shell("mv new* 'a$b'; highwater run a*/flow.yaml").refused(1, "Move the project");
}

fn clean_keeps_an_environment_that_a_task_is_using(machine: &mut Machine) {
    set_up_conda(machine, "");
    let id = machine.start(&format!("tasks:\n  t: {{ run: '{WAIT_FOR_GO}; greet', {CONDA} }}"));
    machine.await_file("building");
    assert_eq!(environments(machine, &["--all"]), [("in_use".into(), false)]);
    machine.write("go", "");
    assert_state(&machine.await_run(&id), "succeeded");
}

fn an_environment_is_mounted_in_the_tasks_container(machine: &mut Machine) {
    set_up_conda(machine, "");
    machine.shell(crate::containers::BUILD_ROOT).succeeded();
    let keys = "workdir: work, container: ../root/, environment: { conda: ../env.yaml }";
    assert_state(&machine.run_task("cat /etc/marker <(greet) >seen", keys), "succeeded");
    assert_eq!(machine.read("work/seen"), "inside\n1\n");
}

const VENV_TASK: &str = r#"tasks:
  t:
    run: test "$(type -P python)" = "$VIRTUAL_ENV/bin/python"; greet >version
    environment: { venv: envs/requirements.txt }
    outputs: [version]"#;

fn set_up_venv(machine: &mut Machine) {
    make_packages(machine, "wheel");
    let wheels = machine.path("packages");
    machine.write(
        "envs/requirements.txt",
        format!("--no-index\n--find-links {}\n-r pins.txt", wheels.display()),
    );
    machine.write("envs/pins.txt", "greet==1");
}

fn uv_builds_a_venv_again_when_an_included_file_changes(machine: &mut Machine) {
    set_up_venv(machine);
    note_calls(machine, "uv");
    machine.set("UV_PYTHON", PYTHON).set("UV_OFFLINE", "1");
    for (pin, builds) in [("1", 1), ("2", 2), ("1", 2)] {
        machine.write("envs/pins.txt", format!("greet=={pin}"));
        assert_state(&machine.run(VENV_TASK, &[]), "succeeded");
        assert_eq!((machine.read("version").trim(), calls(machine, "venv")), (pin, builds));
    }
}

/// Leaves only `highwater`, `bash` and these programs of the system on the `PATH`.
fn restrict_path(machine: &mut Machine, programs: &str) {
    machine.shell(&format!("ln -s /bin/bash {programs} bin")).succeeded();
    let bin = machine.path("bin");
    machine.set("PATH", bin).set("MAMBA_EXE", "").set("CONDA_EXE", "");
}

fn without_uv_a_venv_is_built_by_pip(machine: &mut Machine) {
    set_up_venv(machine);
    restrict_path(machine, PYTHON);
    let run = machine.run(VENV_TASK, &[]);
    assert_state(&run, "succeeded");
    assert!(
        machine.read("version") == "1\n" && run["notices"].to_string().contains("built by pip"),
        "{run:#}"
    );
}

fn a_missing_file_or_tool_is_named(machine: &mut Machine) {
    machine.write("env.yaml", "dependencies: [python]");
    machine.write("requirements.txt", "");
    restrict_path(machine, "");
    for (environment, cause) in [
        ("conda: other.yaml", "its environment file other.yaml is missing"),
        ("conda: env.yaml", "needs micromamba, mamba or conda"),
        ("venv: requirements.txt", "needs uv or python3"),
    ] {
        let task = machine.run_task(": >ran", &format!("environment: {{ {environment} }}"));
        assert!(text(&task["reason"]).contains(cause) && !machine.has("ran"), "{task:#}");
    }
}

fn modules_are_loaded(machine: &mut Machine, program: &str) {
    let home = machine.shell(&format!("realpath $(dirname $(realpath $(type -P {program})))/..")).stdout;
    write_script(machine, "tools/greet", "echo from the module");
    let tools = machine.path("tools");
    machine
        .write("modules/greet/1", format!("#%Module\nprepend-path PATH {}\nsetenv A 1\n", tools.display()));
    machine.write("modules/later/1", "#%Module\nsetenv A 2\n");
    let (modules, root) = (machine.path("modules"), machine.root().to_owned());
    machine.set("MODULESHOME", home.trim()).set("MODULEPATH", modules).set("HOME", root);
    // The shell that runs the tests may have set up either system.
    for name in ["BASH_ENV", "LMOD_CMD", "MODULES_CMD", "BASH_FUNC_module%%"] {
        machine.set(name, "");
    }
    let task = machine.run_task("echo $(greet) $A >said", "environment: { modules: [greet/1, later] }");
    assert_state(&task, "succeeded");
    assert_eq!(machine.read("said"), "from the module 2\n");

    let task = machine.run_task(": >ran", "environment: { modules: ['no;>ran', greet/1] }");
    assert!(text(&task["reason"]).contains("could not be loaded") && !machine.has("ran"), "{task:#}");
    assert!(machine.highwater(&["logs", "last", "task"]).stdout.contains("module load no;>ran failed"));
}

fn lmod_loads_modules(machine: &mut Machine) {
    modules_are_loaded(machine, "lmod");
}

fn environment_modules_loads_modules(machine: &mut Machine) {
    modules_are_loaded(machine, "modulecmd");
}
