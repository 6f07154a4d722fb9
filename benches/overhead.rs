//! What Highwater adds to a task, beside `make -j2`: with caps, measurement, logs and the store all on.
//!
//! The two take turns, and each ratio is the median over the rounds. Highwater's time includes starting
//! its local server. The first round has no history, and the later ones have that of the earlier.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod bench;

use bench::{Bench, HIGHWATER, median};

const ROUNDS: usize = 7;

struct Shape {
    name: &'static str,
    tasks: usize,
    is_chain: bool,
}

impl Shape {
    fn parent(&self, task: usize) -> String {
        task.checked_sub(1).filter(|_| self.is_chain).map(|parent| format!("t{parent}")).unwrap_or_default()
    }

    fn makefile(&self) -> String {
        let names: String = (0..self.tasks).map(|task| format!(" t{task}")).collect();
        let rules: String =
            (0..self.tasks).map(|task| format!("t{task}: {}\n\t@/bin/true\n", self.parent(task))).collect();
        format!(".PHONY: all{names}\nall:{names}\n{rules}")
    }

    fn workflow(&self) -> String {
        let task = |task| format!("  t{task}: {{ run: [/bin/true], after: [{}] }}\n", self.parent(task));
        format!("tasks:\n{}", (0..self.tasks).map(task).collect::<String>())
    }
}

fn main() {
    println!("Enforcement: {}", Bench::new().enforcement());
    println!("{:<26}{:>12}{:>12}{:>8}", "", "make -j2", "highwater", "ratio");
    for shape in [
        Shape { name: "2,000 independent tasks", tasks: 2000, is_chain: false },
        Shape { name: "a chain of 1,000", tasks: 1000, is_chain: true },
        Shape { name: "one task, from cold", tasks: 1, is_chain: false },
    ] {
        let bench = Bench::new();
        bench.write("Makefile", shape.makefile());
        bench.write("flow.yaml", shape.workflow());
        let round = |_| {
            bench.settle();
            (bench.time("make", &["-j2"]), bench.time(&HIGHWATER, &["run", "flow.yaml", "--cpus", "2"]))
        };
        let rounds: Vec<(f64, f64)> = (0..ROUNDS).map(round).collect();
        println!(
            "{:<26}{:>9.0} ms{:>9.0} ms{:>8.2}",
            shape.name,
            median(rounds.iter().map(|(make, _)| make * 1000.0)),
            median(rounds.iter().map(|(_, own)| own * 1000.0)),
            median(rounds.iter().map(|(make, own)| own / make)),
        );
    }
}
