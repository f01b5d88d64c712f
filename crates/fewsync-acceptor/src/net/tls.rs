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
    let algorithm = parsed.signature_algorithm.algorithm.to_id_string();
    let (rsa, ecdsa) =
        (algorithm.strip_prefix("1.2.840.113549.1.1."), algorithm.strip_prefix("1.2.840.10045.4."));
    match (rsa, ecdsa) {
        (Some("4" | "5" | "11"), _) | (_, Some("1" | "3.2")) => {
            Some(sha2::Sha256::digest(certificate).to_vec())
        }
        (Some("12"), _) | (_, Some("3.3")) => Some(sha2::Sha384::digest(certificate).to_vec()),
        (Some("13"), _) | (_, Some("3.4")) => Some(sha2::Sha512::digest(certificate).to_vec()),
        _ => None,
    }
}

impl Tls {
    pub(super) fn shake_hands(
        plain: Box<dyn Transport>,
        connection: Connection,
        time: Duration,
    ) -> Result<Self> {
        let (mut tls, began) = (
            Self { plain, connection, buf: vec![0; 4 * RECORD_BYTES], unread: 0..0 },
            Instant::now(),
        );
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
