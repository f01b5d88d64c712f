//! What a restore learns from a source, and the row that carries it over the network.

use super::catalog::Cluster;
use crate::Result;
use crate::net::Row;
use crate::wal::Layout;

/// What one source has of one file.
#[derive(Clone, Debug)]
pub(crate) struct Availability {
    pub(crate) cluster: Cluster,
    /// The size of the whole file, how much of that is held, and how much is known to exist. A history counts as 1.
    pub(crate) size: u64,
    pub(crate) held: u64,
    pub(crate) known: u64,
    /// Whether what it lacks comes before all that it has.
    pub(crate) is_older: bool,
    /// What it lacks, in words.
    pub(crate) lack: String,
}

impl Availability {
    pub(crate) const COLUMNS: [&str; 9] = [
        "systemid",
        "magic",
        "page_size",
        "segment_size",
        "size",
        "held",
        "known",
        "is_older",
        "lack",
    ];

    pub(crate) fn to_row(&self) -> [String; 9] {
        let Cluster { system_id, layout } = self.cluster;
        let fields: [&dyn ToString; 9] = [
            &system_id,
            &layout.magic,
            &layout.page_bytes,
            &layout.segment_bytes,
            &self.size,
            &self.held,
            &self.known,
            &self.is_older,
            &self.lack,
        ];
        fields.map(ToString::to_string)
    }

    pub(crate) fn of_row(row: &Row) -> Result<Self> {
        let cluster = Cluster {
            system_id: row.get(0)?,
            layout: Layout::new(row.get(1)?, row.get(2)?, row.get(3)?)?,
        };
        Ok(Self {
            cluster,
            size: row.get(4)?,
            held: row.get(5)?,
            known: row.get(6)?,
            is_older: row.get(7)?,
            lack: row.get(8)?,
        })
    }
}
