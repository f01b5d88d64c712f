//! What a server says: start-up, authentication, rows and errors.

use std::sync::Arc;

use super::scram::{BOUND_MECHANISM, MECHANISM, Verifier};
use super::{PROTOCOL_3, SSL_REQUEST, Wire, put_string, strings};
use crate::error::require;
use crate::events::Events;
use crate::{Error, Result};

const CANCEL_REQUEST: u32 = 80_877_102;
const GSS_REQUEST: u32 = 80_877_104;

pub(super) const AUTHENTICATED: u32 = 0;
pub(super) const SASL: u32 = 10;
pub(super) const SASL_CONTINUE: u32 = 11;
pub(super) const SASL_FINAL: u32 = 12;

/// The parameters that a client connected with.
#[derive(Debug)]
pub(crate) struct Startup(Vec<(String, String)>);

impl Startup {
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| &**value)
    }
}

impl Wire {
    /// Reads the start-up packet. With `tls`, it must come encrypted.
    pub(crate) fn accept_startup(
        &mut self,
        mut tls: Option<&Arc<rustls::ServerConfig>>,
    ) -> Result<Startup> {
        if self.opens_with_tls()? {
            let config =
                tls.take().ok_or_else(|| Error::Protocol("this server has no TLS".into()))?;
            self.shake_hands(super::tls::accept(config)?)?;
        }
        for _ in [SSL_REQUEST, GSS_REQUEST, PROTOCOL_3] {
            let packet = self.in_startup(0)?[4..].split_first_chunk();
            let (code, rest) =
                packet.map_or((0, &[][..]), |(code, rest)| (u32::from_be_bytes(*code), rest));
            match code {
                CANCEL_REQUEST => return Err(Error::Disconnected),
                SSL_REQUEST if let Some(config) = tls.take() => {
                    self.put_byte(b'S');
                    self.send()?;
                    self.encrypt(super::tls::accept(config)?)?;
                }
                PROTOCOL_3.. if tls.is_some() && code != GSS_REQUEST => {
                    return Err(Error::Authentication("this server requires TLS".into()));
                }
                SSL_REQUEST | GSS_REQUEST => {
                    self.put_byte(b'N');
                    self.send()?;
                }
                _ => {
                    require!(
                        code >> 16 == 3,
                        "protocol {}.{} is not supported; use 3.0",
                        code >> 16,
                        code as u16
                    );
                    let mut texts = strings(rest).map(String::from);
                    let startup =
                        Startup(std::iter::from_fn(|| texts.next().zip(texts.next())).collect());
                    drop(texts);
                    self.negotiate(code, &startup);
                    return Ok(startup);
                }
            }
        }
        Err(Error::Protocol("encryption was asked for again and again".into()))
    }

    fn negotiate(&mut self, version: u32, startup: &Startup) {
        let extensions = || startup.0.iter().filter(|(name, _)| name.starts_with("_pq_."));
        if version != PROTOCOL_3 || extensions().next().is_some() {
            self.put(b'v', |out| {
                out.extend(
                    [PROTOCOL_3, extensions().count() as u32].map(u32::to_be_bytes).as_flattened(),
                );
                extensions().for_each(|(name, _)| put_string(out, name));
            });
        }
    }

    /// Without a verifier, everyone is trusted.
    pub(super) fn authenticate(
        &mut self,
        verifier: Option<&Verifier>,
        end_point: Option<&[u8]>,
    ) -> Result<()> {
        if let Some(verifier) = verifier {
            let offer = end_point.map_or(String::new(), |_| format!("{BOUND_MECHANISM}\0"))
                + MECHANISM
                + "\0\0";
            // The mechanism's name and a length come first. The message itself says whether it binds.
            let first = self.ask_for_password(SASL, &offer)?.splitn(2, |byte| *byte == 0).nth(1);
            let challenge = verifier
                .challenge(first.and_then(|first| first.get(4..)).unwrap_or_default(), end_point)?;
            let last = verifier
                .conclude(&challenge, self.ask_for_password(SASL_CONTINUE, &challenge.message)?)?;
            self.put_authentication(SASL_FINAL, &last);
        }
        self.put_authentication(AUTHENTICATED, "");
        Ok(())
    }

    fn put_authentication(&mut self, step: u32, text: &str) {
        self.put(b'R', |out| out.extend(step.to_be_bytes().into_iter().chain(text.bytes())));
    }

    fn ask_for_password(&mut self, step: u32, text: &str) -> Result<&[u8]> {
        self.put_authentication(step, text);
        self.send()?;
        match self.in_startup(1)? {
            [b'p', _, _, _, _, body @ ..] => Ok(body),
            [b'X', ..] => Err(Error::Disconnected),
            _ => Err(Error::Authentication("a password is required".into())),
        }
    }

    pub(crate) fn put_parameter(&mut self, name: &str, value: &str) {
        self.put(b'S', |out| [name, value].into_iter().for_each(|text| put_string(out, text)));
    }

    /// Says that it is ready, and gives the next command.
    pub(crate) fn next_command(&mut self) -> Result<String> {
        self.put(b'Z', |out| out.push(b'I'));
        self.send()?;
        loop {
            match self.expect(self.timeout)? {
                (b'Q', body) => return Ok(strings(body).next().unwrap_or_default().into()),
                (b'X', _) => return Err(Error::Disconnected),
                // These may still be on their way when a copy ends.
                (b'd' | b'c' | b'f', _) => {}
                (tag, _) => {
                    return Err(Error::Protocol(format!(
                        "only simple queries work here, not {:?}",
                        tag as char
                    )));
                }
            }
        }
    }

    /// Queues a result with these columns of text, and one row or none.
    pub(crate) fn put_result<const N: usize, V: AsRef<[u8]>>(
        &mut self,
        names: [&str; N],
        row: Option<[Option<V>; N]>,
    ) {
        const TEXT_TYPE: u32 = 25;
        self.put(b'T', |out| {
            out.extend((N as u16).to_be_bytes());
            for name in names {
                put_string(out, name);
                // No table and column, the type, no fixed size or modifier, and the text format.
                out.extend([&[0; 6][..], &TEXT_TYPE.to_be_bytes(), &[0xFF; 6], &[0; 2]].concat());
            }
        });
        let Some(row) = row else { return };
        self.put(b'D', |out| {
            out.extend((N as u16).to_be_bytes());
            for value in row {
                let value = value.as_ref().map(V::as_ref);
                out.extend(value.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
                out.extend(value.unwrap_or_default());
            }
        });
    }

    pub(crate) fn put_complete(&mut self, command: &str) {
        self.put(b'C', |out| put_string(out, command));
    }

    pub(crate) fn begin_copy(&mut self) -> Result<()> {
        self.put(b'W', |out| out.extend([0; 3]));
        self.send()
    }

    /// Tells the peer and the log of an error. After one that is not `FATAL`, commands go on.
    pub(crate) fn refuse(&mut self, severity: &str, error: &Error, events: &Events) {
        events.warn(error);
        self.put_error(severity, error.sqlstate(), &error.to_string());
    }

    pub(crate) fn put_error(&mut self, severity: &str, code: &str, message: &str) {
        self.put(b'E', |out| {
            for (field, text) in [(b'S', severity), (b'C', code), (b'M', message)] {
                out.push(field);
                put_string(out, text);
            }
            out.push(0);
        });
    }
}
