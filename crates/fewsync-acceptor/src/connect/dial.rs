//! Tries each host, with and without TLS as the settings say.

use std::fmt;
use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustls::SupportedProtocolVersion;
use rustls::pki_types::ServerName;

use super::{ConnectOptions, passwords};
use crate::error::quoted;
use crate::events::spawn;
use crate::net::{
    Client, Login, Socket, Stream, Trust, is_untrusted, read_certificates, read_identity,
};
use crate::{Error, Result, Stopper};

const SOCKET_DIRS: [&str; 2] = ["/var/run/postgresql", "/tmp"];
const METHODS: [&str; 7] = ["none", "password", "md5", "scram-sha-256", "gss", "sspi", "oauth"];
pub(crate) const CANNOT_CONNECT: &str = "cannot connect to ";
const CONNECT_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
struct Host {
    /// A name, an address, or the directory of a socket.
    name: String,
    /// What to connect to, which `hostaddr` may give apart from the name.
    address: String,
    port: u16,
}

/// Settings that are complete and checked.
#[derive(Clone, Debug)]
pub(crate) struct Dialer {
    options: ConnectOptions,
    hosts: Vec<Host>,
    user: String,
    ssl_mode: &'static str,
    binds: Option<bool>,
    refused: Vec<&'static str>,
    tls_versions: Vec<&'static SupportedProtocolVersion>,
    sends_certificate: bool,
    /// The value of `target_session_attrs`.
    wanted: &'static str,
    is_replication: bool,
    time: Duration,
}

fn invalid(keyword: &str, value: &str, choices: &str) -> Error {
    Error::Settings(format!(
        "the connection setting {keyword} is {}, and must be {choices}",
        quoted(value)
    ))
}

/// The first choice is the default.
fn choose(
    options: &ConnectOptions,
    keyword: &str,
    choices: &[&'static str],
) -> Result<&'static str> {
    let value = options.get(keyword).unwrap_or(choices[0]);
    choices
        .iter()
        .copied()
        .find(|choice| *choice == value)
        .ok_or_else(|| invalid(keyword, value, &choices.join(" or ")))
}

fn hosts(options: &ConnectOptions) -> Result<Vec<Host>> {
    let list = |keyword| {
        options.get(keyword).unwrap_or_default().split(',').map(str::trim).collect::<Vec<_>>()
    };
    let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
    let host = |number: usize| {
        let port =
            ports.get(if ports.len() == 1 { 0 } else { number }).copied().unwrap_or_default();
        let parsed =
            if port.is_empty() { Some(5432) } else { port.parse().ok().filter(|port| *port > 0) };
        let port = parsed.ok_or_else(|| invalid("port", port, "from 1 to 65535"))?;
        let has_socket = |dir: &&str| Path::new(dir).join(format!(".s.PGSQL.{port}")).exists();
        let usual = SOCKET_DIRS
            .into_iter()
            .find(has_socket)
            .or(SOCKET_DIRS.into_iter().find(|dir| Path::new(dir).is_dir()));
        let [name, address] = [&names, &addresses]
            .map(|list| list.get(number).copied().filter(|text| !text.is_empty()));
        let name = name.or(address).or(usual).unwrap_or_default();
        Ok(Host { name: name.into(), address: address.unwrap_or(name).into(), port })
    };
    (0..names.len().max(addresses.len())).map(host).collect()
}

fn refused_methods(options: &ConnectOptions) -> Result<Vec<&'static str>> {
    let Some(text) = options.get("require_auth") else { return Ok(Vec::new()) };
    let is_negated = text.starts_with('!');
    let known = |word: &str| {
        let word = if is_negated { word.strip_prefix('!')? } else { word };
        METHODS.into_iter().find(|method| *method == word)
    };
    let named: Option<Vec<_>> = text.split(',').map(known).collect();
    let named =
        named.ok_or_else(|| invalid("require_auth", text, "a list such as scram-sha-256,md5"))?;
    Ok(METHODS.into_iter().filter(|method| named.contains(method) == is_negated).collect())
}

fn tls_versions(options: &ConnectOptions) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let oldest =
        choose(options, "ssl_min_protocol_version", &["TLSv1.2", "TLSv1.3", "TLSv1.1", "TLSv1"])?;
    let allowed: &[_] = if oldest == "TLSv1.3" { &["TLSv1.3"] } else { &["TLSv1.3", "TLSv1.2"] };
    let newest = choose(options, "ssl_max_protocol_version", allowed)?;
    let known = [("TLSv1.3", &rustls::version::TLS13), ("TLSv1.2", &rustls::version::TLS12)];
    let in_range = known.into_iter().filter(|(name, _)| (oldest..=newest).contains(name));
    Ok(in_range.map(|(_, version)| version).collect())
}

impl Dialer {
    pub(crate) fn hosts(&self) -> usize {
        self.hosts.len()
    }

