//! What is published, and how it comes out in another node's folder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use highwater_common::content::Form;
use highwater_common::link::Blame;
use highwater_common::workflow::Input;

use super::*;
use crate::content::{Holdings, remove_uploads, tidy_up};
use crate::files::FileStamp;
use crate::outputs::remove_temporary;

fn two_nodes() -> [Node; 2] {
    ["n1", "n2"].map(Node::new)
}

fn set_aside(node: &Node, path: &str) -> Vec<String> {
    let folder = format!(".highwater/aside/{}/replaced/", RUN.short());
    node.tree(&format!("{folder}{path}")).iter().map(|it| it.replace(&folder, "")).collect()
}

#[test]
fn a_folder_arrives_with_its_links_empty_folders_times_and_executable_bits() {
    let [holder, node] = two_nodes();
    holder.write("out/run.sh", "echo");
    fs::set_permissions(holder.path("out/run.sh"), fs::Permissions::from_mode(0o700)).unwrap();
    holder.write("out/deep/none", "");
    fs::create_dir(holder.path("out/empty")).unwrap();
    holder.write("other/x", "elsewhere");
    holder.link("out/deep/inner", "../run.sh");
    holder.link("out/deep/spelt-out", holder.path("out/run.sh"));
    holder.link("out/system", "/etc");
    holder.link("out/file", "../other/x");
    holder.link("out/folder", holder.path("other"));
    holder.link("out/up", "..");
    holder.link("out/broken", "../nothing");
    let placed = holder.publish("out");
    node.write("out/own", "stays");
    node.fetch(&placed, &holder);
    let expected = [
        "out/broken>../nothing",
        "out/deep/inner>../run.sh",
        "out/deep/none=",
        "out/deep/spelt-out>../run.sh",
        "out/empty/",
        "out/file=elsewhere",
        "out/folder/x=elsewhere",
        "out/own=stays",
        "out/run.sh=echo",
        "out/system>/etc",
        "out/up>..",
    ];
    assert_eq!(node.tree(""), expected);
    let [script, file] = ["out/run.sh", "out/file"].map(|path| fs::metadata(node.path(path)).unwrap());
    assert_eq!((script.mode() & 0o100, file.mode() & 0o100), (0o100, 0));
    assert_eq!(FileStamp::of(&file).modified_ns, placed.content.modified_ns);
    assert_eq!((node.fetch(&placed, &holder), holder.fetch(&placed, &node)), (0, 0));
    assert!(holder.path("out/file").is_symlink());
}

#[test]
fn an_output_that_is_a_link_travels_as_content_only_from_inside_the_runs_folder() {
    let [holder, node] = two_nodes();
    holder.write("raw", "data");
    holder.link("inside", "raw");
    holder.link("outside", "/etc/passwd");
    let (inside, outside) = (holder.publish("inside"), holder.publish("outside"));
    assert_eq!((inside.content.form, outside.content.form), (Form::File, Form::Link));
    node.fetch(&inside, &holder);
    node.fetch(&outside, &holder);
    assert_eq!(node.tree(""), ["inside=data", "outside>/etc/passwd"]);
}

