//! Base backups and returns to a left timeline, with a power cut at each call.

use std::time::{Duration, SystemTime};

use fewsync_disk::Fault;
use sha2::{Digest, Sha256};

use crate::*;

const DIR: &str = "/received";
const START: Lsn = Lsn::new(SEGMENT);
const CONTENT: &[u8] = b"17\n";

fn cluster() -> Cluster {
    Cluster { system_id: 7, layout: layout() }
}

fn write_backup(
    volume: &Volume,
    dir: &Path,
    wal: std::ops::Range<Lsn>,
    listed: &[u8],
) -> Result<()> {
    write_backup_in("lz4", volume, dir, wal, listed)
}

/// Writes a backup of one file, whose manifest says that it holds `listed`.
fn write_backup_in(
    codec: &str,
    volume: &Volume,
    dir: &Path,
    wal: std::ops::Range<Lsn>,
    listed: &[u8],
) -> Result<()> {
    let (mut header, mut tar) = (tar::Header::new_ustar(), tar::Builder::new(Vec::new()));
    header.set_size(CONTENT.len() as u64);
    tar.append_data(&mut header, "PG_VERSION", CONTENT).unwrap();
    let (size, crc) = (listed.len(), fewsync_disk::checksum(0, listed).swap_bytes());
    let file = format!(r#"{{ "Path": "PG_VERSION", "Size": {size}, "Checksum": "{crc:08x}" }}"#);
    let manifest = format!("{{ \"Files\": [\n{file}\n],\n");
    let hash: String = Sha256::digest(&manifest).iter().map(|byte| format!("{byte:02x}")).collect();
    let manifest = format!("{manifest}\"Manifest-Checksum\": \"{hash}\"}}\n");

    let mut writer = BackupWriter::begin_on(volume, dir, 7, codec.parse()?)?;
    writer.add_archive(None, &mut &*tar.into_inner().unwrap())?;
    writer.add_manifest(&mut manifest.as_bytes())?;
    writer
        .finish(Tli(1), wal, SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000))
        .map(drop)
}

fn begun(disk: &SimDisk) -> (WalDir, Wal) {
    let mut dir = WalDir::lock(&Volume::new(disk.clone()), Path::new(DIR), false).unwrap();
    dir.begin(cluster(), Lineage::parse(Tli(1), b"").unwrap(), START).unwrap();
    (dir, Wal::new(START))
}

fn receive(dir: &mut WalDir, wal: &Wal) {
    dir.append(wal.between(dir.received().unwrap(), wal.end())).unwrap();
    assert_eq!(dir.flush().unwrap(), wal.end());
}

/// Each backup that is listed is whole and has its WAL, and there are at least `least`.
fn check_backups(disk: &SimDisk, least: usize) -> std::result::Result<(), String> {
    let (files, volume) = (disk.files(), Volume::new(disk.clone()));
    let records = Vec::from_iter(
        files.iter().filter(|(path, _)| path.extension().is_some_and(|end| end == "record")),
    );
    ensure!(records.len() >= least, "a backup is lost");
    for (path, text) in records {
        let record: serde_json::Value =
            serde_json::from_slice(text.split(|byte| *byte == b'\n').next().unwrap())
                .map_err(|error| error.to_string())?;
        for (part, piece) in [
            ("manifest", &record["manifest"]),
            ("base.tar.lz4.000000", &record["archives"][0]["pieces"][0]),
        ] {
            let crc =
                files.get(&path.with_extension(part)).map(|bytes| fewsync_disk::checksum(0, bytes));
            ensure!(crc.is_some_and(|crc| piece["crc32c"] == crc), "{path:?} lacks its {part}");
        }
        let first = format!("0000000100000000{:08X}", record["start"].as_u64().unwrap() / SEGMENT);
        ensure!(
            matches!(read_segment(&volume, Path::new(DIR), &first), Ok(Some(_))),
            "{path:?} lacks its WAL"
        );
    }
    Ok(())
}

