//! The real disk: direct I/O, its fallback, both batch paths and locks.

use std::path::Path;

use fewsync_disk::{
    Access, AlignedBuf, ErrorKind, FilePolicy, FlushMethod, FlushSettings, OsDisk, PAGE_BYTES,
    ReadRequest, SyncSite, Volume,
};

fn scratch() -> tempfile::TempDir {
    // The system's temporary directory is often in memory, where direct I/O means nothing.
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

#[test]
fn a_batch_reads_the_same_through_io_uring_and_pread() {
    for disk in [OsDisk::new(), OsDisk::without_io_uring()] {
        for policy in [FilePolicy::DIRECT, FilePolicy::BUFFERED] {
            let (dir, volume) = (scratch(), Volume::new(disk.clone()));
            let file = volume.open(&dir.path().join("f"), Access::Create, policy).unwrap();
            let mut pages = AlignedBuf::zeroed(150 * PAGE_BYTES);
            pages.chunks_mut(PAGE_BYTES).zip(1..).for_each(|(page, fill)| page.fill(fill));
            file.write(&pages, 0).unwrap();

            let mut read = AlignedBuf::zeroed(pages.len());
            let mut requests: Vec<_> = (0..150)
                .rev()
                .zip(read.chunks_mut(PAGE_BYTES))
                .map(|(page, buf)| ReadRequest::new(page * PAGE_BYTES as u64, buf))
                .collect();
            file.read_batch(&mut requests).unwrap();

            assert!(read.iter().eq(pages.iter().rev()));
            assert_eq!(volume.counts().reads, 150);
            assert_eq!(volume.counts().bytes_read, volume.counts().bytes_written);
        }
    }
}

#[test]
fn a_read_past_the_end_is_damage_on_both_paths() {
    for disk in [OsDisk::new(), OsDisk::without_io_uring()] {
        let dir = scratch();
        let path = dir.path().join("f");
        std::fs::write(&path, [1; PAGE_BYTES + 100]).unwrap();
        let file = Volume::new(disk).open(&path, Access::Read, FilePolicy::DIRECT).unwrap();
        let mut buf = AlignedBuf::zeroed(2 * PAGE_BYTES);
        let (first, second) = buf.split_at_mut(PAGE_BYTES);
        let mut requests = [ReadRequest::new(0, first), ReadRequest::new(4096, second)];
        let error = file.read_batch(&mut requests).unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::Damaged, &*path));
        assert_eq!(error.offset(), Some(4196));
    }
}

#[test]
fn the_reported_alignment_is_accepted() {
    let dir = scratch();
    let file = Volume::default().open(&dir.path().join("f"), Access::Create, FilePolicy::DIRECT);
    let file = file.unwrap();
    let unit = file.alignment();
    file.write(&AlignedBuf::zeroed(unit), unit as u64).unwrap();
    assert_eq!(file.size(), 2 * unit as u64);
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_system_without_direct_io_falls_back_to_buffering() {
    let file = Volume::default().open(Path::new("/proc/version"), Access::Read, FilePolicy::DIRECT);
    let file = file.unwrap();
    assert!(!file.is_direct());
    let mut word = [0; 5];
    file.read(&mut word, 0).unwrap();
    assert_eq!(&word, b"Linux");
}

#[test]
fn each_method_makes_the_syncs_that_it_promises() {
    // For an overwrite followed by a request to sync.
    let expected = [1, 1, 1, 1, 1, 0, 0];
    for (&method, syncs) in FlushMethod::ALL.iter().zip(expected) {
        let (dir, volume) = (scratch(), Volume::default());
        let settings = FlushSettings::from(method);
        let file = volume.open(&dir.path().join("f"), Access::Create, settings.data()).unwrap();
        let page = AlignedBuf::zeroed(PAGE_BYTES);
        file.write(&page, 0).unwrap();
        file.sync(SyncSite("test")).unwrap();
        let after_growth = volume.counts().syncs;
        assert_eq!(after_growth == 0, method == FlushMethod::Nosync);

        file.write(&page, 0).unwrap();
        file.sync(SyncSite("test")).unwrap();
        let is_buffered = method == FlushMethod::ODirectNoFsync && !file.is_direct();
        assert_eq!(
            volume.counts().syncs - after_growth,
            syncs + u64::from(is_buffered),
            "{method}"
        );
        assert_eq!(settings.warning().is_some(), syncs == 0, "{method}");
        assert_eq!(method.name().to_lowercase().parse(), Ok(method));
    }
}

#[test]
fn switches_override_the_method() {
    let mut settings = FlushSettings::from(FlushMethod::ODsync);
    settings.data_file_buffering = Some(true);
    settings.data_file_write_through = Some(false);
    settings.log_file_write_through = Some(false);
    assert_eq!((settings.data(), settings.log()), (FilePolicy::BUFFERED, FilePolicy::DIRECT));
    settings.log_file_buffering = Some(true);
    assert_eq!(settings.log(), FilePolicy::BUFFERED);
}

#[test]
fn a_lock_admits_one_writer_or_many_readers() {
    let (dir, volume) = (scratch(), Volume::default());
    let refusal = |exclusive| volume.lock(dir.path(), exclusive).err().map(|error| error.kind());
    let reader = volume.lock(dir.path(), false).unwrap();
    assert_eq!((refusal(false), refusal(true)), (None, Some(ErrorKind::InUse)));
    drop(reader);
    let _writer = volume.lock(dir.path(), true).unwrap();
    assert_eq!(refusal(false), Some(ErrorKind::InUse));
}

#[test]
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn range_locks_join_split_and_end_alike_on_the_real_and_the_simulated_disk() {
    let dir = tempfile::tempdir().unwrap();
    let simulated = Volume::new(fewsync_disk::SimDisk::new(1));
    for (volume, path) in [(Volume::default(), dir.path()), (simulated, "/".as_ref())] {
        let [one, other, finder] = [(); 3].map(|()| volume.range_locks(path).unwrap().unwrap());
        one.lock(100..110).and_then(|()| one.lock(100..200)).unwrap();
        assert_eq!(finder.find(100..101).unwrap(), Some(100..200));
        assert_eq!(one.find(100..101).unwrap(), None);

        one.unlock(120..180).and_then(|()| other.lock(10..20)).unwrap();
        assert_eq!(finder.find_all().unwrap(), [10..20, 100..120, 180..200]);
        drop(one);
        other.lock(300..fewsync_disk::ALL_BYTES.end).unwrap();
        assert_eq!(finder.find_all().unwrap(), [10..20, 300..fewsync_disk::ALL_BYTES.end]);
    }
}
