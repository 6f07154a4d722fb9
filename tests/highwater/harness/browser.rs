//! Headless Chromium, driven through chromedriver.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Child;

use serde_json::{Value, json};

use super::{Machine, eventually, eventually_some};

/// The key under which WebDriver names an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
pub const TAB: &str = "\u{E004}";
pub const ENTER: &str = "\u{E007}";
pub const END: &str = "\u{E010}";

pub struct Browser {
    driver: Child,
    /// The driver's address until a session exists, and then the session's address.
    url: String,
}

/// Starts chromedriver, and returns it with its port. It picks a port that is free for IPv6 and exits if that port
/// is taken for IPv4, so it may need several tries.
fn start_driver(machine: &Machine) -> (Child, String) {
    let mut command = machine.program("chromedriver", &["--port=0"]);
    let log = File::create(machine.path("driver.log")).unwrap();
    command.env("HOME", machine.root()).stdout(log.try_clone().unwrap()).stderr(log).process_group(0);
    for _ in 0..5 {
        let mut driver = command.spawn().unwrap();
        let port = eventually_some("chromedriver listens or exits", || {
            let log = machine.read("driver.log");
            let port = log.split_once("successfully on port ").and_then(|(_, rest)| rest.split_once('.'));
            let has_exited = driver.try_wait().unwrap().is_some();
            (has_exited || port.is_some()).then(|| port.map(|(port, _)| port.to_owned()))
        });
        if let Some(port) = port {
            return (driver, port);
        }
    }
    panic!("chromedriver does not start: {}", machine.read("driver.log"));
}

impl Browser {
    pub fn start(machine: &Machine) -> Self {
        let (driver, port) = start_driver(machine);
        let mut browser = Self { driver, url: format!("http://127.0.0.1:{port}/session") };
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --window-size=1200,900";
        let mut flags: Vec<String> = flags.split(' ').map(String::from).collect();
        flags.push(format!("--user-data-dir={}", machine.path("profile").display()));
        // Chromium refuses to start as root with its sandbox on.
        flags.extend(nix::unistd::geteuid().is_root().then(|| "--no-sandbox".into()));
        let wanted = json!({
            "goog:chromeOptions": { "args": flags },
            "goog:loggingPrefs": { "browser": "WARNING" },
            "unhandledPromptBehavior": "ignore",
        });
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.url += &format!("/{}", super::text(&session["sessionId"]));
        browser
    }

    fn send(&self, method: &str, path: &str, body: &Value) -> Result<Value, Value> {
        let (status, mut answer) =
            super::cluster::send(None, method, &format!("{}{path}", self.url), &[], &body.to_string());
        if status == 200 { Ok(answer["value"].take()) } else { Err(answer) }
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.send("POST", path, &body).unwrap()
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    /// Evaluates an expression in the page. Returns null while the browser is between two pages.
    pub fn eval(&self, expression: &str) -> Value {
        self.send("POST", "/execute/sync", &json!({ "script": format!("return {expression}"), "args": [] }))
            .unwrap_or_default()
    }

    pub fn count(&self, selector: &str) -> u64 {
        self.eval(&format!("document.querySelectorAll({}).length", json!(selector))).as_u64().unwrap()
    }

    pub fn text(&self, selector: &str) -> String {
        let all = self.eval(&format!(
            "[...document.querySelectorAll({})].map(it => it.textContent).join('|')",
            json!(selector)
        ));
        all.as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn await_text(&self, selector: &str, part: &str) {
        eventually(&format!("{selector} has `{part}`"), || self.text(selector).contains(part));
    }

    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        let found = self.post("/element", json!({ "using": "css selector", "value": selector }));
        self.post(&format!("/element/{}/{action}", super::text(&found[ELEMENT])), body);
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "clear", json!({}));
        self.act(selector, "value", json!({ "text": text }));
    }

    pub fn press(&self, key: &str) {
        let strokes = ["keyDown", "keyUp"].map(|stroke| json!({ "type": stroke, "value": key }));
        self.post("/actions", json!({ "actions": [{ "type": "key", "id": "keys", "actions": strokes }] }));
    }

    /// Presses Tab until the focus is on such an element.
    #[track_caller]
    pub fn tab_to(&self, selector: &str) {
        let is_there = |_| {
            self.press(TAB);
            self.eval(&format!("document.activeElement.matches({})", json!(selector))) == true
        };
        assert!((0..80).any(is_there), "the keyboard does not reach {selector}");
    }

    pub fn confirm(&self) {
        eventually("it asks", || self.send("POST", "/alert/accept", &json!({})).is_ok());
    }

    /// Returns the script errors and the violations of the content security policy since the last call.
    pub fn console_errors(&self) -> Vec<Value> {
        let mut all = self.post("/se/log", json!({ "type": "browser" })).as_array().unwrap().clone();
        all.retain(|entry| entry["source"] != "network");
        all
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = self.send("DELETE", "", &json!({}));
        _ = nix::sys::signal::killpg(
            nix::unistd::Pid::from_raw(self.driver.id().cast_signed()),
            nix::sys::signal::SIGKILL,
        );
        _ = self.driver.wait();
    }
}
