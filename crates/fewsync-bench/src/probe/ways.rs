//! The ways to make 4 KiB durable, measured.

use std::path::Path;
use std::time::{Duration, Instant};

use fewsync_disk::{Access, File, FilePolicy, PAGE_BYTES, SyncSite, Volume};
use serde::Serialize;

use crate::bare::noise;
use crate::machine::Disk;
use crate::meter::{Instruments, Length, Meter};
use crate::{Latency, Observer, Result};

const SITE: SyncSite = SyncSite("probe");
const TIME: Duration = Duration::from_millis(350);

/// No way commits more than this, so none needs a larger file.
const MAX_COMMITS: u64 = 2048;

/// One way to commit.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Way {
    /// What the file is like, and how it is written and synced.
    pub name: String,
    /// How many commits were timed.
    pub commits: u64,
    /// Of one write and its sync.
    pub latency_us: Latency,
    /// By the kernel's count for the whole disk, so other programs add to it.
    pub flushes_per_commit: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Blocks {
    Written,
    Reserved,
    None,
}

#[derive(Clone, Copy)]
enum Sync {
    Data,
    All,
    Through,
    Replace,
}

/// The first is how the log commits under `auto`.
const WAYS: [(&str, Blocks, FilePolicy, Sync); 7] = [
    ("overwrite/direct/fdatasync", Blocks::Written, FilePolicy::DIRECT, Sync::Data),
    ("overwrite/direct/O_DSYNC", Blocks::Written, FilePolicy::DIRECT, Sync::Through),
    ("overwrite/buffered/fdatasync", Blocks::Written, FilePolicy::BUFFERED, Sync::Data),
    ("overwrite/buffered/fsync", Blocks::Written, FilePolicy::BUFFERED, Sync::All),
    ("reserved/direct/fdatasync", Blocks::Reserved, FilePolicy::DIRECT, Sync::Data),
    ("append/buffered/fdatasync", Blocks::None, FilePolicy::BUFFERED, Sync::Data),
    ("replace/buffered/fsync", Blocks::None, FilePolicy::BUFFERED, Sync::Replace),
];

fn prepare(path: &Path, blocks: Blocks, mut policy: FilePolicy, sync: Sync) -> Result<File> {
    let (volume, size) = (Volume::default(), MAX_COMMITS * PAGE_BYTES as u64);
    // Directly, so that the page cache holds no large pages that a small write would dirty whole.
    let file = volume.open(path, Access::Create, FilePolicy::DIRECT)?;
    match blocks {
        Blocks::Written => file.write(&noise(size as usize), 0)?,
        Blocks::Reserved => file.reserve(size)?,
        Blocks::None => {}
    }
    file.sync_all(SITE)?;
    policy.write_through = matches!(sync, Sync::Through);
    Ok(volume.open(path, Access::Write, policy)?)
}

fn commit_for_a_while(file: &File, sync: Sync, meter: &Meter) -> Result<()> {
    let (page, mut watch, began) = (noise(PAGE_BYTES), meter.stopwatch(), Instant::now());
    for number in (0..MAX_COMMITS).take_while(|number| *number == 0 || began.elapsed() < TIME) {
        let write = || file.write(&page, number * PAGE_BYTES as u64);
        watch.time(|| match sync {
            // A file that writes through makes no call for the sync.
            Sync::Data | Sync::Through => write().and_then(|()| file.sync(SITE)),
            Sync::All => write().and_then(|()| file.sync_all(SITE)),
            Sync::Replace => fewsync_disk::durable_replace(file.path(), &*page),
        })?;
        meter.count(1, 0);
        meter.check()?;
    }
    Ok(())
}

pub(super) fn measure_all(
    dir: &Path,
    disk: Option<Disk>,
    observer: &mut Observer<'_>,
) -> Result<Vec<Way>> {
    let (instruments, path) = (Instruments { disk, engine: &Default::default }, dir.join("file"));
    let measure = |(name, blocks, policy, sync): (&str, _, _, _)| {
        let file = prepare(&path, blocks, policy, sync)?;
        let worker = Box::new(|meter: &Meter| commit_for_a_while(&file, sync, meter));
        let result = instruments.measure(name, Length::Time(TIME), vec![worker], observer)?;
        let name = if file.is_direct() { name.into() } else { name.replace("direct", "buffered") };
        Ok(Way {
            name,
            commits: result.ops,
            latency_us: result.latency_us,
            flushes_per_commit: result.per_op.flushes,
        })
    };
    WAYS.into_iter().map(measure).collect()
}
