//! What a task costs under Highwater and under other tools, with `/bin/true` and two slots.
//!
//! The tools take turns, and each ratio is the median over the rounds. The time of `highwater run` includes starting
//! its local server. The first round has no history, and the later ones have that of the earlier.

use std::path::PathBuf;
use std::process::Command;

use crate::bench::{Bench, HIGHWATER, median};
use crate::daemons::Daemon;

const ROUNDS: usize = 7;
/// The other schedulers run only in the first rounds, and on fewer tasks where they would take minutes.
const SLOW_ROUNDS: usize = 3;
const FEWER_TASKS: usize = 100;
const RIVALS: [&str; 3] = ["hyperqueue==0.27.0", "snakemake==9.27.2", "pulp<2.8"];

#[derive(Clone, Copy)]
struct Shape {
    tasks: usize,
    is_chain: bool,
}

impl Shape {
    fn parent(self, task: usize) -> String {
        task.checked_sub(1).filter(|_| self.is_chain).map(|parent| format!("t{parent}")).unwrap_or_default()
    }

    fn each(self, text: impl Fn(usize, String) -> String) -> String {
        (0..self.tasks).map(|task| text(task, self.parent(task))).collect()
    }

    fn fewer(self) -> Self {
        Self { tasks: self.tasks.min(FEWER_TASKS), ..self }
    }

    fn write(self, bench: &Bench) {
        let (names, rules) = (
            self.each(|task, _| format!(" t{task}")),
            self.each(|task, parent| format!("t{task}: {parent}\n\t@/bin/true\n")),
        );
        bench.write("Makefile", format!(".PHONY: all{names}\nall:{names}\n{rules}"));
        let tasks =
            self.each(|task, parent| format!("  t{task}: {{ run: [/bin/true], after: [{parent}] }}\n"));
        bench.write("flow.yaml", format!("tasks:\n{tasks}"));
        bench.write("items", self.each(|task, _| format!("{task}\n")));
        let rule = |task, parent| {
            format!(
                "rule t{task}:\n  input: '{parent}'.split()\n  output: touch('t{task}')\n  shell: '/bin/true'\n"
            )
        };
        let all = self.fewer().each(|task, _| format!("'t{task}', "));
        bench.write("Snakefile", format!("rule all:\n  input: [{all}]\n{}", self.fewer().each(rule)));
    }
}

/// The `bin` of a Python environment with the other schedulers.
pub fn install_rivals() -> Option<PathBuf> {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("rivals");
    let succeeds = |command: &mut Command| command.status().is_ok_and(|status| status.success());
    let is_there = folder.join("bin/snakemake").exists()
        || (succeeds(Command::new("python3").args(["-m", "venv"]).arg(&folder))
            && succeeds(Command::new(folder.join("bin/pip")).args(["install", "--quiet"]).args(RIVALS)));
    is_there.then(|| folder.join("bin"))
}

/// Its seconds from the submission to the end, with its server and worker up. It listens on all addresses, so it
/// gets a network of its own.
fn hyperqueue(bench: &Bench, python: &str, shape: Shape) -> Option<f64> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/on_hyperqueue.py");
    let inside = ["sh", "-c", r#"ip link set lo up && exec "$@""#, "sh", python, script];
    let mut command =
        bench.command("unshare", &[&["--map-root-user", "--net", "--uts"], &inside[..]].concat());
    let output =
        command.arg(shape.tasks.to_string()).args(shape.is_chain.then_some("--chain")).output().ok()?;
    String::from_utf8_lossy(&output.stdout).lines().last()?.parse().ok()
}

type Tool<'a> = (&'a str, usize, Box<dyn Fn() -> Option<f64> + 'a>);

pub fn measure() {
    let rivals = install_rivals();
    let program = |name: &str| Some(rivals.as_ref()?.join(name).to_str()?.to_owned());
    let has_parallel = Command::new("parallel").arg("--version").output().is_ok();
    for (name, tasks, is_chain) in [
        ("2,000 independent tasks", 2000, false),
        ("A chain of 1,000", 1000, true),
        ("One task, from cold", 1, false),
    ] {
        let (shape, bench, apart) = (Shape { tasks, is_chain }, Bench::new(), Bench::new());
        [&bench, &apart].into_iter().for_each(|bench| shape.write(bench));
        let coordinator = Daemon::coordinator(&apart, &[]);
        let _agent = Daemon::agent(&apart, &coordinator, &["--cpus", "2"]);
        let each = |seconds: f64, shape: Shape| seconds / shape.tasks as f64;
        let time = |bench: &Bench, program: &str, arguments: &[&str]| {
            Some(each(bench.time(program, arguments), shape))
        };
        let (slots, on_hyperqueue) =
            (if is_chain { "-j1" } else { "-j2" }, if is_chain { shape.fewer() } else { shape });
        let tools: [Tool; 6] = [
            ("make -j2", ROUNDS, Box::new(|| time(&bench, "make", &["-j2"]))),
            (
                "highwater run",
                ROUNDS,
                Box::new(|| time(&bench, &HIGHWATER, &["run", "flow.yaml", "--cpus", "2"])),
            ),
            (
                "  with its daemons apart and up",
                ROUNDS,
                Box::new(|| time(&apart, &HIGHWATER, &["run", "flow.yaml"])),
            ),
            (
                "HyperQueue, already up",
                SLOW_ROUNDS,
                Box::new(|| {
                    Some(each(hyperqueue(&bench, &program("python")?, on_hyperqueue)?, on_hyperqueue))
                }),
            ),
            (
                "GNU parallel",
                1,
                Box::new(|| {
                    has_parallel.then(|| time(&bench, "parallel", &[slots, "-a", "items", "/bin/true"]))?
                }),
            ),
            (
                "Snakemake",
                1,
                Box::new(|| {
                    Some(each(
                        bench.time(&program("snakemake")?, &["--cores", "2", "--forceall"]),
                        shape.fewer(),
                    ))
                }),
            ),
        ];
        let round = |round: usize| {
            bench.settle();
            tools.each_ref().map(|(_, rounds, run)| (round < *rounds).then(run).flatten())
        };
        let rounds: Vec<[Option<f64>; 6]> = (0..ROUNDS).map(round).collect();
        println!("{name:<34}{:>12}{:>10}", "ms a task", "× make");
        for (position, (tool, ..)) in tools.iter().enumerate() {
            let pairs: Vec<(f64, f64)> =
                rounds.iter().filter_map(|round| round[position].zip(round[0])).collect();
            if pairs.is_empty() {
                println!("  {tool:<32}  could not be run");
            } else {
                let (own, ratio) =
                    (median(pairs.iter().map(|it| it.0)), median(pairs.iter().map(|it| it.0 / it.1)));
                println!("  {tool:<32}{:>12.2}{ratio:>10.2}", own * 1000.0);
            }
        }
    }
}