#[test]
fn what_cannot_travel_is_named() {
    let node = Node::new("n1");
    node.write("d/a", "");
    nix::unistd::mkfifo(&node.path("d/pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert!(node.try_publish("d").unwrap().1[0].text.starts_with("other nodes do not get d/pipe,"));
    fs::write(node.path("d").join(OsStr::from_bytes(b"caf\xe9")), "").unwrap();
    assert!(node.try_publish("d").unwrap_err().contains(r#""caf\xE9" is not UTF-8"#));
    node.write(&["e"; 130].join("/"), "");
    assert!(node.try_publish("e").unwrap_err().contains("more than 128 folders deep"));
}

#[test]
fn a_new_version_replaces_the_old_and_keeps_what_a_task_wrote() {
    let [holder, node] = two_nodes();
    for name in ["same", "changed", "edited", "dropped/x", "becomes-folder", "becomes-file/x"] {
        holder.write(&format!("d/{name}"), "1");
    }
    node.fetch(&holder.publish("d"), &holder);
    node.write("d/edited", "e");
    fs::remove_dir_all(holder.path("d")).unwrap();
    holder.write("d/same", "1");
    for name in ["changed", "edited", "becomes-folder/x", "becomes-file"] {
        holder.write(&format!("d/{name}"), "2");
    }
    node.fetch(&holder.publish("d"), &holder);
    assert_eq!(node.tree("d"), holder.tree("d"));
    assert_eq!(set_aside(&node, "d"), ["d/edited=e"]);
}

#[test]
fn an_output_that_was_made_here_is_set_aside_and_not_deleted() {
    let [holder, node] = two_nodes();
    node.write("f", "made here");
    node.publish("f");
    holder.write("f", "made again");
    node.fetch(&holder.publish("f"), &holder);
    assert_eq!(
        (node.tree("f"), set_aside(&node, "f")),
        (vec!["f=made again".into()], vec!["f=made here".into()])
    );
}

#[test]
fn nothing_is_written_through_a_link() {
    let ([holder, node], outside) = (two_nodes(), tempfile::tempdir().unwrap());
    holder.write("d/sub/x", "1");
    node.link("d/sub", outside.path());
    let failure = node.deliver(&list(&holder.publish("d/sub/x"), &[&holder])).outcome.unwrap_err();
    assert!(
        failure.blame == Blame::Node && failure.reason.contains("d/sub is a file or a link"),
        "{failure:?}"
    );
    node.fetch(&holder.publish("d"), &holder);
    assert_eq!(node.tree("d"), ["d/sub/x=1"]);
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);

    let escaping = Placed { path: "../x".into(), ..holder.publish("d/sub/x") };
    assert_eq!(node.deliver(&list(&escaping, &[&holder])).outcome.unwrap_err().blame, Blame::Task);
}

#[test]
fn parts_of_a_folder_add_up_and_are_removed_as_a_temporary_output() {
    let [holder, node] = two_nodes();
    for name in ["a.txt", "b.log", "sub/c.txt"] {
        holder.write(&format!("d/{name}"), name);
    }
    let mut wanted = list(&holder.publish("d"), &[&holder]);
    for part in [Input::Glob { glob: "*.txt".into() }, "sub".into()] {
        wanted.files[0].parts = vec![part];
        assert_eq!(node.deliver(&wanted).outcome, Ok(()));
    }
    holder.write("f", "1");
    node.fetch(&holder.publish("f"), &holder);
    assert_eq!(node.tree(""), ["d/a.txt=a.txt", "d/sub/c.txt=sub/c.txt", "f=1"]);
    for name in ["d/", "f"] {
        assert_eq!(remove_temporary(&node.records(), RUN, &node.path(""), name), None);
    }
    assert!(node.tree("").is_empty());
}

#[test]
fn a_folder_leaves_out_the_output_of_another_task_that_lies_in_it() {
    let [first, second, node] = ["n1", "n2", "n3"].map(Node::new);
    first.write("out/inner", "1");
    let inner = first.publish("out/inner");
    second.fetch(&inner, &first);
    second.write("out/own", "2");
    node.fetch(&second.publish("out"), &second);
    assert_eq!(node.tree(""), ["out/own=2"]);
    node.fetch(&inner, &first);
    assert_eq!(node.tree(""), second.tree(""));
}

#[test]
fn uploads_leave_an_ended_runs_folder_unless_they_were_changed_or_an_output_needs_them() {
    let [holder, node] = two_nodes();
    for name in ["plain/x", "changed", "linked"] {
        holder.write(&format!("in/{name}"), name);
    }
    let mut wanted = list(&holder.publish("in"), &[&holder]);
    wanted.files[0].is_uploaded = true;
    assert_eq!(node.deliver(&wanted).outcome, Ok(()));
    node.write("in/changed", "CHANGED");
    node.link("result", "in/linked");
    node.publish("result");
    remove_uploads(&node.means.state, RUN, None).unwrap();
    assert_eq!(node.tree(""), ["in/changed=CHANGED", "in/linked=linked", "result>in/linked"]);
    assert_eq!(node.deliver(&wanted).outcome, Ok(()));
    assert_eq!(node.tree("in"), holder.tree("in"));
}

#[test]
fn after_a_loss_of_power_only_the_copies_that_may_be_short_are_set_aside() {
    let [holder, node] = two_nodes();
    for name in ["whole", "short", "changed", "unknown/x"] {
        holder.write(name, name);
        node.fetch(&holder.publish(name.trim_end_matches("/x")), &holder);
    }
    let short = fs::File::options().write(true).open(node.path("short")).unwrap();
    let time = short.metadata().unwrap().modified().unwrap();
    short.set_len(2).unwrap();
    short.set_modified(time).unwrap();
    let changed = fs::File::create(node.path("changed")).unwrap();
    changed.set_modified(time + std::time::Duration::from_secs(3600)).unwrap();
    Holdings::new(&node.means.state, RUN).forget("unknown");
    fs::create_dir(node.means.state.run_folders().join(".incoming/left")).unwrap();

    tidy_up(node.means.state.clone(), node.means.store.clone());
    assert_eq!(node.tree(""), ["changed=", "whole=whole"]);
    assert_eq!(set_aside(&node, ""), ["short=sh", "unknown/x=unknown/x"]);
    while node.staged() > 0 {
        std::thread::yield_now();
    }
}
