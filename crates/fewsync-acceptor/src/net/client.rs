//! What a client says.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::codec::Decoder;
use postgres_protocol::authentication::md5_hash;

use super::backend::{AUTHENTICATED, SASL, SASL_CONTINUE, SASL_FINAL};
use super::scram::{BOUND_MECHANISM, Prover};
use super::{
    COPY_DATA, PROTOCOL_3, SSL_REQUEST, Socket, Stream, Transport, Wire, put_string, strings,
    timestamp,
};
use crate::acceptor::push::TimelineId;
use crate::{Error, Lsn, Result};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_MESSAGE_BYTES: usize = 2 << 20;
const CLEARTEXT: u32 = 3;
const MD5: u32 = 5;

/// A replication connection.
pub struct Client {
    pub(crate) wire: Wire,
    /// What the server has said about itself.
    parameters: Vec<(String, String)>,
    certificate: Option<Vec<u8>>,
    /// That of the server's process for this connection.
    pub(crate) pid: u32,
}

/// How to log in.
#[derive(Default)]
pub(crate) struct Login<'a> {
    pub(crate) user: &'a str,
    pub(crate) parameters: Vec<(&'a str, &'a str)>,
    pub(crate) password: Option<&'a [u8]>,
    /// Whether to bind SCRAM to the TLS channel: `None` for where that is possible.
    pub(crate) binds: Option<bool>,
    /// The methods that the server may not use, by libpq's names.
    pub(crate) refused: Vec<&'a str>,
}

/// The values of one row.
#[derive(Debug, Default)]
pub(crate) struct Row(Vec<Option<Vec<u8>>>);

impl Row {
    pub(crate) fn bytes(&self, column: usize) -> Option<&[u8]> {
        self.0.get(column)?.as_deref()
    }

    /// `None` for a null.
    pub(crate) fn optional<T: std::str::FromStr>(&self, column: usize) -> Result<Option<T>> {
        let parse = |bytes| {
            let text = String::from_utf8_lossy(bytes);
            text.parse().map_err(|_| {
                Error::Protocol(format!(
                    "the server sent the unexpected value {}",
                    crate::error::quoted(&text)
                ))
            })
        };
        self.bytes(column).map(parse).transpose()
    }

    pub(crate) fn get<T: std::str::FromStr>(&self, column: usize) -> Result<T> {
        self.optional(column)?
            .ok_or_else(|| Error::Protocol("the server's answer lacks a value".into()))
    }

    pub(crate) fn decode(body: &[u8]) -> Option<Self> {
        let mut fields = Decoder::new(body);
        let count = u16::from_be_bytes(fields.array()?);
        let value = |_| match usize::try_from(i32::from_be_bytes(fields.array()?)) {
            Ok(len) => fields.take(len).map(|bytes| Some(bytes.to_vec())),
            Err(_) => Some(None),
        };
        (0..count).map(value).collect::<Option<_>>().map(Self)
    }
}

impl Client {
    pub(crate) fn new(transport: Box<dyn Transport>, timeout: Duration) -> Self {
        let mut wire = Wire::new(transport, timeout);
        wire.limit = MAX_MESSAGE_BYTES;
        Self { wire, parameters: Vec::new(), certificate: None, pid: 0 }
    }

    /// Connects to an acceptor over TCP.
    pub fn connect(address: SocketAddr, id: TimelineId, password: Option<&str>) -> Result<Self> {
        let socket = TcpStream::connect_timeout(&address, TIMEOUT)
            .and_then(|stream| Socket::new(Arc::new(Stream::Tcp(stream)), None));
        let socket = socket
            .map_err(|cause| Error::Network(format!("cannot connect to {address}: {cause}")))?;
        Self::over(Box::new(socket), id, password)
    }

    /// Logs in to an acceptor over any transport.
    pub fn over(
        transport: Box<dyn Transport>,
        id: TimelineId,
        password: Option<&str>,
    ) -> Result<Self> {
        let options = format!("-c timeline_id={} tenant_id={}", id.timeline, id.tenant);
        let parameters = vec![("database", "replication"), ("options", &options)];
        let mut client = Self::new(transport, TIMEOUT);
        client.log_in(&Login {
            user: "fewsync",
            parameters,
            password: password.map(str::as_bytes),
            ..Login::default()
        })?;
        Ok(client)
    }

