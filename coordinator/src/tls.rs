//! The coordinator's certificate: the operator's own, or one from a CA that it makes and keeps.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::private_file;

/// The certificate that clients must trust. It is in the state directory.
pub const CA_FILE: &str = "ca.crt";
const CA_KEY_FILE: &str = "ca.key";

#[derive(Clone, Debug, Default)]
pub enum Tls {
    #[default]
    Off,
    /// The coordinator issues its own certificate, for `names` and for the host's own name and addresses.
    Generated { names: Vec<String> },
    /// The operator supplies two PEM files: the chain, with the coordinator's certificate first, and the key.
    Own { certificate: PathBuf, key: PathBuf },
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot use {path} for TLS: {cause}")]
    File { path: PathBuf, cause: String },
    #[error("cannot make a certificate: {0}")]
    Generate(#[from] rcgen::Error),
    #[error("the certificate and the key cannot be used together: {0}")]
    Unusable(#[from] rustls::Error),
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Makes this process's HTTP clients use the same cryptography provider as the coordinator.
pub fn install_tls_provider() {
    _ = provider().install_default();
}

fn in_file<E: ToString>(path: &Path) -> impl Fn(E) -> TlsError {
    move |cause| TlsError::File { path: path.into(), cause: cause.to_string() }
}

impl Tls {
    /// Checks that the settings and files can be used, without writing anything.
    pub fn check(&self) -> Result<(), TlsError> {
        match self {
            Self::Own { .. } => self.acceptor(Path::new("")).map(drop),
            Self::Generated { names } => Ok(CertificateParams::new(names.clone()).map(drop)?),
            Self::Off => Ok(()),
        }
    }

    pub(crate) fn acceptor(&self, state_dir: &Path) -> Result<Option<TlsAcceptor>, TlsError> {
        let (chain, key) = match self {
            Self::Off => return Ok(None),
            Self::Generated { names } => issue(&authority(state_dir)?, names)?,
            Self::Own { certificate, key } => {
                let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
                (
                    chain.map_err(in_file(certificate))?,
                    PrivateKeyDer::from_pem_file(key).map_err(in_file(key))?,
                )
            }
        };
        let builder =
            ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
        let config = builder.with_no_client_auth().with_single_cert(chain, key)?;
        Ok(Some(Arc::new(config).into()))
    }
}

/// Loads or creates the CA. A missing certificate is made again from the key. The CA does not expire, since a
/// cluster that stops on a forgotten date is the greater risk.
fn authority(state_dir: &Path) -> Result<Issuer<'static, KeyPair>, TlsError> {
    let (key_path, path) = (state_dir.join(CA_KEY_FILE), state_dir.join(CA_FILE));
    let is_new = !key_path.try_exists().map_err(in_file(&key_path))?;
    if is_new {
        _ = std::fs::remove_file(&path);
        private_file::write(&key_path, KeyPair::generate()?.serialize_pem().as_bytes())
            .map_err(in_file(&key_path))?;
    }
    let pem = std::fs::read_to_string(&key_path).map_err(in_file(&key_path))?;
    let key = KeyPair::from_pem(&pem).map_err(in_file(&key_path))?;
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Highwater CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    if !path.exists() {
        private_file::write(&path, params.self_signed(&key)?.pem().as_bytes()).map_err(in_file(&path))?;
    }
    Ok(Issuer::new(params, key))
}

/// Issues the server's certificate. This happens at each start, so that it follows the host's addresses. Its key
/// stays in memory.
fn issue(
    authority: &Issuer<'_, KeyPair>,
    names: &[String],
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), TlsError> {
    let addresses = nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|address| IpAddr::from(address.ip()));
        Some(v4.or_else(|| Some(address.as_sockaddr_in6()?.ip().into()))?.to_string())
    });
    let host = nix::unistd::gethostname()
        .ok()
        .and_then(|name| name.into_string().ok())
        .filter(|name| name.is_ascii());
    let all: BTreeSet<String> =
        names.iter().cloned().chain(host).chain(["localhost".into()]).chain(addresses).collect();
    let (mut params, key) = (CertificateParams::new(Vec::from_iter(all))?, KeyPair::generate()?);
    params.distinguished_name.push(DnType::CommonName, "Highwater coordinator");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    Ok((vec![params.signed_by(&key, authority)?.into()], key.into()))
}
