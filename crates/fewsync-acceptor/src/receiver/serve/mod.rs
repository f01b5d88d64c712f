//! A receiver as a source of WAL, for standbys and `pg_receivewal`, and of backups too for recoveries.

mod feed;
mod slots;

use std::io::Read;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::error::{quoted, unwrap_io};
use crate::events::Events;
use crate::net::{COPY_DATA, Gate, StreamEnd, Transport, Wire};
use crate::receiver::backup::BackupStore;
use crate::receiver::directory::encode_catalog;
use crate::receiver::directory::{Availability, Catalog, SharedDir};
use crate::store::copy::Sink;
use crate::wal::Tli;
use crate::{Error, Lsn, Result};
use feed::DirectoryFeed;
use slots::Slots;

const PARAMETERS: [(&str, &str); 5] = [
    ("client_encoding", "UTF8"),
    ("server_encoding", "UTF8"),
    ("integer_datetimes", "on"),
    ("standard_conforming_strings", "on"),
    ("in_hot_standby", "on"),
];

const COPY_BYTES: usize = 128 << 10;

/// Commands of our own. The first answers with a row of [`Availability`], and the second with a copy.
pub(crate) const AVAILABILITY_COMMAND: &str = "OFFER_FILE";
pub(crate) const SEND_COMMAND: &str = "SEND_FILE";

/// These answer with an archive's catalog, with a copy of names in lines, and with a copy of one file.
pub(crate) const CATALOG_COMMAND: &str = "CATALOG";
pub(crate) const LIST_BACKUPS_COMMAND: &str = "LIST_BACKUP_FILES";
pub(crate) const SEND_BACKUP_COMMAND: &str = "SEND_BACKUP_FILE";

struct Connection<'a> {
    wire: &'a mut Wire,
    shared: &'a SharedDir,
    slots: Slots<'a>,
}

/// An error with the code that PostgreSQL's clients expect for it.
fn coded(code: &str, message: String) -> Error {
    Error::Remote { code: code.into(), message }
}

/// A standby names its temporary slot after this number, so each connection needs a positive one of its own.
fn next_backend_pid() -> u32 {
    static CONNECTIONS: AtomicU32 = AtomicU32::new(0);
    CONNECTIONS.fetch_add(1, Relaxed) % i32::MAX as u32 + 1
}

/// Serves one connection on this thread, with no password.
pub fn serve_directory(shared: &SharedDir, transport: Box<dyn Transport>) {
    Gate::trust(transport, |wire, _| converse(wire, shared, &Events::default()));
}

pub(crate) fn converse(wire: &mut Wire, shared: &SharedDir, events: &Events) -> Result<()> {
    let major = shared.files()?.catalog.layout().major_version();
    let version = shared.with_state(|state| state.server_version.clone())?;
    wire.put_parameter(
        "server_version",
        &if version.is_empty() { format!("{}.0", major.unwrap_or(15)) } else { version },
    );
    PARAMETERS.iter().for_each(|(name, value)| wire.put_parameter(name, value));
    // The second half is the key to cancel a query, which nothing here needs.
    wire.put(b'K', |out| out.extend([next_backend_pid().to_be_bytes(), [0; 4]].as_flattened()));
    let mut connection = Connection { wire, shared, slots: Slots::new(shared) };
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
        let files = self.shared.files()?;
        let catalog = &files.catalog;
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
                    (timeline(number)?.history_name(), files.history(timeline(number)?)?);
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
            [AVAILABILITY_COMMAND, name] => self.wire.put_result(
                Availability::COLUMNS,
                Some(files.availability(&file_name(name))?.to_row().map(Some)),
            ),
            [SEND_COMMAND, name] => self.copy_out(|sink| files.send(&file_name(name), sink))?,
            [CATALOG_COMMAND] => {
                self.wire.put_result(["catalog"], Some([Some(encode_catalog(catalog))]))
            }
            [LIST_BACKUPS_COMMAND] => {
                let names = BackupStore::of(&files).file_names()?;
                self.copy_out(|sink| sink(names.join("\n").as_bytes()))?;
            }
            [SEND_BACKUP_COMMAND, name] => self.send_backup_file(&BackupStore::of(&files), name)?,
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

    fn copy_out(&mut self, fill: impl FnOnce(Sink<'_>) -> Result<()>) -> Result<()> {
        self.wire.put(b'H', |out| out.extend([1, 0, 0]));
        fill(&mut |bytes| {
            for piece in bytes.chunks(COPY_BYTES) {
                self.wire.put(COPY_DATA, |out| out.extend_from_slice(piece));
            }
            self.wire.send()
        })?;
        self.wire.put(b'c', |_| {});
        Ok(())
    }

    /// The peer's word only picks from a listing, and is never part of a path.
    fn send_backup_file(&mut self, store: &BackupStore, word: &str) -> Result<()> {
        let name = store.file_names()?.into_iter().find(|name| name.eq_ignore_ascii_case(word));
        let stored = name.map(|name| store.open(&name)).transpose()?.flatten();
        let mut stored =
            stored.ok_or_else(|| coded("58P01", format!("{} is not here", quoted(word))))?;
        let unreadable = |cause| unwrap_io(cause, |cause| Error::Refused(cause.to_string()));
        self.copy_out(|sink| {
            let mut buf = vec![0; COPY_BYTES];
            while let count @ 1.. = stored.read(&mut buf).map_err(unreadable)? {
                sink(&buf[..count])?;
            }
            Ok(())
        })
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
        let row = [
            slot.map(|_| "physical".into()),
            position.map(|at| at.to_string()),
            position.map(|at| lineage.timeline_at(at).to_string()),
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
            if self.wire.stream(&mut DirectoryFeed::new(self.shared, timeline, from, slot))?
                == StreamEnd::Reader
                && fork.is_none()
            {
                self.wire.put_complete("START_STREAMING");
                return Ok(());
            }
        }
        let next = self.shared.files()?.catalog.lineage.fork_from(timeline);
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
