//! `sample` in real runs.

use crate::harness::*;

crate::trials! {
    [Nothing] => [samples_size_a_first_run_and_leave_its_outputs_alone],
}

fn samples_size_a_first_run_and_leave_its_outputs_alone(machine: &mut Machine) {
    machine.write("in", "0123456\n".repeat(1 << 18));
    machine.write("out/result", "precious\n");
    let workflow = r#"tasks:
  work:
    run: helper touch $((20 + $(wc -c < in) * 200 / 2097152)) sleep 0.3; wc -l < in >> out/result
    inputs: in
    outputs: out/result
    sample: true"#;
    let run = machine.run(workflow, &[]);
    assert_state(&run, "succeeded");
    assert_eq!(machine.read("out/result"), "precious\n262144\n");
    let (whole, samples) =
        (last(&run["tasks"]["work"]), tasks(&run).filter(|(_, task)| task["group"] == "work"));
    assert!(whole["basis"] == "samples" && samples.count() == 3, "{run:#}");
    assert!((150.0..330.0).contains(&mebibytes(&whole["reserved_bytes"])), "{run:#}");
    assert_eq!(tasks(&machine.run(workflow, &[])).count(), 1);
}
