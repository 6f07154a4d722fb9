//! A coordinator and its agents as processes, on loopback unless `--listen=ADDRESS` is among their flags.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU8, Ordering};

use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::net::TcpSocket;

use super::{Machine, Printed, eventually, eventually_some, is_alive, signal};

/// A coordinator or an agent. Dropping it stops the process.
pub struct Daemon {
    command: Command,
    child: Child,
    ca_file: PathBuf,
    log: PathBuf,
    pub url: String,
}

/// Returns an address that nothing else will take, since each daemon gets a loopback IP address of its own.
pub fn free_address() -> String {
    static NEXT: AtomicU8 = AtomicU8::new(2);
    let [.., high, low] = std::process::id().to_be_bytes();
    let host = format!("127.{}.{low}.{}", high.max(1), NEXT.fetch_add(1, Ordering::Relaxed));
    // This socket must not listen. A child that another thread forks could inherit it, and keep the daemon from
    // binding.
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(format!("{host}:0").parse().unwrap()).unwrap();
    socket.local_addr().unwrap().to_string()
}

pub fn send(
    authority: Option<Vec<u8>>,
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> (u16, Value) {
    highwater_coordinator::install_tls_provider();
    let authority = authority.map(|pem| reqwest::Certificate::from_pem(&pem).unwrap());
    let client = reqwest::Client::builder().no_proxy().tls_certs_only(authority).build().unwrap();
    let request = client.request(method.parse().unwrap(), url).body(body.to_owned());
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let exchange = async {
        let response = request.send().await.ok()?;
        Some((response.status().as_u16(), response.json().await.unwrap_or_default()))
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(exchange).unwrap_or_default()
}

impl Daemon {
    fn start(machine: &Machine, name: &str, arguments: &[&str]) -> Self {
        let mut command = machine.command(arguments);
        let given = arguments.iter().find_map(|argument| argument.strip_prefix("--listen="));
        let address = given.map_or_else(free_address, Into::into);
        if given.is_none() {
            command.args(["--listen", &address]);
        }
        let log = machine.path(&format!("{name}.log"));
        command.arg("--state-dir").arg(machine.path(name));
        command.stderr(File::options().create(true).append(true).open(&log).unwrap());
        let url = format!("{}://{address}", if arguments.contains(&"--tls") { "https" } else { "http" });
        Self {
            child: command.spawn().unwrap(),
            command,
            ca_file: machine.path(name).join("ca.crt"),
            log,
            url,
        }
    }

    pub fn signal(&self, number: Signal) {
        signal(self.child.id(), number);
    }

    pub fn stop(&mut self, number: Signal) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal(number);
            self.signal(Signal::SIGCONT);
            self.child.wait().unwrap();
        }
    }

    /// Sends a request, and gives the status and the body. The status is 0 where nothing answered.
    pub fn request(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> (u16, Value) {
        send(std::fs::read(&self.ca_file).ok(), method, &format!("{}{path}", self.url), headers, body)
    }

    #[track_caller]
    pub fn await_ready(&self) {
        eventually(&format!("{} is ready", self.url), || {
            assert!(is_alive(self.child.id()), "it ended: {}", std::fs::read_to_string(&self.log).unwrap());
            self.request("GET", "/ready", &[], "").0 == 200
        });
    }

    /// Starts the daemon again after [`Self::stop`], at the same address and with the same state.
    pub fn start_again(&mut self) {
        self.child = self.command.spawn().unwrap();
    }

    /// Restarts the daemon with further environment variables, and waits until it is ready.
    pub fn restart_with(&mut self, variables: &[(&str, &str)]) {
        self.stop(Signal::SIGTERM);
        self.command.envs(variables.iter().copied());
        self.start_again();
        self.await_ready();
    }

    /// Kills the daemon and starts it again, without waiting until it is ready.
    pub fn crash_and_restart(&mut self) {
        self.stop(Signal::SIGKILL);
        self.start_again();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.stop(Signal::SIGTERM);
    }
}

pub struct Cluster<'a> {
    /// This field comes first, so that the agents are dropped before the coordinator.
    pub agents: Vec<Daemon>,
    pub coordinator: Daemon,
    machine: &'a Machine,
}

impl<'a> Cluster<'a> {
    /// The machine's commands go to the cluster from here on. Its agents are `n1`, `n2` and so on.
    pub fn start(machine: &'a mut Machine, agents: usize, flags: &[&str]) -> (Self, &'a Machine) {
        machine.unset("HIGHWATER_STATE_DIR");
        let coordinator = Daemon::start(machine, "coordinator", &[&["coordinator"], flags].concat());
        coordinator.await_ready();
        let token = machine.path("coordinator/admin.token");
        machine.set("HIGHWATER_COORDINATOR", &coordinator.url).set("HIGHWATER_TOKEN_FILE", token);
        let mut cluster = Self { agents: Vec::new(), coordinator, machine };
        (0..agents).for_each(|_| cluster.add_agent(&[]));
        (cluster, machine)
    }

    pub fn add_agent(&mut self, flags: &[&str]) {
        self.add_agent_named(&format!("n{}", self.agents.len() + 1), flags);
    }

    pub fn add_agent_named(&mut self, name: &str, flags: &[&str]) {
        let arguments =
            [&["agent", "--token-file", "coordinator/agent.token", "--name", name], flags].concat();
        let agent = Daemon::start(self.machine, name, &arguments);
        agent.await_ready();
        self.agents.push(agent);
    }

    /// Sends a request to the coordinator with the admin's token.
    pub fn request(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> (u16, Value) {
        let bearer = format!("Bearer {}", self.machine.read("coordinator/admin.token").trim());
        self.coordinator.request(
            method,
            path,
            &[&[("Authorization", bearer.as_str())], headers].concat(),
            body,
        )
    }

    /// Returns the node's JSON, or null while the coordinator does not answer.
    pub fn node(&self, name: &str) -> Value {
        let (_, list) = self.request("GET", "/api/v1/nodes", &[], "");
        list["nodes"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|it| it["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn await_node(&self, name: &str, state: &str) {
        eventually(&format!("{name} is {state}"), || self.node(name)["state"] == state);
    }

    /// Kills an agent's launcher, and returns when it is dead.
    pub fn kill_launcher(&self, node: &str) {
        let state_dir = self.machine.path(node);
        let is_it = |pid: &u32| {
            let line = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            line.contains("\0launcher\0") && line.contains(state_dir.to_str().unwrap())
        };
        // A launcher's child has the same command line until it has become the task.
        let pid = eventually_some("there is one launcher", || {
            <[u32; 1]>::try_from(self.machine.daemons().into_iter().filter(is_it).collect::<Vec<_>>()).ok()
        })[0];
        signal(pid, Signal::SIGKILL);
        eventually("the launcher is dead", || !is_alive(pid));
    }

    pub fn curl(&self, arguments: &[&str]) -> Printed {
        self.machine
            .program("curl", &[&["--silent", "--noproxy", "*"], arguments].concat())
            .output()
            .unwrap()
            .into()
    }
}
