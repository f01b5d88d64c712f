//! Judges a server's certificate as libpq does.
//!
//! The web's rules are tried first. PostgreSQL's manual also makes certificates that those refuse:
//! self-signed ones that call themselves an authority, ones of version 1, and ones whose only name
//! is the common name.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_parser::prelude::{GeneralName, X509Certificate, X509Version};

use crate::{Error, Result};

const MAX_PEM_BYTES: u64 = 16 << 20;

type Verdict<T = ()> = std::result::Result<T, rustls::Error>;

pub(super) fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| {
        std::io::Read::read_to_end(&mut std::io::Read::take(file, MAX_PEM_BYTES), &mut bytes)
    });
    read.map_err(|cause| Error::Settings(format!("{}: cannot read: {cause}", path.display())))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

/// At least one.
pub(crate) fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(&read_pem(path)?)
        .collect::<std::result::Result<Vec<_>, _>>()
        .ok();
    let found = found.filter(|found| !found.is_empty());
    found.ok_or_else(|| {
        Error::Settings(format!("{}: it holds no certificate in PEM", path.display()))
    })
}

pub(super) fn explain(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::NotValidForName) => {
            "the server's certificate is for another host name".into()
        }
        rustls::Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        ) => "the server's certificate is not signed by one in sslrootcert".into(),
        other => other.to_string(),
    }
}

/// What a client demands of a server.
#[derive(Debug)]
pub(crate) struct Trust {
    /// Without any, every certificate passes.
    pub(crate) roots: Option<Vec<CertificateDer<'static>>>,
    pub(crate) host: Option<String>,
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    super::tls::provider().signature_verification_algorithms
}

fn parse<'a>(certificate: &'a CertificateDer<'_>) -> Verdict<X509Certificate<'a>> {
    x509_parser::parse_x509_certificate(certificate)
        .map(|(_, parsed)| parsed)
        .map_err(|_| CertificateError::BadEncoding.into())
}

impl Trust {
    pub(crate) fn into_config(
        self,
        identity: Option<Arc<rustls::sign::SingleCertAndKey>>,
    ) -> Arc<rustls::ClientConfig> {
        let builder = rustls::ClientConfig::builder_with_provider(super::tls::provider())
            .with_safe_default_protocol_versions();
        let builder = builder
            .expect("ring has the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self));
        Arc::new(match identity {
            Some(identity) => builder.with_client_cert_resolver(identity),
            None => builder.with_no_client_auth(),
        })
    }
}

fn check_chain(
    roots: &[CertificateDer<'static>],
    own: &CertificateDer<'_>,
    others: &[CertificateDer<'_>],
    now: UnixTime,
) -> Verdict {
    let parsed = parse(own)?;
    let is_root = roots.iter().any(|root| root == own);
    if !is_root && parsed.version() != X509Version::V1 {
        if parsed.is_ca() {
            return Err(CertificateError::UnknownIssuer.into());
        }
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        return rustls::client::verify_server_cert_signed_by_trust_anchor(
            &own.try_into()?,
            &store,
            others,
            now,
            algorithms().all,
        );
    }
    let has_signed = |root: &X509Certificate<'_>| {
        let may_sign = (root.is_ca() || root.version() == X509Version::V1)
            && matches!(root.name_constraints(), Ok(None));
        may_sign
            && root.subject() == parsed.issuer()
            && parsed.verify_signature(Some(root.public_key())).is_ok()
    };
    if !is_root && !roots.iter().filter_map(|root| parse(root).ok()).any(|root| has_signed(&root)) {
        return Err(CertificateError::UnknownIssuer.into());
    }
    match (now.as_secs() as i64, parsed.validity()) {
        (now, validity) if now < validity.not_before.timestamp() => {
            Err(CertificateError::NotValidYet.into())
        }
        (now, validity) if now > validity.not_after.timestamp() => {
            Err(CertificateError::Expired.into())
        }
        _ => Ok(()),
    }
}

/// The common name counts only if there is no alternative name of the host's kind, and no signer
/// `is_constrained`: constraints are checked against alternative names alone.
fn is_for(certificate: &X509Certificate<'_>, host: &str, is_constrained: bool) -> bool {
    let matches = |name: &str| match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((label, rest))) => {
            !label.is_empty() && domain.eq_ignore_ascii_case(rest)
        }
        _ => name.eq_ignore_ascii_case(host),
    };
    let address = host.parse().ok().map(|address| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    });
    let Ok(alternatives) = certificate.subject_alternative_name() else { return false };
    let mut has_own_kind = is_constrained;
    for name in alternatives.iter().flat_map(|extension| &extension.value.general_names) {
        match name {
            GeneralName::DNSName(name) if matches(name) => return true,
            GeneralName::IPAddress(bytes) if address.as_deref() == Some(bytes) => return true,
            GeneralName::DNSName(_) => has_own_kind |= address.is_none(),
            GeneralName::IPAddress(_) => has_own_kind |= address.is_some(),
            _ => {}
        }
    }
    !has_own_kind
        && certificate
            .subject()
            .iter_common_name()
            .next()
            .and_then(|name| name.as_str().ok())
            .is_some_and(matches)
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        self.roots.iter().try_for_each(|roots| check_chain(roots, own, others, now))?;
        let mut signers =
            self.roots.iter().flatten().chain(others).filter_map(|signer| parse(signer).ok());
        let is_constrained = signers.any(|signer| !matches!(signer.name_constraints(), Ok(None)));
        match &self.host {
            Some(host) if !is_for(&parse(own)?, host, is_constrained) => {
                Err(CertificateError::NotValidForName.into())
            }
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        rustls::crypto::verify_tls12_signature(message, certificate, signed, &algorithms())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        let key = parse(certificate)?.public_key().raw.to_vec().into();
        rustls::crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &algorithms())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }
}
