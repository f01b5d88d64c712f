//! What Linux says about the machine and this process. Elsewhere everything is unknown.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::Device;

/// The kernel's directory for the whole disk under a folder.
#[derive(Clone, Debug)]
pub(crate) struct Disk(PathBuf);

/// A disk's counters since boot.
#[derive(Clone, Debug)]
pub(crate) struct DiskCounts(Vec<u64>);

impl Disk {
    pub(crate) fn under(dir: &Path) -> Option<Self> {
        // btrfs gives its files a device number of its own, so its mount must say.
        let source = || {
            Some(
                fs::metadata(Mount::of(dir)?.source)
                    .ok()
                    .filter(|file| file.file_type().is_block_device())?
                    .rdev(),
            )
        };
        Self::numbered(fs::metadata(dir).ok()?.dev()).or_else(|| Self::numbered(source()?))
    }

    fn numbered(device: u64) -> Option<Self> {
        let path = block_device(device)?;
        // Flushes are counted for the disk, not for its partitions.
        Some(Self(if path.join("partition").exists() { path.parent()?.into() } else { path }))
    }

    pub(crate) fn counts(&self) -> Option<DiskCounts> {
        let fields = self
            .attribute("stat")?
            .split_whitespace()
            .map(|field| field.parse().ok())
            .collect::<Option<_>>();
        fields.map(DiskCounts)
    }

    pub(crate) fn name(&self) -> Option<String> {
        Some(self.0.file_name()?.to_str()?.into())
    }

    /// `write back` or `write through`, as the kernel believes.
    pub(crate) fn write_cache(&self) -> Option<String> {
        self.attribute("queue/write_cache")
    }

    pub(crate) fn has_fua(&self) -> Option<bool> {
        self.attribute("queue/fua").map(|flag| flag == "1")
    }

    fn attribute(&self, name: &str) -> Option<String> {
        Some(fs::read_to_string(self.0.join(name)).ok()?.trim().into())
    }
}

/// The kernel's directory for a disk or a partition.
fn block_device(number: u64) -> Option<PathBuf> {
    let major = (number >> 8) & 0xfff | (number >> 32) & !0xfff;
    let minor = number & 0xff | (number >> 12) & 0xffff_ff00;
    fs::canonicalize(format!("/sys/dev/block/{major}:{minor}")).ok()
}

/// Whether the ext4 under a folder has a journal. `None` on any other file system.
pub(crate) fn has_journal(dir: &Path) -> Option<bool> {
    let device = block_device(fs::metadata(dir).ok()?.dev())?;
    let task = Path::new("/sys/fs/ext4").join(device.file_name()?).join("journal_task");
    Some(fs::read_to_string(task).ok()?.trim() != "<none>")
}

/// The traffic between two readings.
pub(crate) fn traffic(before: Option<DiskCounts>, after: Option<DiskCounts>) -> Device {
    let field = |number: usize| {
        after.as_ref()?.0.get(number)?.checked_sub(*before.as_ref()?.0.get(number)?)
    };
    let waited = field(7).zip(field(4)).filter(|(_, writes)| *writes > 0);
    Device {
        flushes: field(15),
        reads: field(0),
        writes: field(4),
        bytes_read: field(2).map(|sectors| sectors * 512),
        bytes_written: field(6).map(|sectors| sectors * 512),
        w_await_ms: waited.map(|(milliseconds, writes)| milliseconds as f64 / writes as f64),
    }
}

fn labelled(file: &str, label: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let (_, value) = text
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(name, _)| name.trim() == label)?;
    Some(value.trim().into())
}

fn kib(file: &str, label: &str) -> Option<u64> {
    Some(labelled(file, label)?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

pub(crate) fn peak_resident_bytes(process: u32) -> Option<u64> {
    kib(&format!("/proc/{process}/status"), "VmHWM")
}

/// User, system and interrupt time of all processors.
pub(crate) fn cpu_seconds() -> Option<f64> {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = fs::read_to_string("/proc/stat").ok()?;
    let ticks: Vec<_> = stat
        .lines()
        .next()?
        .split_whitespace()
        .skip(1)
        .map_while(|ticks| ticks.parse::<f64>().ok())
        .collect();
    let [user, nice, system, _idle, _waiting, interrupt, soft_interrupt, ..] = ticks[..] else {
        return None;
    };
    Some((user + nice + system + interrupt + soft_interrupt) / TICKS_PER_SECOND)
}

/// The size of the files under `dir`.
pub(crate) fn directory_bytes(dir: &Path) -> Option<u64> {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => directory_bytes(&entry.path()),
        Ok(metadata) => Some(metadata.len()),
        // A compaction may remove a file between the listing and this look at it.
        Err(error) => (error.kind() == std::io::ErrorKind::NotFound).then_some(0),
    };
    fs::read_dir(dir).ok()?.map(|entry| size(entry.ok()?)).sum()
}

/// The mount that holds a folder.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mount {
    source: String,
    pub(crate) file_system: String,
    pub(crate) options: Vec<String>,
}

impl Mount {
    pub(crate) fn of(dir: &Path) -> Option<Self> {
        let (dir, mounts) = (fs::canonicalize(dir).ok()?, fs::read("/proc/self/mounts").ok()?);
        let mounts = String::from_utf8_lossy(&mounts);
        let mounts = mounts.lines().filter_map(|line| {
            let mut fields = line.split(' ').map(|field| field.replace("\\040", " "));
            let (source, point, file_system) = (fields.next()?, fields.next()?, fields.next()?);
            let options = fields.next()?.split(',').map(String::from).collect();
            Some((point, Self { source, file_system, options }))
        });
        let holders = mounts.filter(|(point, _)| dir.starts_with(point));
        Some(holders.max_by_key(|(point, _)| point.len())?.1)
    }
}

pub(crate) fn describe(dir: Option<&Path>) -> Value {
    let disk = dir.and_then(Disk::under);
    json!({
        "os": std::env::consts::OS,
        "kernel": fs::read_to_string("/proc/sys/kernel/osrelease").ok().as_deref().map(str::trim),
        "cpu": labelled("/proc/cpuinfo", "model name"),
        "cores": std::thread::available_parallelism().ok(),
        "memory_bytes": kib("/proc/meminfo", "MemTotal"),
        "file_system": dir.and_then(Mount::of).map(|mount| mount.file_system),
        "write_cache": disk.as_ref().and_then(Disk::write_cache),
        "fua": disk.as_ref().and_then(Disk::has_fua),
    })
}
