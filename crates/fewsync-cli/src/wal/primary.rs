//! The flags that name a PostgreSQL server.

use std::io::IsTerminal;

use clap::Args;
use fewsync_acceptor::{ConnectOptions, Error};

use crate::{Failure, Result};

#[derive(Args)]
#[command(next_help_heading = "The primary, as for libpq, whose environment applies too")]
pub struct Primary {
    /// A connection string or a URI
    #[arg(
        short = 'd',
        long,
        value_name = "CONNSTR",
        default_value = "",
        hide_default_value = true
    )]
    dbname: String,
    /// Its host, or the directory of its socket
    #[arg(short = 'h', long)]
    host: Option<String>,
    /// Its port
    #[arg(short = 'p', long)]
    port: Option<String>,
    /// A role with REPLICATION
    #[arg(short = 'U', long, value_name = "NAME")]
    username: Option<String>,
    /// Never prompt for a password
    #[arg(short = 'w', long, overrides_with = "password")]
    no_password: bool,
    /// Prompt for the password
    #[arg(short = 'W', long)]
    password: bool,
}

impl Primary {
    pub fn options(&self) -> Result<ConnectOptions> {
        let mut given =
            [("host", &self.host), ("port", &self.port), ("user", &self.username)].into_iter();
        let set = |options: ConnectOptions, (keyword, value): (_, &Option<String>)| {
            value.iter().try_fold(options, |options, value| options.set(keyword, value))
        };
        let options = given.try_fold(ConnectOptions::parse(&self.dbname)?, set)?;
        let may_prompt = !self.no_password && std::io::stdin().is_terminal();
        if !(self.password || (may_prompt && matches!(options.check(), Err(Error::NoPassword)))) {
            return Ok(options);
        }
        let password = rpassword::prompt_password("Password: ")
            .map_err(|cause| Failure::Other(format!("cannot ask for the password: {cause}")))?;
        Ok(options.set("password", &password)?)
    }
}
