//! Which tasks are found to be done.

use highwater_common::link::{Shape, Shapes, StoredSuccess};
use highwater_common::units::Bytes;

use super::*;
use crate::files::FileInspector;
use crate::mentions;
use crate::successes::Makers;

const SOURCES: &str =
    "mkdir -p data/deep data/empty sub tables; echo a >data/a; echo b >data/deep/b; echo t >tables/t.csv
    echo raw >raw; ln -s raw link; echo 'cat config.txt' >tool.sh; echo c >config.txt; echo s >../shared";

fn pipeline(bench: &Bench) -> Vec<Examinee> {
    let absolute = bench.path("raw").display().to_string();
    vec![
        task("file", "cp raw copy", &["raw", "link", "../shared"], &["copy"]),
        task("folder", "cp -r data out", &["data"], &["out/"]),
        task("glob", "true", &["data/*"], &[]),
        task("script", "sh tool.sh; cat tables/*.csv", &[], &[]),
        Examinee {
            workdir: "sub".into(),
            ..task("below", "sh -n ../tool.sh >../up", &["../copy"], &["../up"])
        },
        task("absolute", &format!("cat {}", bench.path("config.txt").display()), &[&absolute], &[]),
    ]
}

#[test]
fn touching_copying_and_moving_rerun_nothing() {
    let mut bench = Bench::new(SOURCES);
    bench.run(&pipeline(&bench));
    let first = bench.all_done(&pipeline(&bench));
    bench.shell("find . ../shared -path ./.highwater -prune -o -exec touch -d 2040-01-01 {} +");
    assert_eq!(bench.all_done(&pipeline(&bench)), first);
    for program in ["cp -r", "mv", "cp -a"] {
        bench.relocate(program);
        assert_eq!(bench.all_done(&pipeline(&bench)), first, "after {program}");
    }
}

#[test]
fn new_times_are_stored_once_and_never_in_a_dry_run() {
    let mut bench = Bench::new(SOURCES);
    bench.run(&pipeline(&bench));
    bench.relocate("cp -r");
    let (tasks, copied) = (pipeline(&bench), bench.snapshot());
    bench.project.is_dry_run = true;
    bench.reuse(&tasks);
    bench.next_run();
    assert_eq!(bench.snapshot(), copied);
    bench.project.is_dry_run = false;
    bench.all_done(&tasks);
    bench.next_run();
    let restamped = bench.snapshot();
    assert_ne!(restamped, copied);
    bench.all_done(&tasks);
    assert_eq!(bench.snapshot(), restamped);
}

#[test]
fn an_edit_that_keeps_size_and_time_is_noticed_wherever_the_file_is() {
    let edits = [
        ("../shared", "its input ../shared changed"),
        ("out/deep/b", "its output out/ changed"),
        ("data/deep/b", "its input data/* changed"),
        ("tables/t.csv", "its file tables/*.csv changed"),
        ("config.txt", "its file config.txt changed"),
        ("tool.sh", "its script ../tool.sh changed"),
    ];
    for (name, reason) in edits {
        let mut bench = Bench::new(SOURCES);
        bench.run(&pipeline(&bench));
        bench.shell(&format!("tr a-z b-za <{name} >../new; touch -r {name} ../new; mv ../new {name}"));
        let reasons = bench.reasons(&pipeline(&bench));
        assert!(reasons.contains(&reason.into()), "{reasons:?}");
    }
}

#[test]
fn files_and_folders_that_come_or_go_are_changes() {
    let tasks = [task("t", "true", &["data"], &[])];
    for change in ["touch data/new", "mkdir data/new", "rm data/a", "rmdir data/empty", "touch data/empty/x"]
    {
        let mut bench = Bench::new(SOURCES);
        bench.run(&tasks);
        bench.shell(change);
        assert_eq!(bench.reasons(&tasks), ["its input data changed"], "after {change}");
        bench.shell("rm -r data");
        assert_eq!(bench.reasons(&tasks), ["its input data is missing"]);
    }
}

