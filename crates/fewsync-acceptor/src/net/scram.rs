//! Both halves of SCRAM-SHA-256 (RFC 5802 and 7677).

use std::num::NonZeroU32;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use ring::pbkdf2;
use sha2::{Digest, Sha256};

use crate::{Error, Result};

pub(super) const MECHANISM: &str = "SCRAM-SHA-256";
pub(super) const BOUND_MECHANISM: &str = "SCRAM-SHA-256-PLUS";

/// Beyond this, a server could keep a client busy for minutes.
const MOST_ITERATIONS: u32 = 100_000_000;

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

fn nonce() -> Result<String> {
    let mut random = [0; 18];
    getrandom::fill(&mut random)
        .map_err(|cause| Error::Network(format!("cannot get random bytes: {cause}")))?;
    Ok(BASE64.encode(random))
}

fn xor(one: &[u8], other: &[u8]) -> Vec<u8> {
    one.iter().zip(other).map(|(a, b)| a ^ b).collect()
}

/// A client that has yet to prove its password. postgres-protocol's refuses over 100,000
/// iterations, which `scram_iterations` may ask for.
pub(super) struct Prover {
    /// Says whether it binds to the channel.
    header: &'static str,
    end_point: Vec<u8>,
    nonce: String,
}

impl Prover {
    /// `end_point` is given if it could bind, and `is_offered` says whether the server can.
    pub(super) fn new(end_point: Option<Vec<u8>>, is_offered: bool) -> Result<Self> {
        let (header, end_point) = match end_point {
            Some(end_point) if is_offered => ("p=tls-server-end-point,,", end_point),
            Some(_) => ("y,,", Vec::new()),
            None => ("n,,", Vec::new()),
        };
        Ok(Self { header, end_point, nonce: nonce()? })
    }

    pub(super) fn mechanism(&self) -> &'static str {
        if self.end_point.is_empty() { MECHANISM } else { BOUND_MECHANISM }
    }

    pub(super) fn first_message(&self) -> String {
        format!("{}n=,r={}", self.header, self.nonce)
    }

    /// Its last message, and the one with which the server must prove that it knows the password.
    pub(super) fn answer(&self, password: &[u8], challenge: &[u8]) -> Result<(String, String)> {
        let challenge = str::from_utf8(challenge).map_err(|_| malformed())?;
        let field = |name| challenge.split(',').find_map(|field| field.strip_prefix(name));
        let nonce = field("r=").filter(|nonce| nonce.starts_with(&self.nonce));
        let salt = field("s=").and_then(|salt| BASE64.decode(salt).ok());
        let iterations = field("i=").and_then(|count| count.parse::<NonZeroU32>().ok());
        let (Some(nonce), Some(salt), Some(iterations)) = (nonce, salt, iterations) else {
            return Err(malformed());
        };
        if iterations.get() > MOST_ITERATIONS {
            return Err(Error::Authentication(format!(
                "the password has {iterations} SCRAM iterations, over the limit of {MOST_ITERATIONS}"
            )));
        }
        // As in libpq, a password that SASLprep refuses is taken as it is.
        let prepared =
            str::from_utf8(password).ok().and_then(|text| stringprep::saslprep(text).ok());
        let password = prepared.as_ref().map_or(password, |text| text.as_bytes());
        let mut salted = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, &salt, password, &mut salted);

        let binding = BASE64.encode([self.header.as_bytes(), &self.end_point].concat());
        let echo = format!("c={binding},r={nonce}");
        let transcript = format!("n=,r={},{challenge},{echo}", self.nonce);
        let client_key = sign(&salted, "Client Key");
        let proof = xor(&client_key, &sign(&Sha256::digest(&client_key), &transcript));
        let signature = sign(&sign(&salted, "Server Key"), &transcript);
        Ok((
            format!("{echo},p={}", BASE64.encode(proof)),
            format!("v={}", BASE64.encode(signature)),
        ))
    }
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
        let nonce = format!("{client_nonce}{}", nonce()?);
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
        let client_key = xor(&proof, &sign(&self.stored_key, &transcript));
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
