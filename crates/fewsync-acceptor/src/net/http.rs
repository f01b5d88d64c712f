//! HTTP with one request on each connection, for monitors and for an acceptor's control.

use std::fmt::{self, Write as _};
use std::io::{self, BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::pki_types::{CertificateDer, ServerName};
use sha2::{Digest, Sha256};

use super::{Listener, Rules, Socket, Stream, Tls, Transport, Trust};
use crate::error::quoted;
use crate::events::Events;
use crate::{Error, Result, Stopper};

const MOST_CLIENTS: usize = 64;
const REQUEST_TIME: Duration = Duration::from_secs(5);
const MAX_HEAD_BYTES: u64 = 8 << 10;
const MAX_BODY_BYTES: usize = 64 << 10;

/// A bearer token.
#[derive(Clone)]
pub(crate) struct Token(pub(super) Vec<u8>);

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token")
    }
}

pub(crate) struct Request {
    pub(crate) method: String,
    /// Without the query.
    pub(crate) path: String,
    pub(crate) body: Vec<u8>,
    /// Whether it showed the token, or none is needed.
    pub(crate) is_authorized: bool,
}

/// Writes a body of unknown length. The receiver must be able to tell that it was cut short.
pub(crate) type Producer = Box<dyn FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>>;

pub(crate) enum Response {
    Text(u16, String),
    Json(u16, serde_json::Value),
    Stream(Producer),
}

/// Adds a metric without labels to a page for Prometheus.
pub(crate) fn put_metric(page: &mut String, name: &str, help: &str, value: u64) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let _ = writeln!(page, "# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}");
}

/// Reads from a transport. Each read may take `patience`, and all must end by any `deadline`.
pub(crate) struct Incoming {
    transport: Box<dyn Transport>,
    patience: Duration,
    deadline: Option<Instant>,
}

impl Read for Incoming {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let read = self.transport.receive(buf, left.unwrap_or(self.patience))?;
        read.ok_or_else(|| io::ErrorKind::TimedOut.into())
    }
}

/// The bytes up to the empty line.
fn read_head(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let (mut head, mut limited) = (Vec::new(), input.take(MAX_HEAD_BYTES));
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if limited.read_until(b'\n', &mut head)? == 0 {
            return Err(io::Error::other("the headers are unfinished, or too long"));
        }
    }
    Ok(head)
}

pub(crate) fn read_request(input: &mut impl BufRead, token: Option<&Token>) -> io::Result<Request> {
    let (head, mut headers) = (read_head(input)?, [httparse::EMPTY_HEADER; 64]);
    let mut request = httparse::Request::new(&mut headers);
    request.parse(&head).map_err(io::Error::other)?;
    let header = |name: &str| {
        let found = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found.map(|header| header.value)
    };
    let length =
        header("content-length").map_or(Some(0), |text| str::from_utf8(text).ok()?.parse().ok());
    let Some(length @ ..=MAX_BODY_BYTES) = length.filter(|_| header("transfer-encoding").is_none())
    else {
        return Err(io::Error::other(format!(
            "a body needs a Content-Length of at most {MAX_BODY_BYTES}"
        )));
    };
    let mut body = vec![0; length];
    input.read_exact(&mut body)?;
    let shown = header("authorization").and_then(|value| value.strip_prefix(b"Bearer "));
    Ok(Request {
        method: request.method.unwrap_or_default().into(),
        path: request.path.unwrap_or_default().split('?').next().unwrap_or_default().into(),
        body,
        // The time that it takes to compare two hashes tells nothing of the token.
        is_authorized: match token {
            Some(token) => shown.map(Sha256::digest) == Some(Sha256::digest(&token.0)),
            // A browser sends this header. Any page that it shows could otherwise reach loopback.
            None => header("origin").is_none(),
        },
    })
}

fn head(status: u16, kind: &str, length: Option<usize>) -> String {
    let reason = match status {
        200 => "OK",
        400 => "Bad Request",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "Not Found",
        409 => "Conflict",
        503 => "Service Unavailable",
        _ => "Internal Server Error",
    };
    let length = length.map(|length| format!("Content-Length: {length}\r\n")).unwrap_or_default();
    format!(
        "HTTP/1.1 {status} {reason}\r\nContent-Type: {kind}\r\nX-Content-Type-Options: nosniff\r\n{length}Connection: close\r\n\r\n"
    )
}

