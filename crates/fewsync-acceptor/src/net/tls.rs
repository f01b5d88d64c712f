//! TLS over any transport.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::Connection;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use sha2::Digest;
use x509_parser::signature_algorithm::SignatureAlgorithm;

use super::Transport;
use super::trust::{read_certificates, read_pem};
use crate::{Error, Result};

/// A record of the largest size, with its overhead.
const RECORD_BYTES: usize = 17 << 10;

pub(crate) struct Tls {
    plain: Box<dyn Transport>,
    connection: Connection,
    buf: Vec<u8>,
    /// The part of `buf` that the connection has yet to take.
    unread: std::ops::Range<usize>,
}

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, but the alternative is a large C library"
)]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// A server's side of a new connection.
pub(super) fn accept(config: &Arc<rustls::ServerConfig>) -> Result<Connection> {
    let connection = rustls::ServerConnection::new(Arc::clone(config));
    connection.map(Connection::from).map_err(|cause| Error::Network(cause.to_string()))
}

/// One's own certificate chain and key. Version 1 certificates serve too, as PostgreSQL's manual makes them.
pub(crate) fn read_identity(
    certificate: &Path,
    key: &Path,
) -> Result<(Arc<SingleCertAndKey>, Vec<u8>)> {
    let chain = read_certificates(certificate)?;
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::Settings(format!("{}: cannot use this key: {cause}", key.display()))
    };
    let secret = PrivateKeyDer::from_pem_slice(&read_pem(key)?)
        .map_err(|_| unusable(&"it holds no unencrypted key in PEM"))?;
    let signer =
        provider().key_provider.load_private_key(secret).map_err(|cause| unusable(&cause))?;
    let own = chain[0].to_vec();
    let certified = x509_parser::parse_x509_certificate(&own)
        .ok()
        .map(|(_, parsed)| parsed.public_key().raw.to_vec());
    if signer.public_key().is_some_and(|public| Some(public.to_vec()) != certified) {
        return Err(unusable(&format_args!("it does not belong to {}", certificate.display())));
    }
    Ok((Arc::new(CertifiedKey::new(chain, signer).into()), own))
}

/// What binds SCRAM to a server's certificate (RFC 5929), if its signature names a hash.
pub(super) fn end_point(certificate: &[u8]) -> Option<Vec<u8>> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    // RSA-PSS names its hash among its parameters.
    let algorithm = match SignatureAlgorithm::try_from(&parsed.signature_algorithm) {
        Ok(SignatureAlgorithm::RSASSA_PSS(parameters)) => {
            parameters.hash_algorithm_oid().to_id_string()
        }
        _ => parsed.signature_algorithm.algorithm.to_id_string(),
    };
    let [rsa, ecdsa, sha2] = ["1.2.840.113549.1.1.", "1.2.840.10045.4.", "2.16.840.1.101.3.4.2."]
        .map(|family| algorithm.strip_prefix(family).unwrap_or_default());
    match (rsa, ecdsa, sha2) {
        ("4" | "5" | "11", ..) | (_, "1" | "3.2", _) | (.., "1") => {
            Some(sha2::Sha256::digest(certificate).to_vec())
        }
        ("12", ..) | (_, "3.3", _) | (.., "2") => Some(sha2::Sha384::digest(certificate).to_vec()),
        ("13", ..) | (_, "3.4", _) | (.., "3") => Some(sha2::Sha512::digest(certificate).to_vec()),
        ("14", ..) | (_, "3.1", _) | (.., "4") => Some(sha2::Sha224::digest(certificate).to_vec()),
        _ => None,
    }
}

impl Tls {
    /// `received` is what has been read of the handshake already.
    pub(super) fn shake_hands(
        plain: Box<dyn Transport>,
        received: &[u8],
        connection: Connection,
        time: Duration,
    ) -> Result<Self> {
        let mut buf = received.to_vec();
        buf.resize(received.len().max(4 * RECORD_BYTES), 0);
        let mut tls = Self { plain, connection, buf, unread: 0..received.len() };
        let began = Instant::now();
        let mut shake = || {
            tls.push_out(time)?;
            while tls.connection.is_handshaking() {
                match tls.pull_in(time.saturating_sub(began.elapsed()))? {
                    Some(1..) => tls.push_out(time)?,
                    Some(0) => return Err(io::Error::other("the peer closed the connection")),
                    None => return Err(io::ErrorKind::TimedOut.into()),
                }
            }
            Ok(())
        };
        match shake() {
            Ok(()) => Ok(tls),
            Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                Err(Error::Authentication(format!("TLS failed: {cause}")))
            }
            Err(cause) => Err(Error::Network(format!("TLS failed: {cause}"))),
        }
    }

    pub(super) fn peer_certificate(&self) -> Option<Vec<u8>> {
        Some(self.connection.peer_certificates()?.first()?.to_vec())
    }

    fn push_out(&mut self, patience: Duration) -> io::Result<()> {
        let mut records = Vec::new();
        while self.connection.wants_write() {
            self.connection.write_tls(&mut records)?;
        }
        self.plain.send(&records, patience)
    }

    fn pull_in(&mut self, wait: Duration) -> io::Result<Option<usize>> {
        if self.unread.is_empty() {
            match self.plain.receive(&mut self.buf, wait)? {
                Some(count @ 1..) => self.unread = 0..count,
                end => return Ok(end),
            }
        }
        let count = self.connection.read_tls(&mut &self.buf[self.unread.clone()])?;
        self.unread.start += count;
        if let Err(cause) = self.connection.process_new_packets() {
            // The alert tells the peer why.
            let _ = self.push_out(Duration::ZERO);
            return Err(io::Error::new(io::ErrorKind::InvalidData, super::trust::explain(&cause)));
        }
        Ok(Some(count))
    }
}

impl Transport for Tls {
    fn receive(&mut self, buf: &mut [u8], wait: Duration) -> io::Result<Option<usize>> {
        let began = Instant::now();
        loop {
            match self.connection.reader().read(buf) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                read => return read.map(Some),
            }
            if let end @ (None | Some(0)) = self.pull_in(wait.saturating_sub(began.elapsed()))? {
                return Ok(end);
            }
        }
    }

    fn send(&mut self, bytes: &[u8], patience: Duration) -> io::Result<()> {
        bytes.chunks(32 << 10).try_for_each(|piece| {
            self.connection.writer().write_all(piece).and_then(|()| self.push_out(patience))
        })
    }

    fn finish(&mut self) {
        self.connection.send_close_notify();
        let _ = self.push_out(Duration::ZERO);
        self.plain.finish();
    }
}
