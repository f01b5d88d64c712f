//! A receiver as a source of WAL, for standbys, `pg_receivewal` and restores.

mod feed;
mod slots;

use crate::error::quoted;
use crate::events::Events;
use crate::net::{COPY_DATA, StreamEnd, Wire};
use crate::vault::{Catalog, Offer, Shelf};
use crate::wal::Tli;
use crate::{Error, Lsn, Result};
use feed::VaultFeed;
use slots::Slots;

const PARAMETERS: [(&str, &str); 5] = [
    ("client_encoding", "UTF8"),
    ("server_encoding", "UTF8"),
    ("integer_datetimes", "on"),
    ("standard_conforming_strings", "on"),
    ("in_hot_standby", "on"),
];

/// Commands of our own. The first answers with a row of [`Offer`], and the second with a copy.
pub(crate) const OFFER_COMMAND: &str = "OFFER_FILE";
pub(crate) const SEND_COMMAND: &str = "SEND_FILE";

struct Connection<'a> {
    wire: &'a mut Wire,
    shelf: &'a Shelf,
    slots: Slots<'a>,
}

/// An error with the code that PostgreSQL's clients expect for it.
fn coded(code: &str, message: String) -> Error {
    Error::Remote { code: code.into(), message }
}

pub(crate) fn converse(wire: &mut Wire, shelf: &Shelf, events: &Events) -> Result<()> {
    let major = shelf.library()?.catalog.layout().major_version();
    let version = shelf.with_ledger(|ledger| ledger.server_version.clone())?;
    wire.put_parameter(
        "server_version",
        &if version.is_empty() { format!("{}.0", major.unwrap_or(15)) } else { version },
    );
    PARAMETERS.iter().for_each(|(name, value)| wire.put_parameter(name, value));
    wire.put(b'K', |out| out.extend([0; 8]));
    let mut connection = Connection { wire, shelf, slots: Slots::new(shelf) };
    loop {
        let text = connection.wire.next_command()?.to_ascii_uppercase();
        let words: Vec<_> = text
            .split(|c: char| c.is_whitespace() || "(),;\"'".contains(c))
            .filter(|word| !word.is_empty())
            .collect();
        match connection.run(&words) {
            Ok(()) => connection.wire.put_complete(words.first().unwrap_or(&"")),
            Err(error @ (Error::Disconnected | Error::Network(_))) => return Err(error),
            Err(Error::Remote { code, message }) => {
                connection.wire.put_error("ERROR", &code, &message)
            }
            Err(error) => connection.wire.refuse("ERROR", &error, events),
        }
    }
}

fn timeline(word: &str) -> Result<Tli> {
    word.parse()
        .ok()
        .filter(|number| *number > 0)
        .map(Tli)
        .ok_or_else(|| Error::Protocol(format!("{} is not a timeline", quoted(word))))
}

/// The command was put in upper case, which a history's name is not.
fn file_name(word: &str) -> String {
    word.replace(".HISTORY", ".history")
}

