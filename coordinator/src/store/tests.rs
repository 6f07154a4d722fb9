//! The store by itself.

use std::time::Duration;

use highwater_common::api::{RunState, WorkflowText};
use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::Time;
use highwater_common::workflow;
use highwater_scheduler::records::{Record, RunRecord, TaskRecord};
use serde::Serialize;

use super::format::FORMAT;
use super::kv::Batch;
use super::*;

#[test]
fn each_opening_starts_a_new_epoch() {
    let directory = tempfile::tempdir().unwrap();
    let epochs = [(); 3].map(|()| Store::open(directory.path()).unwrap().epoch());
    assert_eq!(epochs, [1, 2, 3]);
}

#[test]
fn a_store_of_a_newer_format_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    store.kv.put(keys::FORMAT.into(), &(FORMAT + 1)).unwrap();
    store.commit(&[]).unwrap();
    drop(store);
    let refusal = Store::open(directory.path()).err().unwrap().to_string();
    assert!(refusal.contains("Use a newer Highwater"), "{refusal}");
}

#[test]
fn a_large_value_comes_back_whole_and_makes_no_unsynced_blob() {
    let directory = tempfile::tempdir().unwrap();
    let value: Vec<u32> = (0..400_000).collect();
    let store = Store::open(directory.path()).unwrap();
    store.kv.put(b"large".into(), &value).unwrap();
    store.commit(&[]).unwrap();
    drop(store);
    assert_eq!(Store::open(directory.path()).unwrap().kv.get(b"large").unwrap(), Some(value));
    assert_eq!(std::fs::read_dir(directory.path().join("store/blobs")).unwrap().count(), 0);
}

#[test]
fn removing_a_node_takes_its_parts_and_no_node_with_a_longer_name() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    let ([short, long], value) =
        (["slurm-1", "slurm-10"].map(|name| keys::node(&name.into())), vec![7; 4000]);
    put(&store, &long, &value);
    put(&store, &short, &value);
    let has_parts = || !matches!(store.kv.get::<()>(&[b"~", &short[..], &[0; 8]].concat()), Ok(None));
    assert!(has_parts());
    store.commit(&[Write::Record(Record::NoNode("slurm-1".into()))]).unwrap();
    assert_eq!([&short, &long].map(|key| store.kv.get(key).unwrap()), [None, Some(value)]);
    assert!(!has_parts());
}

fn put(store: &Store, key: &[u8], value: &impl Serialize) {
    let mut batch = Batch::default();
    batch.put(key.into(), value).unwrap();
    store.kv.apply(batch).unwrap();
}

#[test]
fn a_snapshot_shows_nothing_of_what_is_written_while_it_is_read() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    (0..600_u32).for_each(|number| put(&store, &keys::order(&(2 * number).to_be_bytes()), &number));
    put(&store, b"z", &"old".repeat(5000));
    let read = |meanwhile: &dyn Fn(u32)| {
        let (mut records, mut count) = (Vec::new(), 0);
        let checksum_matches = store.kv.snapshot().for_each_record(|key, json| {
            records.push((key.to_vec(), json.to_vec()));
            count += 1;
            meanwhile(count);
            Ok::<_, StoreError>(())
        });
        assert!(checksum_matches.unwrap());
        records
    };
    let undisturbed = read(&|_| {});
    let disturbed = read(&|count| {
        let (mut batch, ahead) = (Batch::default(), 1300 - count);
        batch.remove(keys::order(&(ahead - 100).to_be_bytes()));
        batch.put(keys::order(&ahead.to_be_bytes()), &"new").unwrap();
        batch.put(b"z".into(), &"new".repeat(2000)).unwrap();
        store.kv.apply(batch).unwrap();
    });
    assert!(undisturbed == disturbed && store.audit(|| true).is_ok());
}

fn ended_run(store: &Store, tasks: u32) -> RunId {
    let text =
        WorkflowText { text: "name: a\ntasks: { t: { run: 'true' } }".into(), ..WorkflowText::default() };
    let (id, workflow) = (RunId(uuid::Uuid::new_v4()), workflow::read(&text, None).unwrap());
    store.put_workflow(id, &workflow, None).unwrap();
    let run = RunRecord::new(id, &workflow, "owner", Time::EPOCH);
    let run = RunRecord { state: RunState::Failed, ended_at: Some(Time::EPOCH), ..run };
    let task = TaskRecord::untouched(workflow.task(TaskId(0)));
    let tasks = (0..tasks).map(|number| Write::Record(Record::Task(id, TaskId(number), task.clone())));
    store
        .commit(&Vec::from_iter(tasks.chain([Write::Listed(id), Write::Record(Record::Run(run.into()))])))
        .unwrap();
    id
}

#[test]
fn a_run_is_either_retried_or_expired_and_is_purged_in_batches() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    let [retried, expired] = [1, 600].map(|tasks| ended_run(&store, tasks));
    let day = Duration::from_secs(24 * 3600);
    store.expire_runs(Time::EPOCH + day, day, &[]).unwrap();
    assert_eq!(store.runs(None).count(), 2);

    store.mark_live(retried, None).unwrap();
    store.expire_runs(Time::EPOCH + 2 * day, day, &[]).unwrap();
    assert!(matches!(store.mark_live(expired, None), Err(StoreError::Expired(_))));
    assert!(store.workflow(expired).is_ok(), "a reader that has the run's record can finish");
    assert_eq!([(); 3].map(|()| store.purge_expired().unwrap()), [true, true, false]);
    assert!(store.task(expired, TaskId(599)).unwrap().is_none() && store.workflow(retried).is_ok());
}

#[test]
fn a_store_without_its_witness_opens_in_an_epoch_beyond_all_that_it_may_have_lost() {
    let directory = tempfile::tempdir().unwrap();
    drop(Store::open(directory.path()).unwrap());
    std::fs::write(directory.path().join("store.witness"), "").unwrap();
    assert!(Store::open(directory.path()).unwrap().epoch() > 1_000_000);
}

#[test]
fn a_sealed_store_of_a_newer_format_is_refused_without_being_opened() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    store.kv.update_witness(|record| record.format = FORMAT + 1).unwrap();
    store.seal().unwrap();
    drop(store);
    let before = files::checksum(directory.path()).unwrap();
    assert!(matches!(Store::open(directory.path()), Err(StoreError::Newer { .. })));
    assert_eq!(files::checksum(directory.path()).unwrap(), before);
}
