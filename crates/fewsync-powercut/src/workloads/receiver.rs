//! A receiver's directory, which takes WAL, compresses it and removes the oldest.

use std::path::Path;

use fewsync_acceptor::rig::{
    Cluster, Lineage, MAX_APPEND_BYTES, Retention, Tli, WalDir, read_segment,
};
use fewsync_acceptor::{Lsn, holdings};
use fewsync_disk::Volume;

use super::primary::{ORIGIN, Primary, SEGMENT_BYTES, SYSTEM_ID};
use super::{Setting, ensure};
use crate::Result;

const COMMITS: usize = 300;
const SEGMENT: u64 = SEGMENT_BYTES as u64;

fn catch_up(wal: &mut Primary, to: Lsn) {
    while wal.end() < to {
        wal.add(0);
    }
}

/// What `wal restore` would give has every acknowledged byte that was not let go.
fn check_restore(dir: &Path, wal: &mut Primary, setting: &Setting) -> Result {
    let flushed = Lsn::new(setting.acknowledged("received"));
    if flushed <= ORIGIN {
        return Ok(());
    }
    catch_up(wal, flushed);
    let start = holdings(dir)?.start_lsn;
    let released = ORIGIN.max(Lsn::new(setting.acknowledged("released")));
    ensure(start <= released, format_args!("the WAL from {released} to {start} is gone"))?;
    for segment in (start.get()..flushed.get()).step_by(SEGMENT as usize).map(Lsn::new) {
        let number = segment.get() / SEGMENT;
        let name = format!("{:08X}{:08X}{:08X}", 1, number >> 12, number & 0xFFF);
        let restored = read_segment(&Volume::default(), dir, &name)?.unwrap_or_default();
        let promised = &wal.from(segment)[..SEGMENT.min(flushed - segment) as usize];
        ensure(restored.starts_with(promised), format_args!("{name} is short or wrong"))?;
    }
    Ok(())
}

pub(super) fn run(setting: &Setting) -> Result {
    let (dir, wal) = (&setting.dir.join("received"), &mut Primary::new()?);
    check_restore(dir, wal, setting)?;
    let mut wal_dir = WalDir::lock(&Volume::default(), dir, true)?;
    wal_dir.recover()?;
    check_restore(dir, wal, setting)?;
    if setting.only_checks {
        return Ok(());
    }

    if wal_dir.received().is_none() {
        let cluster = Cluster { system_id: SYSTEM_ID, layout: wal.layout };
        wal_dir.begin(cluster, Lineage::parse(Tli(1), b"")?, ORIGIN)?;
    }
    for count in 1..=COMMITS {
        let received = wal_dir.received().ok_or("the directory takes no WAL")?;
        catch_up(wal, received + 1);
        wal.from(received).chunks(MAX_APPEND_BYTES).try_for_each(|piece| wal_dir.append(piece))?;
        let flushed = wal_dir.flush()?;
        println!("received {}", flushed.get());
        if count % 60 == 0 {
            let from = Lsn::new(flushed.get() - 3 * SEGMENT);
            println!("released {}", from.get());
            wal_dir.shared().remove_old(&Retention { from: Some(from), ..Retention::default() })?;
            wal_dir.shared().compress("lz4".parse()?, || true)?;
        }
    }
    Ok(wal_dir.close()?)
}