    /// The error of an `ErrorResponse`, or else that the message has no place here.
    pub(crate) fn unexpected(tag: u8, body: &[u8]) -> Error {
        let field = |tag| {
            strings(body)
                .find_map(|field| field.strip_prefix(tag).map(String::from))
                .unwrap_or_default()
        };
        match tag {
            b'E' => Error::Remote { code: field('C'), message: field('M') },
            _ => {
                Error::Protocol(format!("the server sent the unexpected message {:?}", tag as char))
            }
        }
    }

    /// Says whether the server agreed. Its error at this stage could be anybody's, and is not shown.
    pub(crate) fn ask_for_tls(&mut self, connection: rustls::ClientConnection) -> Result<bool> {
        self.wire.put(None, |out| out.extend(SSL_REQUEST.to_be_bytes()));
        self.wire.send()?;
        match self.wire.expect_byte()? {
            b'S' => self.certificate = self.wire.encrypt(connection.into())?,
            b'N' => return Ok(false),
            b'E' => {
                return Err(Error::Network(
                    "the server refused the connection; it may have too many".into(),
                ));
            }
            _ => {
                return Err(Error::Network("the server did not answer the request for TLS".into()));
            }
        }
        Ok(true)
    }

    pub(crate) fn log_in(&mut self, login: &Login<'_>) -> Result<()> {
        self.wire.put(None, |out| {
            out.extend(PROTOCOL_3.to_be_bytes());
            let pairs = [("user", login.user)].into_iter().chain(login.parameters.iter().copied());
            pairs.flat_map(<[_; 2]>::from).chain([""]).for_each(|text| put_string(out, text));
        });
        let (step, data) = self.authentication_step()?;
        let method = match step {
            AUTHENTICATED => "none",
            CLEARTEXT => "password",
            MD5 => "md5",
            SASL => "scram-sha-256",
            _ => {
                return Err(Error::Authentication(
                    "the server asks for a kind of login other than a password".into(),
                ));
            }
        };
        let offers_binding =
            step == SASL && strings(&data).any(|mechanism| mechanism == BOUND_MECHANISM);
        let end_point = self
            .certificate
            .as_deref()
            .filter(|_| login.binds != Some(false))
            .and_then(super::tls::end_point);
        if login.refused.contains(&method)
            || (login.binds == Some(true) && !(offers_binding && end_point.is_some()))
        {
            return Err(Error::Authentication(format!(
                "require_auth or channel_binding refuses the server's method, {method}"
            )));
        }
        let password = || login.password.ok_or(Error::NoPassword);
        match (step, data.first_chunk(), end_point) {
            (CLEARTEXT, ..) => self.send_password(password()?),
            (MD5, Some(salt), _) => {
                self.send_password(md5_hash(login.user.as_bytes(), password()?, *salt).as_bytes())
            }
            (SASL, _, end_point) => {
                self.prove(password()?, &Prover::new(end_point, offers_binding)?)
            }
            _ => Ok(()),
        }?;
        self.read_result().map(drop)
    }

    fn authentication_step(&mut self) -> Result<(u32, Vec<u8>)> {
        self.wire.send()?;
        match self.wire.expect(self.wire.timeout)? {
            (b'R', [a, b, c, d, rest @ ..]) => {
                Ok((u32::from_be_bytes([*a, *b, *c, *d]), rest.to_vec()))
            }
            (tag, body) => Err(Self::unexpected(tag, body)),
        }
    }

    fn send_password(&mut self, password: &[u8]) -> Result<()> {
        self.wire.put(b'p', |out| out.extend([password, &[0]].concat()));
        self.wire.send()
    }