#[test]
fn a_link_that_leads_elsewhere_is_a_change() {
    let mut bench = Bench::new("mkdir v1 v2; echo 1 >v1/a; cp -p v1/a v2; ln -s v1 current");
    let tasks = [task("t", "true", &["current/a"], &[])];
    bench.run(&tasks);
    bench.shell("ln -sfn v2 current");
    assert_eq!(bench.reasons(&tasks), ["its input current/a changed"]);
}

#[test]
fn a_file_too_large_to_hash_counts_by_size_and_time() {
    let mut bench = Bench::new("truncate -s 65M big");
    let tasks = [task("t", "true", &["big"], &[])];
    bench.run(&tasks);
    bench.shell("cp -p big other; mv other big");
    assert_eq!(bench.all_done(&tasks)[0].input_size, Some(Bytes::mib(65)));
    bench.shell("touch -d 2040-01-01 big");
    assert_eq!(bench.reasons(&tasks), ["its input big changed"]);
}

#[test]
fn without_outputs_only_the_last_attempt_counts() {
    let mut bench = Bench::new("");
    let tasks = [task("bare", "true", &[], &[]), task("maker", "echo 1 >x", &[], &["x"])];
    assert_eq!(bench.reasons(&tasks), ["it has not succeeded before"; 2]);
    for (outcome, reason) in
        [(Some(Outcome::Failed), "it failed last time"), (None, "it was cut short last time")]
    {
        bench.run(&tasks);
        bench.all_done(&tasks);
        for task in &tasks {
            bench.attempt(bench.launch(task), outcome);
        }
        assert_eq!(bench.reasons(&tasks), [reason]);
    }
}

#[test]
fn going_back_to_an_earlier_param_reuses_its_outputs() {
    let mut bench = Bench::new("");
    let with = |number: u64| {
        let made = task("t", &format!("echo >{number}.out"), &[], &[&format!("{number}.out")]);
        [Examinee { recipe: Recipe([0, 0, number, 0, 0, 0, 0]), ..made }]
    };
    bench.run(&with(1));
    let first = bench.all_done(&with(1));
    assert_eq!(bench.reasons(&with(2)), ["its params changed"]);
    bench.run(&with(2));
    assert_eq!(bench.all_done(&with(1)), first);
}

#[test]
fn params_and_the_callers_variables_count_where_they_are_mentioned() {
    let mut bench = Bench::new("echo ': $param_cutoff $param_token' >a.sh; echo ': ${LATER}' >plain");
    let tasks = [task("a", "sh a.sh", &[], &[]), task("b", "sh plain", &["plain"], &[])];
    let params = [("cutoff", "1"), ("other", "1"), ("token", "hunter2")];
    bench.project.params = params.map(|(name, value)| (name.into(), value.into())).into();
    bench.run(&tasks);
    bench.shell("! grep -rq hunter2 .highwater");
    bench.project.params.insert("other".into(), "2".into());
    bench.all_done(&tasks);
    bench.project.params.insert("token".into(), "hunter3".into());
    let environment = vec![("LATER".into(), "1".into())];
    bench.project.caller = Some(Arc::new(Caller { environment, ..Caller::default() }));
    let expected = ["its param token changed", "a variable that it takes from its caller changed"];
    assert_eq!(bench.reasons(&tasks), expected);
}

#[test]
fn a_shared_script_names_other_files_for_each_item() {
    let mut bench = Bench::new(
        "mkdir in; for n in $(seq 99); do echo $n >in/$n.txt; done; echo 'cat \"in/$item.txt\"' >a.sh",
    );
    let item = |number: u32| Examinee {
        env: vec![("item".into(), number.to_string())],
        ..task(&format!("t[{number}]"), &format!("sh a.sh word{number}"), &[], &[])
    };
    let tasks: Vec<_> = (1..100).map(item).collect();
    bench.run(&tasks);
    bench.shell("echo edited >in/90.txt; echo : >word95; chmod +x word95; touch -d 2040-01-01 word95");
    assert_eq!(bench.reasons(&tasks), ["its file in/90.txt changed", "its script word95 changed"]);
}

