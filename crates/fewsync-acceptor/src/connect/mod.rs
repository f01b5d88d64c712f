//! Finds and logs in to a server as libpq does.

mod dial;
mod passwords;
mod syntax;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use crate::error::quoted;
use crate::{Error, Result};

/// The settings that are obeyed, with the variable of the environment that gives each a default.
const OBEYED: [(&str, &str); 24] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("application_name", "PGAPPNAME"),
    ("fallback_application_name", ""),
    ("options", "PGOPTIONS"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("require_auth", "PGREQUIREAUTH"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("gssencmode", "PGGSSENCMODE"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("min_protocol_version", "PGMINPROTOCOLVERSION"),
    ("service", "PGSERVICE"),
];

/// Ignoring one of these would skip a check that was asked for.
const REFUSED: [(&str, &str); 5] = [
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslpassword", ""),
    ("requirepeer", "PGREQUIREPEER"),
    ("requiressl", "PGREQUIRESSL"),
];

/// These mean nothing to a replication connection, or to this client.
const IGNORED: [&str; 15] = [
    "replication",
    "client_encoding",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_count",
    "tcp_user_timeout",
    "sslcompression",
    "sslsni",
    "sslnegotiation",
    "max_protocol_version",
    "krbsrvname",
    "gsslib",
    "gssdelegation",
    "load_balance_hosts",
];

/// Which server to connect to, and how, in libpq's terms.
///
/// What is not set here is taken from the service file, and then from `PGHOST` and its kin.
#[derive(Clone, Default)]
#[must_use]
pub struct ConnectOptions(BTreeMap<String, String>);

impl ConnectOptions {
    /// From a connection string such as `host=db user=wal`, or a URI such as `postgres://wal@db`.
    pub fn parse(text: &str) -> Result<Self> {
        syntax::parse(text)?
            .iter()
            .try_fold(Self::default(), |options, (key, value)| options.set(key, value))
    }

    /// Sets one of libpq's keywords.
    pub fn set(mut self, keyword: &str, value: &str) -> Result<Self> {
        if !OBEYED.iter().chain(&REFUSED).any(|(known, _)| *known == keyword)
            && !IGNORED.contains(&keyword)
        {
            // What looks like a keyword may be part of a password that lacks its quotes.
            let shown = if self.0.contains_key("password") {
                "after the password".into()
            } else {
                quoted(keyword)
            };
            return Err(Error::Settings(format!("the connection setting {shown} is unknown")));
        }
        if value.contains('\0') {
            return Err(Error::Settings(format!(
                "the connection setting {keyword} holds a zero byte"
            )));
        }
        self.0.insert(keyword.into(), value.into());
        Ok(self)
    }

    /// Connects and logs in, to see that it can.
    pub fn check(&self) -> Result<()> {
        self.resolve()?.connect(None).map(crate::net::Client::say_goodbye)
    }

    /// An empty value counts as none.
    fn get(&self, keyword: &str) -> Option<&str> {
        self.0.get(keyword).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Fills in the defaults, and checks the values.
    pub(crate) fn resolve(&self) -> Result<dial::Dialer> {
        let mut all = Self::default();
        for (keyword, variable) in
            OBEYED.iter().chain(&REFUSED).filter(|(_, variable)| !variable.is_empty())
        {
            all.0.extend(std::env::var(variable).ok().map(|value| (keyword.to_string(), value)));
        }
        if let Some(service) = self.get("service").or(all.get("service")) {
            all = passwords::service(service)?
                .iter()
                .try_fold(all, |all, (key, value)| all.set(key, value))?;
        }
        all.0.extend(self.0.clone());
        // These files are read at each connection, when the current directory may be another.
        for keyword in ["passfile", "sslcert", "sslcrl", "sslkey", "sslrootcert"] {
            let named =
                all.get(keyword).filter(|name| (keyword, *name) != ("sslrootcert", "system"));
            if let Some(Ok(path)) =
                named.map(|name| crate::absolute(name.as_ref()).into_os_string().into_string())
            {
                all.0.insert(keyword.into(), path);
            }
        }
        match REFUSED.iter().find(|(keyword, _)| all.get(keyword).is_some_and(|value| value != "0"))
        {
            Some((keyword, _)) => {
                Err(Error::Settings(format!("the connection setting {keyword} is not supported")))
            }
            None => dial::Dialer::new(all),
        }
    }

    /// A file that is named, or else the one at `default` in the home directory.
    fn file(&self, keyword: &str, default: &str) -> Option<PathBuf> {
        self.get(keyword).map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(default)))
    }
}

impl fmt::Debug for ConnectOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entries(self.0.iter().filter(|(keyword, _)| !keyword.contains("password")))
            .finish()
    }
}

pub(crate) use dial::{CANNOT_CONNECT, Dialer};
