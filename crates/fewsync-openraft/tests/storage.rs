//! openraft's own suite, and what it leaves out: power cuts, lost files and old formats.

#[path = "../examples/cluster/machine.rs"]
mod machine;

use std::fs;
use std::path::Path;

use fewsync_disk::{Fault, SimDisk, Volume};
use fewsync_openraft::{ErrorKind, LogStore};
use machine::{Machine, Types};
use openraft::storage::{RaftLogReader, RaftLogStorage, RaftLogStorageExt};
use openraft::testing::{StoreBuilder, Suite, log_id};
use openraft::{Entry, EntryPayload, LogId, StorageError, Vote};
use tempfile::TempDir;

type Store = LogStore<Types>;

struct OnDisk;

impl StoreBuilder<Types, Store, Machine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, Store, Machine), StorageError<u64>> {
        let dir = tempfile::tempdir().unwrap();
        let machine = Machine::open(dir.path().join("snapshot")).unwrap();
        let store = Store::open(&dir).unwrap();
        Ok((dir, store, machine))
    }
}

#[test]
fn openrafts_suite_passes() {
    Suite::test_all(OnDisk).unwrap();
}

fn entry(term: u64, index: u64, len: usize) -> Entry<Types> {
    Entry { log_id: log_id(term, 1, index), payload: EntryPayload::Normal("x".repeat(len)) }
}

fn open(disk: &SimDisk) -> fewsync_openraft::Result<Store> {
    Store::open_on(Volume::new(disk.clone()), "/node")
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Contents {
    vote: Option<Vote<u64>>,
    purged: Option<LogId<u64>>,
    ids: Vec<LogId<u64>>,
}

async fn contents(store: &mut Store) -> Contents {
    let ids: Vec<_> =
        store.try_get_log_entries(..).await.unwrap().iter().map(|entry| entry.log_id).collect();
    let state = store.get_log_state().await.unwrap();
    assert_eq!(state.last_log_id, ids.last().copied().or(state.last_purged_log_id));
    Contents { vote: store.read_vote().await.unwrap(), purged: state.last_purged_log_id, ids }
}

/// Changes both, and says whether the store took it.
async fn change(
    store: &mut Store,
    model: &mut Contents,
    term: u64,
    rng: &mut fastrand::Rng,
) -> bool {
    let at = rng.usize(..model.ids.len().max(1));
    match (rng.u8(..6), model.ids.get(at).copied()) {
        (0, _) => store.save_vote(model.vote.insert(Vote::new(term, 1))).await,
        (1, Some(first)) => {
            model.ids.truncate(at);
            store.truncate(first).await
        }
        (2, Some(last)) => {
            model.purged = model.ids.drain(..=at).next_back();
            store.purge(last).await
        }
        _ => {
            let next = model.ids.last().copied().or(model.purged).map_or(0, |last| last.index + 1);
            let entries: Vec<_> = (next..next + rng.u64(1..5))
                .map(|index| entry(term, index, rng.usize(..9000)))
                .collect();
            model.ids.extend(entries.iter().map(|entry| entry.log_id));
            store.blocking_append(entries).await
        }
    }
    .is_ok()
}

async fn survives(seed: u64, omitted: &'static str) -> bool {
    let (mut disk, mut rng) = (SimDisk::new(seed), fastrand::Rng::with_seed(seed));
    disk.omit_sync(omitted);
    let (mut before, mut after) = (Contents::default(), Contents::default());
    for round in 0..8 {
        let Ok(mut store) = open(&disk) else { return false };
        let found = contents(&mut store).await;
        if found != before && found != after {
            return false;
        }
        (before, after) = (found.clone(), found);
        disk.fail_after(rng.u64(..60), Fault::Halt);
        for term in round * 100..round * 100 + 12 {
            if !change(&mut store, &mut after, term, &mut rng).await {
                break;
            }
            before.clone_from(&after);
        }
        disk = disk.fork(rng.u64(..));
        disk.cut_power();
    }
    true
}

#[tokio::test]
async fn a_power_cut_leaves_the_state_before_or_after_the_call_that_it_met() {
    for seed in 0..150 {
        assert!(survives(seed, "").await, "seed {seed}");
    }
    for site in ["raft.vote", "raft.purge"] {
        let mut seed = 0;
        while survives(seed, site).await {
            seed += 1;
            assert!(seed < 200, "{site}");
        }
    }
}

#[tokio::test]
async fn entries_that_have_left_the_cache_come_from_the_log() {
    let mut store = open(&SimDisk::new(1)).unwrap();
    store.blocking_append((0..30).map(|index| entry(1, index, 1 << 20))).await.unwrap();
    store.purge(log_id(1, 1, 3)).await.unwrap();
    let found = store.try_get_log_entries(2..28).await.unwrap();
    assert!(found.iter().map(|entry| entry.log_id.index).eq(4..28));
}

#[tokio::test]
async fn a_store_that_has_lost_its_vote_or_its_log_does_not_open() {
    for lost in ["/node/raft.state", "/node/log.control"] {
        let disk = SimDisk::new(1);
        open(&disk).unwrap().save_vote(&Vote::new(3, 1)).await.unwrap();
        let disk = disk.fork(1);
        Volume::new(disk.clone()).remove(Path::new(lost)).unwrap();
        let error = open(&disk).unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::Damaged, Path::new(lost)));
    }
}

/// A fixture is never written again once released. `FEWSYNC_WRITE_FIXTURE=1` writes a new one.
#[tokio::test]
async fn the_fixture_opens() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1");
    if std::env::var_os("FEWSYNC_WRITE_FIXTURE").is_some() {
        assert!(!folder.exists());
        let mut store = Store::open(&folder).unwrap();
        store.save_vote(&Vote::new_committed(2, 1)).await.unwrap();
        store.blocking_append((0..4).map(|index| entry(2, index, 3))).await.unwrap();
        store.purge(log_id(2, 1, 1)).await.unwrap();
    }
    let dir = tempfile::tempdir().unwrap();
    for file in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), dir.path().join(file.file_name())).unwrap();
    }
    let [purged, first, last] = [1, 2, 3].map(|index| log_id(2, 1, index));
    let expected =
        Contents { vote: Some(Vote::new(2, 1)), purged: Some(purged), ids: vec![first, last] };
    assert_eq!(contents(&mut Store::open(&dir).unwrap()).await, expected);
}
