//! What crosses the network, and what happens when a source fails.

use std::sync::atomic::{AtomicU32, Ordering};

use highwater_common::link::Blame;

use super::*;

const LARGE: usize = 5 << 20;

fn holder_of_large_file(name: &str) -> (Node, Placed) {
    let holder = Node::new(name);
    holder.write("ref.fa", noise(LARGE));
    let placed = holder.publish("ref.fa");
    (holder, placed)
}

fn in_another_run(list: FileList) -> FileList {
    FileList { run: RunId(Uuid::max()), ..list }
}

#[test]
fn a_broken_transfer_goes_on_from_where_it_was_even_with_another_holder() {
    let ((first, placed), (second, _), node) =
        (holder_of_large_file("n1"), holder_of_large_file("n2"), Node::new("n3"));
    *first.service.breaks.lock().unwrap() = vec![0, 0, 1_000_003, 700_001];
    let delivered = node.deliver(&list(&placed, &[&first, &second]));
    assert_eq!((delivered.outcome, delivered.bytes), (Ok(()), LARGE as u64));
    assert!(first.service.breaks.lock().unwrap().is_empty() && delivered.bad_copies.is_empty());
    assert!(fs::read(node.path("ref.fa")).unwrap() == noise(LARGE));
}

#[test]
fn a_copy_that_a_task_has_changed_or_removed_is_bad_and_never_arrives() {
    let spoilers: [fn(&Path); 4] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::write(path, "good").unwrap(),
        |path| fs::write(path, "evil data").unwrap(),
        |path| {
            fs::rename(path, path.with_extension("moved")).unwrap();
            symlink(path.with_extension("moved"), path).unwrap();
        },
    ];
    for (spoil, output) in spoilers.into_iter().flat_map(|spoil| [(spoil, "d/b"), (spoil, "d")]) {
        let [bad, good, node] = ["bad", "good", "n3"].map(Node::new);
        for holder in [&bad, &good] {
            holder.write("d/a", "first");
            holder.write("d/b", "good data");
        }
        let (placed, _) = (bad.publish(output), good.publish(output));
        spoil(&bad.path("d/b"));
        let bad_copy = BadCopy { node: "bad".into(), path: output.into(), digest: placed.content.digest };
        let failed = node.deliver(&list(&placed, &[&bad]));
        assert_eq!(
            (failed.outcome.unwrap_err().blame, failed.bad_copies),
            (Blame::Source, vec![bad_copy.clone()])
        );
        assert!(!node.path("d").exists());
        let delivered = node.deliver(&list(&placed, &[&bad, &good]));
        assert_eq!((delivered.outcome, delivered.bad_copies), (Ok(()), vec![bad_copy]));
        assert_eq!(node.tree("d/b"), ["d/b=good data"]);
    }
}

#[test]
fn a_file_crosses_the_network_once_for_all_fetches_runs_and_restarts_of_its_owner() {
    let ((holder, placed), mut node) = (holder_of_large_file("n1"), Node::new("n2"));
    let (wanted, tally) = (list(&placed, &[&holder]), Tally::default());
    let delivery =
        Delivery { means: &node.means, user: None, list: &wanted, tally: &tally, is_cancelled: &|| false };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| delivery.deliver().unwrap());
        }
    });
    assert_eq!(tally.transfers()[0].bytes.0, LARGE as u64);
    assert!(node.means.store.cache.has(OWNER, placed.content.digest));
    node.restart();
    assert_eq!(node.fetch(&placed, &holder), 0);

    // A task's change reaches neither the cache nor a later run.
    fs::File::options().write(true).open(node.path("ref.fa")).unwrap().write_all(b"changed").unwrap();
    assert_eq!(node.deliver(&in_another_run(list(&placed, &[]))).outcome, Ok(()));
    assert!(
        fs::read(node.means.state.run_folder(RunId(Uuid::max())).join("ref.fa")).unwrap() == noise(LARGE)
    );
}

#[test]
fn another_owner_gets_nothing_from_a_holder_or_from_the_cache() {
    let ((holder, placed), node) = (holder_of_large_file("n1"), Node::new("n2"));
    node.fetch(&placed, &holder);
    assert!(node.means.store.cache.has(OWNER, placed.content.digest));
    let delivered = node.deliver(&in_another_run(list_of("ben", &placed, &[&holder, &node])));
    assert!(delivered.outcome.is_err() && delivered.bytes == 0);
}

#[test]
fn the_cache_serves_a_removed_copy_and_drops_a_damaged_one() {
    let ((holder, placed), [node, third]) = (holder_of_large_file("n1"), ["n2", "n3"].map(Node::new));
    node.fetch(&placed, &holder);
    fs::remove_file(node.path("ref.fa")).unwrap();
    assert!(node.means.store.cache.has(OWNER, placed.content.digest));
    assert_eq!(third.fetch(&placed, &node), LARGE as u64);

    let cached = fs::read_dir(node.state_dir.path().join("content/cache")).unwrap().next().unwrap().unwrap();
    fs::File::options().write(true).open(cached.path()).unwrap().write_all(b"rot").unwrap();
    assert_eq!(node.fetch(&placed, &holder), LARGE as u64);
    assert!(fs::read(node.path("ref.fa")).unwrap() == noise(LARGE));
}

#[test]
fn the_cache_stays_within_its_bound() {
    let (holder, mut node) = (Node::new("n1"), Node::new("n2"));
    node.means = means(node.state_dir.path(), Some(Bytes::kib(8)));
    let fetch = |name: &str| {
        holder.write(name, name);
        let placed = holder.publish(name);
        node.fetch(&placed, &holder);
        assert!(node.means.store.cache.has(OWNER, placed.content.digest));
        placed.content.digest
    };
    let digests = ["a", "b", "c"].map(fetch);
    assert_eq!(digests.map(|digest| node.means.store.cache.has(OWNER, digest)), [false, true, true]);
    assert_eq!(fs::read_dir(node.state_dir.path().join("content/cache")).unwrap().count(), 2);
}

#[test]
fn a_cancelled_fetch_leaves_nothing() {
    let ((holder, placed), node) = (holder_of_large_file("n1"), Node::new("n2"));
    let (list, tally, checks) = (list(&placed, &[&holder]), Tally::default(), AtomicU32::new(0));
    let is_cancelled = &|| checks.fetch_add(1, Ordering::Relaxed) >= 8;
    assert!(
        Delivery { means: &node.means, user: None, list: &list, tally: &tally, is_cancelled }
            .deliver()
            .is_err()
    );
    assert!((1..LARGE as u64).contains(&tally.transfers()[0].bytes.0));
    assert!(!node.path("ref.fa").exists() && node.staged() == 0);
}

#[test]
fn a_file_for_which_the_disk_has_no_room_is_the_nodes_fault() {
    let (holder, node) = (Node::new("n1"), Node::new("n2"));
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    for size in [10, LARGE] {
        let filled =
            crate::content::Partial::default().fill(&full, size as u64, &mut &noise(size)[..], &|| false);
        assert!(matches!(filled, Err(crate::content::Fault::Disk(_))), "{filled:?}");
    }
    holder.write("huge", "x");
    let mut placed = holder.publish("huge");
    placed.content.size = Bytes(u64::MAX);
    let failure = node.deliver(&list(&placed, &[&holder])).outcome.unwrap_err();
    assert!(
        failure.blame == Blame::Node && failure.reason.starts_with("could not store huge: "),
        "{failure:?}"
    );
}
