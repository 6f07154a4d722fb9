//! Tasks in a bubblewrap root and in an Apptainer image, both made from this machine's own programs.

use serde_json::Value;

use crate::harness::*;

/// Declares a module with the same tests for each kind of container.
macro_rules! in_each {
    ($($module:ident: $program:literal),+; $tests:tt; $under_each_enforcement:tt) => {
        $(in_each!(@one $module, $program, $tests, $under_each_enforcement);)+
    };
    (@one $module:ident, $program:literal, [$($test:ident),+ $(,)?], [$($twice:ident),+ $(,)?]) => {
        mod $module {
            use crate::harness::Machine;

            crate::trials! {
                [Program($program)] => [$($test),+],
                [Program($program), EachEnforcement] => [$($twice),+],
            }
            $(in_each!(@test $test, $program);)+
            $(in_each!(@test $twice, $program);)+
        }
    };
    (@test $test:ident, $program:literal) => {
        fn $test(machine: &mut Machine) {
            let container = super::Container::build(machine, $program);
            super::$test(machine, &container);
        }
    };
}

in_each! {
    bubblewrap: "bwrap", apptainer: "apptainer";
    [
        a_task_sees_its_own_folders_and_binds_and_no_more_of_the_node,
        arguments_and_variables_arrive_as_written,
        a_split_and_a_pipe_run_inside,
        a_sample_runs_inside_and_leaves_the_real_output_alone,
        what_is_missing_is_named,
        a_rebuilt_image_is_not_resumed_from,
        a_task_may_have_more_inputs_than_a_command_takes_arguments,
    ];
    [a_task_is_measured_and_capped, cancel_gives_a_task_its_grace_and_then_ends_it]
}

mod roots {
    use super::a_root_may_have_thousands_of_entries_beside_a_mount_point;
    use crate::harness::Machine;

    crate::trials! {
        [Program("bwrap")] => [a_root_may_have_thousands_of_entries_beside_a_mount_point],
    }
}

pub fn trials() -> Vec<libtest_mimic::Trial> {
    [bubblewrap::trials(), apptainer::trials(), roots::trials()].into_iter().flatten().collect()
}

pub const BUILD_ROOT: &str = r#"set -euo pipefail
    mkdir -p root/{usr/bin,etc,var/tmp} work && ln -s usr/bin root/bin && echo inside >root/etc/marker
    for program in bash sh cat ls sleep tr wc dd; do
        cp "$(type -P $program)" root/usr/bin/
        ldd root/usr/bin/$program | grep -o '/[^ ]*' | xargs cp --parents -t root
    done"#;

/// Tasks work in `work`, and the root or image lies beside that.
struct Container {
    key: &'static str,
    path: &'static str,
}

impl Container {
    fn build(machine: &mut Machine, program: &str) -> Self {
        for name in ["APPTAINER_CONFIGDIR", "APPTAINER_CACHEDIR"] {
            let folder = machine.path(name);
            machine.set(name, folder);
        }
        let (container, finish) = match program {
            "bwrap" => (Self { key: "root", path: "../root/" }, ""),
            _ => (Self { key: "image", path: "../image.sif" }, "apptainer --silent build image.sif root"),
        };
        let built = machine.shell(&format!("{BUILD_ROOT}\n{finish}"));
        built.succeeded();
        container
    }

    fn keys(&self) -> String {
        format!("workdir: work, container: {}", self.path)
    }

    /// Returns a workflow whose only task, `task`, has these further keys.
    fn workflow(&self, keys: &str) -> String {
        format!("tasks:\n  task: {{ {}, {keys} }}", self.keys())
    }
}

fn log(machine: &Machine) -> String {
    machine.highwater(&["logs", "last", "task"]).stdout
}

