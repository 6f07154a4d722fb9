//! Leftovers, temporary outputs and crashes.

use highwater_common::link::Listed;
use highwater_common::workflow::Source;

use super::*;
use crate::outputs::remove_temporary;

fn item(name: &str) -> Examinee {
    let output = format!("parts/{name}.txt");
    task(&format!("each[{name}]"), &format!("echo {name} >{output}"), &[], &[&output])
}

fn gather() -> Examinee {
    task("gather", "cat parts/*.txt >all", &["parts/*.txt"], &["all"])
}

fn temporary(task: Examinee) -> Examinee {
    Examinee { temporary: vec![0], ..task }
}

impl Bench {
    /// Returns the notice, if the output is kept.
    fn remove(&self, name: &str) -> Option<String> {
        remove_temporary(&self.records(), self.project.run, &self.project.directory, name).map(|it| it.text)
    }

    fn list(&self, pattern: &str) -> Vec<(String, bool)> {
        let question = Question::List {
            workdir: PathBuf::new(),
            sources: vec![Source::Glob(pattern.into())],
            access: None,
        };
        let Listed { listing, outputs } = self.ask::<Vec<Listed>>(question).remove(0);
        let is_output = |row| outputs.iter().any(|(index, _)| *index == row);
        listing.rows.concat().into_iter().zip(0..).map(|(path, row)| (path, is_output(row))).collect()
    }
}

#[test]
fn claimed_outputs_are_seen_and_others_are_hidden_in_a_copy_too() {
    for program in ["mv", "cp -r"] {
        let mut bench = Bench::new("");
        bench.run(&[item("a"), item("b"), gather()]);
        bench.shell("find parts all -exec touch -d 2040-01-01 {} +");
        bench.relocate(program);
        bench.reuse(&[item("a")]);
        bench.run(&[gather()]);
        assert_eq!(bench.shell("cat all parts/b.txt"), "a\nb\n");
        assert!(!bench.path(".highwater/aside").exists());
        bench.all_done(&[item("a"), gather()]);
        assert_eq!(bench.reasons(&[Examinee { takes_leftovers: true, ..gather() }]).len(), 1);
        bench.shell("echo mine >parts/b.txt");
        assert_eq!(bench.reasons(&[gather()]), ["its input parts/*.txt changed"]);
    }
}

#[test]
fn a_reader_fails_if_another_run_has_replaced_what_its_run_claimed() {
    let mut bench = Bench::new("");
    bench.run(&[item("a")]);
    bench.reuse(&[item("a")]);
    let reader = bench.launch(&gather());
    bench.shell("touch -d '1 second ago' .highwater/claims/*/*");
    bench.next_run();
    bench.run(&[item("a")]);
    let reason = bench.attempt(reader, Some(Outcome::Succeeded)).unwrap().reason.unwrap();
    assert!(reason.contains("another run has replaced parts/a.txt"), "{reason}");
}

#[test]
fn an_output_that_a_reused_task_has_read_through_a_link_is_not_made_again() {
    for input in ["link", "alias/a.txt", "parts/a.txt"] {
        let mut bench = Bench::new("ln -s parts/a.txt link; ln -s parts alias");
        let reader = task("reader", "true", &[input], &[]);
        bench.run(&[item("a"), item("b"), reader.clone()]);
        bench.relocate("cp -r");
        bench.reuse(&[reader]);
        bench.ask::<()>(Question::Close);
        bench.run(&[item("b")]);
        let reason =
            bench.attempt(bench.launch(&item("a")), Some(Outcome::Succeeded)).unwrap().reason.unwrap();
        assert!(reason.contains("reader has already read its output parts/a.txt"), "{reason}");
    }
}