fn take_and_expire(seed: u64, prepare: impl FnOnce(&SimDisk)) -> std::result::Result<(), String> {
    let disk = SimDisk::new(seed);
    prepare(&disk);
    let (mut dir, mut wal) = begun(&disk);
    disk.keep_moments();
    for taken in 0..3 {
        let start = wal.end();
        wal.message(1, SEGMENT as usize);
        receive(&mut dir, &wal);
        write_backup(&Volume::new(disk.clone()), Path::new(DIR), start..wal.end(), CONTENT)
            .unwrap();
        disk.cut_at_each_moment(|disk| check_backups(disk, taken.min(1)))?;
        let after = disk.fork(seed);
        after.cut_power();
        check_backups(&after, 1)?;
        dir.shared().expire_backups(1).unwrap();
        dir.shared().remove_old(&Retention { bytes: Some(0), ..Retention::default() }).unwrap();
        disk.cut_at_each_moment(|disk| check_backups(disk, 1))?;
    }
    let removed = read_segment(&Volume::new(disk), Path::new(DIR), "000000010000000000000002");
    assert_fails(removed, "removed");
    Ok(())
}

#[test]
fn a_listed_backup_is_whole_and_has_its_wal_whenever_the_power_is_cut() {
    seeds(3).for_each(|seed| take_and_expire(seed, |_| {}).unwrap());
    for site in ["backup.create.name", "backup.expire"] {
        assert!(
            (0..50).any(|seed| take_and_expire(seed, |disk| disk.omit_sync(site)).is_err()),
            "{site}"
        );
    }
}

/// Kills a second backup `calls_left` calls before its end, and then cuts the power throughout an expiry.
fn expire_after_a_kill(
    seed: u64,
    calls_left: u64,
    omitted: &'static str,
) -> std::result::Result<(), String> {
    let disk = SimDisk::new(seed);
    let (mut dir, mut wal) = begun(&disk);
    let end = wal.message(1, 1000);
    receive(&mut dir, &wal);
    let take = |disk: &SimDisk| {
        write_backup(&Volume::new(disk.clone()), Path::new(DIR), START..end, CONTENT)
    };
    take(&disk).unwrap();
    let (rehearsal, killed) = (disk.fork(seed), disk.new_process());
    take(&rehearsal).unwrap();
    killed.fail_after(rehearsal.calls() - disk.calls() - calls_left, Fault::Halt);
    if let Err(error) = take(&killed) {
        assert!(matches!(error, fewsync_acceptor::Error::Store(_)), "{error}");
    }
    killed.end_process();

    disk.omit_sync(omitted);
    disk.keep_moments();
    dir.shared().expire_backups(1).unwrap();
    disk.cut_at_each_moment(|disk| check_backups(disk, 1)).map(drop)
}

#[test]
fn the_last_durable_backup_does_not_expire_for_one_that_a_killed_process_listed() {
    let mut cases = (0..20).flat_map(|seed| (1..5).map(move |calls_left| (seed, calls_left)));
    for (seed, calls_left) in cases.clone() {
        assert_eq!(expire_after_a_kill(seed, calls_left, ""), Ok(()), "seed {seed}");
    }
    assert!(cases.any(|(seed, left)| expire_after_a_kill(seed, left, "backup.kept").is_err()));
}

#[test]
fn files_that_differ_from_their_manifest_make_no_backup() {
    let disk = SimDisk::new(1);
    let _dir = begun(&disk);
    assert_fails(
        write_backup(&Volume::new(disk.clone()), Path::new(DIR), START..START, b"18\n"),
        "of its manifest",
    );
    assert!(disk.files().keys().all(|path| !path.starts_with("/received/backups")));
}

