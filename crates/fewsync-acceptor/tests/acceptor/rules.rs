//! Each rule of the protocol, and its refusal.

use crate::*;

/// An acceptor in term 1 with three records, the first of them committed.
fn with_records() -> (SimDisk, Arc<Acceptor>, Caller, Wal, [Lsn; 3]) {
    let (disk, mut wal) = (SimDisk::new(1), Wal::new(ORIGIN));
    let acceptor = open(&disk);
    let (mut caller, ends) =
        (Caller::lead(&acceptor), [1, 2, 3].map(|fill| wal.message(fill, 9000)));
    caller.send(&wal, wal.end(), Lsn::default()).unwrap();
    caller.flush().unwrap();
    caller.append(&[], ends[0]).unwrap();
    (disk, acceptor, caller, wal, ends)
}

fn greet_with(acceptor: &Arc<Acceptor>, greeting: Greeting) -> Result<Session> {
    let mut session = Session::new(acceptor, id(), true);
    session.handle(&Request::Greeting(greeting)).map(|()| session)
}

fn members(generation: u32, nodes: &[u64]) -> Membership {
    let members = nodes
        .iter()
        .map(|node| Member { node: NodeId(*node), host: "h".repeat(255), port: 5454 })
        .collect();
    Membership { generation: Generation(generation), members, new_members: Vec::new() }
}

#[test]
fn a_greeting_must_come_first_and_fit_the_timeline() {
    let (disk, plain) = (SimDisk::new(1), greeting());
    let acceptor = open(&disk);
    assert_fails(
        Session::new(&acceptor, id(), true).handle(&Request::Vote(ballot(1))),
        "must come first",
    );
    assert_fails(
        Session::new(&acceptor, id(), false).handle(&Request::Greeting(greeting())),
        "no timeline",
    );
    assert_fails(
        greet_with(&acceptor, Greeting { segment_bytes: 3 << 20, ..plain.clone() }),
        "power of two",
    );
    assert_fails(greet_with(&acceptor, Greeting { pg_version: 90_600, ..plain.clone() }), "90600");
    assert_fails(
        greet_with(&acceptor, Greeting { membership: members(1, &[2]), ..plain.clone() }),
        "node 1 is not in",
    );
    assert_fails(
        greet_with(&acceptor, Greeting { id: TimelineId::new(1, 1), ..plain.clone() }),
        "the connection for",
    );
    assert_eq!(disk.files().len(), 1);

    greet_with(&acceptor, greeting()).unwrap();
    assert_fails(
        greet_with(&acceptor, Greeting { pg_version: 160_001, ..plain.clone() }),
        "17, not 16",
    );
    assert_fails(
        greet_with(&acceptor, Greeting { segment_bytes: 2 << 20, ..plain.clone() }),
        "not 2097152",
    );
    assert_fails(
        greet_with(&acceptor, Greeting { membership: members(1, &[]), ..plain.clone() }),
        "0 members",
    );
    assert_fails(
        greet_with(&acceptor, Greeting { membership: members(1, &[0, 1]), ..plain.clone() }),
        "node id 0",
    );
    greet_with(&acceptor, Greeting { system_id: 0, pg_version: 170_009, ..plain }).unwrap();
    assert_eq!(status_on(&Volume::new(disk), &timeline_dir()).unwrap().system_id, Some(7));
}

#[test]
fn a_higher_generation_is_durable_and_shuts_out_the_lower() {
    let (disk, acceptor, mut caller, ..) = with_records();
    let mut joint = members(4, &Vec::from_iter(2..34));
    joint.new_members = members(4, &Vec::from_iter(1..33)).members;
    greet_with(&acceptor, Greeting { membership: joint.clone(), ..greeting() }).unwrap();
    assert_fails(caller.append(&[], ORIGIN), "generation 0, and this acceptor is at 4");
    disk.cut_power();
    let session =
        greet_with(&open(&disk), Greeting { membership: members(3, &[1]), ..greeting() }).unwrap();
    assert_eq!(
        session.replies,
        [Reply::Greeting { node: NodeId(1), membership: joint, term: Term(1) }]
    );
}

