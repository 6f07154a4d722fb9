//! The README's example.

use crate::harness::*;

crate::trials! {
    [EachEnforcement] => [the_example_stays_in_its_bound_and_its_second_run_reserves_little],
}

const EXAMPLE: &str = include_str!("../../examples/words.yaml");

fn the_example_stays_in_its_bound_and_its_second_run_reserves_little(machine: &mut Machine) {
    assert!(!EXAMPLE.contains("memory:"));
    let [first, second] = [(); 2].map(|()| machine.run(EXAMPLE, &["--memory", "400MiB"]));
    for run in [&first, &second] {
        assert_state(run, "succeeded");
        assert!(most_reserved(&[run]) <= 400.0, "{run:#}");
    }
    let peak = |task| mebibytes(&last(task)["peak_bytes"]);
    assert!(
        tasks(&second).map(|(_, task)| peak(task)).sum::<f64>() > 600.0,
        "memory does not bind: {second:#}"
    );
    for (name, task) in tasks(&second) {
        let reserved = mebibytes(&attempts(task)[0]["reserved_bytes"]);
        assert!(reserved <= 1.5 * peak(task) + 32.0, "{name} reserved {reserved} MiB for {}", peak(task));
    }
    assert_eq!(machine.read("words.out/report.txt").lines().count(), 14);
}
