//! How clients and agents reach a coordinator: its URL, its certificate, and their token.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use highwater_coordinator::{CA_FILE, install_tls_provider};
use highwater_peers::Uplink;
use reqwest::{Certificate, ClientBuilder, Url};

use crate::failure::Failure;
use crate::text_file::read_text;

/// This is shorter than the time for which a coordinator keeps an idle connection.
const IDLE_CONNECTION: Duration = Duration::from_secs(5);

#[derive(Args, Clone, Debug, Default)]
pub struct Trust {
    /// The CA of the coordinator's certificate [default: ca.crt beside the token's file, or else the system's CAs]
    #[arg(long, env = "HIGHWATER_CA_FILE", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// Allow http:// to another host, where whoever can read the network can read the token
    #[arg(long, env = "HIGHWATER_PLAIN_HTTP", value_parser = clap::builder::BoolishValueParser::new())]
    pub plain_http: bool,
}

#[derive(Clone)]
pub struct Remote {
    pub url: Url,
    pub token: String,
    pub token_file: PathBuf,
    /// The file that the CAs were read from.
    pub ca_file: Option<PathBuf>,
    /// The CAs to trust. `None` stands for the system's CAs.
    authorities: Option<Vec<Certificate>>,
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

pub fn parse_url(text: &str) -> Result<Url, Failure> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host());
    url.ok_or_else(|| {
        Failure::BadInput(format!(
            "`{text}` is not a coordinator's URL. Write one like https://head:7420 or http://127.0.0.1:7420"
        ))
    })
}

impl Remote {
    pub fn new(text: &str, token_file: &Path, trust: &Trust) -> Result<Self, Failure> {
        let url = parse_url(text)?;
        let ca_beside_token = Some(token_file.with_file_name(CA_FILE)).filter(|path| path.exists());
        let ca_file = trust.ca_file.clone().or(ca_beside_token).filter(|_| url.scheme() == "https");
        let authorities = match url.scheme() {
            "https" => ca_file.as_deref().map(read_authorities).transpose()?,
            // Plain HTTP needs no CAs, and an empty list saves reading the system's.
            _ if is_loopback(&url) || trust.plain_http => Some(Vec::new()),
            _ => {
                return Err(Failure::BadInput(format!(
                    "{text} would send the token over the network in the clear. Use https://, or give --plain-http"
                )));
            }
        };
        Ok(Self { url, token: read_token(token_file)?, token_file: token_file.into(), ca_file, authorities })
    }

    pub fn uplink(&self) -> Uplink {
        let remote = self.clone();
        Uplink::new(self.url.clone(), self.token.clone(), move || remote.http())
    }

    pub fn http(&self) -> ClientBuilder {
        install_tls_provider();
        // reqwest would send even a loopback request, and its token, to a proxy named in the environment.
        let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let builder = builder.tcp_nodelay(true).pool_idle_timeout(IDLE_CONNECTION);
        match &self.authorities {
            Some(authorities) => builder.tls_certs_only(authorities.clone()),
            None => builder,
        }
    }
}

fn read_authorities(path: &Path) -> Result<Vec<Certificate>, Failure> {
    let found =
        Certificate::from_pem_bundle(read_text(path)?.as_bytes()).ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| {
        Failure::file(path, "it holds no PEM certificate. Copy ca.crt from the coordinator's state directory")
    })
}

fn read_token(path: &Path) -> Result<String, Failure> {
    let token = read_text(path)?.trim_start_matches('\u{feff}').trim().to_owned();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Failure::BadInput(format!(
            "{} does not hold a token, which is one word on one line",
            path.display()
        )));
    }
    Ok(token)
}