    pub(super) fn new(options: ConnectOptions) -> Result<Self> {
        let modes: &[_] = match options.get("sslrootcert") {
            Some("system") => &["verify-full"],
            _ => &["prefer", "disable", "allow", "require", "verify-ca", "verify-full"],
        };
        choose(&options, "gssencmode", &["prefer", "disable"])?;
        choose(&options, "min_protocol_version", &["3.0"])?;
        let seconds = options.get("connect_timeout").map(|text| {
            text.parse::<i32>().map_err(|_| invalid("connect_timeout", text, "whole seconds"))
        });
        let user = options.get("user").map(String::from).or_else(|| whoami::username().ok());
        Ok(Self {
            hosts: hosts(&options)?,
            user: user.ok_or_else(|| {
                Error::Settings("this process's user has no name; give one to connect as".into())
            })?,
            ssl_mode: choose(&options, "sslmode", modes)?,
            binds: Some(choose(&options, "channel_binding", &["prefer", "disable", "require"])?)
                .and_then(|choice| (choice != "prefer").then_some(choice == "require")),
            refused: refused_methods(&options)?,
            tls_versions: tls_versions(&options)?,
            sends_certificate: choose(&options, "sslcertmode", &["allow", "disable"])? == "allow",
            wanted: choose(
                &options,
                "target_session_attrs",
                &["any", "primary", "read-write", "standby", "read-only", "prefer-standby"],
            )?,
            is_replication: true,
            time: seconds
                .transpose()?
                .filter(|seconds| *seconds > 0)
                .map_or(CONNECT_TIME, |seconds| Duration::from_secs(seconds as u64)),
            options,
        })
    }

    pub(crate) fn application_name(&self) -> &str {
        self.options
            .get("application_name")
            .or(self.options.get("fallback_application_name"))
            .unwrap_or("fewsync")
    }

    /// A dialer for each of its hosts alone, in their order.
    pub(crate) fn each_host(&self) -> Vec<Self> {
        self.hosts.iter().map(|host| Self { hosts: vec![host.clone()], ..self.clone() }).collect()
    }

    /// Whether the settings ask for a standby, or prefer one.
    pub(crate) fn wants_standby(&self) -> bool {
        matches!(self.wanted, "standby" | "read-only" | "prefer-standby")
    }

    /// For work beside the stream. Under another name, no such connection counts as the standby.
    pub(crate) fn for_purpose(&self, purpose: &str) -> Self {
        let mut dialer = self.clone();
        dialer.options.0.insert("application_name".into(), format!("fewsync {purpose}"));
        dialer
    }

    /// For an ordinary connection, which takes SQL.
    pub(crate) fn for_sql(&self) -> Self {
        Self { is_replication: false, ..self.clone() }
    }

    /// One that gives up on a host within `time`.
    pub(crate) fn within(&self, time: Duration) -> Self {
        Self { time: time.min(self.time), ..self.clone() }
    }

    /// A connection to the first host that fits. A refused login ends the search.
    pub(crate) fn connect(&self, stopper: Option<&Stopper>) -> Result<Client> {
        match self.wanted {
            "any" => self.connect_to(None, stopper),
            "prefer-standby" => self.connect_preferring(true, stopper),
            _ => self.connect_to(Some(self.wants_standby()), stopper),
        }
    }

    /// Likewise, but where the settings take any host, a primary comes first.
    pub(crate) fn connect_to_primary(&self, stopper: Option<&Stopper>) -> Result<Client> {
        match self.wanted {
            "any" if self.hosts.len() > 1 => self.connect_preferring(false, stopper),
            _ => self.connect(stopper),
        }
    }

    fn connect_preferring(&self, standby: bool, stopper: Option<&Stopper>) -> Result<Client> {
        match self.connect_to(Some(standby), stopper) {
            Err(Error::Network(_)) => self.connect_to(None, stopper),
            outcome => outcome,
        }
    }

    fn connect_to(&self, standby: Option<bool>, stopper: Option<&Stopper>) -> Result<Client> {
        let mut failures = Vec::new();
        for host in &self.hosts {
            let attempts: &[bool] = match self.ssl_mode {
                _ if host.address.starts_with('/') => &[false],
                "disable" => &[false],
                "allow" => &[false, true],
                "prefer" => &[true, false],
                _ => &[true],
            };
            let mut outcome = self.attempt(host, attempts[0], stopper);
            // pg_hba.conf may admit only the other kind of connection. Any other failure of TLS may
            // come from a limit of this client's, where libpq would have encrypted.
            let is_refusal = |error: &Error| error.has_code("28000") || is_untrusted(error);
            if attempts.len() > 1 && outcome.as_ref().is_err_and(is_refusal) {
                outcome = self.attempt(host, attempts[1], stopper).or(outcome);
            }
            match outcome {
                Ok(client) if standby.is_none_or(|wanted| wanted == client.is_standby()) => {
                    return Ok(client);
                }
                Ok(client) => {
                    client.say_goodbye();
                    failures.push(format!("{host}: it does not fit target_session_attrs"));
                }
                Err(error) if error.is_login_failure() => return Err(error),
                Err(error) => failures.push(format!("{host}: {error}")),
            }
        }
        Err(Error::Network(format!("{CANNOT_CONNECT}{}", failures.join("; "))))
    }

