//! The `spark` block, and its command line.

use highwater_common::units::Bytes;
use highwater_common::workflow::{ExpansionInput, Memory};

use super::*;

/// For three threads, without the options that every application has.
fn arguments(task: TaskView) -> String {
    let all =
        task.spark().expect("it is a spark task").arguments(3, Bytes::gib(1), Some(Bytes::gib(2))).join("|");
    all.replace("--deploy-mode|client|--driver-memory|1024m|", "")
        .replace("--conf|spark.executor.metrics.pollingInterval=100ms|", "")
}

fn of_block(block: &str) -> String {
    arguments(first(&read(&with_keys(&format!("spark: {block}")))))
}

#[test]
fn local_mode_has_a_thread_for_each_cpu_and_no_executors() {
    assert_eq!(of_block("job.py"), "--master|local[3]|job.py");
    assert_eq!(of_block("{ app: job.py, master: local, executors: 4 }"), "--master|local[3]|job.py");
    assert_eq!(of_block("{ app: job.py, master: 'local[*]' }"), "--master|local[*]|job.py");
}

#[test]
fn executors_become_the_cores_that_a_standalone_master_takes() {
    let with = |keys: &str| of_block(&format!("{{ app: a, master: 'spark://m:7077', {keys} }}"));
    let start = "--master|spark://m:7077|--executor-memory|2048m";
    assert_eq!(with(""), format!("{start}|a"));
    assert_eq!(with("executors: 4"), format!("{start}|--executor-cores|1|--total-executor-cores|4|a"));
    assert_eq!(
        with("executors: '{{ params.x }}', executor_cores: 2"),
        format!("{start}|--executor-cores|2|--total-executor-cores|14|a")
    );
}

#[test]
fn text_stays_text_and_is_never_taken_for_an_option() {
    assert_eq!(
        of_block(
            "{ app: --kill, class: a.B, py_files: [x.py, y.zip], conf: { spark.a: $(b) c=d }, args: [--x, '', 010] }"
        ),
        "--master|local[3]|--class|a.B|--py-files|x.py,y.zip|--conf|spark.a=$(b) c=d|./--kill|--x||010"
    );
}

#[test]
fn a_block_is_merged_with_that_of_defaults_also_for_items() {
    let mut workflow = read(
        "defaults: { spark: { master: 'spark://m:1', executor_memory: 2G, conf: { spark.a: 1, spark.b: 1 } } }\n\
         tasks:\n  a: { foreach: [5], spark: { app: a.py, args: '{{ item }}', conf: { spark.b: '{{ item }}' } } }\n  \
         b: { run: work }",
    );
    workflow.grow(workflow.expand(TaskId(0), ExpansionInput::Listings(&[]), &[]).expect("it has an item"));
    let item = workflow.task(TaskId(2));
    assert_eq!(
        arguments(item),
        "--master|spark://m:1|--executor-memory|2048m|--conf|spark.a=1|--conf|spark.b=5|a.py|5"
    );
    assert_eq!(item.spark().and_then(|it| it.executor_memory()), Some(Memory::Fixed(Bytes::gib(2))));
    assert_eq!(workflow.task(TaskId(1)).spark(), None);
}

#[test]
fn an_item_that_is_no_count_fails_its_expansion() {
    let workflow = read(&with_keys("foreach: [few], spark: { app: a, executors: '{{ item }}' }"));
    let cause = workflow.expand(TaskId(0), ExpansionInput::Listings(&[]), &[]).expect_err("few is no count");
    assert_says(&cause, "its `executors`: `few` is not a count");
}

#[test]
fn what_cannot_work_is_refused_with_the_way_out() {
    for (keys, expected) in [
        ("spark: { class: A }", "has no application"),
        ("spark: a, run: b", "either `run`, `pipe` or `spark`"),
        ("spark: a, split: { input: a, output: b }", "`spark` cannot go with `split`"),
        ("spark: [a, b]", "such as { app: job.py }"),
        ("spark: { app: a, master: yarn }", "put spark-submit in `run`"),
        ("spark: { app: a, executors: 0 }", "1 or more"),
        ("spark: { app: a, num-executors: 2 }", "Did you mean `executors`?"),
        ("spark: { app: a, py-files: b }", "Did you mean `py_files`?"),
        ("spark: { app: a, driver_memory: 2G }", "the task's `memory`"),
        ("spark: { app: a, executor_memory: { max: 100M } }", "512 MiB or more"),
        ("spark: { app: a, conf: { spark.executor.memory: 2g } }", "Set `executor_memory`"),
        ("spark: { app: a, conf: { spark.eventLog.dir: logs } }", "`event_logs`"),
        ("spark: { app: a, conf: { spark.a=b } }", "not a property"),
    ] {
        assert_refused(&with_keys(keys), expected);
    }
    let defaults = "defaults: { spark: { class: A } }\ntasks:\n  a:";
    assert_refused(defaults, "has no command");
    assert_refused(&format!("{defaults} {{ spark: {{ args: 1 }} }}"), "has no application");
    read(&with_keys("spark: { app: a, conf: { spark.executor.memoryOverhead: 1g } }"));
}
