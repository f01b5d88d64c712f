//! A base backup of PostgreSQL: the server's archive and manifest, and the files that keep them.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use fewsync_acceptor::rig::{BackupWriter, Cluster, Lineage, Tli, WalDir};
use fewsync_acceptor::{Restore, Result, backups, recovery_window, verify_backup};
use fewsync_disk::Volume;
use sha2::{Digest, Sha256};

use crate::edits::Sample;
use crate::wal::{self, ORIGIN, SYSTEM_ID};

/// The file is empty, so that its checksum is zero, and its path needs an extended header.
fn archive_and_manifest() -> [Vec<u8>; 2] {
    let (mut header, mut archive) = (tar::Header::new_gnu(), tar::Builder::new(Vec::new()));
    let path = "base/".repeat(25) + "1";
    header.set_size(0);
    archive.append_data(&mut header, &path, &[][..]).expect("it is in memory");
    let file = format!(r#"{{ "Path": "{path}", "Size": 0, "Checksum": "00000000" }}"#);
    let files = format!("{{ \"Files\": [\n{file}\n],\n");
    let hash = String::from_iter(Sha256::digest(&files).iter().map(|byte| format!("{byte:02x}")));
    let manifest = format!("{files}\"Manifest-Checksum\": \"{hash}\"}}\n");
    [archive.into_inner().expect("it is in memory"), manifest.into_bytes()]
}

fn take(dir: &Path, [archive, manifest]: &[Vec<u8>; 2]) -> Result<()> {
    let volume = Volume::default();
    let (mut received, cluster) = (
        WalDir::lock(&volume, dir, false)?,
        Cluster { system_id: SYSTEM_ID, layout: wal::layout() },
    );
    received.begin(cluster, Lineage::parse(Tli(1), b"")?, ORIGIN)?;
    received.append(&wal::valid())?;
    let end = received.flush()?;
    let mut writer = BackupWriter::begin_on(&volume, dir, SYSTEM_ID, "lz4".parse()?)?;
    writer.add_archive(None, &mut &archive[..])?;
    writer.add_manifest(&mut &manifest[..])?;
    writer.finish(Tli(1), ORIGIN..end, SystemTime::UNIX_EPOCH).map(drop)
}

/// Edits what the server sends, or one of the stored files. Only a real folder can be listed.
pub fn take_and_read(input: &[u8]) {
    let (choice, edits) = input.split_first().unwrap_or((&0, &[]));
    let (dir, mut sent) = (tempfile::tempdir().expect("there is room"), archive_and_manifest());
    let (dir, choice) = (dir.path(), usize::from(*choice) % 6);
    if let Some(part) = sent.get_mut(choice) {
        *part = Sample::new(part.clone()).edited(edits);
        let _ = take(dir, &sent);
    } else {
        take(dir, &sent).expect("the sample is valid");
        let end = [".record", ".000000", ".manifest", ".state"][choice - sent.len()];
        let files = [dir.into(), dir.join("backups")].into_iter().flat_map(fs::read_dir).flatten();
        let mut paths = files.map(|file| file.expect("it lists").path());
        let path = paths.find(|path| path.to_string_lossy().ends_with(end)).expect("it is stored");
        let stored = Sample::new(fs::read(&path).expect("it is stored"));
        fs::write(path, stored.edited(edits)).expect("there is room");
    }
    let listed = backups(&Restore::new().directory(dir));
    listed.into_iter().flatten().for_each(|backup| _ = verify_backup(dir, &backup.name));
    let _ = recovery_window(dir);
}
