//! The web pages and the report, in a real browser.

use std::io::{BufRead, BufReader};

use nix::sys::signal::Signal;

use crate::harness::browser::{Browser, END, ENTER};
use crate::harness::*;

crate::trials! {
    [Program("chromedriver")] => [
        a_user_signs_in_submits_watches_reads_a_log_and_cancels_by_keyboard,
        ui_opens_the_local_server_signed_in_and_the_slider_shows_the_future,
        names_and_logs_that_hold_html_stay_text_on_every_page_and_in_the_report,
    ],
    [Program("curl")] => [
        pages_obey_roles_and_revocation,
        requests_from_other_sites_are_refused_and_a_ticket_works_once,
    ],
}

fn a_user_signs_in_submits_watches_reads_a_log_and_cancels_by_keyboard(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    let (browser, token) = (Browser::start(machine), create_token(machine, "own", &["--role", "submit"]));
    browser.open(&cluster.coordinator.url);
    browser.fill("#token", &format!("wrong{ENTER}"));
    browser.await_text("[role=alert]", "not one of this coordinator's");
    browser.fill("#token", &format!("{token}{ENTER}"));
    browser.await_text("#nodes", "n1");

    browser.tab_to("nav a[href$=submit]");
    browser.press(ENTER);
    browser.await_text("h1", "Submit");
    browser.fill("#text", "tasks:\n  first: { rnu: x }");
    browser.click("#check");
    browser.await_text("#verdict", "Did you mean `run`?");
    let workflow = "defaults: { memory: 64MiB, duration: 20s }\ntasks:\n  first: { run: helper await go }\n  \
                    second: { run: echo one; helper touch 30 await more; echo two; helper await never, after: first }";
    browser.fill("#text", workflow);
    browser.fill("#workdir", machine.root().to_str().unwrap());
    browser.click("#check");
    browser.await_text("#verdict tr:has([value=c-idm])", "40s");
    browser.tab_to("#start");
    browser.press(ENTER);

    browser.await_text("#ended", "0 of 2");
    browser.eval("window.isSamePage = true");
    browser.tab_to("#tasks a[href$=second]");
    machine.write("go", "");
    browser.await_text("#ended", "1 of 2");
    browser.await_text(".dag .live", "second");
    assert_eq!(browser.eval("window.isSamePage"), true);
    browser.press(ENTER);
    browser.await_text("[role=log]", "one");
    browser.await_text("#memory .legend", "Cap");
    machine.write("more", "");
    browser.await_text("[role=log]", "one\ntwo");

    browser.click(".crumbs a");
    browser.await_text("#cancel", "Cancel");
    browser.tab_to("#cancel button");
    browser.press(ENTER);
    browser.confirm();
    browser.await_text("#state", "cancelled");
    machine.write("never", "");
    browser.click("#retry button");
    browser.await_text("#state", "succeeded");
    assert_eq!(browser.console_errors(), Vec::<serde_json::Value>::new());
}

fn ui_opens_the_local_server_signed_in_and_the_slider_shows_the_future(machine: &mut Machine) {
    machine.write("browse", "#!/bin/sh\ncp \"$1\" draft && mv draft signpost.html");
    machine.shell("chmod +x browse");
    let mut ui = machine.command(&["ui"]).env("BROWSER", "./browse").spawn().unwrap();
    let url = BufReader::new(ui.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    machine.await_file("signpost.html");
    let browser = Browser::start(machine);
    browser.open(&format!("file://{}", machine.path("signpost.html").display()));
    browser.await_text("#queue", "Nothing is running");
    assert!(url.starts_with(text(&browser.eval("location.origin"))));

    let id = machine.start(
        "tasks: { small: { run: helper await go, memory: 100MiB, duration: 10m },
                  large: { run: 'true', memory: 700MiB, duration: 1h, after: small } }",
    );
    browser.await_text("#nodes .under", "100 MiB reserved");
    browser.await_text("#future", "Show");
    eventually("the plan is there", || browser.eval("Number(ahead.max) > 4000") == true);
    browser.tab_to("#ahead");
    browser.press(END);
    browser.await_text("#nodes .under", "0 B reserved");
    browser.press("\u{E00F}");
    browser.await_text("#nodes .under", "700 MiB reserved");
    assert_eq!(browser.text("#nodes .chips"), "large");
    machine.write("go", "");
    machine.await_run(&id);
    signal(ui.id(), Signal::SIGINT);
    assert!(ui.wait().unwrap().success());
    signal(machine.server().unwrap(), Signal::SIGTERM);
    browser.await_text("#offline:not([hidden])", "does not answer");
}

