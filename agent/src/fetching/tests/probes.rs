//! Probes of files that are on other nodes.

use highwater_common::ids::TaskId;
use highwater_common::link::{Caller, Probe, Probed};
use highwater_common::workflow::{Input, Source};

use super::*;
use crate::probing::Prober;

async fn probe(node: &Node, elsewhere: Option<FileList>) -> Probed {
    let glob = |text: &str| Input::Glob { glob: text.into() };
    let probe = Probe {
        objects: None,
        run: RUN,
        task: TaskId(1),
        workdir: Workdir::Fresh("calls".into()),
        paths: vec!["../big".into(), glob("**/*.vcf"), ".".into(), "none".into()],
        sources: vec![Source::Glob("**/*.vcf".into()), Source::Lines("far/names".into())],
        user: None,
        filing: None,
        umask: None,
        removals: Vec::new(),
        elsewhere: elsewhere.map(Box::new),
    };
    let mut prober = Prober::new(node.means.clone(), None, Caller::default());
    prober.ask([probe].into());
    loop {
        if let Some(answer) = prober.next_batch().await.unwrap().pop() {
            return answer;
        }
    }
}

#[tokio::test]
async fn a_probe_answers_as_if_the_files_were_here_and_moves_only_those_that_it_reads() {
    let [holder, node] = ["n1", "n2"].map(Node::new);
    holder.write("big", noise(100_000));
    holder.write("calls/far/1.vcf", "far");
    holder.write("calls/far/list", "a\nb\n");
    holder.link("calls/far/names", "list");
    for node in [&holder, &node] {
        node.write("calls/near/2.vcf", "near");
    }
    node.write("calls/far/old.vcf", "out of date");
    let mut elsewhere = list(&holder.publish("big"), &[&holder]);
    elsewhere.files.extend(list(&holder.publish("calls/far"), &[&holder]).files);
    let expected = probe(&holder, None).await;
    assert_eq!(expected.listings[1].as_ref().unwrap().rows, [["a"], ["b"]]);

    fs::remove_file(holder.path("big")).unwrap();
    fs::remove_file(holder.path("calls/far/1.vcf")).unwrap();
    let answer = probe(&node, Some(elsewhere.clone())).await;
    let sizes = |answer: &Probed| answer.files.iter().map(|it| it.map(|it| it.size)).collect::<Vec<_>>();
    assert_eq!((sizes(&answer), &answer.listings), (sizes(&expected), &expected.listings));
    assert!(!node.path("big").exists() && node.staged() == 0);

    fs::remove_file(holder.path("calls/far/list")).unwrap();
    assert_eq!(probe(&node, Some(elsewhere)).await.failure.unwrap().bad_copies[0].path, "calls/far");
}
