//! WAL in every shape, in pieces of every size.

use crate::*;

const PAGE: u64 = 8192;

fn parse(from: Lsn, bytes: &[u8]) -> std::result::Result<Parser, String> {
    let mut parser = Parser::new(layout(), Boundary::first(from));
    parser.feed(bytes).map(|()| parser).map_err(|flaw| flaw.to_string())
}

/// Adds messages until the WAL ends at `end`.
fn fill_to(wal: &mut Wal, end: Lsn) {
    while end - wal.end() > 6000 {
        wal.message(1, 3000);
    }
    let len = (end - wal.end()) as usize - 55;
    assert_eq!(wal.message(1, len), end);
}

#[test]
fn the_last_whole_record_is_known_after_any_piece() {
    for seed in seeds(30) {
        let (mut rng, mut wal) = (fastrand::Rng::with_seed(seed), Wal::new(ORIGIN));
        (0..40).for_each(|_| _ = wal.add_random(&mut rng));
        let mut parser = Parser::new(layout(), Boundary::first(ORIGIN));
        while parser.at() < wal.end() {
            let most = [3, 100, 30_000][rng.usize(..3)];
            let to = wal.end().min(parser.at() + rng.u64(1..most));
            parser.feed(wal.between(parser.at(), to)).unwrap();
            let Boundary { end, last } = parser.whole();
            assert_eq!(wal.ends.get(&end), Some(&last), "seed {seed}");
            assert!(end >= *wal.ends.range(..=to).next_back().unwrap().0, "seed {seed}");
            assert!(end <= to || wal.between(to, end).iter().all(|byte| *byte == 0), "seed {seed}");
        }
        assert_eq!(parser.records(), 40);
    }
}

#[test]
fn a_changed_bit_in_a_record_or_in_a_pages_address_is_found() {
    let origin = Lsn::new(SEGMENT + PAGE - 104);
    let mut wal = Wal::new(origin);
    wal.message(1, 140);
    wal.message(2, 4);
    // The page's timeline, its padding, and the flag for backups do not matter.
    let unchecked = |at: usize| (108..112).contains(&at) || (124..128).contains(&at);
    for at in (0..wal.bytes.len()).filter(|at| !unchecked(*at)) {
        let mut bytes = wal.bytes.clone();
        bytes[at] ^= 0x10;
        assert!(parse(origin, &bytes).map_or(true, |parser| parser.records() < 2), "byte {at}");
    }
}

#[test]
fn an_old_record_with_a_good_checksum_does_not_follow_a_new_one() {
    let [old, new] = [SEGMENT, 9 * SEGMENT].map(|origin| {
        let mut wal = Wal::new(Lsn::new(origin));
        let first = wal.message(1, 100) - wal.origin;
        wal.message(2, 100);
        (wal, first as usize)
    });
    let mixed = [&new.0.bytes[..new.1], &old.0.bytes[old.1..]].concat();
    assert!(parse(new.0.origin, &mixed).unwrap_err().contains("follows one at 0/100028"));
}

#[test]
fn a_record_that_the_primary_abandoned_is_passed_over() {
    let page = Lsn::new(SEGMENT + PAGE);
    let mut wal = Wal::new(Lsn::new(SEGMENT));
    let whole = wal.message(1, 100);
    wal.message(2, 20_000);
    let (mut bytes, mut after) = (wal.between(wal.origin, page).to_vec(), Vec::new());
    Records::new(layout(), 7, Boundary { end: page, last: wal.ends[&whole] })
        .message(&mut after, b"again");
    assert!(
        parse(wal.origin, &[&bytes[..], &after].concat())
            .unwrap_err()
            .contains("continues a record by 0")
    );
    after[2] |= 8;
    bytes.extend(after);
    let parser = parse(wal.origin, &bytes).unwrap();
    assert_eq!((parser.records(), parser.whole().end), (2, parser.at()));
}

#[test]
fn a_switch_may_straddle_two_segments() {
    let (disk, mut wal) = (SimDisk::new(1), Wal::new(ORIGIN));
    fill_to(&mut wal, Lsn::new(6 * SEGMENT - 8));
    assert_eq!(wal.add(Records::switch), Lsn::new(7 * SEGMENT));
    let acceptor = open(&disk);
    let mut caller = Caller::lead(&acceptor);
    // The switch is whole before its padding has come.
    caller.send(&wal, Lsn::new(6 * SEGMENT + 100), Lsn::default()).unwrap();
    assert_eq!(caller.flush().unwrap().0, wal.end());
    let after_cut = disk.fork(1);
    after_cut.cut_power();
    assert_eq!(Caller::lead(&open(&after_cut)).sent, wal.end());

    wal.message(3, 10);
    caller.commit(&wal);
    for from in [ORIGIN, Lsn::new(6 * SEGMENT), Lsn::new(6 * SEGMENT + 50_000)] {
        assert!(acceptor.read(id(), from, None).unwrap() == wal.between(from, wal.end()), "{from}");
    }
}

#[test]
fn noise_is_refused_without_a_panic() {
    let (mut rng, mut wal) = (fastrand::Rng::with_seed(1), Wal::new(Lsn::new(SEGMENT)));
    (0..30).for_each(|number| _ = wal.message(number, 700));
    for _ in 0..3000 {
        let mut bytes = wal.bytes.clone();
        let at = rng.usize(..bytes.len() - 64);
        rng.fill(&mut bytes[at..at + 64]);
        assert!(
            parse(wal.origin, &bytes).map_or(true, |parser| parser.records() < 30),
            "byte {at}"
        );
    }
}
