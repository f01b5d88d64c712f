//! Readers, positions and the errors that tell them apart.

use std::time::Duration;

use fewsync_disk::SimDisk;
use fewsync_log::{Durability, ErrorKind, Log, LogOptions, Position, Reader};

use crate::{commit, open, options, records};

fn next(reader: &mut Reader) -> Result<Option<Vec<u8>>, ErrorKind> {
    reader
        .next_record()
        .map(|record| record.map(|record| record.bytes.to_vec()))
        .map_err(|error| error.kind())
}

#[test]
fn a_follower_sees_a_record_only_once_it_is_durable() {
    let log = open(&SimDisk::new(1));
    let mut reader = log.read_from(Position::START).unwrap();
    let record = log.append(b"one").unwrap();
    log.commit(record, Durability::Written).unwrap();
    assert_eq!((next(&mut reader), reader.wait(Duration::ZERO).unwrap()), (Ok(None), false));
    log.sync().unwrap();
    assert!(reader.wait(Duration::MAX).unwrap());
    assert_eq!([next(&mut reader), next(&mut reader)], [Ok(Some(b"one".into())), Ok(None)]);
    log.close().unwrap();
    assert_eq!(reader.wait(Duration::MAX).unwrap_err().kind(), ErrorKind::Closed);
}

#[test]
fn a_reader_is_told_of_a_drop_or_a_cut_that_reaches_it_and_of_no_other() {
    let log = open(&SimDisk::new(1));
    let [a, b, c] = [b"a", b"b", b"c"].map(|record| commit(&log, record));
    let [mut at_a, mut at_b, mut at_c] = [a, b, c].map(|at| log.read_from(at.position).unwrap());
    log.cut_from(b.position).unwrap();
    (0..3).for_each(|_| _ = commit(&log, b"B"));
    log.cut_from(c.end).unwrap();
    log.drop_before(b.position).unwrap();

    assert_eq!(next(&mut at_a), Err(ErrorKind::Dropped));
    assert_eq!(next(&mut at_b), Ok(Some(b"B".into())));
    assert_eq!(next(&mut at_c), Err(ErrorKind::Cut));
    assert_eq!(log.commit(b, Durability::Durable).unwrap_err().kind(), ErrorKind::Cut);
    assert_eq!(pollster::block_on(log.durable(c)).unwrap_err().kind(), ErrorKind::Cut);
    log.commit(a, Durability::Durable).unwrap();
}

#[test]
fn a_position_where_no_record_begins_is_refused_and_nothing_is_lost() {
    let disk = SimDisk::new(1);
    let log = open(&disk);
    let all: Vec<_> = (0..200).map(|n| commit(&log, &[n; 1000])).collect();
    log.drop_before(all[1].position).unwrap();
    for position in
        [all[1].position + 1, all[150].position + 500, all[199].end + 1, Position::new(u64::MAX)]
    {
        let read = log.read_from(position).and_then(|mut reader| reader.next_record().map(drop));
        for outcome in [read, log.drop_before(position), log.cut_from(position)] {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::InvalidPosition);
        }
    }
    assert_eq!(log.cut_from(Position::START).unwrap_err().kind(), ErrorKind::Dropped);
    log.close().unwrap();
    assert_eq!(records(&open(&disk)).unwrap().len(), 199);
}

#[test]
fn a_record_that_is_gone_is_never_committed() {
    let disk = SimDisk::new(1);
    let log = open(&disk);
    let lost = log.append(b"lost").unwrap();
    let reopened = open(&disk.fork(1));
    commit(&reopened, b"same");
    assert_eq!(
        reopened.commit(lost, Durability::Durable).unwrap_err().kind(),
        ErrorKind::InvalidPosition
    );
    assert_eq!(
        pollster::block_on(reopened.durable(lost)).unwrap_err().kind(),
        ErrorKind::InvalidPosition
    );

    log.cut_from(lost.position).unwrap();
    for _ in 0..3 {
        log.drop_before(commit(&log, b"kept").end).unwrap();
        log.cut_from(commit(&log, b"cut").position).unwrap();
        assert!(log.commit(lost, Durability::Durable).is_err());
    }
}

#[test]
fn one_writer_or_many_readers_hold_the_directory_and_a_databases_log_is_refused() {
    let disk = SimDisk::new(1);
    let log = open(&disk);
    assert_eq!(options(&disk).read_only(true).open("/").unwrap_err().kind(), ErrorKind::InUse);
    log.close().unwrap();
    assert_eq!(log.append(b"late").unwrap_err().kind(), ErrorKind::Closed);
    let _both = [0; 2].map(|_| options(&disk).read_only(true).open("/").unwrap());

    let disk = SimDisk::new(1);
    options(&disk)
        .hosted(fewsync_log::Host { id: 1, start: Position::START, durable: Position::START })
        .open("/")
        .unwrap();
    let refusal = options(&disk).open("/").unwrap_err();
    assert!(
        refusal.kind() == ErrorKind::Invalid && refusal.to_string().contains("a database's log")
    );
}

#[test]
fn records_from_empty_to_larger_than_a_segment_come_back_from_the_real_disk() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = dir.path().join("new/log");
    let sizes = [0, 1, 4072, 600_000, 0, 23 << 20, 7];
    let expected =
        sizes.map(|len| std::iter::repeat_with(|| fastrand::u8(..)).take(len).collect::<Vec<_>>());
    let log = LogOptions::new().segment_bytes(4 << 20).open(&path).unwrap();
    log.append_batch(&expected).unwrap();
    drop(log);
    assert!(records(&Log::open(&path).unwrap()).unwrap() == expected);
}