impl Connection<'_> {
    fn run(&mut self, words: &[&str]) -> Result<()> {
        let library = self.shelf.library()?;
        let catalog = &library.catalog;
        match *words {
            ["IDENTIFY_SYSTEM"] => {
                let [id, timeline, end] = [
                    catalog.cluster.system_id.to_string(),
                    catalog.lineage.timeline.to_string(),
                    catalog.end().to_string(),
                ];
                self.wire.put_result(
                    ["systemid", "timeline", "xlogpos", "dbname"],
                    Some([Some(id), Some(timeline), Some(end), None]),
                );
            }
            ["SHOW", name] => self.show(&name.to_ascii_lowercase(), catalog)?,
            ["TIMELINE_HISTORY", number] => {
                let (name, history) =
                    (timeline(number)?.history_name(), library.history(timeline(number)?)?);
                let history = history.ok_or_else(|| {
                    coded("58P01", format!("could not open file \"{name}\": it is not stored here"))
                })?;
                self.wire.put_result(
                    ["filename", "content"],
                    Some([Some(name.into_bytes()), Some(history)]),
                );
            }
            ["CREATE_REPLICATION_SLOT", name, ref options @ ..]
                if options.contains(&"PHYSICAL") =>
            {
                self.create_slot(name, options, catalog)?;
            }
            ["DROP_REPLICATION_SLOT", name] | ["DROP_REPLICATION_SLOT", name, "WAIT"] => {
                self.slots.remove(name)?
            }
            ["READ_REPLICATION_SLOT", name] => self.read_slot(name, catalog)?,
            ["START_REPLICATION", "SLOT", slot, ref rest @ ..] => {
                self.replicate(Some(slot), rest, catalog)?
            }
            ["START_REPLICATION", ref rest @ ..] => self.replicate(None, rest, catalog)?,
            [OFFER_COMMAND, name] => self.wire.put_result(
                Offer::COLUMNS,
                Some(library.offer(&file_name(name))?.to_row().map(Some)),
            ),
            [SEND_COMMAND, name] => {
                self.wire.put(b'H', |out| out.extend([1, 0, 0]));
                library.send(&file_name(name), &mut |bytes| {
                    bytes.chunks(128 << 10).for_each(|piece| {
                        self.wire.put(COPY_DATA, |out| out.extend_from_slice(piece))
                    });
                    self.wire.send()
                })?;
                self.wire.put(b'c', |_| {});
            }
            _ => {
                return Err(coded(
                    "42601",
                    format!(
                        "a WAL receiver does not know the command {}",
                        quoted(&words.join(" "))
                    ),
                ));
            }
        }
        Ok(())
    }

    fn create_slot(&mut self, name: &str, options: &[&str], catalog: &Catalog) -> Result<()> {
        let reserves = options.contains(&"RESERVE_WAL") && !options.contains(&"FALSE");
        let name = self.slots.create(
            name,
            options.contains(&"TEMPORARY"),
            reserves.then(|| catalog.end()),
        )?;
        let columns = ["slot_name", "consistent_point", "snapshot_name", "output_plugin"];
        self.wire.put_result(columns, Some([Some(&*name), Some("0/0"), None, None]));
        Ok(())
    }

    fn read_slot(&mut self, name: &str, catalog: &Catalog) -> Result<()> {
        let (slot, lineage) = (self.slots.read(name)?, &catalog.lineage);
        let position = slot.and_then(|slot| slot.position);
        let on = |at| {
            lineage
                .ancestors
                .iter()
                .find(|(_, fork)| at < *fork)
                .map_or(lineage.timeline, |ancestor| ancestor.0)
        };
        let row = [
            slot.map(|_| "physical".into()),
            position.map(|at| at.to_string()),
            position.map(|at| on(at).to_string()),
        ];
        self.wire.put_result(["slot_type", "restart_lsn", "restart_tli"], Some(row));
        Ok(())
    }

    fn show(&mut self, name: &str, catalog: &Catalog) -> Result<()> {
        let value = match name {
            "wal_segment_size" => format!("{}MB", catalog.layout().segment_bytes >> 20),
            "data_directory_mode" => "0700".into(),
            _ => {
                return Err(coded(
                    "42704",
                    format!("unrecognized configuration parameter {}", quoted(name)),
                ));
            }
        };
        self.wire.put_result([name], Some([Some(value)]));
        Ok(())
    }

    fn replicate(&mut self, slot: Option<&str>, words: &[&str], catalog: &Catalog) -> Result<()> {
        let (from, timeline): (Lsn, _) = match words.strip_prefix(&["PHYSICAL"]).unwrap_or(words) {
            [from] => (from.parse()?, catalog.lineage.timeline),
            [from, "TIMELINE", number] => (from.parse()?, timeline(number)?),
            _ => {
                return Err(coded(
                    "42601",
                    "write START_REPLICATION [SLOT name] [PHYSICAL] X/X [TIMELINE n]".into(),
                ));
            }
        };
        let fork = catalog.lineage.fork_from(timeline).map(|(fork, _)| fork);
        if !catalog.lineage.includes(timeline) || fork.is_some_and(|fork| from > fork) {
            return Err(Error::Refused(format!(
                "requested starting point {from} on timeline {timeline} is not in this server's history"
            )));
        }
        if from > catalog.end() {
            return Err(Error::Refused(format!(
                "requested starting point {from} is ahead of the WAL flush position of this server {}",
                catalog.end()
            )));
        }
        if fork != Some(from) {
            // The feed refuses a start that was removed or is in a gap, and that must not move a slot.
            let is_held =
                from == catalog.end() || catalog.holding(catalog.lineage.timeline, from).is_some();
            let slot =
                slot.filter(|_| is_held).map(|name| self.slots.acquire(name, from)).transpose()?;
            if self.wire.stream(&mut VaultFeed::new(self.shelf, timeline, from, slot))?
                == StreamEnd::Reader
                && fork.is_none()
            {
                self.wire.put_complete("START_STREAMING");
                return Ok(());
            }
        }
        let next = self.shelf.library()?.catalog.lineage.fork_from(timeline);
        let (fork, next) = next.ok_or_else(|| {
            Error::Refused(format!("timeline {timeline} is no longer in this server's history"))
        })?;
        self.wire.put_result(
            ["next_tli", "next_tli_startpos"],
            Some([Some(next.to_string()), Some(fork.to_string())]),
        );
        self.wire.put_complete("START_STREAMING");
        Ok(())
    }
}