fn names_and_logs_that_hold_html_stay_text_on_every_page_and_in_the_report(machine: &mut Machine) {
    const HOSTILE: &str = r#""'><img class=bait src=x onerror=alert(1)>&amp;?#%"#;
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    let log = format!("</pre></textarea></title><script class=bait>alert(2)</script>{HOSTILE}");
    let workflow = serde_json::json!({ "name": HOSTILE, "tasks": {
        HOSTILE: { "run": ["sh", "-c", "echo \"$0\"; exit 3", log], "kind": HOSTILE },
        "roomy": { "foreach": [log], "run": "helper touch 20 sleep 1", "memory": "900MiB" },
    } });
    let id = text(&machine.run(&workflow.to_string(), &[])["id"]).to_owned();
    let browser = Browser::start(machine);
    let look = |selector: &str, part: &str| {
        browser.await_text(selector, part);
        assert_eq!(
            (browser.count(".bait"), browser.console_errors().len()),
            (0, 0),
            "{}",
            browser.eval("location.href")
        );
    };
    browser.open(machine.highwater(&["ui", "last", "--no-browser"]).stdout.trim());
    look("h1", HOSTILE);
    look("#failures pre", &log);
    browser.click(".dag a[href*=group]");
    look("#tasks .filters", "in roomy");
    assert_eq!(browser.count("#tasks tbody tr"), 1);
    browser.click("#failures a");
    look("[role=log]", &log);
    browser.click(".facts a");
    look(".facts", "shared by all users");
    for page in ["kinds", "runs"] {
        browser.open(&format!("{}/ui/{page}", cluster.coordinator.url));
        look("tbody", "<img class=bait");
    }
    browser.open(&format!("{}/ui/submit", cluster.coordinator.url));
    browser.fill("#text", &log);
    browser.click("#check");
    look("#verdict", "It cannot start");
    assert_eq!(browser.eval("text.value"), log);

    assert_eq!(machine.highwater(&["report", &id, "--output", "report.html"]).stdout, "Wrote report.html.\n");
    drop(cluster);
    browser.open(&format!("file://{}", machine.path("report.html").display()));
    look("#failures pre", &log);
    look("#advice", "roomy reserved 900 MiB and never used more than 2");
    assert_eq!([browser.count("script, link, [href], [src]"), browser.count(".gantt .bar")], [0, 2]);
    assert_eq!(browser.eval("getComputedStyle(document.querySelector('.tiles')).display"), "grid");
}

/// Sends a request with the cookies of `jar`, and returns the response's status line, headers and body.
fn visit(cluster: &Cluster, jar: &str, path: &str, flags: &[&str]) -> String {
    let url = format!("{}{path}", cluster.coordinator.url);
    cluster.curl(&[&["--include", "--cookie", jar, "--cookie-jar", jar, &url], flags].concat()).stdout
}

fn post(cluster: &Cluster, jar: &str, path: &str, form: &str) -> String {
    visit(cluster, jar, path, &["--header", &format!("Origin: {}", cluster.coordinator.url), "--data", form])
}

#[track_caller]
fn assert_status(answer: &str, status: u16) {
    assert!(answer.starts_with(&format!("HTTP/1.1 {status} ")), "not {status}: {answer}");
}