#[test]
fn only_a_higher_term_gets_a_vote_and_it_covers_unflushed_wal() {
    let (disk, acceptor, mut first, mut wal, _) = with_records();
    let end = wal.message(4, 100);
    wal.message(5, 100);
    first.send(&wal, end + 30, Lsn::default()).unwrap();
    let mut second = Caller::greet(&acceptor).unwrap();
    assert!(!second.vote(1).unwrap().is_given);
    let vote = second.vote(5).unwrap();
    assert_eq!(
        (vote.is_given, vote.flush, &vote.history.0[..]),
        (true, end, &[(Term(1), ORIGIN)][..])
    );
    disk.cut_power();
    let again = Caller::greet(&open(&disk)).unwrap().vote(5).unwrap();
    assert_eq!(again, Vote { is_given: false, ..vote });
}

#[test]
fn an_election_cuts_where_the_histories_part_and_never_below_the_commit() {
    let (disk, acceptor, _, wal, ends) = with_records();
    let mut caller = Caller::greet(&acceptor).unwrap();
    let inherited = caller.vote(2).unwrap().history;
    let elected = |stream_from, history: &[(u64, Lsn)]| {
        let history = History(history.iter().map(|(term, start)| (Term(*term), *start)).collect());
        Request::Elected(Elected { ballot: ballot(2), stream_from, history })
    };
    let refused = [
        (elected(ends[2], &[]), "does not end with term 2"),
        (elected(ends[2], &[(1, ends[1]), (2, ends[0])]), "out of order"),
        (elected(ends[2], &[(1, ends[0]), (2, ends[2])]), "begins at both"),
        (elected(ends[2], &[(1, ORIGIN), (2, ends[1])]), "part at"),
        (elected(ORIGIN, &[(1, ORIGIN), (2, ORIGIN)]), "committed"),
        (elected(ends[2], &[(2, ends[2])]), "committed"),
        (elected(ends[1] + 8, &[(1, ORIGIN), (2, ends[1] + 8)]), "no record ends"),
    ];
    refused.iter().for_each(|(request, words)| assert_fails(caller.ask(request), words));
    assert!(acceptor.read(id(), ORIGIN, Some(Term(2))).unwrap() == wal.bytes);

    caller.elect(&inherited, ends[1]).unwrap();
    disk.cut_power();
    let vote = Caller::greet(&open(&disk)).unwrap().vote(3).unwrap();
    assert_eq!(
        (vote.flush, vote.history.0),
        (ends[1], vec![(Term(1), ORIGIN), (Term(2), ends[1])])
    );
}

#[test]
fn an_append_must_come_from_the_last_election_and_begin_at_the_end() {
    let (_disk, acceptor, mut first, mut wal, ends) = with_records();
    wal.message(4, 100);
    let mut bad = wal.between(ends[2], wal.end()).to_vec();
    bad[60] ^= 1;
    assert_fails(first.append(&bad, ORIGIN), "fails its checksum");
    for (begin, words) in [(ends[2] + 8, "gap"), (ends[1], "overlaps")] {
        first.sent = begin;
        assert_fails(first.append(&[], ORIGIN), words);
    }
    let mut second = Caller::greet(&acceptor).unwrap();
    (first.sent, second.sent) = (ends[2], ends[2]);
    assert_fails(second.append(&[], ORIGIN), "not the one last elected");
    let history = History(vec![(Term(1), ORIGIN)]);
    second
        .ask(&Request::Elected(Elected { ballot: ballot(1), stream_from: ends[2], history }))
        .unwrap();
    assert_fails(first.append(&[], ORIGIN), "not the one last elected");
    second.commit(&wal);

    Caller::greet(&acceptor).unwrap().vote(2).unwrap();
    let refusal =
        Reply::Progress { ballot: ballot(2), flush: Lsn::default(), commit: Lsn::default() };
    assert_eq!(
        (second.append(&bad, wal.end()).unwrap(), second.session.is_deposed()),
        (Some(refusal), true)
    );
    assert!(acceptor.read(id(), ORIGIN, Some(Term(2))).unwrap() == wal.bytes);
}

#[test]
fn the_commit_position_never_passes_the_flush_and_is_saved_when_it_reaches_the_term() {
    let (_disk, acceptor, _, mut wal, ends) = with_records();
    let mut caller = Caller::lead(&acceptor);
    assert_eq!(caller.flush().unwrap(), (ends[2], ends[0]));
    let end = wal.message(4, 100);
    caller.send(&wal, end, end + 1000).unwrap();
    assert_eq!(caller.flush().unwrap(), (end, ends[2]));
    caller.append(&[], ends[0]).unwrap();
    assert!(acceptor.read(id(), ORIGIN, None).unwrap() == wal.between(ORIGIN, ends[2]));
}

