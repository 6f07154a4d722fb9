//! SeaweedFS on loopback, behind a proxy that lists the requests and can spoil them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::harness::*;

pub const SECRET: &str = "a-secret-that-must-not-show";

/// What the proxy does with a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Pass,
    /// It answers with this status, and repeats the request's credentials as some servers do.
    Refuse(u16),
    /// It passes on only the first half of the answer.
    Cut,
    /// The server gets the request, and the client no answer.
    LoseAnswer,
    /// It changes the last byte of the answer.
    Corrupt,
    /// It waits for the client to hang up.
    Hang,
}

/// It gets a request's method and target, with its range if it has one.
type Rule = Box<dyn FnMut(&str) -> Fate + Send>;

#[derive(Default)]
struct Traffic {
    requests: Vec<String>,
    rule: Option<Rule>,
}

pub struct Server {
    process: Child,
    address: String,
    grpc_ports: Vec<(&'static str, String)>,
    endpoint: String,
    traffic: Arc<Mutex<Traffic>>,
    folder: Machine,
}

/// After a refusal SeaweedFS may leave the connection open, so an answer ends at its length if it gives one.
fn read_answer(upstream: TcpStream, has_no_body: bool) -> Vec<u8> {
    let (mut reader, mut head) = (BufReader::new(upstream), String::new());
    while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head).is_ok_and(|length| length > 0) {}
    let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let length = if has_no_body || head.starts_with("HTTP/1.1 204") { 0 } else { length.unwrap_or(u64::MAX) };
    let mut answer = head.into_bytes();
    _ = reader.take(length).read_to_end(&mut answer);
    answer
}

fn relay(client: &TcpStream, server: &str, traffic: &Mutex<Traffic>) -> Option<()> {
    let mut reader = BufReader::new(client);
    let head: Vec<String> =
        (&mut reader).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    let request =
        format!("{} {}", head.first()?.strip_suffix(" HTTP/1.1")?, header("range").unwrap_or_default());
    let fate = {
        let mut traffic = traffic.lock().unwrap();
        traffic.requests.push(request.clone());
        traffic.rule.as_mut().map_or(Fate::Pass, |rule| rule(&request))
    };
    let mut answer = Vec::new();
    match fate {
        Fate::Hang => _ = reader.read_to_end(&mut answer),
        Fate::Refuse(status) => {
            let error = format!("<Error><Code>Spoilt</Code><Message>{SECRET}</Message></Error>");
            write!(answer, "HTTP/1.1 {status} No\r\nConnection: close\r\n\r\n{error}").ok()?;
        }
        _ => {
            let mut upstream = TcpStream::connect(server).ok()?;
            upstream.write_all((head.join("\r\n") + "\r\nConnection: close\r\n\r\n").as_bytes()).ok()?;
            // A server that refuses a request need not read its body.
            _ = upstream.write_all(&body);
            answer = read_answer(upstream, request.starts_with("HEAD"));
        }
    }
    match fate {
        Fate::Cut => answer.truncate(answer.len() / 2),
        Fate::LoseAnswer => answer.clear(),
        Fate::Corrupt => *answer.last_mut()? ^= 1,
        _ => {}
    }
    reader.into_inner().write_all(&answer).ok()
}

