//! `sample` in real runs.

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        samples_size_a_first_run_and_leave_its_outputs_alone,
        a_sample_cannot_write_to_a_real_file_by_any_path,
    ],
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
    assert_eq!(machine.read("out/result"), "262144\n");
    machine.shell("grep -rqx precious .highwater/aside").succeeded();
    let (whole, samples) =
        (last(&run["tasks"]["work"]), tasks(&run).filter(|(_, task)| task["group"] == "work"));
    assert!(whole["basis"] == "samples" && samples.count() == 3, "{run:#}");
    assert!((150.0..330.0).contains(&mebibytes(&whole["reserved_bytes"])), "{run:#}");
    assert_eq!(tasks(&machine.run(workflow, &[])).count(), 1);
}

fn a_sample_cannot_write_to_a_real_file_by_any_path(machine: &mut Machine) {
    machine.write("in", "0123456\n".repeat(1 << 18));
    ["undeclared", "logs/old"].into_iter().for_each(|name| machine.write(name, ""));
    let paths = format!("undeclared logs/new {}", machine.path("absolute").display());
    let run = machine.run(
        &format!("tasks: {{ t: {{ run: 'wc -l <in | tee -a {paths} >out', inputs: in, outputs: out, sample: true }} }}"),
        &[],
    );
    assert_state(&run, "succeeded");
    assert_eq!(outcomes(&run["tasks"]["t[sample 1]"]), ["failed"]);
    assert_eq!(["undeclared", "logs/new", "absolute", "out"].map(|name| machine.read(name)), ["262144\n"; 4]);
}
