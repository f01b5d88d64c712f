use std::fmt;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::Server;
use crate::net::Verifier;
use crate::push::message::NodeId;
use crate::push::{Acceptor, AcceptorOptions};
use crate::{Error, Result};

type Listener = Arc<dyn Fn(&str) + Send + Sync>;

/// How to start a [`Server`].
#[derive(Clone)]
#[must_use]
pub struct ServerOptions {
    acceptor: AcceptorOptions,
    pub(super) verifier: Option<Verifier>,
    trusts_network: bool,
    pub(super) timeout: Duration,
    pub(super) max_connections: usize,
    on_event: Option<Listener>,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            acceptor: AcceptorOptions::default(),
            verifier: None,
            trusts_network: false,
            timeout: Duration::from_secs(60),
            max_connections: 4096,
            on_event: None,
        }
    }
}

impl fmt::Debug for ServerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerOptions").field("acceptor", &self.acceptor).finish_non_exhaustive()
    }
}

impl ServerOptions {
    /// The defaults: loopback only, no password, and all WAL kept.
    pub fn new() -> Self {
        Self::default()
    }

    /// The id that proposers know this node by. A directory keeps its first one, which is 1 by default.
    pub fn node_id(mut self, id: u64) -> Self {
        self.acceptor.node = Some(NodeId(id));
        self
    }

    /// Removes the segments that lie over this far behind what is committed and on every acceptor.
    pub fn keep_bytes(mut self, bytes: u64) -> Self {
        self.acceptor.keep_bytes = Some(bytes);
        self
    }

    /// Makes every client prove this password, by SCRAM-SHA-256.
    pub fn password(self, password: impl AsRef<[u8]>) -> Self {
        Self { verifier: Some(Verifier::of_password(password.as_ref())), ..self }
    }

    /// Whether it may listen beyond loopback without a password.
    pub fn trust_network(self, trusts_network: bool) -> Self {
        Self { trusts_network, ..self }
    }

    /// How long a peer may send nothing, or take nothing: a minute by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How many connections it serves at once: 4,096 by default.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// Calls `listener` with a line for the log at each election and each failure.
    pub fn on_event(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { on_event: Some(Arc::new(listener)), ..self }
    }

    /// Listens on `address`, and keeps timelines under `dir`, which it makes if need be and locks.
    pub fn start(self, dir: impl AsRef<Path>, address: impl ToSocketAddrs) -> Result<Server> {
        let listener = self.bind(address)?;
        Server::start(
            Arc::new(Acceptor::open(dir.as_ref(), self.acceptor.clone())?),
            listener,
            self,
        )
    }

    /// Serves an acceptor that the caller has opened.
    #[doc(hidden)]
    pub fn start_with(
        self,
        acceptor: Arc<Acceptor>,
        address: impl ToSocketAddrs,
    ) -> Result<Server> {
        Server::start(acceptor, self.bind(address)?, self)
    }

    fn bind(&self, address: impl ToSocketAddrs) -> Result<TcpListener> {
        if self.timeout.is_zero() || self.max_connections == 0 {
            return Err(Error::Settings(
                "the timeout and the limit of connections must be above zero".into(),
            ));
        }
        let unknown = |cause| {
            Error::Settings(format!("the address to listen on is not a HOST:PORT: {cause}"))
        };
        let addresses: Vec<SocketAddr> = address.to_socket_addrs().map_err(unknown)?.collect();
        if let Some(open) =
            addresses.iter().find(|address| !address.ip().to_canonical().is_loopback())
            && self.verifier.is_none()
            && !self.trusts_network
        {
            return Err(Error::Authentication(format!(
                "{open} is beyond loopback, where without a password anyone could read and overwrite WAL"
            )));
        }
        TcpListener::bind(&*addresses).map_err(|cause| {
            let shown: Vec<_> = addresses.iter().map(SocketAddr::to_string).collect();
            Error::Network(format!("cannot listen on {}: {cause}", shown.join(" or ")))
        })
    }

    pub(super) fn tell(&self, message: fmt::Arguments<'_>) {
        self.on_event.iter().for_each(|listener| listener(&message.to_string()));
    }
}