impl Server {
    /// The key `all` may do everything, and `lister` may only list. Anyone may read the bucket `open`.
    pub fn start() -> Self {
        let (folder, address) = (Machine::new("auto"), free_address());
        let identity = |name, actions: &[&str]| json!({ "name": name, "credentials": [{ "accessKey": name, "secretKey": SECRET }], "actions": actions });
        let anonymous = json!({ "name": "anonymous", "actions": ["Read:open", "List:open"] });
        let identities =
            [identity("all", &["Admin", "Read", "Write", "List"]), identity("lister", &["List"]), anonymous];
        folder.write("s3.json", json!({ "identities": identities }).to_string());
        let (host, s3_port) = address.split_once(':').unwrap();
        let mut flags =
            vec![format!("-ip={host}"), format!("-ip.bind={host}"), format!("-s3.port={s3_port}")];
        // The address is this server's alone, so any other port of it is free.
        let mut ports = (s3_port.parse::<u16>().unwrap() + 1..).map(|port| port.to_string());
        flags.extend(
            ["master", "volume", "filer"]
                .iter()
                .zip(&mut ports)
                .map(|(part, port)| format!("-{part}.port={port}")),
        );
        let grpc_ports: Vec<_> = ["master", "volume", "filer", "s3"].into_iter().zip(ports).collect();
        flags.extend(grpc_ports.iter().map(|(part, port)| format!("-{part}.port.grpc={port}")));
        let fixed = "server -dir=. -master.telemetry=false -master.volumeSizeLimitMB=256 -volume.max=32 \
                     -volume.minFreeSpace=0 -filer.localSocket=filer.sock -s3 -s3.config=s3.json -s3.port.iceberg=0 \
                     -s3.localSocket=s3.sock";
        let mut command = folder.program("weed", &fixed.split(' ').collect::<Vec<_>>());
        command.args(flags).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        let process = command
            .env("WEED_MASTER_VOLUME_GROWTH_COPY_1", "1")
            .env("HOME", folder.root())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();

        let (proxy, traffic) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Traffic>>::default());
        let (endpoint, shared) =
            (format!("http://{}", proxy.local_addr().unwrap()), (address.clone(), traffic.clone()));
        std::thread::spawn(move || {
            for client in proxy.incoming().flatten() {
                let (server, traffic) = shared.clone();
                std::thread::spawn(move || relay(&client, &server, &traffic));
            }
        });
        let server = Self { process, address, grpc_ports, endpoint, traffic, folder };
        for bucket in ["lab", "open"] {
            eventually("SeaweedFS makes a bucket", || server.call("PUT", bucket, &[]).is_some());
        }
        server
    }

    /// Gives a machine explicit keys and this endpoint, and none of the AWS settings of the user who runs the tests.
    pub fn introduce(&self, machine: &mut Machine) {
        let inherited = std::env::vars().map(|(name, _)| name).filter(|name| name.starts_with("AWS_"));
        inherited.for_each(|name| _ = machine.set(&name, ""));
        machine.set("AWS_CONFIG_FILE", "/dev/null").set("AWS_SHARED_CREDENTIALS_FILE", "/dev/null");
        machine.set("AWS_ENDPOINT_URL", &self.endpoint).set("NO_PROXY", "127.0.0.1");
        machine.set("AWS_ACCESS_KEY_ID", "all").set("AWS_SECRET_ACCESS_KEY", SECRET);
    }

    /// Sends a request past the proxy, and returns the answer if it is a success.
    fn call(&self, method: &str, target: &str, flags: &[&str]) -> Option<Vec<u8>> {
        let (url, user) = (format!("http://{}/{target}", self.address), format!("all:{SECRET}"));
        let signing = [
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-u",
            &user,
            "-H",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        ];
        let arguments = [&["-sf", "--noproxy", "*", "-X", method, &url], &signing[..], flags].concat();
        let output = self.folder.program("curl", &arguments).output().unwrap();
        output.status.success().then_some(output.stdout)
    }

    pub fn put(&self, target: &str, content: impl AsRef<[u8]>) {
        self.folder.write("body", content);
        let flags = ["--data-binary", "@body", "-H", "Content-Type: application/octet-stream"];
        eventually("SeaweedFS takes an object", || self.call("PUT", target, &flags).is_some());
    }

    pub fn bytes(&self, target: &str) -> Option<Vec<u8>> {
        self.call("GET", target, &[])
    }

    #[track_caller]
    pub fn text(&self, target: &str) -> String {
        String::from_utf8(self.bytes(target).unwrap_or_else(|| panic!("{target} is missing"))).unwrap()
    }

    pub fn delete(&self, target: &str) {
        self.call("DELETE", target, &[]).unwrap();
    }

    pub fn has_unfinished_uploads(&self) -> bool {
        self.text("lab?uploads=").contains("<Upload>")
    }

    /// Forgets the requests so far, and treats the next by this rule.
    pub fn treat(&self, rule: impl FnMut(&str) -> Fate + Send + 'static) {
        *self.traffic.lock().unwrap() = Traffic { requests: Vec::new(), rule: Some(Box::new(rule)) };
    }

    pub fn pass_all(&self) {
        self.treat(|_| Fate::Pass);
    }

    /// Counts the requests that start with this text.
    pub fn count(&self, start: &str) -> usize {
        self.traffic.lock().unwrap().requests.iter().filter(|request| request.starts_with(start)).count()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
        // No flag moves these sockets.
        for (part, port) in &self.grpc_ports {
            _ = std::fs::remove_file(format!("/tmp/seaweedfs-{part}-grpc-{port}.sock"));
        }
    }
}
