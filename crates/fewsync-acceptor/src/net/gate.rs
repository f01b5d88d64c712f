//! Who may connect, and how.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::http::Token;
use super::scram::Verifier;
use super::{Listener, Socket, Startup, Transport, Wire, read_identity, tls};
use crate::events::Events;
use crate::{Error, Result};

/// Where a service listens for PostgreSQL's protocol, and whom it lets in.
#[derive(Clone, Debug)]
#[must_use]
pub struct ListenOptions {
    address: String,
    verifier: Option<Verifier>,
    /// What an HTTP client must show. It is the password, which peers share.
    token: Option<Token>,
    tls: Option<(PathBuf, PathBuf)>,
    trusts_network: bool,
    timeout: Duration,
    max_connections: usize,
}

impl From<&str> for ListenOptions {
    fn from(address: &str) -> Self {
        Self::new(address)
    }
}

impl ListenOptions {
    /// On `HOST:PORT`, which without a password must be on loopback.
    pub fn new(address: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            verifier: None,
            token: None,
            tls: None,
            trusts_network: false,
            timeout: Duration::from_secs(60),
            max_connections: 4096,
        }
    }

    /// Makes every client prove this password, by SCRAM-SHA-256, under any user name. It must not be empty.
    pub fn password(self, password: impl AsRef<[u8]>) -> Self {
        let verifier = Some(Verifier::of_password(password.as_ref()));
        Self { verifier, token: Some(Token(password.as_ref().into())), ..self }
    }

    /// Makes every client use TLS. Both files are in PEM.
    pub fn tls(self, certificates: impl AsRef<Path>, key: impl AsRef<Path>) -> Self {
        Self { tls: Some((certificates.as_ref().into(), key.as_ref().into())), ..self }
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

    /// The same rules on another `HOST:PORT`.
    pub(crate) fn at(&self, address: &str) -> Self {
        Self { address: address.into(), ..self.clone() }
    }

    pub(crate) fn bind(self) -> Result<Gate> {
        if self.timeout.is_zero() || self.max_connections == 0 {
            return Err(Error::Settings(
                "the timeout and the limit of connections must be above zero".into(),
            ));
        }
        if self.token.as_ref().is_some_and(|token| token.0.is_empty()) {
            return Err(Error::Settings("the password is empty".into()));
        }
        let addresses = Listener::resolve(&self.address)?;
        if let Some(open) =
            addresses.iter().find(|address| !address.ip().to_canonical().is_loopback())
            && self.verifier.is_none()
            && !self.trusts_network
        {
            let message = format!(
                "{open} is beyond loopback, where anyone could reach the WAL; require a password (--password-file), or waive that (--trust-network)"
            );
            return Err(Error::Settings(message));
        }
        let mut rules =
            Rules { verifier: self.verifier, token: self.token, ..Rules::open(self.timeout) };
        if let Some((certificates, key)) = &self.tls {
            let (identity, certificate) = read_identity(certificates, key)?;
            let builder = rustls::ServerConfig::builder_with_provider(tls::provider())
                .with_safe_default_protocol_versions();
            let mut config = builder
                .expect("ring has the default versions")
                .with_no_client_auth()
                .with_cert_resolver(identity);
            // libpq demands the first under `sslnegotiation=direct`.
            config.alpn_protocols = vec![b"postgresql".into(), b"http/1.1".into()];
            (rules.tls, rules.end_point) = (Some(Arc::new(config)), tls::end_point(&certificate));
        }
        Ok(Gate {
            port: Listener::bind(&self.address, &addresses)?,
            most: self.max_connections,
            rules,
        })
    }
}

/// How a client gets in.
#[derive(Clone)]
pub(crate) struct Rules {
    verifier: Option<Verifier>,
    pub(crate) token: Option<Token>,
    pub(super) timeout: Duration,
    pub(crate) tls: Option<Arc<rustls::ServerConfig>>,
    end_point: Option<Vec<u8>>,
}

impl Rules {
    /// With no password and no TLS.
    pub(crate) fn open(timeout: Duration) -> Self {
        Self { verifier: None, token: None, timeout, tls: None, end_point: None }
    }

    fn admit(
        &self,
        transport: Box<dyn Transport>,
        events: &Events,
        serve: impl FnOnce(&mut Wire, &Startup) -> Result<()>,
    ) {
        let mut wire = Wire::new(transport, self.timeout);
        let served = wire.accept_startup(self.tls.as_ref()).and_then(|startup| {
            wire.authenticate(self.verifier.as_ref(), self.end_point.as_deref())?;
            serve(&mut wire, &startup)
        });
        match served {
            Ok(()) | Err(Error::Disconnected) => {}
            Err(error) => wire.refuse("FATAL", &error, events),
        }
        wire.hang_up();
    }
}

/// A port that is bound, and not yet served.
pub(crate) struct Gate {
    pub(crate) port: TcpListener,
    most: usize,
    pub(crate) rules: Rules,
}

impl Gate {
    /// Calls `serve` for each client that has logged in.
    pub(crate) fn open(
        self,
        events: &Events,
        serve: impl Fn(&mut Wire, &Startup, &Events) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Listener> {
        let Self { port, most, rules } = self;
        let admit = move |socket: Socket, events: &Events| {
            rules.admit(Box::new(socket), events, |wire, startup| serve(wire, startup, events))
        };
        let turn_away = move |socket: Socket, events: &Events| {
            let (mut wire, message) = (
                Wire::new(Box::new(socket), Duration::ZERO),
                format!("too many connections: the limit is {most}"),
            );
            wire.put_error("FATAL", "53300", &message);
            let _ = wire.send();
            events.tell(message);
        };
        Listener::start(port, most, events.clone(), admit, turn_away)
    }

    /// Serves one connection on this thread, with no password.
    pub(crate) fn trust(
        transport: Box<dyn Transport>,
        serve: impl FnOnce(&mut Wire, &Startup) -> Result<()>,
    ) {
        Rules::open(Duration::from_secs(60)).admit(transport, &Events::default(), serve);
    }
}
