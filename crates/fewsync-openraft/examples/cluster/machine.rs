//! The state machine: a set of strings in memory, and its last snapshot in a file.

use std::collections::BTreeSet;
use std::io::{self, Cursor};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use openraft::storage::RaftStateMachine;
use openraft::{
    BasicNode, Entry, EntryPayload, LogId, RaftSnapshotBuilder, Snapshot, SnapshotMeta,
    StorageError, StorageIOError, StoredMembership,
};
use serde::{Deserialize, Serialize};

openraft::declare_raft_types!(pub Types: D = String, R = ());

type Outcome<T> = Result<T, StorageError<u64>>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Applied {
    last: Option<LogId<u64>>,
    members: StoredMembership<u64, BasicNode>,
    pub items: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Machine {
    path: PathBuf,
    applied: Arc<Mutex<Applied>>,
}

fn failed(error: impl Into<io::Error>) -> StorageError<u64> {
    StorageIOError::write_state_machine(&error.into()).into()
}

fn snapshot_of(applied: Applied, bytes: Vec<u8>) -> Snapshot<Types> {
    let snapshot_id = format!("{:?}", applied.last);
    let meta =
        SnapshotMeta { last_log_id: applied.last, last_membership: applied.members, snapshot_id };
    Snapshot { meta, snapshot: Box::new(Cursor::new(bytes)) }
}

impl Machine {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let machine = Self { path, applied: Arc::default() };
        if let Some((applied, _)) = machine.saved()? {
            *machine.applied() = applied;
        }
        Ok(machine)
    }

    pub fn applied(&self) -> MutexGuard<'_, Applied> {
        self.applied.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn saved(&self) -> io::Result<Option<(Applied, Vec<u8>)>> {
        match std::fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.and_then(|bytes| Ok(Some((serde_json::from_slice(&bytes)?, bytes)))),
        }
    }

    /// Entries are purged once this returns, so it must be durable. The caller holds the lock.
    fn save(&self, applied: &Applied) -> io::Result<Snapshot<Types>> {
        let bytes = serde_json::to_vec(applied)?;
        fewsync_disk::durable_replace(&self.path, &bytes)?;
        Ok(snapshot_of(applied.clone(), bytes))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    async fn build_snapshot(&mut self) -> Outcome<Snapshot<Types>> {
        self.save(&self.applied()).map_err(failed)
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> Outcome<(Option<LogId<u64>>, StoredMembership<u64, BasicNode>)> {
        let applied = self.applied();
        Ok((applied.last, applied.members.clone()))
    }

    async fn apply<I: IntoIterator<Item = Entry<Types>> + Send>(
        &mut self,
        entries: I,
    ) -> Outcome<Vec<()>> {
        let mut applied = self.applied();
        let apply = |entry: Entry<Types>| {
            applied.last = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(item) => _ = applied.items.insert(item),
                EntryPayload::Membership(members) => {
                    applied.members = StoredMembership::new(applied.last, members)
                }
            }
        };
        Ok(entries.into_iter().map(apply).collect())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn begin_receiving_snapshot(&mut self) -> Outcome<Box<Cursor<Vec<u8>>>> {
        Ok(Box::default())
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMeta<u64, BasicNode>,
        bytes: Box<Cursor<Vec<u8>>>,
    ) -> Outcome<()> {
        let mut applied = self.applied();
        *applied = serde_json::from_slice(bytes.get_ref()).map_err(failed)?;
        self.save(&applied).map(drop).map_err(failed)
    }

    async fn get_current_snapshot(&mut self) -> Outcome<Option<Snapshot<Types>>> {
        Ok(self.saved().map_err(failed)?.map(|(applied, bytes)| snapshot_of(applied, bytes)))
    }
}
