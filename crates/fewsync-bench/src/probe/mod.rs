//! What a durable write costs in a folder, and which flush methods are safe there.

mod verdict;
mod ways;

use std::path::Path;

use fewsync_disk::{Access, FilePolicy, FlushMethod, Volume};
use serde::Serialize;

pub use verdict::Verdict;
pub use ways::Way;

use crate::machine::{Disk, Mount, has_journal};
use crate::{Error, Observer, Result, scratch_dir};

/// What was found. Whatever could not be known is `None`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Probe {
    /// Such as `ext4`.
    pub file_system: Option<String>,
    /// What it is mounted with.
    pub mount_options: Option<Vec<String>>,
    /// Whether it has a journal, which is asked only of ext4.
    pub journal: Option<bool>,
    /// The kernel's name for the disk.
    pub device: Option<String>,
    /// `write back` or `write through`, as the kernel believes.
    pub write_cache: Option<String>,
    /// Whether the disk can force one write past its cache.
    pub fua: Option<bool>,
    /// Whether files can be opened for direct I/O.
    pub direct_io: bool,
    /// What fewsync aligns direct I/O to, in bytes.
    pub alignment_bytes: Option<usize>,
    /// Each way to commit 4 KiB.
    pub commits: Vec<Way>,
    /// Each flush method.
    pub methods: Vec<Verdict>,
}

/// Measures for a few seconds, in a fresh folder under `dir` that it then removes.
pub fn probe(dir: &Path, observer: &mut Observer<'_>) -> Result<Probe> {
    if !dir.is_dir() {
        return Err(Error::Setup(format!("{}: there is no such directory", dir.display())));
    }
    let (scratch, disk, mount) = (scratch_dir(dir)?, Disk::under(dir), Mount::of(dir));
    let file = Volume::default().open(
        &scratch.path().join("direct"),
        Access::Create,
        FilePolicy::DIRECT,
    )?;
    let mut probe = Probe {
        file_system: mount.clone().map(|mount| mount.file_system),
        mount_options: mount.map(|mount| mount.options),
        journal: has_journal(dir),
        device: disk.as_ref().and_then(Disk::name),
        write_cache: disk.as_ref().and_then(Disk::write_cache),
        fua: disk.as_ref().and_then(Disk::has_fua),
        direct_io: file.is_direct(),
        alignment_bytes: file.is_direct().then(|| file.alignment()),
        commits: ways::measure_all(scratch.path(), disk, observer)?,
        methods: Vec::new(),
    };
    probe.methods = FlushMethod::ALL.iter().map(|method| Verdict::on(*method, &probe)).collect();
    Ok(probe)
}