#[test]
fn an_adopted_task_is_done_until_its_environment_file_changes() {
    let mut bench = Bench::new("echo in >in; echo mine >out; echo a >env.yaml");
    let tasks = [Examinee {
        environment_files: vec!["env.yaml".into()],
        ..task("t", "cp in out", &["in"], &["out"])
    }];
    let group = Some(("whole".into(), Shape::Parts { size: Bytes(3), parts: 2 }));
    let provenance = Provenance { group: group.clone(), ..bench.provenance(&tasks[0]) };
    bench.ask::<()>(Question::Adopt(vec![(tasks[0].clone(), provenance.clone())]));
    assert_eq!(bench.all_done(&tasks)[0].result, provenance.result);
    let shapes: Shapes = bench.ask(Question::Shapes(vec!["whole".into(), "other".into()]));
    assert_eq!(shapes, [group.map(|(_, shape)| shape), None]);
    assert!(Makers::read(&bench.project.directory).of("out")[0].story.is_adopted);
    bench.shell("echo bb >env.yaml");
    assert_eq!(bench.reasons(&tasks), ["its environment file env.yaml changed"]);
    bench.run(&tasks);
    bench.shell("grep -rqx mine .highwater/aside");
}

#[test]
fn a_success_from_the_store_moves_into_the_list() {
    let mut bench = Bench::new("echo 1 >in; echo 2 >other; echo : >a.sh");
    let tasks = [task("t", "sh a.sh >out", &["in"], &["out"]), task("u", "true", &["other"], &[])];
    let store = |task: &Examinee| {
        let launch = Launch { provenance: None, ..bench.launch(task) };
        let (workdir, caller) = (&bench.project.directory, &Caller::default());
        let command = mentions::Command {
            workdir,
            texts: &task.command_texts,
            param_variables: &[],
            env: &launch.env.clone(),
            caller,
            container: None,
            has_packages: false,
            inputs: &task.inputs,
            outputs: &task.outputs,
        };
        let mut cache = mentions::Cache::new(caller);
        let mentions = command.scan(None, &mut cache, None).mentions(&command, &mut cache);
        let inputs =
            task.inputs.iter().map(|input| FileInspector::new(workdir).facts(input.text()).ok()).collect();
        let result = bench.attempt(launch, Some(Outcome::Succeeded)).unwrap();
        StoredSuccess {
            task: task.clone(),
            provenance: bench.provenance(task),
            run: bench.project.run,
            ended_at: std::time::SystemTime::now().into(),
            params: Arc::default(),
            inputs,
            outputs: result.outputs,
            mentions,
        }
    };
    let stored: Vec<_> = tasks.iter().map(store).collect();
    bench.shell("echo 33 >other");
    bench.next_run();
    bench.ask::<()>(Question::Recall(stored.clone()));
    let findings: Vec<Finding> = bench.ask(Question::Examine(tasks.to_vec()));
    assert!(matches!(&findings[1], Finding::Stale(stale) if stale.because == "its input other changed"));
    bench.relocate("cp -r");
    let done = bench.all_done(&tasks[..1]).remove(0);
    assert_eq!((done.run, done.result), (stored[0].run, stored[0].provenance.result));
    assert_eq!(findings[0], Finding::Done(done));
}

#[test]
fn the_maker_of_a_file_is_found_with_all_that_it_read() {
    let bench = Bench::new(SOURCES);
    bench.run(&pipeline(&bench));
    let makers = Makers::read(&bench.project.directory);
    let [success] = makers.of(&makers.project_path(&bench.path("out/deep/b")))[..] else { panic!() };
    assert_eq!((&*success.task, &*success.story.command), ("folder", "cp -r data out"));
    let read: Vec<_> = success.inputs[0].files.iter().map(|file| &*file.path).collect();
    assert_eq!(read, ["data/a", "data/deep/b", "data/empty/"]);
    assert_eq!(makers.of("up")[0].inputs[0].files[0].path, "copy");
    assert!(makers.of("raw").is_empty());
}
