//! Signatures on the curve P-521, which OpenSSL checks and ring does not.

use std::sync::LazyLock;

use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::ecdsa::{Signature, VerifyingKey};
use rustls::SignatureScheme;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm, alg_id,
};

#[derive(Debug)]
pub(super) struct P521(&'static ring::digest::Algorithm, AlgorithmIdentifier);

/// The first is the one that TLS uses. A certificate may be signed with any.
pub(super) static ALL: [P521; 3] = [
    P521(&ring::digest::SHA512, alg_id::ECDSA_SHA512),
    P521(&ring::digest::SHA384, alg_id::ECDSA_SHA384),
    P521(&ring::digest::SHA256, alg_id::ECDSA_SHA256),
];

/// ring's algorithms, and these.
pub(super) static WITH_RING: LazyLock<WebPkiSupportedAlgorithms> = LazyLock::new(|| {
    let ring = super::tls::provider().signature_verification_algorithms;
    let ours = Vec::from_iter(ALL.iter().map(|one| one as &dyn SignatureVerificationAlgorithm));
    let scheme = (SignatureScheme::ECDSA_NISTP521_SHA512, &*ours[..1].to_vec().leak());
    WebPkiSupportedAlgorithms {
        all: [ring.all, &ours].concat().leak(),
        mapping: [ring.mapping, &[scheme]].concat().leak(),
    }
});

impl SignatureVerificationAlgorithm for P521 {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let key = VerifyingKey::from_sec1_bytes(public_key).map_err(|_| InvalidSignature)?;
        let signature = Signature::from_der(signature).map_err(|_| InvalidSignature)?;
        // ECDSA takes a hash for a number, so zeros in front change nothing.
        let (hash, mut number) = (ring::digest::digest(self.0, message), [0; 66]);
        number[66 - hash.as_ref().len()..].copy_from_slice(hash.as_ref());
        key.verify_prehash(&number[2..], &signature).map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.1
    }
}