    fn database(&self) -> &str {
        self.options.get("dbname").unwrap_or("postgres")
    }

    fn attempt(&self, host: &Host, with_tls: bool, stopper: Option<&Stopper>) -> Result<Client> {
        let tls = with_tls.then(|| self.tls(host)).transpose()?;
        let socket = self
            .open(host, stopper)
            .and_then(|stream| Socket::new(Arc::new(stream), stopper.cloned()));
        let mut client = Client::new(
            Box::new(socket.map_err(|cause| Error::Network(cause.to_string()))?),
            self.time,
        );
        if let Some(tls) = tls
            && !client.ask_for_tls(tls)?
            && !matches!(self.ssl_mode, "prefer" | "allow")
        {
            return Err(Error::Authentication(format!(
                "{host} has no TLS, which sslmode={} requires",
                self.ssl_mode
            )));
        }
        let password = match self.options.get("password") {
            Some(password) => Ok(Some(password.into())),
            None => self.stored_password(host),
        };
        let mut parameters = match self.is_replication {
            true => vec![("database", "replication"), ("replication", "true")],
            false => vec![("database", self.database())],
        };
        parameters.push(("application_name", self.application_name()));
        parameters.extend(self.options.get("options").map(|options| ("options", options)));
        let found = password.as_ref().ok().and_then(Option::as_deref);
        let login = Login {
            user: &self.user,
            parameters,
            password: found,
            binds: self.binds,
            refused: self.refused.clone(),
        };
        match client.log_in(&login) {
            Err(Error::NoPassword) => password.and(Err(Error::NoPassword)),
            outcome => outcome.map(|()| client),
        }
    }

    fn stored_password(&self, host: &Host) -> Result<Option<Vec<u8>>> {
        let Some(path) = self.options.file("passfile", ".pgpass") else { return Ok(None) };
        let (port, databases) = (host.port.to_string(), ["replication", self.database()]);
        let find = |name| passwords::find(&path, [&[name], &[&port], &databases, &[&self.user]]);
        match find(&host.name)? {
            None if SOCKET_DIRS.contains(&&*host.name) => find("localhost"),
            found => Ok(found),
        }
    }

    fn tls(&self, host: &Host) -> Result<rustls::ClientConnection> {
        let roots = match self.options.file("sslrootcert", ".postgresql/root.crt") {
            _ if self.options.get("sslrootcert") == Some("system") => {
                Some(rustls_native_certs::load_native_certs().certs)
            }
            Some(path) if path.exists() || self.ssl_mode.starts_with("verify") => {
                Some(read_certificates(&path)?)
            }
            _ => self.ssl_mode.starts_with("verify").then(Vec::new),
        };
        if let Some(list) = self
            .options
            .file("sslcrl", ".postgresql/root.crl")
            .filter(|list| roots.is_some() && list.exists())
        {
            return Err(Error::Settings(format!(
                "{}: revocation lists are not supported",
                list.display()
            )));
        }
        let certificate = self
            .options
            .file("sslcert", ".postgresql/postgresql.crt")
            .filter(|path| self.sends_certificate && path.exists());
        let identity = certificate.zip(self.options.file("sslkey", ".postgresql/postgresql.key"));
        let identity =
            identity.map(|(certificate, key)| read_identity(&certificate, &key)).transpose()?;
        let trust =
            Trust { roots, host: (self.ssl_mode == "verify-full").then(|| host.name.clone()) };
        // An address is never sent as the server's name, so it stands for a name that cannot be.
        let name = ServerName::try_from(host.name.clone())
            .unwrap_or(std::net::IpAddr::from([0; 4]).into());
        let config = trust.into_config(identity.map(|identity| identity.0), &self.tls_versions);
        rustls::ClientConnection::new(config, name)
            .map_err(|cause| Error::Settings(format!("cannot set up TLS: {cause}")))
    }

    /// Looking a name up cannot be interrupted, so it is done on a thread that may be left behind.
    fn open(&self, host: &Host, stopper: Option<&Stopper>) -> io::Result<Stream> {
        let (Host { address, port, .. }, time, began) = (host.clone(), self.time, Instant::now());
        let connect = move || {
            if address.starts_with('/') {
                return UnixStream::connect(format!("{address}/.s.PGSQL.{port}")).map(Stream::Unix);
            }
            let (mut addresses, nothing) =
                ((&*address, port).to_socket_addrs()?, io::Error::other("it has no address"));
            let failed = addresses.try_fold(nothing, |_, address| {
                TcpStream::connect_timeout(&address, time).map_or_else(Ok, Err)
            });
            failed.map_or_else(|stream| Ok(Stream::Tcp(stream)), Err)
        };
        let (sender, outcome) = mpsc::channel();
        spawn("fewsync-connect", move || sender.send(connect())).map_err(io::Error::other)?;
        while began.elapsed() < 3 * time && !stopper.is_some_and(Stopper::is_stopped) {
            if let Ok(outcome) = outcome.recv_timeout(Duration::from_millis(100)) {
                return outcome;
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}

impl fmt::Display for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(","))
    }
}
