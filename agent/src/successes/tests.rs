use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use highwater_common::ids::RunId;
use highwater_common::link::{Recipe, ResultId};
use tempfile::TempDir;

use super::format::{Decoder, Depth, Encoded, Line};
use super::list::{self, ENDING, Event, List};
use super::writer::Writer;
use super::{FileState, Role, Story, Success, Tracked, compaction, frames};
use crate::outputs::Records;

fn project() -> (TempDir, Records) {
    let folder = tempfile::tempdir().unwrap();
    let records = Records::new(folder.path(), folder.path(), "flow", 0o022);
    (folder, records)
}

fn success(task: &str, result: u64, outputs: &[&str]) -> Success {
    let file = |number| FileState { path: format!("reference/{number}"), size: 3, ..FileState::default() };
    let output = |name: &&str| Tracked {
        name: name.to_string(),
        role: Role::Output { path: name.to_string(), is_temporary: false },
        files: Vec::new(),
    };
    let input = Tracked { name: "reference".into(), role: Role::Input, files: (0..20).map(file).collect() };
    Success {
        task: task.into(),
        run: RunId(uuid::Uuid::nil()),
        result: ResultId(result),
        upstream: ResultId(0),
        recipe: Recipe::default(),
        ended_ns: 5,
        params: vec![("n".into(), "1".into())],
        caller_variables: Vec::new(),
        inputs: vec![Arc::new(input)],
        script_inputs: Vec::new(),
        named: Arc::default(),
        outputs: outputs.iter().map(output).collect(),
        group: None,
        story: Story { command: "true".into(), ..Story::default() },
    }
}

fn line(task: &str, result: u64, outputs: &[&str]) -> Encoded {
    Encoded::success(&success(task, result, outputs), None)
}

/// Writes the lines as one writer that then ends.
fn write(records: &Records, lines: &[Encoded]) {
    let writer = Writer::new(records.clone());
    writer.append(lines).unwrap();
    writer.close();
}

fn files(records: &Records) -> Vec<PathBuf> {
    list::files_in(&list::folder_of(records), ENDING)
}

/// Returns the results of the successes that could stand for a task, with the latest first.
fn results(records: &Records, task: &str) -> Vec<u64> {
    let list = List::read(&list::folder_of(records));
    let counts = |slot: &usize| {
        list.event(*slot) != Event::Succeeded(None) || !list.is_damaged_after(list.rank(*slot))
    };
    let decode = |slot| list.decode(slot, &mut Decoder::default(), Depth::Whole);
    list.of_task(task).filter(counts).filter_map(decode).map(|success| success.result.0).collect()
}

#[test]
fn the_latest_success_for_each_set_of_outputs_survives_a_merge() {
    let (_folder, records) = project();
    write(
        &records,
        &[line("t", 1, &["a"]), line("t", 2, &["b"]), line("bare", 3, &[]), line("failed", 4, &[])],
    );
    write(&records, &[line("t", 5, &["a"]), line("bare", 6, &[]), Line::Failed("failed").encode()]);
    for _ in 0..2 {
        assert_eq!(
            ["t", "bare", "failed"].map(|task| results(&records, task)),
            [vec![5, 2], vec![6], vec![]]
        );
        compaction::merge(&records, &files(&records)).unwrap();
    }
    let list = List::read(&list::folder_of(&records));
    let read = list.decode(list.of_task("bare").start, &mut Decoder::default(), Depth::Whole);
    assert_eq!((read, files(&records).len()), (Some(success("bare", 6, &[])), 1));
}

#[test]
fn no_damage_to_a_later_file_lets_an_older_success_without_outputs_count() {
    let (_folder, records) = project();
    write(&records, &[line("bare", 1, &[]), line("maker", 2, &["a"])]);
    let older = files(&records);
    write(&records, &[Line::Begun("bare").encode()]);
    let later = files(&records).into_iter().find(|path| !older.contains(path)).unwrap();
    let sound = fs::read(&later).unwrap();
    for at in 0..sound.len() {
        let mut flipped = sound.clone();
        flipped[at] ^= 0x10;
        for damaged in [&flipped[..], &sound[..at]] {
            fs::write(&later, damaged).unwrap();
            assert_eq!([results(&records, "bare"), results(&records, "maker")], [vec![], vec![2]], "at {at}");
        }
    }
    compaction::merge(&records, &files(&records)).unwrap();
    assert!(results(&records, "bare").is_empty());
    write(&records, &[line("bare", 3, &[])]);
    assert_eq!(results(&records, "bare"), [3]);
}

#[test]
fn the_lines_after_a_damaged_one_are_read() {
    let (_folder, records) = project();
    write(&records, &[Line::Begun("first").encode(), line("second", 2, &[])]);
    let path = files(&records).remove(0);
    let mut bytes = fs::read(&path).unwrap();
    bytes[frames::HEADER.len() + 5] = 0xff;
    fs::write(&path, bytes).unwrap();
    assert_eq!(results(&records, "second"), [2]);
}

#[test]
fn a_line_comes_after_those_of_a_node_whose_clock_is_ahead() {
    let (_folder, records) = project();
    let (folder, mut bytes) = (list::folder_of(&records), frames::HEADER.to_vec());
    frames::push(&mut bytes, u64::MAX / 2, &Line::Failed("t").encode().payload);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("ahead.list"), bytes).unwrap();
    write(&records, &[line("t", 1, &[])]);
    assert_eq!(results(&records, "t"), [1]);
}

#[test]
fn the_list_stays_small_and_a_live_writer_loses_nothing() {
    let (_folder, records) = project();
    let live = Writer::new(records.clone());
    for round in 0..60 {
        live.append(&[line(&format!("live {round}"), round, &[])]).unwrap();
        write(&records, &Vec::from_iter((0..100).map(|task| line(&task.to_string(), round, &["x"]))));
        compaction::compact(&records).unwrap();
    }
    assert!((0..60).all(|round| results(&records, &format!("live {round}")) == [round]));
    assert_eq!(results(&records, "99"), [59]);
    let size: u64 =
        files(&records).iter().filter_map(|path| fs::metadata(path).ok()).map(|it| it.len()).sum();
    assert!(size < 200_000, "{size}");
}

#[test]
fn a_writer_goes_on_after_its_folder_has_been_removed() {
    let (_folder, records) = project();
    let writer = Writer::new(records.clone());
    writer.append(&[line("t", 1, &[])]).unwrap();
    fs::remove_dir_all(&records.own).unwrap();
    writer.append(&[line("u", 2, &[])]).unwrap();
    assert_eq!(results(&records, "u"), [2]);
}
