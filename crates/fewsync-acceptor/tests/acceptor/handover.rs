//! Segments taken over from `pg_receivewal` and handed to PostgreSQL, with a power cut at each call.

use std::io::Write;

use crate::*;

const NAME: &str = "000000010000000000000001";
const WAL: &[u8] = &[7; 3000];

type Checked<T = ()> = std::result::Result<T, String>;

/// `run` must pass with every sync, and fail for some seed without any one of `sites`.
fn assert_needs_each(sites: &[&'static str], run: fn(u64, &'static str) -> Checked) {
    for seed in seeds(50) {
        assert_eq!(run(seed, ""), Ok(()), "seed {seed}");
    }
    for site in sites {
        assert!((0..50).any(|seed| run(seed, site).is_err()), "{site}");
    }
}

fn unpack_through_cuts(seed: u64, omitted: &'static str) -> Checked {
    let (disk, dir) = (SimDisk::new(seed), Path::new("/"));
    let unpack = |disk: &SimDisk| {
        unpack_partials_on(&Volume::new(disk.clone()), dir).map_err(|error| error.to_string())
    };
    let check = |disk: &SimDisk| {
        let (files, plain) = (disk.files(), dir.join(format!("{NAME}.partial")));
        ensure!(files.get(&plain).is_some_and(|bytes| bytes == WAL), "the WAL is lost");
        ensure!(files.len() == 1, "the compressed segment is back");
        Ok(())
    };
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    // `pg_receivewal` flushes the stream, and may never finish it.
    packer.write_all(WAL).and_then(|()| packer.flush()).unwrap();
    let mut batch = Volume::new(disk.clone()).batch();
    batch.create(dir.join(format!("{NAME}.gz.partial")), packer.get_ref()).unwrap();
    batch.commit().unwrap();

    disk.omit_sync(omitted);
    disk.keep_moments();
    unpack(&disk).unwrap();
    disk.cut_at_each_moment(|disk| unpack(disk).and_then(|()| check(disk)))?;
    disk.cut_power();
    check(&disk)
}

#[test]
fn a_compressed_partial_segment_survives_its_unpacking() {
    assert_needs_each(&["takeover.file", "takeover.name", "takeover.remove"], unpack_through_cuts);
}

fn install_through_cuts(seed: u64, omitted: &'static str) -> Checked {
    let (disk, dir) = (SimDisk::new(seed), Path::new("/"));
    let is_installed = |disk: &SimDisk| match disk.files().get(&dir.join(NAME)) {
        Some(bytes) if bytes != WAL => Err("the segment is torn".to_owned()),
        found => Ok(found.is_some()),
    };
    disk.omit_sync(omitted);
    disk.keep_moments();
    install_on(&Volume::new(disk.clone()), dir, NAME, WAL).unwrap();
    disk.cut_at_each_moment(|disk| is_installed(disk).map(drop))?;
    disk.cut_power();
    ensure!(is_installed(&disk)?, "the segment is missing");
    Ok(())
}

#[test]
fn a_segment_placed_in_pg_wal_is_whole_and_stays() {
    assert_needs_each(&["pg_wal.file", "pg_wal.name"], install_through_cuts);
}