fn a_task_sees_its_own_folders_and_binds_and_no_more_of_the_node(
    machine: &mut Machine,
    container: &Container,
) {
    machine.write("odd, \"name\": 1/data", "bound\n");
    machine.write("private/data", "");
    let snapshot = || machine.shell("find root | sort").stdout;
    let before = snapshot();
    let script = r#"cat /etc/marker ../odd*/data >seen; pwd >>seen
        echo >"$TMPDIR/a"; echo >"$HIGHWATER_TASK_SCRATCH/a"
        if [[ -e ../private || -e /usr/bin/find ]] || echo >/etc/new; then exit 1; fi"#;
    let Container { key, path } = container;
    let keys = format!(
        r#"workdir: work, scratch: 8MiB, container: {{ {key}: {path}, binds: ['../odd, "name": 1'] }}"#
    );
    assert_state(&machine.run_task(script, &keys), "succeeded");
    assert_eq!(machine.read("work/seen"), format!("inside\nbound\n{}\n", machine.path("work").display()));
    assert_eq!(snapshot(), before);
}

fn a_root_may_have_thousands_of_entries_beside_a_mount_point(machine: &mut Machine) {
    let container = Container::build(machine, "bwrap");
    let script = r#"cat /var/tmp/many3100 /many3100 /etc/marker >seen; echo >"$TMPDIR/a"
        if echo >/var/tmp/new || echo >/new; then exit 1; fi"#;
    // The working directory is in /var/tmp, and a long TMPDIR is reached through a link.
    machine
        .shell(
            "mkdir long; for n in $(seq 3100); do echo $n >root/var/tmp/many$n; echo $n >root/many$n; done",
        )
        .succeeded();
    let long = machine.path("long");
    assert_state(&machine.set("TMPDIR", long).run_task(script, &container.keys()), "succeeded");
    assert_eq!(machine.read("work/seen"), "3100\n3100\ninside\n");
    assert_eq!(machine.shell("ls -A long").stdout, "");
}