#[test]
fn wal_may_begin_at_zero_or_after_an_election_at_zero_anywhere() {
    for origin in [Lsn::default(), ORIGIN] {
        let (disk, mut wal) = (SimDisk::new(1), Wal::new(origin));
        let mut caller = Caller::greet(&open(&disk)).unwrap();
        caller.vote(1).unwrap();
        caller.elect(&History::default(), Lsn::default()).unwrap();
        wal.message(1, 30_000);
        caller.sent = origin + 64;
        assert_fails(caller.append(&[0xff; 100], Lsn::default()), "invalid WAL");
        caller.sent = origin;
        caller.commit(&wal);
        disk.cut_power();
        assert_eq!(verify_on(&Volume::new(disk), &timeline_dir()).unwrap().wal, origin..wal.end());
    }
}

#[test]
fn the_longest_history_is_stored() {
    let disk = SimDisk::new(1);
    let mut caller = Caller::greet(&open(&disk)).unwrap();
    caller.vote(u64::MAX).unwrap();
    let mut history =
        History((1..65_536).map(|term| (Term(term << 47), Lsn::new(term << 47))).collect());
    history.0.push((Term(u64::MAX), Lsn::new(1 << 63)));
    let mut elected = Elected { ballot: ballot(u64::MAX), stream_from: Lsn::new(1 << 47), history };
    caller.ask(&Request::Elected(elected.clone())).unwrap();
    disk.cut_power();
    assert_eq!(status_on(&Volume::new(disk), &timeline_dir()).unwrap().history.len(), 65_536);

    let mut bytes = Vec::new();
    elected.history.0.push((Term(0), ORIGIN));
    Request::Elected(elected).encode(Version::Three, &mut bytes);
    assert_fails(Request::decode(Version::Three, &bytes, 0), "over the limit of 65536");
}

#[test]
fn version_three_is_laid_out_as_specified() {
    let ballot = Ballot { generation: Generation(1), term: Term(2) };
    let wide = |numbers: &[u64]| {
        numbers.iter().flat_map(|number| number.to_be_bytes()).collect::<Vec<_>>()
    };
    let append = [&b"a\0\0\0\x01"[..], &wide(&[2, 16, 19, 8, 4]), b"wal"].concat();
    let expected = Append {
        ballot,
        begin: Lsn::new(16),
        commit: Lsn::new(8),
        horizon: Lsn::new(4),
        wal: b"wal",
    };
    assert_eq!(Request::decode(Version::Three, &append, 3).unwrap(), Request::Append(expected));
    (0..append.len()).for_each(|len| {
        assert_fails(Request::decode(Version::Three, &append[..len], 3), "too soon")
    });

    let history = History(vec![(Term(1), Lsn::new(8))]);
    let vote = Vote {
        ballot,
        is_given: true,
        flush: Lsn::new(16),
        horizon: Lsn::new(4),
        history,
        timeline_start: ORIGIN,
    };
    let membership = Membership {
        members: vec![Member { node: NodeId(5), host: "h".into(), port: 258 }],
        ..members(1, &[])
    };
    let replies = [
        (
            Reply::Vote(vote),
            [
                &b"v\0\0\0\x01"[..],
                &wide(&[2]),
                &[1],
                &wide(&[16, 4]),
                &[0, 0, 0, 1],
                &wide(&[1, 8]),
            ]
            .concat(),
        ),
        (
            Reply::Progress { ballot, flush: Lsn::new(16), commit: Lsn::new(8) },
            [&b"a\0\0\0\x01"[..], &wide(&[2, 16, 8, 0, 0, 0])].concat(),
        ),
        (
            Reply::Greeting { node: NodeId(5), membership, term: Term(2) },
            [
                &b"g"[..],
                &wide(&[5]),
                &[0, 0, 0, 1, 0, 0, 0, 1],
                &wide(&[5]),
                b"h\0\x01\x02\0\0\0\0",
                &wide(&[2]),
            ]
            .concat(),
        ),
    ];
    for (reply, expected) in replies {
        let mut bytes = Vec::new();
        reply.encode(Version::Three, &mut bytes);
        assert_eq!(bytes, expected, "{reply:?}");
    }
}
