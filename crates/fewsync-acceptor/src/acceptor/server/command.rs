//! The commands that an acceptor knows.

use crate::acceptor::push::Term;
use crate::acceptor::push::message::Version;
use crate::error::{quoted, require};
use crate::{Error, Lsn, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Command {
    Push {
        version: Version,
        may_create: bool,
    },
    Replicate {
        from: Lsn,
        term: Option<Term>,
    },
    IdentifySystem,
    TimelineStatus,
    /// Drivers send this as they connect.
    SetDateStyle,
}

impl Command {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let lowered = text.trim_end_matches([';', ' ', '\t', '\r', '\n']).to_ascii_lowercase();
        let (head, list) = lowered.split_once('(').unwrap_or((&lowered, ""));
        let options: Vec<Vec<&str>> = list
            .split(',')
            .map(|option| {
                option
                    .split(|c: char| c.is_whitespace() || "='\")".contains(c))
                    .filter(|word| !word.is_empty())
                    .collect()
            })
            .collect();
        let option = |name: &str| {
            let found = options.iter().find(|words| words.first() == Some(&name));
            found.map(|words| words[1..].join(" "))
        };
        match head.split_whitespace().collect::<Vec<_>>()[..] {
            ["identify_system"] => Ok(Self::IdentifySystem),
            ["timeline_status"] => Ok(Self::TimelineStatus),
            ["set", "datestyle", ..] => Ok(Self::SetDateStyle),
            ["start_wal_push"] => {
                Self::push(option("proto_version"), option("allow_timeline_creation"))
            }
            ["start_replication", "slot", _, ref rest @ ..]
            | ["start_replication", ref rest @ ..] => Self::replicate(rest, option("term")),
            _ => Err(Error::Protocol(format!(
                "unknown command {}; use START_WAL_PUSH, START_REPLICATION, IDENTIFY_SYSTEM or TIMELINE_STATUS",
                quoted(text)
            ))),
        }
    }

    fn push(version: Option<String>, may_create: Option<String>) -> Result<Self> {
        let (version, may_create) =
            (version.as_deref().unwrap_or("2"), may_create.as_deref().unwrap_or("true"));
        require!(
            matches!(version, "2" | "3"),
            "protocol version {} is not 2 or 3",
            quoted(version)
        );
        require!(
            matches!(may_create, "true" | "false"),
            "allow_timeline_creation is {}, not true or false",
            quoted(may_create)
        );
        Ok(Self::Push {
            version: if version == "2" { Version::Two } else { Version::Three },
            may_create: may_create == "true",
        })
    }

    fn replicate(words: &[&str], term: Option<String>) -> Result<Self> {
        let ([from] | [from, "timeline", _]) = words.strip_prefix(&["physical"]).unwrap_or(words)
        else {
            return Err(Error::Protocol(
                "write START_REPLICATION [SLOT name] [PHYSICAL] X/X [(term='N')]".into(),
            ));
        };
        let number = |term: String| {
            term.parse().map_err(|_| Error::Protocol(format!("{} is not a term", quoted(&term))))
        };
        Ok(Self::Replicate { from: from.parse()?, term: term.map(number).transpose()?.map(Term) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_read_as_clients_write_them() {
        let replicate = |term: Option<u64>| Command::Replicate {
            from: Lsn::new(0x1_0000_0A00),
            term: term.map(Term),
        };
        let cases = [
            ("START_WAL_PUSH", Command::Push { version: Version::Two, may_create: true }),
            (
                "START_WAL_PUSH (proto_version '3', other 'x', allow_timeline_creation 'false')",
                Command::Push { version: Version::Three, may_create: false },
            ),
            ("START_REPLICATION 1/A00", replicate(None)),
            ("start_replication SLOT \"s\" PHYSICAL 1/00000A00 TIMELINE 1;", replicate(None)),
            ("START_REPLICATION PHYSICAL 1/A00 (term='7')", replicate(Some(7))),
            ("SET datestyle TO 'ISO'", Command::SetDateStyle),
        ];
        for (text, command) in cases {
            assert_eq!(Command::parse(text).unwrap(), command, "{text}");
        }
        let bad = [
            "",
            "(",
            "START_WAL_PUSH (proto_version '4')",
            "START_REPLICATION",
            "START_REPLICATION 1/G",
            "START_REPLICATION 1/0 (term)",
        ];
        assert_eq!(bad.into_iter().find(|text| Command::parse(text).is_ok()), None);
    }
}