fn arguments_and_variables_arrive_as_written(machine: &mut Machine, container: &Container) {
    let awkward = "-x $(echo a) `echo b` $HOME 'c' \"d\" \\n *\ne";
    machine.set("FROM_CALLER", awkward).set("HOME", "/no/such/home");
    let (quoted, script) =
        (Value::from(awkward), r#"printf "%s|" "$@" "$OWN" "$FROM_CALLER" "$HOME" "$GOMAXPROCS" >seen"#);
    let keys = format!("cpus: 2, env: {{ OWN: {quoted} }}, run: [bash, -c, '{script}', bash, {quoted}, '']");
    assert_state(&machine.run(&container.workflow(&keys), &[]), "succeeded");
    assert_eq!(machine.read("work/seen"), format!("{awkward}||{awkward}|{awkward}|/no/such/home|2|"));
}

fn a_split_and_a_pipe_run_inside(machine: &mut Machine, container: &Container) {
    machine.write("work/in", "a\nb\n");
    let keys = "split: { input: in, output: out, parts: 2 },
      pipe: [{ run: [cat, '-', /etc/marker] }, { run: 'test -e /etc/marker; tr a-z A-Z' }]";
    assert_state(&machine.run(&container.workflow(keys), &[]), "succeeded");
    assert_eq!(machine.read("work/out"), "A\nINSIDE\nB\nINSIDE\n");
}

fn a_sample_runs_inside_and_leaves_the_real_output_alone(machine: &mut Machine, container: &Container) {
    let lines = 4 << 20;
    machine.write("work/in", "a line of text.\n".repeat(lines));
    machine.write("work/counts", "");
    machine.write("work/results/beside", "beside\n");
    let keys = "sample: true, inputs: [in], outputs: [results/out],
      run: 'wc -l <in; wc -l <in >>counts || :; cat results/beside /etc/marker >>results/out'";
    let run = machine.run(&container.workflow(keys), &[]);
    assert_state(&run, "succeeded");
    assert_eq!(machine.read("work/results/out"), "beside\ninside\n");
    assert_eq!(machine.read("work/counts"), format!("{lines}\n"));
    let sample = format!("{}[sample 1]", tasks(&run).next().unwrap().0);
    assert_state(&run["tasks"][&sample], "succeeded");
    let log = machine.highwater(&["logs", "last", &sample]).stdout;
    assert!(log.lines().any(|line| line.parse().is_ok_and(|count: usize| count < lines)), "{log}");
}

fn what_is_missing_is_named(machine: &mut Machine, container: &Container) {
    let Container { key, path } = container;
    for (keys, fault) in [
        (format!("{{ {key}: gone }}"), "work/gone: No such file"),
        (format!("{{ {key}: {path}, binds: [/no/such/data] }}"), "/no/such/data: No such file"),
    ] {
        let task = machine.run_task("true", &format!("workdir: work, container: {keys}"));
        assert_eq!(last(&task)["exit_code"], 125);
        assert!(log(machine).contains(fault), "{}", log(machine));
    }
    assert_state(&machine.run(&container.workflow("run: [find]"), &[]), "failed");
    assert!(log(machine).contains("find"), "{}", log(machine));
    machine.run(&container.workflow("run: [ls], env: { PATH: /no/programs }"), &[]);
    assert!(log(machine).contains("which is not on the task's PATH. Install"), "{}", log(machine));
}

fn a_task_is_measured_and_capped(machine: &mut Machine, container: &Container) {
    // `dd` fills one block, and holds it until the pipe is read.
    let script = "dd if=/dev/zero bs=200M count=1 | { read -r -n 1 -d ''; sleep 1; cat >/dev/null; }";
    let fits = machine.run_task(script, &format!("{}, memory: 400MiB", container.keys()));
    let peak = mebibytes(&last(&fits)["peak_bytes"]);
    assert!(outcomes(&fits) == ["succeeded"] && (195.0..260.0).contains(&peak), "{fits:#}");
    let capped = machine.run_task(script, &format!("{}, memory: 120MiB", container.keys()));
    assert_eq!(outcomes(&capped), ["out_of_memory"]);
}

fn cancel_gives_a_task_its_grace_and_then_ends_it(machine: &mut Machine, container: &Container) {
    // The task waits by reading a named pipe, so that it starts no program after TERM.
    machine.shell("mkfifo work/silent").succeeded();
    let script = r#"exec 3<>silent; trap "read -t 0.3 -u 3 || echo >warned" TERM; echo $$ >pid;
        while :; do read -t 0.1 -u 3 || :; done"#;
    let id = machine.start(&container.workflow(&format!("grace: 3s, run: {}", Value::from(script))));
    let pid = machine.await_pid("work/pid");
    machine.json(&["cancel", &id]);
    assert_eq!(outcomes(&machine.await_run(&id)["tasks"]["task"]), ["cancelled"]);
    assert!(machine.has("work/warned") && !is_alive(pid));
}

fn a_rebuilt_image_is_not_resumed_from(machine: &mut Machine, container: &Container) {
    let workflow = container.workflow("run: 'true'");
    let because = |run: Value| tasks(&run).next().unwrap().1["runs_because"].clone();
    assert_state(&machine.run(&workflow, &[]), "succeeded");
    assert_eq!(because(machine.run(&workflow, &["--resume"])), Value::Null);
    let rebuild = format!(
        "cd work; if [ -d {0} ]; then cp -p {0}/etc/marker {0}/etc/new; else echo >> {0}; fi",
        container.path
    );
    machine.shell(&rebuild).succeeded();
    assert_eq!(
        because(machine.run(&workflow, &["--resume"])),
        format!("its image {} changed", container.path)
    );
}

fn a_task_may_have_more_inputs_than_a_command_takes_arguments(machine: &mut Machine, container: &Container) {
    machine.shell("mkdir work/in; cd work/in; seq 10000 | xargs touch").succeeded();
    let keys = r#"inputs: 'in/*', run: 'echo "${#inputs[@]} $#" >count'"#;
    assert_state(&machine.run(&container.workflow(keys), &[]), "succeeded");
    assert_eq!(machine.read("work/count"), "10000 0\n");
}
