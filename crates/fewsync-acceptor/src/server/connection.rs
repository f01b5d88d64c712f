//! One connection, from its start-up packet to its last command.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::command::Command;
use crate::net::{Startup, Transport, Verifier, Wire};
use crate::push::{Acceptor, Id, Timeline, TimelineId};
use crate::{Error, Result};

/// What Neon's safekeeper reports.
const PARAMETERS: [(&str, &str); 3] =
    [("client_encoding", "UTF8"), ("integer_datetimes", "on"), ("server_version", "14.1")];

pub(super) struct Connection<'a> {
    pub(super) wire: Wire,
    pub(super) acceptor: &'a Arc<Acceptor>,
    /// In one append.
    pub(super) most_wal: usize,
    pub(super) tell: &'a dyn Fn(fmt::Arguments<'_>),
}

/// Serves one connection on this thread, with no password, and with `most_wal` in an append.
pub fn serve_trusted(acceptor: &Arc<Acceptor>, transport: Box<dyn Transport>, most_wal: usize) {
    let wire = Wire::new(transport, Duration::from_secs(60));
    Connection { wire, acceptor, most_wal, tell: &|_| {} }.serve(None);
}

impl Connection<'_> {
    pub(super) fn serve(mut self, verifier: Option<&Verifier>) {
        match self.converse(verifier) {
            Ok(()) | Err(Error::Disconnected) => {}
            Err(error) => self.refuse("FATAL", &error),
        }
        self.wire.hang_up();
    }

    fn refuse(&mut self, severity: &str, error: &Error) {
        (self.tell)(format_args!("{error}"));
        self.wire.put_error(severity, error.sqlstate(), &error.to_string());
    }

    fn converse(&mut self, verifier: Option<&Verifier>) -> Result<()> {
        let startup = self.wire.accept_startup()?;
        self.wire.authenticate(verifier)?;
        let id = timeline_id(&startup)?;
        PARAMETERS.iter().for_each(|(name, value)| self.wire.put_parameter(name, value));
        loop {
            let answered = match Command::parse(&self.wire.next_command()?) {
                Ok(Command::Push { version, may_create }) => {
                    return self.push(id, version, may_create);
                }
                Ok(Command::Replicate { from, term }) => {
                    let timeline = self.acceptor.known_timeline(id, None)?;
                    Ok(self.stream(&timeline, from, term)?)
                }
                Ok(Command::IdentifySystem) => self.identify(id, &startup),
                Ok(Command::TimelineStatus) => self.status(id),
                Ok(Command::SetDateStyle) => Ok("SET"),
                Err(error) => Err(error),
            };
            match answered {
                Ok(command) => self.wire.put_complete(command),
                Err(error) => self.refuse("ERROR", &error),
            }
        }
    }

    fn identify(&mut self, id: TimelineId, startup: &Startup) -> Result<&'static str> {
        let timeline = self.acceptor.known_timeline(id, None)?;
        let (view, name) = (timeline.view()?, startup.get("application_name").unwrap_or_default());
        let is_peer = name == "wal_proposer_recovery" || name.starts_with("safekeeper");
        let end = if is_peer { timeline.wal.durable() } else { view.commit };
        let row = [Some(view.system_id.to_string()), Some("1".into()), Some(end.to_string()), None];
        self.wire.put_result(["systemid", "timeline", "xlogpos", "dbname"], Some(row));
        Ok("IDENTIFY_SYSTEM")
    }

    fn status(&mut self, id: TimelineId) -> Result<&'static str> {
        let row = |timeline: Arc<Timeline>| {
            timeline
                .view()
                .map(|view| [timeline.wal.durable(), view.commit].map(|at| Some(at.to_string())))
        };
        let row = self.acceptor.timeline(id, None)?.map(row).transpose()?;
        self.wire.put_result(["flush_lsn", "commit_lsn"], row);
        Ok("TIMELINE_STATUS")
    }
}

fn timeline_id(startup: &Startup) -> Result<TimelineId> {
    let options = startup.get("options").unwrap_or_default();
    let find = |names: [&str; 2]| {
        let mut pairs = options
            .split_whitespace()
            .filter_map(|word| word.trim_start_matches("-c").split_once('='));
        let missing =
            || Error::Protocol("connect with options='-c tenant_id=ID timeline_id=ID'".into());
        Id::parse(pairs.find(|(name, _)| names.contains(name)).ok_or_else(missing)?.1)
    };
    Ok(TimelineId {
        tenant: find(["tenant_id", "ztenantid"])?,
        timeline: find(["timeline_id", "ztimelineid"])?,
    })
}