#[test]
fn removed_temporary_outputs_leave_their_makers_and_readers_done() {
    let mut bench = Bench::new("");
    let tasks = [
        temporary(item("a")),
        item("b"),
        temporary(task("folder", "mkdir -p tmp/d/e; echo 1 >tmp/d/x", &[], &["tmp/d/"])),
        gather(),
        task("file", "true", &["parts/a.txt", "tmp/d/x"], &[]),
        task("around", "true", &["tmp", "parts"], &[]),
        task("named", "cat parts/a.txt", &[], &[]),
    ];
    bench.run(&tasks);
    bench.reuse(&tasks);
    assert_eq!([bench.remove("parts/a.txt"), bench.remove("tmp/d/")], [None, None]);
    assert_eq!(bench.shell("find parts tmp"), "parts\nparts/b.txt\ntmp\n");
    bench.relocate("cp -r");
    let missing: Vec<_> = bench.all_done(&tasks).into_iter().map(|done| done.missing.len()).collect();
    assert_eq!(missing, [1, 0, 1, 0, 0, 0, 0]);
    assert_eq!(bench.reasons(&[item("a")]), ["its output parts/a.txt is missing"]);

    bench.shell("touch parts/mine.txt");
    let listed = [("parts/a.txt", true), ("parts/b.txt", true), ("parts/mine.txt", false)];
    assert_eq!(bench.list("parts/*.txt"), listed.map(|(path, is_output)| (path.to_owned(), is_output)));
    assert_eq!(bench.list("./**/x"), [("./tmp/d/x".to_owned(), true)]);
    assert_eq!(bench.list("tmp/*/"), [("tmp/d/".to_owned(), true)]);

    bench.run(&tasks[..1]);
    assert!(!bench.path(".highwater/aside").exists());
    assert_eq!(bench.remove("parts/a.txt"), None);
}

#[test]
fn what_a_removed_temporary_script_named_still_counts() {
    let mut bench = Bench::new("echo 1 >settings.txt");
    let environment = vec![("MODE".into(), "fast".into())];
    bench.project.caller = Some(Arc::new(Caller { environment, ..Caller::default() }));
    bench.shell("echo 'cat settings.txt; : $MODE' >template");
    let maker = temporary(task("maker", "cp template made.sh", &["template"], &["made.sh"]));
    let tasks = [task("user", "sh made.sh", &["made.sh"], &[])];
    bench.run(&[maker, tasks[0].clone()]);
    assert_eq!(bench.remove("made.sh"), None);
    bench.all_done(&tasks);
    bench.shell("echo 22 >settings.txt");
    assert_eq!(bench.reasons(&tasks).len(), 1);
}

#[test]
fn a_temporary_output_is_kept_unless_it_can_be_made_again() {
    let mut bench = Bench::new("echo 1 >raw; echo 2 >mine");
    bench.run(&[
        item("a"),
        item("b"),
        task("consumer", "cp raw packed; rm raw", &["raw"], &["packed"]),
        task("folder", "mkdir d; touch d/x", &[], &["d"]),
    ]);
    bench.shell("echo more >>parts/a.txt; touch d/notes");
    let before = bench.shell("find . -name .highwater -prune -o -print");
    let causes = [
        ("parts/a.txt", "it has changed"),
        ("packed", "it may be the only copy"),
        ("d", "its file notes was not written"),
        ("mine", "no record shows"),
    ];
    for (name, cause) in causes {
        assert!(bench.remove(name).unwrap().contains(cause), "{:?}", bench.remove(name));
    }
    bench.next_run();
    assert!(bench.remove("parts/b.txt").unwrap().contains("another run"));
    assert_eq!(bench.shell("find . -name .highwater -prune -o -print"), before);
}

#[test]
fn an_adopted_folder_behind_a_link_is_made_again_behind_that_link() {
    let mut bench = Bench::new("mkdir disk; ln -s disk out; echo old >out/a");
    let tasks = [task("t", "echo new >>out/a", &[], &["out/"])];
    bench.ask::<()>(Question::Adopt(vec![(tasks[0].clone(), bench.provenance(&tasks[0]))]));
    bench.all_done(&tasks);
    bench.run(&tasks);
    assert_eq!(bench.shell("cat disk/a"), "new\n");
}

#[test]
fn a_crashed_attempt_is_rolled_back_but_not_in_a_dry_run() {
    let mut bench = Bench::new("");
    bench.run(&[item("a")]);
    let first = bench.all_done(&[item("a")]);
    let half = Examinee { command_texts: vec!["echo half >parts/a.txt".into()], ..item("a") };
    bench.attempt(bench.launch(&half), None);
    let crashed = bench.snapshot();
    bench.next_run();
    bench.project.is_dry_run = true;
    assert_eq!(bench.reasons(&[item("a")]), ["it was cut short last time"]);
    assert_eq!(bench.snapshot(), crashed);
    bench.project.is_dry_run = false;
    assert_eq!(bench.all_done(&[item("a")]), first);
    assert_eq!(bench.shell("cat parts/a.txt"), "a\n");
}
