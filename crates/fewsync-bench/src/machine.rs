//! What Linux says about the machine and this process. Elsewhere everything is unknown.

use std::fs;
use std::os::unix::fs::MetadataExt;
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
        let device = fs::metadata(dir).ok()?.dev();
        let major = (device >> 8) & 0xfff | (device >> 32) & !0xfff;
        let minor = device & 0xff | (device >> 12) & 0xffff_ff00;
        let path = fs::canonicalize(format!("/sys/dev/block/{major}:{minor}")).ok()?;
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

    fn attribute(&self, name: &str) -> Option<String> {
        Some(fs::read_to_string(self.0.join(name)).ok()?.trim().into())
    }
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

fn file_system(dir: &Path) -> Option<String> {
    let (dir, mounts) =
        (fs::canonicalize(dir).ok()?, fs::read_to_string("/proc/self/mounts").ok()?);
    let mounts = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        Some((fields.next()?.replace("\\040", " "), fields.next()?))
    });
    let (_, kind) =
        mounts.filter(|(point, _)| dir.starts_with(point)).max_by_key(|(point, _)| point.len())?;
    Some(kind.into())
}

pub(crate) fn describe(dir: Option<&Path>) -> Value {
    let disk = dir.and_then(Disk::under);
    let queue = |name: &str| disk.as_ref()?.attribute(&format!("queue/{name}"));
    json!({
        "os": std::env::consts::OS,
        "kernel": fs::read_to_string("/proc/sys/kernel/osrelease").ok().as_deref().map(str::trim),
        "cpu": labelled("/proc/cpuinfo", "model name"),
        "cores": std::thread::available_parallelism().ok(),
        "memory_bytes": kib("/proc/meminfo", "MemTotal"),
        "file_system": dir.and_then(file_system),
        "write_cache": queue("write_cache"),
        "fua": queue("fua").map(|flag| flag == "1"),
    })
}
