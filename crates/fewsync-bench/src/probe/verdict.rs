//! Whether a flush method survives a power cut on a disk, as far as can be told without one.

use fewsync_disk::FlushMethod;
use serde::Serialize;

use super::Probe;

/// File systems whose syncs are known to reach the device.
const KNOWN: [&str; 3] = ["ext4", "xfs", "btrfs"];

/// Whether one flush method is safe.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// Its name.
    pub method: &'static str,
    /// `None` if that cannot be known.
    pub safe: Option<bool>,
    /// Why.
    pub reason: String,
}

impl Verdict {
    pub(super) fn on(method: FlushMethod, probe: &Probe) -> Self {
        let (safe, reason) = match method {
            FlushMethod::Nosync => (Some(false), "it never syncs".into()),
            FlushMethod::ODirectNoFsync if probe.direct_io => {
                let reason = match probe.write_cache.as_deref() {
                    Some("write back") => "it leaves data in the device's volatile cache",
                    _ => "it skips the sync that records a first write to a block",
                };
                (Some(false), reason.into())
            }
            _ => on_syncs(method, probe),
        };
        Self { method: method.name(), safe, reason }
    }
}

fn on_syncs(method: FlushMethod, probe: &Probe) -> (Option<bool>, String) {
    let has_option = |name: &str| probe.mount_options.iter().flatten().any(|option| option == name);
    let Some(kind) = probe.file_system.as_deref() else {
        return (None, "the file system is unknown".into());
    };
    let is_cached = probe.write_cache.as_deref().map(|cache| cache != "write through");
    let way = match method {
        FlushMethod::ODsync => "O_DSYNC",
        FlushMethod::Fsync | FlushMethod::Littlesync => "buffered/fdatasync",
        _ => "fdatasync",
    };
    let flushes = probe
        .commits
        .iter()
        .find(|one| one.name.ends_with(way))
        .and_then(|way| way.flushes_per_commit);
    let is_device = |kinds: &[&str]| {
        probe.device.iter().any(|name| kinds.iter().any(|kind| name.starts_with(kind)))
    };
    let (safe, reason) = match (is_cached, flushes) {
        _ if matches!(kind, "tmpfs" | "ramfs") => (Some(false), "keeps its files in memory"),
        _ if has_option("volatile") || has_option("fsync=volatile") => {
            (Some(false), "is mounted to ignore syncs")
        }
        _ if probe.journal == Some(false) => {
            (Some(false), "has no journal, so a power cut can lose files that were synced")
        }
        _ if !KNOWN.contains(&kind) => (None, "may or may not pass a sync on to a device"),
        (None, _) => (None, "lies on a device that cannot be seen"),
        _ if is_device(&["zram", "ram"]) => (Some(false), "lies on a device in memory"),
        (Some(false), _) => (
            None,
            "sends no flush, which is safe if the kernel is right that the device has no volatile cache",
        ),
        _ if has_option("nobarrier") || has_option("barrier=0") => (
            Some(false),
            "is mounted without barriers, so a sync leaves data in the device's cache",
        ),
        _ if is_device(&["loop", "nbd"]) => {
            (None, "lies on a device that is only as safe as what is behind it")
        }
        _ if method == FlushMethod::ODsync && probe.fua == Some(true) => {
            (Some(true), "forces each write past the device's cache")
        }
        (_, Some(flushes)) if flushes >= 0.9 => {
            (Some(true), "flushed the device's cache for each sync")
        }
        _ => (
            None,
            "should flush the device's cache for each sync, but the kernel did not count that",
        ),
    };
    (safe, format!("{kind} {reason}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Latency;
    use crate::probe::Way;

    #[test]
    fn each_kind_of_disk_gets_its_verdict() {
        let cases = [
            ("ext4", "rw", Some("write back"), Some(1.0), Some(true)),
            ("xfs", "rw", Some("write through"), Some(0.0), None),
            ("ext4", "nobarrier", Some("write back"), Some(1.0), Some(false)),
            ("ext4", "no journal", Some("write back"), Some(1.0), Some(false)),
            ("tmpfs", "rw", None, None, Some(false)),
            ("overlay", "volatile", None, None, Some(false)),
            ("ext4", "rw", Some("write back"), Some(0.0), None),
            ("btrfs", "rw", None, None, None),
            ("nfs4", "rw", None, None, None),
        ];
        for (kind, option, cache, flushes_per_commit, safe) in cases {
            let latency_us = Latency { p50: None, p99: None, p999: None, max: None };
            let probe = Probe {
                file_system: Some(kind.into()),
                mount_options: Some(vec![option.into()]),
                journal: (kind == "ext4").then_some(option != "no journal"),
                write_cache: cache.map(String::from),
                direct_io: true,
                commits: vec![Way {
                    name: "overwrite/direct/fdatasync".into(),
                    commits: 1,
                    latency_us,
                    flushes_per_commit,
                }],
                ..Probe::default()
            };
            let methods = [FlushMethod::Auto, FlushMethod::ODirectNoFsync, FlushMethod::Nosync];
            let verdicts = methods.map(|method| Verdict::on(method, &probe).safe);
            assert_eq!(verdicts, [safe, Some(false), Some(false)], "{kind}, {option}");
        }
    }
}
