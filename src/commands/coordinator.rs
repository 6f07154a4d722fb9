//! `highwater coordinator` runs a cluster's coordinator until it is stopped or reloaded.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use clap::builder::BoolishValueParser;
use highwater_common::units::{Bytes, duration};
use highwater_coordinator::{
    Config, Coordinator, DEFAULT_CONNECTIONS, DEFAULT_LEASE, DEFAULT_UPLOAD_SPACE, Tls,
};

use crate::daemon::{self, Request, SlurmArgs, Supervisor};
use crate::failure::Failure;
use crate::local::server::StoreArgs;
use crate::local::{Announcement, ServerInfo};

const SHORTEST_LEASE: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Arguments {
    /// Where the store, the first tokens and the CA are kept
    #[arg(long, env = "HIGHWATER_STATE_DIR", value_name = "DIR")]
    state_dir: PathBuf,
    /// The address of the API. Port 0 takes a free one, which server.json in the state directory gives
    #[arg(long, env = "HIGHWATER_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:7420")]
    listen: SocketAddr,
    /// How long a node may be silent before its tasks are run elsewhere
    #[arg(long, env = "HIGHWATER_LEASE", value_name = "DURATION", value_parser = lease, default_value = duration::human(DEFAULT_LEASE))]
    lease: Duration,
    /// The most connections at a time. An agent keeps up to three
    #[arg(long, value_name = "N", default_value_t = DEFAULT_CONNECTIONS, value_parser = clap::value_parser!(u32).range(1..))]
    max_connections: u32,
    /// How long the files of a run without a workdir stay on its nodes after its end, fetched or not
    #[arg(long, env = "HIGHWATER_KEEP_RESULTS", value_name = "DURATION", value_parser = crate::args::retention, default_value = "forever")]
    keep_results: Duration,
    /// The most disk space for the files that users upload, in the state directory
    #[arg(long, env = "HIGHWATER_UPLOAD_SPACE", value_name = "SIZE", default_value_t = DEFAULT_UPLOAD_SPACE)]
    upload_space: Bytes,
    /// Revoke the token named admin, and write a new admin.token
    #[arg(long)]
    new_admin_token: bool,
    /// Check the settings and the certificate's files, and exit
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    slurm: SlurmArgs,
}

#[derive(Args)]
#[command(next_help_heading = "TLS, which is on by default unless --listen is a loopback address")]
struct TlsArgs {
    /// Use TLS on loopback too
    #[arg(long)]
    tls: bool,
    /// A further name or address for the generated certificate, besides the host's own
    #[arg(long, value_name = "NAME")]
    tls_name: Vec<String>,
    /// Your own certificate chain, in PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Use no TLS, as behind a proxy. Whoever can read the network can read the tokens
    #[arg(long, env = "HIGHWATER_PLAIN_HTTP", value_parser = BoolishValueParser::new())]
    plain_http: bool,
}

impl TlsArgs {
    /// Conflicts between the flags are checked here, because clap does not check values from the settings file.
    fn choice(self, listen: SocketAddr) -> Result<Tls, &'static str> {
        let is_asked = self.tls || !self.tls_name.is_empty() || self.tls_cert.is_some();
        match (self.tls_cert, self.tls_key) {
            _ if is_asked && self.plain_http => Err("--plain-http cannot go with the flags for TLS"),
            (Some(certificate), Some(key)) => Ok(Tls::Own { certificate, key }),
            (Some(_), None) | (None, Some(_)) => Err("--tls-cert and --tls-key go together"),
            _ if !is_asked && (self.plain_http || listen.ip().is_loopback()) => Ok(Tls::Off),
            _ => Ok(Tls::Generated {
                names: self.tls_name.into_iter().chain([listen.ip().to_string()]).collect(),
            }),
        }
    }
}

fn lease(text: &str) -> Result<Duration, String> {
    let lease = duration::parse(text).map_err(|error| error.to_string())?;
    if lease < SHORTEST_LEASE { Err("a lease must last at least 1s".into()) } else { Ok(lease) }
}

pub async fn execute(arguments: Arguments) -> Result<ExitCode, Failure> {
    let Arguments {
        state_dir,
        listen,
        lease,
        max_connections,
        keep_results,
        upload_space,
        new_admin_token,
        check,
        store,
        tls,
        slurm,
    } = arguments;
    let mut supervisor = Supervisor::new()?;
    let plain_http = tls.plain_http;
    let mut tls = tls.choice(listen).map_err(Failure::bad_input)?;
    let slurm = slurm.config(&state_dir, &mut tls, plain_http)?;
    if check {
        return tls.check().map(|()| ExitCode::SUCCESS).map_err(Failure::bad_input);
    }
    daemon::start_logging();
    highwater_agent::allow_many_files();
    let config = Config {
        lease,
        keep_runs: store.keep_runs,
        keep_results,
        upload_space,
        tls,
        max_connections,
        new_admin_token,
        slurm,
        ..Config::new(state_dir.clone(), listen)
    };
    let coordinator = Coordinator::start(config).await.map_err(Failure::bad_input)?;
    let announcement = Announcement::publish(&state_dir, &ServerInfo::of(&coordinator, false))?;
    tracing::info!(
        "listening on {}://{}, with tokens in {}",
        coordinator.scheme(),
        coordinator.address(),
        state_dir.display()
    );
    let handle = coordinator.handle();
    supervisor.ready(move || handle.clone().answers());
    let mut request = Request::Stop;
    coordinator.serve(async { request = supervisor.next().await }).await;
    drop(announcement);
    if request == Request::Reload { Err(supervisor.reload()) } else { Ok(ExitCode::SUCCESS) }
}
