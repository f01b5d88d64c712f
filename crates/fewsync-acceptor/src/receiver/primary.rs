//! The commands of a replication connection.

use crate::error::quoted;
use crate::net::{Client, check_slot_name};
use crate::wal::{Lineage, Tli};
use crate::{ConnectOptions, Error, Lsn, Result};

const DUPLICATE: &str = "42710";
const NO_SUCH_FILE: &str = "58P01";
const READS_SLOTS_FROM_VERSION: u32 = 15;

pub(crate) struct Primary(pub(crate) Client);

pub(crate) struct Identity {
    pub(crate) system_id: u64,
    pub(crate) timeline: Tli,
    pub(crate) end: Lsn,
}

/// What a server has.
pub(crate) struct Server {
    pub(crate) identity: Identity,
    pub(crate) lineage: Lineage,
    pub(crate) segment_bytes: u64,
    pub(crate) is_standby: bool,
}

/// Makes a slot that holds WAL back from now on. Says whether it did, or found one of that name.
pub fn create_slot(primary: &ConnectOptions, name: &str) -> Result<bool> {
    with_primary(primary, name, |primary| primary.create_slot(name))
}

/// Drops a slot.
pub fn drop_slot(primary: &ConnectOptions, name: &str) -> Result<()> {
    with_primary(primary, name, |primary| primary.drop_slot(name))
}

fn with_primary<T>(
    options: &ConnectOptions,
    slot: &str,
    work: impl FnOnce(&mut Primary) -> Result<T>,
) -> Result<T> {
    check_slot_name(slot)?;
    let mut primary = Primary(options.resolve()?.connect(None)?);
    let outcome = work(&mut primary);
    primary.0.say_goodbye();
    outcome
}

/// Whether the server no longer has the WAL that it was asked for.
pub(crate) fn is_removed(error: &Error) -> bool {
    error.has_code(NO_SUCH_FILE)
}

impl Primary {
    pub(crate) fn identify(&mut self) -> Result<Identity> {
        let row = self.0.row("IDENTIFY_SYSTEM")?;
        Ok(Identity { system_id: row.get(0)?, timeline: Tli(row.get(1)?), end: row.get(2)? })
    }

    pub(crate) fn describe(&mut self) -> Result<Server> {
        let identity = self.identify()?;
        let (lineage, segment_bytes) = (self.lineage(identity.timeline)?, self.segment_bytes()?);
        Ok(Server { identity, lineage, segment_bytes, is_standby: self.0.is_standby() })
    }

    pub(crate) fn show(&mut self, setting: &str) -> Result<String> {
        self.0.row(&format!("SHOW {setting}"))?.get(0)
    }

    /// Whether the cluster's files are for its group to read too. Version 10 has no such thing.
    pub(crate) fn has_group_access(&mut self) -> Result<bool> {
        match self.show("data_directory_mode") {
            Err(Error::Remote { .. }) => Ok(false),
            mode => Ok(mode? == "0750"),
        }
    }

    pub(crate) fn major_version(&self) -> Option<u32> {
        self.version().split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    }

    pub(crate) fn version(&self) -> &str {
        self.0.parameter("server_version").unwrap_or_default()
    }

    /// Servers before version 14 do not say.
    pub(crate) fn is_primary(&self) -> bool {
        self.0.parameter("in_hot_standby") == Some("off")
    }

    pub(crate) fn segment_bytes(&mut self) -> Result<u64> {
        let text = self.show("wal_segment_size")?;
        let bytes = |(unit, shift): (&str, u32)| {
            Some(u64::from(text.strip_suffix(unit)?.parse::<u16>().ok()?) << shift)
        };
        let bytes = [("MB", 20), ("GB", 30)]
            .into_iter()
            .find_map(bytes)
            .filter(|bytes: &u64| bytes.is_power_of_two());
        bytes.ok_or_else(|| Error::Protocol(format!("{} is not a size of segments", quoted(&text))))
    }

    /// `None` if the server lacks it.
    pub(crate) fn history(&mut self, timeline: Tli) -> Result<Option<Vec<u8>>> {
        match self.0.row(&format!("TIMELINE_HISTORY {timeline}")) {
            Ok(row) if row.get::<String>(0)? == timeline.history_name() => {
                Ok(Some(row.bytes(1).unwrap_or_default().to_vec()))
            }
            Ok(_) => Err(Error::Protocol(format!(
                "the server sent another history than that of timeline {timeline}"
            ))),
            Err(error) if error.has_code(NO_SUCH_FILE) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn lineage(&mut self, timeline: Tli) -> Result<Lineage> {
        let history =
            if timeline == Tli::FIRST { Some(Vec::new()) } else { self.history(timeline)? };
        Lineage::parse(
            timeline,
            &history.ok_or_else(|| {
                Error::Refused(format!("the server lacks {}", timeline.history_name()))
            })?,
        )
    }

    pub(crate) fn create_slot(&mut self, name: &str) -> Result<bool> {
        match self.0.row(&format!("CREATE_REPLICATION_SLOT \"{name}\" PHYSICAL RESERVE_WAL")) {
            Err(error) if error.has_code(DUPLICATE) => Ok(false),
            made => made.map(|_| true),
        }
    }

    pub(crate) fn drop_slot(&mut self, name: &str) -> Result<()> {
        self.0.row(&format!("DROP_REPLICATION_SLOT \"{name}\"")).map(drop)
    }

    /// Whether the slot exists and from where it holds WAL back, as far as the server can say.
    pub(crate) fn read_slot(&mut self, name: &str) -> Result<(bool, Option<(Lsn, Tli)>)> {
        if self.major_version() < Some(READS_SLOTS_FROM_VERSION) {
            return Ok((false, None));
        }
        let row = self.0.row(&format!("READ_REPLICATION_SLOT \"{name}\""))?;
        Ok((row.bytes(0).is_some(), row.optional(1)?.zip(row.optional(2)?.map(Tli))))
    }

    /// Says whether a stream has begun. None does at the very end of an old timeline.
    pub(crate) fn start(&mut self, slot: Option<&str>, from: Lsn, timeline: Tli) -> Result<bool> {
        let slot = slot.map_or(String::new(), |name| format!("SLOT \"{name}\" "));
        Ok(self.0.run(&format!("START_REPLICATION {slot}{from} TIMELINE {timeline}"))?.is_none())
    }
}
