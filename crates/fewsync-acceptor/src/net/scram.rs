//! The server's half of SCRAM-SHA-256 (RFC 5802 and 7677).

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use crate::{Error, Result};

pub(super) const MECHANISM: &str = "SCRAM-SHA-256";
pub(super) const BOUND_MECHANISM: &str = "SCRAM-SHA-256-PLUS";

/// What it takes to check a password, which is not enough to log in with.
#[derive(Clone)]
pub(crate) struct Verifier {
    iterations: String,
    salt: String,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

impl std::fmt::Debug for Verifier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Verifier")
    }
}

/// An exchange that awaits the client's proof.
pub(super) struct Challenge {
    pub(super) message: String,
    /// What the client's last message must begin with.
    echo: String,
    client_first: String,
}

fn malformed() -> Error {
    Error::Protocol("a SCRAM message is malformed".into())
}

fn sign(key: &[u8], text: &str) -> Vec<u8> {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes any key");
    mac.update(text.as_bytes());
    mac.finalize().into_bytes().to_vec()
}

impl Verifier {
    pub(crate) fn of_password(password: &[u8]) -> Self {
        let text = postgres_protocol::password::scram_sha_256(password);
        let field =
            |number: usize| text.split(['$', ':']).nth(number).expect("a verifier has five fields");
        let key = |number| BASE64.decode(field(number)).expect("a verifier's keys are Base64");
        Self {
            iterations: field(1).into(),
            salt: field(2).into(),
            stored_key: key(3),
            server_key: key(4),
        }
    }

    /// `end_point` is given if binding to the channel was offered.
    pub(super) fn challenge(&self, first: &[u8], end_point: Option<&[u8]>) -> Result<Challenge> {
        let first = str::from_utf8(first).map_err(|_| malformed())?;
        let (flag, bare) = first.split_once(",,").ok_or_else(malformed)?;
        let bound = match (flag, end_point) {
            ("p=tls-server-end-point", Some(end_point)) => end_point,
            // "y" says that the client saw no such offer, so with one, somebody took it out.
            ("n", _) | ("y", None) => &[],
            _ => return Err(malformed()),
        };
        let binding = [flag.as_bytes(), b",,", bound].concat();
        let client_nonce = bare
            .split(',')
            .nth(1)
            .and_then(|field| field.strip_prefix("r="))
            .ok_or_else(malformed)?;
        let mut random = [0; 18];
        getrandom::fill(&mut random)
            .map_err(|cause| Error::Network(format!("cannot get random bytes: {cause}")))?;
        let nonce = format!("{client_nonce}{}", BASE64.encode(random));
        Ok(Challenge {
            message: format!("r={nonce},s={},i={}", self.salt, self.iterations),
            echo: format!("c={},r={nonce}", BASE64.encode(binding)),
            client_first: bare.into(),
        })
    }

    /// Gives the server's last message if the client's proves the password.
    pub(super) fn conclude(&self, challenge: &Challenge, last: &[u8]) -> Result<String> {
        let (echo, proof) = str::from_utf8(last)
            .ok()
            .and_then(|last| last.rsplit_once(",p="))
            .ok_or_else(malformed)?;
        let proof =
            BASE64.decode(proof).ok().filter(|_| echo == challenge.echo).ok_or_else(malformed)?;
        let transcript = format!("{},{},{echo}", challenge.client_first, challenge.message);
        let client_key: Vec<_> =
            proof.iter().zip(sign(&self.stored_key, &transcript)).map(|(a, b)| a ^ b).collect();
        let difference = Sha256::digest(&client_key)
            .iter()
            .zip(&self.stored_key)
            .fold(0, |all, (a, b)| all | (a ^ b));
        if difference != 0 {
            return Err(Error::Authentication("password authentication failed".into()));
        }
        Ok(format!("v={}", BASE64.encode(sign(&self.server_key, &transcript))))
    }
}
