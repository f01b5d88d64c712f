//! One connection, from its login to its last command.

use std::sync::Arc;
use std::time::Duration;

use super::command::Command;
use crate::acceptor::push::{Acceptor, Id, Term, Timeline, TimelineId};
use crate::events::Events;
use crate::net::{Fed, Feed, Startup, Wire};
use crate::store::Reader;
use crate::{Error, Lsn, Result};

/// What Neon's safekeeper reports.
const PARAMETERS: [(&str, &str); 3] =
    [("client_encoding", "UTF8"), ("integer_datetimes", "on"), ("server_version", "14.1")];

pub(super) struct Connection<'a> {
    pub(super) wire: &'a mut Wire,
    pub(super) acceptor: &'a Arc<Acceptor>,
    /// In one append.
    pub(super) most_wal: usize,
    pub(super) events: &'a Events,
}

/// Committed WAL, or with a `term` all durable WAL for as long as that term lasts.
struct TimelineFeed {
    timeline: Arc<Timeline>,
    reader: Reader,
    term: Option<Term>,
}

impl Feed for TimelineFeed {
    fn next(&mut self, wait: Duration, out: &mut Vec<u8>) -> Result<Fed> {
        let start = self.reader.position();
        let limit = self.timeline.readable(self.term, start, wait)?;
        if start < limit {
            self.reader.read(limit, out)?;
            self.timeline.readable(self.term, start, Duration::ZERO)?;
        }
        Ok(Fed::Wal { start, limit })
    }

    /// Neon's proposer, which reads with a term, ignores keepalives.
    fn may_be_mute(&self) -> bool {
        self.term.is_some()
    }
}

impl Connection<'_> {
    pub(super) fn converse(&mut self, startup: &Startup) -> Result<()> {
        let id = timeline_id(startup)?;
        refuse_interpreted_wal(startup)?;
        PARAMETERS.iter().for_each(|(name, value)| self.wire.put_parameter(name, value));
        loop {
            let answered = match Command::parse(&self.wire.next_command()?) {
                Ok(Command::Push { version, may_create }) => {
                    return self.push(id, version, may_create);
                }
                Ok(Command::Replicate { from, term }) => Ok(self.replicate(id, from, term)?),
                Ok(Command::IdentifySystem) => self.identify(id, startup),
                Ok(Command::TimelineStatus) => self.status(id),
                Ok(Command::SetDateStyle) => Ok("SET"),
                Err(error) => Err(error),
            };
            match answered {
                Ok(command) => self.wire.put_complete(command),
                Err(error) => self.wire.refuse("ERROR", &error, self.events),
            }
        }
    }

    fn replicate(&mut self, id: TimelineId, from: Lsn, term: Option<Term>) -> Result<&'static str> {
        let timeline = self.acceptor.known_timeline(id, None)?;
        let reader = Reader::new(&timeline.wal, from, term.is_some())?;
        timeline.readable(term, from, Duration::ZERO)?;
        self.wire.stream(&mut TimelineFeed { timeline, reader, term })?;
        self.wire.put_complete("START_STREAMING");
        Ok("START_REPLICATION")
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

/// The settings in a client's `options`.
fn settings(startup: &Startup) -> impl Iterator<Item = (&str, &str)> {
    let words = startup.get("options").unwrap_or_default().split_whitespace();
    words.filter_map(|word| word.trim_start_matches("-c").split_once('='))
}

/// A pageserver asks for decoded records, and would ignore plain WAL in silence.
fn refuse_interpreted_wal(startup: &Startup) -> Result<()> {
    let is_interpreted = |(name, value): (&str, &str)| match name {
        "protocol" => !value.contains("vanilla"),
        "protocol_version" => value != "0",
        _ => false,
    };
    if settings(startup).any(is_interpreted) {
        return Err(Error::Refused(
            "this acceptor serves no interpreted WAL, so a pageserver cannot use it".into(),
        ));
    }
    Ok(())
}

fn timeline_id(startup: &Startup) -> Result<TimelineId> {
    let find = |names: [&str; 2]| {
        let missing =
            || Error::Protocol("connect with options='-c tenant_id=ID timeline_id=ID'".into());
        Id::parse(settings(startup).find(|(name, _)| names.contains(name)).ok_or_else(missing)?.1)
    };
    Ok(TimelineId {
        tenant: find(["tenant_id", "ztenantid"])?,
        timeline: find(["timeline_id", "ztimelineid"])?,
    })
}
