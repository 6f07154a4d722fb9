//! What a task that writes one declared output costs, beside make: in an empty folder, and over the outputs of the
//! run before, which have to be set aside and deleted.

use crate::bench::{Bench, HIGHWATER, median};

const ROUNDS: usize = 7;
const TASKS: usize = 2000;

fn write(bench: &Bench) {
    let each = |text: fn(usize) -> String| (0..TASKS).map(text).collect::<String>();
    let (names, rules) = (each(|n| format!(" out/{n}")), each(|n| format!("out/{n}:\n\t@/bin/touch $@\n")));
    bench.write("Makefile", format!("all:{names}\n{rules}"));
    let tasks = each(|n| format!("  t{n}: {{ run: [/bin/touch, out/{n}], outputs: out/{n} }}\n"));
    bench.write("flow.yaml", format!("tasks:\n{tasks}"));
}

/// The seconds of a first run, and of a second one that makes everything again.
fn first_and_second(bench: &Bench, program: &str, arguments: &[&str]) -> [f64; 2] {
    ["out", ".highwater"].iter().for_each(|folder| _ = std::fs::remove_dir_all(bench.path(folder)));
    std::fs::create_dir(bench.path("out")).unwrap();
    [(); 2].map(|()| {
        bench.settle();
        bench.time(program, arguments)
    })
}

pub fn measure() {
    let bench = Bench::new();
    write(&bench);
    let round = |_| {
        let make = first_and_second(&bench, "make", &["-j2", "--always-make"]);
        (make, first_and_second(&bench, &HIGHWATER, &["run", "flow.yaml", "--cpus", "2"]))
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    println!("{:<34}{:>12}{:>12}{:>10}", "2,000 tasks, ms for each", "make -j2", "highwater", "× make");
    for (at, name) in ["In an empty folder", "Over earlier outputs"].into_iter().enumerate() {
        let each = |seconds: f64| seconds * 1000.0 / TASKS as f64;
        let make = median(rounds.iter().map(|(make, _)| each(make[at])));
        let own = median(rounds.iter().map(|(_, own)| each(own[at])));
        let ratio = median(rounds.iter().map(|(make, own)| own[at] / make[at]));
        println!("  {name:<32}{make:>12.2}{own:>12.2}{ratio:>10.2}");
    }
}
