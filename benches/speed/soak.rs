//! Twenty minutes of runs on a coordinator and an agent, whose tasks succeed, fail, grow, time out and write logs.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::bench::{Bench, HIGHWATER};
use crate::daemons::Daemon;

const LOOKS: u32 = 10;
const BETWEEN_LOOKS: Duration = Duration::from_secs(120);
const WORKFLOW: &str = r#"tasks:
  brief: { foreach: { range: [1, 1000] }, run: echo "$item" }
  chatty: { run: seq 20000, after: brief }
  write: { run: seq 100000 >numbers, outputs: numbers }
  sort: { pipe: [sort -r numbers, tail -n 1 >last], inputs: numbers, outputs: last }
  varies: { run: "head -c $((RANDOM % 20 + 1))M /dev/zero | tail -c 20M >/dev/null" }
  killed: { run: head -c 64M /dev/zero | tail -c 64M, memory: 16MiB }
  failing: { run: 'false', retries: 1 }
  late: { run: sleep 9, timeout: 1s }
"#;

fn folders_under(folder: &Path) -> usize {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.path().is_dir()).map(|entry| 1 + folders_under(&entry.path())).sum()
}

/// The agent's own subtree, as a task sees it.
fn cgroup_of_node(bench: &Bench) -> Option<PathBuf> {
    bench.write("where.yaml", "tasks: { where: { run: cat /proc/self/cgroup >cgroup } }");
    bench.json(&["run", "where.yaml"]);
    let lines = std::fs::read_to_string(bench.path("cgroup")).ok()?;
    let (controllers, path) = lines
        .lines()
        .filter_map(|line| line.split_once(':')?.1.split_once(":/"))
        .find(|it| it.1.contains("highwater"))?;
    let own = Path::new("/sys/fs/cgroup").join(controllers).join(path);
    own.ancestors()
        .find(|it| it.file_name().is_some_and(|name| name.to_string_lossy().starts_with("highwater")))
        .map(Into::into)
}

pub fn measure() {
    let bench = Bench::new();
    let coordinator = Daemon::coordinator(&bench, &["--keep-runs", "1m"]);
    let agent =
        Daemon::agent(&bench, &coordinator, &["--cpus", "4", "--memory", "1GiB", "--keep-logs", "1m"]);
    let (processes, cgroup) =
        ([coordinator.process(), agent.process(), agent.process().children()[0]], cgroup_of_node(&bench));
    bench.write("flow.yaml", WORKFLOW);
    println!("minute   tasks   MiB of the coordinator, agent and launcher   their descriptors   cgroups");
    let (began, mut tasks) = (Instant::now(), 0);
    for look in 1..=LOOKS {
        while began.elapsed() < BETWEEN_LOOKS * look {
            tasks += bench.json(&["run", "flow.yaml"])["counts"]["total"].as_u64().unwrap();
            bench.time(&HIGHWATER, &["logs", "last", "chatty"]);
        }
        std::thread::sleep(Duration::from_secs(3));
        let memory: String = processes.iter().map(|it| format!("{:>15.1}", it.private_mib())).collect();
        let descriptors: String = processes.iter().map(|it| format!("{:>6}", it.descriptors())).collect();
        let cgroups = cgroup.as_deref().map_or("-".into(), |folder| folders_under(folder).to_string());
        println!("{:>6}{tasks:>8}{memory}{descriptors}{cgroups:>12}", began.elapsed().as_secs() / 60);
    }
}
