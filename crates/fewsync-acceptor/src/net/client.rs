//! What a client says.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::codec::Decoder;
use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};

use super::backend::{AUTHENTICATED, SASL, SASL_CONTINUE, SASL_FINAL};
use super::scram::MECHANISM;
use super::{COPY_DATA, PROTOCOL_3, Socket, Transport, Wire, put_string, strings};
use crate::push::TimelineId;
use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_MESSAGE_BYTES: usize = 2 << 20;

/// A replication connection to an acceptor.
pub struct Client {
    pub(crate) wire: Wire,
}

fn remote_error(body: &[u8]) -> Error {
    let field = |tag| {
        strings(body)
            .find_map(|field| field.strip_prefix(tag).map(String::from))
            .unwrap_or_default()
    };
    Error::Remote { code: field('C'), message: field('M') }
}

fn unexpected(tag: u8) -> Error {
    Error::Protocol(format!("the server sent the unexpected message {:?}", tag as char))
}

impl Client {
    /// Connects over TCP.
    pub fn connect(address: SocketAddr, id: TimelineId, password: Option<&str>) -> Result<Self> {
        let socket = TcpStream::connect_timeout(&address, TIMEOUT)
            .and_then(|stream| Socket::new(Arc::new(stream)));
        let socket = socket
            .map_err(|cause| Error::Network(format!("cannot connect to {address}: {cause}")))?;
        Self::over(Box::new(socket), id, password)
    }

    /// Starts up over any transport.
    pub fn over(
        transport: Box<dyn Transport>,
        id: TimelineId,
        password: Option<&str>,
    ) -> Result<Self> {
        let mut client = Self { wire: Wire::new(transport, TIMEOUT) };
        client.wire.limit = MAX_MESSAGE_BYTES;
        let options = format!("-c timeline_id={} tenant_id={}", id.timeline, id.tenant);
        client.wire.put(None, |out| {
            out.extend(PROTOCOL_3.to_be_bytes());
            let texts = ["user", "fewsync", "database", "replication", "options", &options, ""];
            texts.into_iter().for_each(|text| put_string(out, text));
        });
        match client.authentication_step()?.0 {
            AUTHENTICATED => {}
            SASL => client.prove(
                password.ok_or_else(|| Error::Authentication("a password is required".into()))?,
            )?,
            _ => {
                return Err(Error::Authentication(
                    "the server asks for an unknown kind of password".into(),
                ));
            }
        }
        client.read_result().map(|_| client)
    }

    fn authentication_step(&mut self) -> Result<(u32, Vec<u8>)> {
        self.wire.send()?;
        match self.wire.expect(TIMEOUT)? {
            (b'R', [a, b, c, d, rest @ ..]) => {
                Ok((u32::from_be_bytes([*a, *b, *c, *d]), rest.to_vec()))
            }
            (b'E', body) => Err(remote_error(body)),
            (tag, _) => Err(unexpected(tag)),
        }
    }

    fn prove(&mut self, password: &str) -> Result<()> {
        let failed =
            |cause: &dyn std::fmt::Display| Error::Authentication(format!("SCRAM failed: {cause}"));
        let mut scram = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
        self.wire.put(b'p', |out| {
            put_string(out, MECHANISM);
            out.extend((scram.message().len() as u32).to_be_bytes());
            out.extend(scram.message());
        });
        let (SASL_CONTINUE, challenge) = self.authentication_step()? else {
            return Err(failed(&"no challenge came"));
        };
        scram.update(&challenge).map_err(|cause| failed(&cause))?;
        self.wire.put(b'p', |out| out.extend(scram.message()));
        let (SASL_FINAL, signature) = self.authentication_step()? else {
            return Err(failed(&"no signature came"));
        };
        scram.finish(&signature).map_err(|cause| failed(&cause))
    }

    /// Runs a command, and gives its row if it has one. A command that begins a copy has none.
    pub fn query(&mut self, command: &str) -> Result<Option<Vec<Option<String>>>> {
        self.wire.put(b'Q', |out| put_string(out, command));
        self.wire.send()?;
        self.read_result()
    }

    fn read_result(&mut self) -> Result<Option<Vec<Option<String>>>> {
        let mut outcome = Ok(None);
        loop {
            match self.wire.expect(TIMEOUT) {
                Ok((b'Z' | b'W', _)) => return outcome,
                Ok((b'E', body)) => outcome = Err(remote_error(body)),
                Ok((b'D', body)) => {
                    outcome = decode_row(body).map(Some).ok_or_else(|| unexpected(b'D'))
                }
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
            Some((b'E', body)) => Err(remote_error(body)),
            Some((tag, _)) => Err(unexpected(tag)),
        }
    }
}

fn decode_row(body: &[u8]) -> Option<Vec<Option<String>>> {
    let mut fields = Decoder::new(body);
    let count = u16::from_be_bytes(fields.array()?);
    let value = |_| match usize::try_from(i32::from_be_bytes(fields.array()?)) {
        Ok(len) => Some(Some(String::from_utf8_lossy(fields.take(len)?).into())),
        Err(_) => Some(None),
    };
    (0..count).map(value).collect()
}