fn converse(socket: Socket, rules: &Rules, answer: &impl Fn(&Request) -> Response) -> Result<()> {
    let mut transport: Box<dyn Transport> = Box::new(socket);
    if let Some(config) = &rules.tls {
        let connection = super::tls::accept(config)?;
        transport = Box::new(Tls::shake_hands(transport, &[], connection, REQUEST_TIME)?);
    }
    let deadline = Some(Instant::now() + REQUEST_TIME);
    let mut input = BufReader::new(Incoming { transport, patience: REQUEST_TIME, deadline });
    let (response, wants_body) = match read_request(&mut input, rules.token.as_ref()) {
        Ok(request) => (answer(&request), request.method != "HEAD"),
        Err(cause) => (Response::Json(400, serde_json::json!({ "msg": cause.to_string() })), true),
    };
    let mut transport = input.into_inner().transport;
    let mut send =
        |bytes: &[u8]| transport.send(bytes, rules.timeout).map_err(|_| Error::Disconnected);
    let mut send_whole = |status, kind, body: String| {
        let head = head(status, kind, Some(body.len()));
        send((head + if wants_body { &body } else { "" }).as_bytes())
    };
    match response {
        Response::Text(status, text) => {
            send_whole(status, "text/plain; version=0.0.4; charset=utf-8", text)?
        }
        Response::Json(status, value) => send_whole(status, "application/json", value.to_string())?,
        Response::Stream(produce) => {
            send(head(200, "application/octet-stream", None).as_bytes())?;
            produce(&mut send)?;
        }
    }
    transport.finish();
    Ok(())
}

/// Answers each request to `port`.
pub(crate) fn serve(
    port: TcpListener,
    rules: Rules,
    events: &Events,
    answer: impl Fn(&Request) -> Response + Send + Sync + 'static,
) -> Result<Listener> {
    let serve = move |socket: Socket, events: &Events| match converse(socket, &rules, &answer) {
        Ok(()) | Err(Error::Disconnected) => {}
        Err(error) => events.warn(error),
    };
    Listener::start(port, MOST_CLIENTS, events.clone(), serve, |_, _| {})
}

/// What a node shows its peers, and demands of them.
#[derive(Clone, Debug, Default)]
pub(crate) struct HttpClient {
    pub(crate) token: Option<Token>,
    /// Whether the token may travel only under TLS.
    pub(crate) needs_tls: bool,
    /// Without any, the system's.
    pub(crate) roots: Option<Vec<CertificateDer<'static>>>,
    pub(crate) stopper: Stopper,
}

impl HttpClient {
    /// The status and the body of `path` under a URL such as `https://host:7676`.
    pub(crate) fn get(&self, url: &str, path: &str) -> Result<(u16, BufReader<Incoming>)> {
        const PATIENCE: Duration = Duration::from_secs(30);
        let failed = |cause: &dyn fmt::Display| Error::Network(format!("{url}: {cause}"));
        let (with_tls, address) = match url.trim_end_matches('/').split_once("://") {
            Some(("https", address)) => (true, address),
            Some(("http", address)) if !self.needs_tls => (false, address),
            _ => {
                let scheme = if self.needs_tls { "https" } else { "http" };
                return Err(Error::Settings(format!(
                    "{} is not {scheme}://HOST:PORT",
                    quoted(url)
                )));
            }
        };
        let mut transport = self.connect(address).map_err(|cause| failed(&cause))?;
        if with_tls {
            let connection = self.tls(address).map_err(|cause| failed(&cause))?;
            let tls = Tls::shake_hands(transport, &[], connection.into(), REQUEST_TIME);
            transport = Box::new(tls.map_err(|cause| failed(&cause))?);
        }
        let mut request = format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n").into_bytes();
        if let Some(token) = &self.token {
            request.extend([b"Authorization: Bearer ", &*token.0, b"\r\n"].concat());
        }
        request.extend(b"\r\n");
        transport.send(&request, PATIENCE).map_err(|cause| failed(&cause))?;
        let incoming = Incoming { transport, patience: PATIENCE, deadline: None };
        let mut input = BufReader::with_capacity(256 << 10, incoming);
        let head = read_head(&mut input).map_err(|cause| failed(&cause))?;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        response.parse(&head).map_err(|cause| failed(&cause))?;
        Ok((response.code.unwrap_or_default(), input))
    }

    fn connect(&self, address: &str) -> io::Result<Box<dyn Transport>> {
        // Neither a lookup nor a connection can be interrupted, and a pull may name many peers.
        if self.stopper.is_stopped() {
            return Err(io::Error::other("stopped"));
        }
        let mut failure = io::Error::other("it has no address");
        for address in address.to_socket_addrs()? {
            match TcpStream::connect_timeout(&address, REQUEST_TIME) {
                Ok(stream) => {
                    let stream = Arc::new(Stream::Tcp(stream));
                    return Ok(Box::new(Socket::new(stream, Some(self.stopper.clone()))?));
                }
                Err(cause) => failure = cause,
            }
        }
        Err(failure)
    }

    fn tls(&self, address: &str) -> io::Result<rustls::ClientConnection> {
        let host =
            address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let roots =
            self.roots.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs);
        let trust = Trust { roots: Some(roots), host: Some(host.into()) };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        rustls::ClientConnection::new(trust.into_config(None, rustls::DEFAULT_VERSIONS), name)
            .map_err(io::Error::other)
    }
}
