//! The two-slot file tells tearing from rot.

use std::path::Path;

use fewsync_disk::{
    ErrorKind, Fault, FilePolicy, Result, SimDisk, SlotFile, SlotFormat, SyncSite, Volume,
};

const FORMAT: SlotFormat = SlotFormat::new(*b"testslot", 1);
const SITE: SyncSite = SyncSite("test");

fn path() -> &'static Path {
    Path::new("/slots")
}

fn create(disk: &SimDisk) -> SlotFile {
    SlotFile::create(&Volume::new(disk.clone()), path(), FORMAT, FilePolicy::DIRECT, &[0]).unwrap()
}

fn open(disk: &SimDisk) -> Result<SlotFile> {
    SlotFile::open(&Volume::new(disk.clone()), path(), FORMAT, FilePolicy::DIRECT)
}

/// Whether a record that was acknowledged or seen at an opening is ever followed by an older one.
fn goes_back(seed: u64, omitted: &'static str) -> bool {
    let disk = SimDisk::new(seed);
    drop(create(&disk));
    disk.omit_sync(omitted);
    let mut newest = 0;
    for next in 1..30 {
        let Ok(mut slots) = open(&disk) else { return true };
        let record = slots.record();
        assert!(record.iter().all(|byte| *byte == record[0]));
        if record[0] < newest {
            return true;
        }
        newest = record[0];
        let dice = Volume::new(disk.clone()).nonce();
        disk.fail_after(
            (dice >> 8) % if next % 8 == 0 { 9 } else { 3 },
            if dice & 8 == 0 { Fault::Halt } else { Fault::Io },
        );
        if slots.update(&vec![next; SlotFile::CAPACITY << (next / 8)], SITE).is_ok() {
            newest = next;
        }
        if dice & 16 == 0 { disk.cut_power() } else { disk.kill_process() }
    }
    false
}

#[test]
fn crashes_never_bring_back_an_older_record() {
    assert_eq!((0..200).find(|&seed| goes_back(seed, "")), None);
}

#[test]
fn they_do_if_a_sync_is_left_out() {
    for site in ["test", "slots.confirm"] {
        assert!((0..200).any(|seed| goes_back(seed, site)), "{site}");
    }
}

#[test]
fn an_update_costs_one_sync() {
    let disk = SimDisk::new(1);
    let mut slots = create(&disk);
    assert_eq!(disk.take_syncs(), ["slots.create", "slots.name"]);
    slots.update(b"next", SITE).unwrap();
    assert_eq!(disk.take_syncs(), ["test"]);
    for expected in [&["slots.create", "slots.name"][..], &["test"]] {
        slots.update(&[7; SlotFile::CAPACITY + 1], SITE).unwrap();
        assert_eq!(disk.take_syncs(), expected);
    }
    assert_eq!(open(&disk).unwrap().record(), [7; SlotFile::CAPACITY + 1]);
    let error = slots.update(&vec![0; SlotFile::MAX_RECORD_BYTES + 1], SITE).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
}

#[test]
fn every_changed_byte_is_damage() {
    let disk = SimDisk::new(1);
    create(&disk).update(b"newer", SITE).unwrap();
    for at in 0..8192 {
        let copy = disk.fork(0);
        copy.damage(path(), |bytes| bytes[at] ^= 1).unwrap();
        assert_eq!(open(&copy).unwrap_err().kind(), ErrorKind::Damaged, "byte {at}");
    }
}

#[test]
fn a_grown_file_that_is_cut_short_is_damage() {
    let disk = SimDisk::new(1);
    let mut slots = create(&disk);
    [&[7; 5000][..], b"older", b"newer"]
        .iter()
        .for_each(|record| slots.update(record, SITE).unwrap());
    for size in [0, 4096, 8192, 12_288] {
        let copy = disk.fork(0);
        copy.damage(path(), |bytes| bytes.truncate(size)).unwrap();
        assert_eq!(open(&copy).unwrap_err().kind(), ErrorKind::Damaged, "size {size}");
    }
}

#[test]
fn a_newer_version_is_refused_by_number() {
    let volume = Volume::new(SimDisk::new(1));
    let newer = SlotFormat::new(*b"testslot", 2);
    SlotFile::create(&volume, path(), newer, FilePolicy::DIRECT, b"").unwrap();
    let error = SlotFile::read(&volume, path(), FORMAT).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("format version 2"));
}

#[test]
fn a_new_file_may_be_missing_without_the_sync_of_its_name() {
    let is_missing = |seed, omitted| {
        let disk = SimDisk::new(seed);
        disk.omit_sync(omitted);
        drop(create(&disk));
        disk.cut_power();
        open(&disk).is_err()
    };
    assert!(!(0..20).any(|seed| is_missing(seed, "")));
    assert!((0..20).any(|seed| is_missing(seed, "slots.name")));
}
