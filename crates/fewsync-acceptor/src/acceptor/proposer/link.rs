//! A proposer's two uses of a connection.

use std::time::Duration;

use crate::acceptor::push::Term;
use crate::acceptor::push::message::{Reply, Request, Version};
use crate::error::require;
use crate::net::{COPY_DATA, Client};
use crate::{Lsn, Result};

/// Small appends share one write.
const SEND_BYTES: usize = 64 << 10;

/// Pushes to one acceptor.
pub struct Link {
    client: Client,
    version: Version,
}

impl Link {
    /// Begins the push.
    pub fn start(mut client: Client, version: Version) -> Result<Self> {
        let number = if version == Version::Two { 2 } else { 3 };
        client.query(&format!("START_WAL_PUSH (proto_version '{number}')"))?;
        Ok(Self { client, version })
    }

    /// Queues a request, and sends the queue if it is long.
    pub fn queue(&mut self, request: &Request<'_>) -> Result<()> {
        self.client.wire.put(COPY_DATA, |out| request.encode(self.version, out));
        if self.client.wire.queued() >= SEND_BYTES { self.send() } else { Ok(()) }
    }

    /// Sends the queue.
    pub fn send(&mut self) -> Result<()> {
        self.client.wire.send()
    }

    /// The next reply, if it comes within `wait`.
    pub fn receive(&mut self, wait: Duration) -> Result<Option<Reply>> {
        self.client.copy_data(wait)?.map(|bytes| Reply::decode(self.version, bytes)).transpose()
    }
}

/// Reads from one acceptor.
pub struct WalStream {
    client: Client,
    position: Lsn,
}

impl WalStream {
    /// Asks for the committed WAL, or in a `term` for all that is durable.
    pub fn start(mut client: Client, position: Lsn, term: Option<Term>) -> Result<Self> {
        let term = term.map_or(String::new(), |term| format!(" (term='{term}')"));
        client.query(&format!("START_REPLICATION PHYSICAL {position}{term}"))?;
        Ok(Self { client, position })
    }

    /// Where the next WAL begins.
    pub fn position(&self) -> Lsn {
        self.position
    }

    /// The WAL of the next message. It is empty for a keepalive, and if nothing comes within `wait`.
    pub fn receive(&mut self, wait: Duration) -> Result<Vec<u8>> {
        match self.client.copy_data(wait)? {
            None => Ok(Vec::new()),
            Some(body @ [b'w', ..]) if body.len() >= 25 => {
                require!(
                    body[1..9] == self.position.get().to_be_bytes(),
                    "the WAL does not go on from {}",
                    self.position
                );
                self.position = self.position + (body.len() - 25) as u64;
                Ok(body[25..].to_vec())
            }
            Some(body) => {
                require!(body.first() == Some(&b'k'), "a message of the stream is malformed");
                self.client.report(self.position, Lsn::ZERO, false).map(|()| Vec::new())
            }
        }
    }
}