    fn prove(&mut self, password: &[u8], prover: &Prover) -> Result<()> {
        let failed = |cause: &str| Error::Authentication(format!("SCRAM failed: {cause}"));
        let first = prover.first_message();
        self.wire.put(b'p', |out| {
            put_string(out, prover.mechanism());
            out.extend((first.len() as u32).to_be_bytes());
            out.extend(first.bytes());
        });
        let (SASL_CONTINUE, challenge) = self.authentication_step()? else {
            return Err(failed("no challenge came"));
        };
        let (last, expected) = prover.answer(password, &challenge)?;
        self.wire.put(b'p', |out| out.extend(last.bytes()));
        match self.authentication_step()? {
            (SASL_FINAL, signature) if signature == expected.as_bytes() => Ok(()),
            _ => Err(failed("the server did not prove that it knows the password")),
        }
    }

    /// Servers before version 14 do not say, and count as primaries.
    pub(crate) fn is_standby(&self) -> bool {
        self.parameter("in_hot_standby") == Some("on")
    }

    /// Sends a command, and leaves its answer to be read.
    pub(crate) fn send_command(&mut self, command: &str) -> Result<()> {
        self.wire.put(b'Q', |out| put_string(out, command));
        self.wire.send()
    }

    pub(crate) fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().rfind(|(key, _)| key == name).map(|(_, value)| &**value)
    }

    /// Runs a command, and gives its row as text if it has one.
    pub fn query(&mut self, command: &str) -> Result<Option<Vec<Option<String>>>> {
        let text =
            |value: Option<Vec<u8>>| value.map(|bytes| String::from_utf8_lossy(&bytes).into());
        Ok(self
            .run(command)?
            .filter(|row| !row.0.is_empty())
            .map(|row| row.0.into_iter().map(text).collect()))
    }

    /// Runs a command. Gives its row, which is empty if there is none, or `None` if a copy has begun.
    pub(crate) fn run(&mut self, command: &str) -> Result<Option<Row>> {
        self.send_command(command)?;
        self.read_result()
    }

    pub(crate) fn row(&mut self, command: &str) -> Result<Row> {
        self.run(command)?.ok_or_else(|| Self::unexpected(b'W', &[]))
    }

    /// Reads up to the end of a command, or the beginning of a copy.
    pub(crate) fn read_result(&mut self) -> Result<Option<Row>> {
        const MOST_PARAMETERS: usize = 100;
        let mut outcome = Ok(Row::default());
        loop {
            match self.wire.expect(self.wire.timeout) {
                Ok((b'Z', _)) => return outcome.map(Some),
                Ok((b'W' | b'H', _)) => return outcome.map(|_| None),
                Ok((b'E', body)) => outcome = Err(Self::unexpected(b'E', body)),
                Ok((b'D', body)) => {
                    outcome = Row::decode(body).ok_or_else(|| Self::unexpected(b'D', body))
                }
                Ok((b'S', body))
                    if self.parameters.len() < MOST_PARAMETERS && body.len() < 1024 =>
                {
                    let mut texts = strings(body).map(String::from);
                    self.parameters.extend(texts.next().zip(texts.next()));
                }
                Ok((b'K', [a, b, c, d, ..])) => self.pid = u32::from_be_bytes([*a, *b, *c, *d]),
                Ok(_) => {}
                Err(error) => return outcome.and(Err(error)),
            }
        }
    }

    /// The next piece of a copy, if it comes within `wait`.
    pub(crate) fn copy_data(&mut self, wait: Duration) -> Result<Option<&[u8]>> {
        match self.wire.poll(wait)? {
            None => Ok(None),
            Some((COPY_DATA, body)) => Ok(Some(body)),
            Some((tag, body)) => Err(Self::unexpected(tag, body)),
        }
    }

    /// Tells the server how far its WAL is durable here, and applied.
    pub(crate) fn report(&mut self, flush: Lsn, apply: Lsn, wants_reply: bool) -> Result<()> {
        self.wire.put(COPY_DATA, |out| {
            out.push(b'r');
            out.extend(
                [flush.get(), flush.get(), apply.get(), timestamp()]
                    .map(u64::to_be_bytes)
                    .as_flattened(),
            );
            out.push(wants_reply.into());
        });
        self.wire.send()
    }

    /// Leaves politely, so that the server logs no error.
    pub(crate) fn say_goodbye(mut self) {
        self.wire.put(b'X', |_| {});
        let _ = self.wire.send();
    }
}
