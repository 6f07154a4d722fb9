//! A node's own certificate, and the check by which others know it: they compare its hash with the one that the
//! coordinator told them.

use std::io;
use std::sync::{Arc, LazyLock};

use highwater_common::content::Digest;
use rcgen::{CertificateParams, KeyPair};
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::cipher_suite::{TLS13_AES_128_GCM_SHA256, TLS13_CHACHA20_POLY1305_SHA256};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, ServerConfig, ServerConnection,
    SignatureScheme,
};

/// TLS wants a host name, but only a certificate's hash counts here.
const NAME: &str = "node.invalid";

/// AES with 128 bits comes first, since it is the fastest cipher.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let cipher_suites = vec![TLS13_AES_128_GCM_SHA256, TLS13_CHACHA20_POLY1305_SHA256];
    Arc::new(CryptoProvider { cipher_suites, ..rustls::crypto::ring::default_provider() })
});

/// A self-signed certificate. Its key exists only in this process's memory.
pub struct Certificate {
    pub digest: Digest,
    config: Arc<ServerConfig>,
}

impl Certificate {
    pub fn generate() -> io::Result<Self> {
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let signed = CertificateParams::new([NAME.to_owned()]).and_then(|params| params.self_signed(&key));
        let certificate: CertificateDer<'static> = signed.map_err(io::Error::other)?.into();
        let digest = Digest::of(&certificate);
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_protocol_versions(&[&TLS13])
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(vec![certificate], key.into()))
            .map_err(io::Error::other)?;
        // Nothing may follow the greeting, since the connection may go on without TLS.
        config.send_tls13_tickets = 0;
        Ok(Self { digest, config: Arc::new(config) })
    }

    /// Starts the node's side of a TLS session.
    pub fn session(&self) -> io::Result<rustls::Connection> {
        ServerConnection::new(self.config.clone()).map(Into::into).map_err(io::Error::other)
    }
}

/// Starts the caller's side of a TLS session, which accepts only the certificate with this digest.
pub fn session_with(certificate: Digest) -> io::Result<rustls::Connection> {
    let mut config = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&TLS13])
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned(certificate)))
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    config.enable_sni = false;
    let name = ServerName::try_from(NAME).map_err(io::Error::other)?;
    ClientConnection::new(Arc::new(config), name).map(Into::into).map_err(io::Error::other)
}

pub fn random_bytes() -> io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    let filled = PROVIDER.secure_random.fill(&mut bytes);
    filled.map(|()| bytes).map_err(|_| io::Error::other("the kernel gives no random numbers"))
}

#[derive(Debug)]
struct Pinned(Digest);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if Digest::of(certificate) == self.0 {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(CertificateError::ApplicationVerificationFailure.into())
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