fn pages_obey_roles_and_revocation(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 0, &[]);
    for (name, role, status) in
        [("reader", "read", 303), ("one", "submit", 303), ("two", "submit", 303), ("node", "agent", 401)]
    {
        let token = create_token(machine, name, &["--role", role]);
        assert_status(&post(&cluster, name, "/ui/sign-in", &format!("token={token}")), status);
    }
    let form = "text=tasks: { t: { run: x } }&key=k";
    assert_status(&post(&cluster, "reader", "/ui/submit", form), 200);
    for (name, status) in [("node", 401), ("reader", 403), ("one", 303), ("one", 303)] {
        assert_status(&post(&cluster, name, "/ui/submit", &format!("{form}&start=true")), status);
    }
    let runs = machine.json(&["status"])["runs"].take();
    assert_eq!((runs[0]["owner"].as_str(), runs[1].is_null()), (Some("one"), true));
    let run = format!("/ui/runs/{}", text(&runs[0]["id"]));
    for page in [
        "/ui",
        "/ui/runs",
        "/ui/kinds",
        "/ui/submit",
        &run,
        &format!("{run}/report"),
        &format!("{run}/task?name=t"),
    ] {
        assert_status(&visit(&cluster, "node", page, &[]), 401);
        let answer = visit(&cluster, "reader", page, &[]);
        assert_status(&answer, 200);
        assert!(
            answer.contains("content-security-policy: default-src 'none'; script-src 'self'")
                && !answer.contains("/cancel")
        );
    }
    assert_status(&visit(&cluster, "node", &format!("{run}/log?name=t"), &[]), 401);
    for action in ["cancel", "retry"] {
        for (name, status) in [("node", 401), ("reader", 403), ("two", 403), ("one", 303)] {
            assert_status(&post(&cluster, name, &format!("{run}/{action}"), ""), status);
        }
    }
    machine.highwater(&["tokens", "revoke", "one"]);
    assert_status(&visit(&cluster, "one", "/ui", &[]), 401);
    std::fs::copy(machine.path("two"), machine.path("copy")).unwrap();
    assert_status(&post(&cluster, "two", "/ui/sign-out", ""), 303);
    assert_status(&visit(&cluster, "copy", "/ui", &[]), 401);
}

fn requests_from_other_sites_are_refused_and_a_ticket_works_once(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 0, &[]);
    let url = machine.highwater(&["ui", "--no-browser"]).stdout;
    let ticket = url.trim().strip_prefix(&cluster.coordinator.url).unwrap();
    let entered = visit(&cluster, "jar", &format!("{ticket}&next=//elsewhere.example"), &[]);
    assert!(entered.contains("location: /ui\r") && entered.contains("HttpOnly; SameSite=Lax"), "{entered}");
    assert_status(&visit(&cluster, "other", ticket, &[]), 401);
    let cookie = entered.split_once("set-cookie: ").unwrap().1.split_once(';').unwrap().0;
    assert_eq!(cluster.coordinator.request("GET", "/api/v1/nodes", &[("Cookie", cookie)], "").0, 401);

    let id = machine.start("tasks: { t: { run: x } }");
    let cancel = format!("/ui/runs/{id}/cancel");
    for header in [
        "Origin: http://elsewhere.example",
        "Origin: null",
        "Sec-Fetch-Site: cross-site",
        "Sec-Fetch-Site: same-site",
        "X: y",
    ] {
        assert_status(&visit(&cluster, "jar", &cancel, &["--header", header, "--data", ""]), 403);
    }
    assert_status(&visit(&cluster, "jar", &cancel, &[]), 405);
    assert_state(&machine.json(&["status", &id]), "queued");
    for (target, status) in [("document", 200), ("iframe", 403), ("script", 403), ("empty", 403)] {
        let flags =
            ["--header", "Sec-Fetch-Site: cross-site", "--header", &format!("Sec-Fetch-Dest: {target}")];
        assert_status(&visit(&cluster, "jar", "/ui", &flags), status);
    }
}
