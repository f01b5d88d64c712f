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
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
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

const WRONG_NAME: &str = "the server's certificate is for another host name";
const WRONG_SIGNER: &str = "the server's certificate is not signed by one in sslrootcert";
const EXPIRED: &str = "the server's certificate has expired, or is not valid yet";

/// Whether TLS failed on a certificate that libpq would refuse too.
pub(crate) fn is_untrusted(error: &Error) -> bool {
    let Error::Authentication(cause) = error else { return false };
    [WRONG_NAME, WRONG_SIGNER, EXPIRED].iter().any(|known| cause.ends_with(known))
}

pub(super) fn explain(error: &rustls::Error) -> String {
    let rustls::Error::InvalidCertificate(flaw) = error else { return error.to_string() };
    match flaw {
        CertificateError::NotValidForName => WRONG_NAME.into(),
        CertificateError::UnknownIssuer | CertificateError::BadSignature => WRONG_SIGNER.into(),
        CertificateError::Expired
        | CertificateError::ExpiredContext { .. }
        | CertificateError::NotValidYet
        | CertificateError::NotValidYetContext { .. } => EXPIRED.into(),
        _ => error.to_string(),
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
    *super::p521::WITH_RING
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
        versions: &[&'static rustls::SupportedProtocolVersion],
    ) -> Arc<rustls::ClientConfig> {
        let builder = rustls::ClientConfig::builder_with_provider(super::tls::provider())
            .with_protocol_versions(versions);
        let builder = builder
            .expect("ring has both versions")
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
    if !is_root {
        check_signers(roots, &parsed, others, now)?;
    }
    check_dates(&parsed, now)
}

/// Follows `others`, in their order, from a certificate of version 1 to a root.
fn check_signers(
    roots: &[CertificateDer<'static>],
    own: &X509Certificate<'_>,
    others: &[CertificateDer<'_>],
    now: UnixTime,
) -> Verdict {
    let has_signed = |signer: &X509Certificate<'_>, signed: &X509Certificate<'_>| {
        matches!(signer.name_constraints(), Ok(None))
            && signer.subject() == signed.issuer()
            && is_signed_by(signer, signed)
    };
    let mut roots: Vec<_> = roots.iter().filter_map(|root| parse(root).ok()).collect();
    roots.retain(|root| root.is_ca() || root.version() == X509Version::V1);
    let (mut signed, mut others) = (own.clone(), others.iter().zip(0..));
    while !roots.iter().any(|root| has_signed(root, &signed)) {
        let (signer, depth) = others.next().ok_or(CertificateError::UnknownIssuer)?;
        let signer = parse(signer)?;
        if !may_sign(&signer, depth) || !has_signed(&signer, &signed) {
            return Err(CertificateError::UnknownIssuer.into());
        }
        check_dates(&signer, now)?;
        signed = signer;
    }
    Ok(())
}

fn is_signed_by(signer: &X509Certificate<'_>, signed: &X509Certificate<'_>) -> bool {
    let key = signer.public_key();
    let (content, signature) = (signed.tbs_certificate.as_ref(), &signed.signature_value.data);
    let by_p521 = |hash: &super::p521::P521| {
        hash.verify_signature(&key.subject_public_key.data, content, signature).is_ok()
    };
    signed.verify_signature(Some(key)).is_ok() || super::p521::ALL.iter().any(by_p521)
}

/// Whether it is an authority that may have `depth` others below it.
fn may_sign(signer: &X509Certificate<'_>, depth: u32) -> bool {
    let limits = signer.basic_constraints().ok().flatten().map(|extension| extension.value);
    limits.is_some_and(|limits| {
        limits.ca && limits.path_len_constraint.is_none_or(|most| depth <= most)
    }) && signer
        .key_usage()
        .is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
        && signer
            .extended_key_usage()
            .is_ok_and(|usage| usage.is_none_or(|usage| usage.value.server_auth))
}

fn check_dates(parsed: &X509Certificate<'_>, now: UnixTime) -> Verdict {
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
        // rustls's own check takes no certificate of version 1.
        let key = parse(certificate)?.public_key().raw.to_vec().into();
        let key = webpki::RawPublicKeyEntity::try_from(&key)
            .map_err(|_| CertificateError::BadEncoding)?;
        let of_scheme = algorithms().mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut candidates = of_scheme.flat_map(|(_, candidates)| *candidates);
        match candidates.any(|one| key.verify_signature(*one, message, signed.signature()).is_ok())
        {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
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
