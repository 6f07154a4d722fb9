//! `highwater download` against a stand-in for a coordinator, which names bad paths and breaks its connections.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use nix::sys::signal::Signal;
use serde_json::json;

use super::files_in;
use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_path_that_leads_out_of_the_folder_or_was_not_asked_for_is_refused,
        a_broken_transfer_goes_on_from_where_it_was_unless_the_file_has_changed,
        an_interrupted_download_leaves_no_part_of_a_file,
    ],
}

/// Lists these paths as files of six bytes. `send` answers each request for a file, and is given the request's head.
fn serve(machine: &mut Machine, paths: &[&str], send: fn(&str, &mut TcpStream)) {
    let file = |path| {
        let time = "2026-01-01T00:00:00Z";
        json!({ "path": path, "node": "n1", "size_bytes": 6, "modified_at": time, "executable": false, "version": "v" })
    };
    let (run, files) = (uuid::Uuid::nil(), paths.iter().map(file).collect::<Vec<_>>());
    let page =
        json!({ "run": run, "has_ended": true, "files": files, "omitted": [], "unreached": [] }).to_string();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    machine.write("token", "any");
    machine.unset("HIGHWATER_STATE_DIR").set("HIGHWATER_TOKEN_FILE", "token");
    machine.set("HIGHWATER_COORDINATOR", format!("http://{}", listener.local_addr().unwrap()));
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            if head.contains("/files?") {
                respond(&mut stream, 200, "", page.len(), &page);
            } else {
                send(&head, &mut stream);
            }
        }
    });
}

fn respond(stream: &mut TcpStream, status: u16, version: &str, length: usize, body: &str) {
    let headers = format!("connection: close\r\netag: \"{version}\"\r\ncontent-length: {length}");
    _ = write!(stream, "HTTP/1.1 {status} OK\r\n{headers}\r\n\r\n{body}");
}

fn a_path_that_leads_out_of_the_folder_or_was_not_asked_for_is_refused(machine: &mut Machine) {
    let absolute = machine.path("top/absolute");
    let paths = ["../up", "a/../../up", absolute.to_str().unwrap(), "", "a/good", "other"];
    serve(machine, &paths, |_, stream| respond(stream, 206, "v", 6, "abcdef"));
    machine
        .highwater(&["download", "last", "a", "--to", "top/got"])
        .refused(1, "other: the server named a path");
    assert_eq!(files_in(machine, "top"), ["got/a/good"]);
    machine.highwater(&["download", "last", "--to", "top/got"]).refused(1, "../up: the server named a path");
    assert_eq!(files_in(machine, "top"), ["got/a/good", "got/other"]);
}

fn a_broken_transfer_goes_on_from_where_it_was_unless_the_file_has_changed(machine: &mut Machine) {
    serve(machine, &["changed", "steady"], |head, stream| {
        if !head.contains("range: bytes=3-") {
            respond(stream, 206, "v", 6, "abc");
        } else if head.contains("/changed") {
            respond(stream, 200, "w", 6, "uvwxyz");
        } else {
            respond(stream, 206, "v", 3, "def");
        }
    });
    machine.highwater(&["download", "last", "--to", "got"]).refused(1, "changed: it has changed");
    assert_eq!(files_in(machine, "got"), ["steady"]);
    assert_eq!(machine.read("got/steady"), "abcdef");
}

fn an_interrupted_download_leaves_no_part_of_a_file(machine: &mut Machine) {
    serve(machine, &["slow"], |_, stream| {
        respond(stream, 206, "v", 6, "abc");
        // This returns when the client hangs up.
        _ = stream.peek(&mut [0]);
    });
    let download = machine.command(&["download", "last", "--to", "got"]).spawn().unwrap();
    eventually("a part has arrived", || machine.shell("cat got/.highwater-*").stdout == "abc");
    signal(download.id(), Signal::SIGTERM);
    Printed::from(download.wait_with_output().unwrap()).refused(1, "interrupted");
    assert_eq!(files_in(machine, "got"), [""; 0]);
}