#[test]
fn a_return_to_a_left_timeline_loses_neither_one() {
    for seed in seeds(4) {
        let disk = SimDisk::new(seed);
        let (mut dir, mut wal) = begun(&disk);
        let fork = wal.message(1, 1000);
        let mut stray = wal.clone();
        wal.message(2, [100, SEGMENT as usize][seed as usize % 2]);
        receive(&mut dir, &wal);
        let history = format!("1\t{fork}\tno reason\n");
        dir.put_history(Tli(2), history.as_bytes()).unwrap();
        dir.begin(cluster(), Lineage::parse(Tli(2), history.as_bytes()).unwrap(), START).unwrap();
        stray.message(3, 500);
        receive(&mut dir, &stray);

        let acknowledged = [(1, wal.clone()), (2, stray)];
        disk.keep_moments();
        dir.go_back(Lineage::parse(Tli(1), b"").unwrap()).unwrap();
        assert_eq!((dir.timeline(), dir.received()), (Some(Tli(1)), Some(wal.end())));
        wal.message(4, SEGMENT as usize);
        receive(&mut dir, &wal);
        let cuts = disk.cut_at_each_moment(|disk| {
            let volume = Volume::new(disk.clone());
            let recovered =
                WalDir::lock(&volume, Path::new(DIR), false).and_then(|mut dir| dir.recover());
            recovered.map_err(|error| error.to_string())?;
            for (timeline, wal) in &acknowledged {
                for (expected, number) in wal.bytes.chunks(SEGMENT as usize).zip(1..) {
                    let read = read_segment(
                        &volume,
                        Path::new(DIR),
                        &format!("{timeline:08X}00000000{number:08X}"),
                    );
                    ensure!(
                        read.is_ok_and(|read| read.is_some_and(|read| read.starts_with(expected))),
                        "timeline {timeline} is cut"
                    );
                }
            }
            Ok(())
        });
        assert!(cuts.unwrap() > 10);
        // Once the stray's WAL has expired, it is still not taken for a newer timeline.
        dir.shared().remove_old(&Retention { bytes: Some(0), ..Retention::default() }).unwrap();
        disk.cut_at_each_moment(|disk| {
            let mut dir = WalDir::lock(&Volume::new(disk.clone()), Path::new(DIR), false).unwrap();
            ensure!(
                dir.recover().is_ok() && dir.timeline() == Some(Tli(1)),
                "it is on {:?}",
                dir.timeline()
            );
            Ok(())
        })
        .unwrap();
    }
}

/// A receiver's directory with one compressed segment, and a backup in each of `codecs`.
/// `FEWSYNC_WRITE_FIXTURE=1` writes one that does not exist yet.
fn fixture(name: &str, wal_codec: &str, codecs: &[&str]) -> PathBuf {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
    if std::env::var_os("FEWSYNC_WRITE_FIXTURE").is_some() && !dir.exists() {
        let (mut received, mut wal) =
            (WalDir::lock(&Volume::default(), &dir, false).unwrap(), Wal::new(START));
        received.begin(cluster(), Lineage::parse(Tli(1), b"").unwrap(), START).unwrap();
        let end = wal.add(Records::commit);
        wal.add(Records::switch);
        receive(&mut received, &wal);
        received
            .shared()
            .compress(wal_codec.parse().unwrap(), || true)
            .and_then(|()| received.close())
            .unwrap();
        for codec in codecs {
            write_backup_in(codec, &Volume::default(), &dir, START..end, CONTENT).unwrap();
        }
    }
    dir
}

#[test]
fn backups_in_the_other_codecs_and_a_gzip_segment_open() {
    let dir = fixture("codecs-v1", "gzip", &["none", "gzip", "zstd"]);
    assert_eq!(fewsync_acceptor::verify_holdings(&dir).unwrap().wal, START..START + SEGMENT);
    let sources = fewsync_acceptor::Restore::new().directory(&dir);
    let [plain, gzip, zstd] = &fewsync_acceptor::backups(&sources).unwrap()[..] else { panic!() };
    let verify =
        |backup: &fewsync_acceptor::Backup| fewsync_acceptor::verify_backup(&dir, &backup.name);
    verify(plain).and(verify(gzip)).unwrap();
    if cfg!(feature = "zstd") {
        verify(zstd).unwrap();
    } else {
        assert_fails(verify(zstd), "needs the feature zstd");
    }
}

#[test]
fn a_backup_of_format_1_opens() {
    let dir = fixture("backup-v1", "lz4", &["lz4"]);
    let sources = fewsync_acceptor::Restore::new().directory(&dir);
    let [backup] = &fewsync_acceptor::backups(&sources).unwrap()[..] else { panic!() };
    let finished = backup.finished.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs();
    assert_eq!(
        (backup.start_lsn, backup.bytes, finished, backup.usable),
        (START, 2048, 1_700_000_000, true)
    );
    fewsync_acceptor::verify_backup(&dir, &backup.name).unwrap();
}
