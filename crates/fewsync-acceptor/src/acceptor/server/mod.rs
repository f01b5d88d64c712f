//! The acceptor on a network.

mod command;
mod connection;
mod json;
mod pushing;
mod routes;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fewsync_disk::PerProcess;
use fewsync_disk::sync::join_unless_current;

use crate::acceptor::push::message::{MAX_APPEND_BYTES, NodeId};
use crate::acceptor::push::{Acceptor, AcceptorOptions};
use crate::events::Events;
use crate::net::http::{self, HttpClient, Response};
use crate::net::{Gate, Listener, Transport, read_certificates};
use crate::{ListenOptions, Result, Stopper};
use connection::Connection;
use routes::Routes;

const UPKEEP_PERIOD: Duration = Duration::from_secs(1);
const UPKEEPS_PER_SAVE: u64 = 5;

/// How to start a [`Server`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ServerOptions {
    acceptor: AcceptorOptions,
    http: Option<String>,
    peer_roots: Option<PathBuf>,
    events: Events,
}

impl ServerOptions {
    /// The defaults, which keep all WAL.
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

    /// Serves Neon's HTTP routes and `/metrics` on `HOST:PORT`, under the listener's rules: its
    /// password is the bearer token, and its TLS applies.
    pub fn http(self, address: impl Into<String>) -> Self {
        Self { http: Some(address.into()), ..self }
    }

    /// The PEM file of the authorities that sign its peers' certificates, in place of the system's.
    pub fn peer_roots(self, path: impl AsRef<Path>) -> Self {
        Self { peer_roots: Some(path.as_ref().into()), ..self }
    }

    /// Calls `listener` with a line for the log at each election and each failure.
    pub fn on_event(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { events: Events::to(listener), ..self }
    }

    /// Listens, and keeps timelines under `dir`, which it makes if need be and locks.
    pub fn start(self, dir: impl AsRef<Path>, listen: impl Into<ListenOptions>) -> Result<Server> {
        let ports = self.bind(listen.into())?;
        Server::start(Arc::new(Acceptor::open(dir.as_ref(), self.acceptor)?), ports, self.events)
    }

    fn bind(&self, listen: ListenOptions) -> Result<Ports> {
        let http = self.http.as_ref().map(|address| listen.at(address).bind()).transpose()?;
        let roots = self.peer_roots.as_deref().map(read_certificates).transpose()?;
        Ok(Ports { postgres: listen.bind()?, http, roots })
    }

    /// Serves an acceptor that the caller has opened.
    #[doc(hidden)]
    pub fn start_with(
        self,
        acceptor: Arc<Acceptor>,
        listen: impl Into<ListenOptions>,
    ) -> Result<Server> {
        Server::start(acceptor, self.bind(listen.into())?, self.events)
    }
}

struct Ports {
    postgres: Gate,
    http: Option<Gate>,
    roots: Option<Vec<rustls::pki_types::CertificateDer<'static>>>,
}

/// A running acceptor. Dropping it stops it, but in a forked child changes nothing.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    http_address: Option<SocketAddr>,
    service: PerProcess<Service>,
}

#[derive(Debug)]
struct Service {
    acceptor: Arc<Acceptor>,
    stopper: Stopper,
    events: Events,
    running: Option<(Listener, Option<Listener>, JoinHandle<()>)>,
}

impl Server {
    fn start(acceptor: Arc<Acceptor>, ports: Ports, events: Events) -> Result<Self> {
        let events = events.of_service(acceptor.dir());
        let (serving, kept, stopper) =
            (Arc::clone(&acceptor), Arc::clone(&acceptor), Stopper::default());
        let listener = ports.postgres.open(&events, move |wire, startup, events| {
            Connection { wire, acceptor: &serving, most_wal: MAX_APPEND_BYTES, events }
                .converse(startup)
        })?;
        let http = ports.http.map(|Gate { port, rules, .. }| {
            let (token, needs_tls) = (rules.token.clone(), rules.tls.is_some());
            let peers =
                HttpClient { token, needs_tls, roots: ports.roots, stopper: stopper.clone() };
            let routes = Routes { acceptor: Arc::clone(&acceptor), peers, events: events.clone() };
            http::serve(port, rules, &events, move |request| routes.answer(request))
        });
        let http = http.transpose()?;
        let http_address = http.as_ref().map(|http| http.address);
        let (own_stopper, own_events, address) =
            (stopper.clone(), events.clone(), listener.address);
        let upkeep =
            events.spawn("fewsync-upkeep", move || keep_up(&kept, &own_stopper, &own_events))?;
        let service =
            Service { acceptor, stopper, events, running: Some((listener, http, upkeep)) };
        Ok(Self { address, http_address, service: PerProcess::new(service) })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where it serves HTTP.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    /// Its node's id.
    pub fn node_id(&self) -> u64 {
        self.service.acceptor.node().0
    }

    /// Ends every connection, and makes all the WAL and the positions that it has durable.
    /// It also fails if any of its threads has panicked.
    pub fn stop(mut self) -> Result<()> {
        PerProcess::owner(&self.service).check(self.service.acceptor.dir())?;
        self.service.shut_down()
    }
}

impl Service {
    fn shut_down(&mut self) -> Result<()> {
        let Some((listener, http, upkeep)) = self.running.take() else { return Ok(()) };
        self.stopper.stop();
        drop((listener, http));
        join_unless_current(upkeep);
        self.acceptor.close().and(self.events.check())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            self.events.warn(error);
        }
    }
}

fn keep_up(acceptor: &Acceptor, stopper: &Stopper, events: &Events) {
    let report = |error| events.warn(error);
    let mut sweep = acceptor.sweep().map_err(report).into_iter().flatten();
    for round in 1.. {
        // Thousands of timelines take long to sweep, and those in use need their upkeep meanwhile.
        let due = Instant::now() + UPKEEP_PERIOD;
        while Instant::now() < due
            && !stopper.is_stopped()
            && let Some(swept) = sweep.next()
        {
            swept.unwrap_or_else(report);
        }
        if !stopper.sleep(due.saturating_duration_since(Instant::now())) {
            return;
        }
        acceptor.maintain(round % UPKEEPS_PER_SAVE == 0).into_iter().for_each(report);
    }
}

/// Serves one connection on this thread, with no password, and with `most_wal` in an append.
pub fn serve_trusted(acceptor: &Arc<Acceptor>, transport: Box<dyn Transport>, most_wal: usize) {
    Gate::trust(transport, |wire, startup| {
        Connection { wire, acceptor, most_wal, events: &Events::default() }.converse(startup)
    });
}

/// Answers one HTTP request on this thread, with no password, and gives the status. It acts as a
/// server that is stopping, so a pull connects to no peer.
pub fn answer_http(acceptor: &Arc<Acceptor>, mut request: &[u8]) -> Result<u16> {
    let Ok(request) = http::read_request(&mut request, None) else { return Ok(400) };
    let peers = HttpClient::default();
    peers.stopper.stop();
    let routes = Routes { acceptor: Arc::clone(acceptor), peers, events: Events::default() };
    match routes.answer(&request) {
        Response::Text(status, _) | Response::Json(status, _) => Ok(status),
        Response::Stream(produce) => produce(&mut |_| Ok(())).map(|()| 200),
    }
}
