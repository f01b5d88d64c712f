//! Three acceptors and competing proposers, with lost and late messages, restarts and power cuts.

use std::collections::{BTreeSet, VecDeque};

use fewsync_disk::Fault;

use crate::*;

const NODES: usize = 3;

type Checked = std::result::Result<(), String>;

struct Node {
    disk: SimDisk,
    acceptor: Option<Arc<Acceptor>>,
}

struct Leader {
    proposer: Proposer,
    version: Version,
    is_alive: bool,
}

/// Each end may be gone while messages to the other are still on their way.
struct Connection {
    node: usize,
    leader: Option<usize>,
    session: Option<Session>,
    version: Version,
    requests: VecDeque<Vec<u8>>,
    replies: VecDeque<Vec<u8>>,
}

struct World {
    rng: fastrand::Rng,
    membership: Membership,
    nodes: Vec<Node>,
    leaders: Vec<Leader>,
    connections: Vec<Connection>,
    votes: BTreeSet<(usize, Term)>,
    /// Each leader's WAL, and how much of it was committed.
    by_term: BTreeMap<Term, (Wal, Lsn)>,
}

impl World {
    fn new(seed: u64, omitted: &'static str) -> Self {
        let node = |number| {
            let disk = SimDisk::new(seed * 3 + number as u64);
            disk.omit_sync(omitted);
            Node { disk, acceptor: None }
        };
        let members = (1..=NODES as u64)
            .map(|id| Member { node: NodeId(id), host: "node".into(), port: 1 })
            .collect();
        let with_members =
            Membership { generation: Generation(1), members, new_members: Vec::new() };
        Self {
            rng: fastrand::Rng::with_seed(seed),
            membership: if seed.is_multiple_of(3) { with_members } else { Membership::default() },
            nodes: (0..NODES).map(node).collect(),
            leaders: Vec::new(),
            connections: Vec::new(),
            votes: BTreeSet::new(),
            by_term: BTreeMap::new(),
        }
    }

    fn start_leader(&mut self) {
        let proposer = Proposer::new(
            Greeting { membership: self.membership.clone(), ..greeting() },
            ORIGIN,
            NODES,
        );
        let version = if self.membership.members.is_empty() && self.rng.bool() {
            Version::Two
        } else {
            Version::Three
        };
        self.leaders.push(Leader { proposer, version, is_alive: true });
    }

    fn restart(&mut self, node: usize) {
        self.connections
            .iter_mut()
            .filter(|connection| connection.node == node)
            .for_each(|connection| connection.session = None);
        let Node { disk, acceptor } = &mut self.nodes[node];
        if self.rng.u8(..4) == 0 {
            disk.kill_process()
        } else {
            disk.cut_power()
        }
        *acceptor = None;
    }

    fn connect(&mut self, leader: usize, node: usize) {
        let is_connected = self
            .connections
            .iter()
            .any(|connection| (connection.leader, connection.node) == (Some(leader), node));
        let Node { disk, acceptor } = &mut self.nodes[node];
        if acceptor.is_none() {
            *acceptor = open_with(
                disk,
                AcceptorOptions { node: Some(NodeId(node as u64 + 1)), ..Default::default() },
            )
            .ok();
        }
        if let Some(acceptor) =
            acceptor.as_ref().filter(|_| !is_connected && self.leaders[leader].is_alive)
        {
            self.leaders[leader].proposer.set_connected(node, true);
            self.connections.push(Connection {
                node,
                leader: Some(leader),
                session: Some(Session::new(acceptor, id(), true)),
                version: self.leaders[leader].version,
                requests: VecDeque::new(),
                replies: VecDeque::new(),
            });
        }
    }

    /// The proposer gives up on a connection, and some of what it sent is lost.
    fn hang_up(&mut self, number: usize) {
        let connection = &mut self.connections[number];
        connection.requests.truncate(self.rng.usize(..=connection.requests.len()));
        if let Some(leader) = connection.leader.take() {
            self.leaders[leader].proposer.set_connected(connection.node, false);
        }
    }

    fn send(&mut self, number: usize) -> Checked {
        let Connection { node, leader: Some(leader), version, requests, .. } =
            &mut self.connections[number]
        else {
            return Ok(());
        };
        let Leader { proposer, is_alive: true, .. } = &mut self.leaders[*leader] else {
            return Ok(());
        };
        let (most, mut bytes) = (self.rng.usize(1..=MAX_APPEND_BYTES), Vec::new());
        match proposer.next(*node, most).map_err(|error| error.to_string())? {
            None => return Ok(()),
            Some(Step::Send(request)) => request.encode(*version, &mut bytes),
            Some(Step::Fetch(Fetch { wal, source, term })) => {
                let read = self.nodes[source]
                    .acceptor
                    .as_ref()
                    .map(|source| source.read(id(), wal.start, Some(term)));
                let Some(Ok(fetched)) = read else { return Ok(()) };
                let len = fetched.len().min(most).min((wal.end - wal.start) as usize);
                proposer.relay(*node, &fetched[..len]).encode(*version, &mut bytes);
            }
        }
        requests.push_back(bytes);
        Ok(())
    }

    fn serve(&mut self, number: usize) -> Checked {
        let Connection { node, session: slot @ Some(_), version, requests, replies, .. } =
            &mut self.connections[number]
        else {
            return Ok(());
        };
        let session = slot.as_mut().unwrap();
        let outcome = match requests.pop_front() {
            Some(bytes) => {
                session.handle(&Request::decode(*version, &bytes, MAX_APPEND_BYTES).unwrap())
            }
            None => Ok(()),
        };
        let flushes = session.owes_reply() && (requests.is_empty() || self.rng.u8(..4) == 0);
        let outcome =
            outcome.and_then(|()| if flushes { session.flush().map(drop) } else { Ok(()) });
        for reply in session.replies.drain(..) {
            if let Reply::Vote(Vote { ballot, is_given: true, .. }) = reply {
                ensure!(
                    self.votes.insert((*node, ballot.term)),
                    "node {node} voted twice in term {}",
                    ballot.term
                );
            }
            replies.push_back(Vec::new());
            reply.encode(*version, replies.back_mut().unwrap());
        }
        if let Err(error) = &outcome {
            let text = error.to_string();
            ensure!(
                !["damaged", "invalid WAL", "undo", "gap", "overlaps"]
                    .iter()
                    .any(|word| text.contains(word)),
                "{text}"
            );
        }
        if outcome.is_err() || session.is_deposed() {
            *slot = None;
        }
        Ok(())
    }

    fn hear(&mut self, number: usize) -> Checked {
        let Connection { node, leader: Some(leader), version, replies, session, .. } =
            &mut self.connections[number]
        else {
            return Ok(());
        };
        let Leader { proposer, is_alive, .. } = &mut self.leaders[*leader];
        let Some(bytes) = replies.pop_front().filter(|_| *is_alive) else {
            if session.is_none() || !*is_alive {
                self.hang_up(number);
            }
            return Ok(());
        };
        let was_elected = proposer.history().is_some();
        *is_alive = proposer.receive(*node, Reply::decode(*version, &bytes).unwrap()).is_ok();
        let Some([inherited @ .., (term, start)]) =
            proposer.history().map(|history| &history.0[..])
        else {
            return Ok(());
        };
        if !was_elected {
            let wal = inherited
                .last()
                .map_or(Some(Wal::new(ORIGIN)), |(donor, _)| self.by_term[donor].0.up_to(*start));
            let wal = wal.ok_or("a term begins where no record ends")?;
            ensure!(
                self.by_term.insert(*term, (wal, ORIGIN)).is_none(),
                "term {term} has two leaders"
            );
        }
        self.by_term.get_mut(term).unwrap().1 = proposer.commit().max(ORIGIN);
        Ok(())
    }

    fn write(&mut self, leader: usize) {
        let proposer = &mut self.leaders[leader].proposer;
        if let Some((term, _)) = proposer.history().and_then(|history| history.0.last()) {
            let (wal, commit) = self.by_term.get_mut(term).unwrap();
            if wal.end() - *commit < SEGMENT {
                let (from, to) = (wal.end(), wal.add_random(&mut self.rng));
                proposer.append(wal.between(from, to));
            }
        }
    }

    fn committed(&self) -> &[u8] {
        let longest = self.by_term.values().max_by_key(|(_, commit)| *commit);
        longest.map_or(&[], |(wal, commit)| wal.between(ORIGIN, *commit))
    }

    fn exchange(&mut self, number: usize) -> Checked {
        match self.rng.u8(..3) {
            0 => self.send(number),
            1 => self.serve(number),
            _ => self.hear(number),
        }
    }

    fn step(&mut self) -> Checked {
        self.connections.retain(|connection| {
            connection.leader.is_some()
                || (connection.session.is_some() && !connection.requests.is_empty())
        });
        let alive: Vec<_> =
            (0..self.leaders.len()).filter(|leader| self.leaders[*leader].is_alive).collect();
        let (node, leader) = (self.rng.usize(..NODES), self.rng.choice(alive));
        match (self.rng.u32(..1000), leader, self.rng.choice(0..self.connections.len())) {
            (0..3, ..) | (_, None, _) => self.start_leader(),
            (3..9, ..) => self.restart(node),
            (9..13, ..) => self.nodes[node]
                .disk
                .fail_after(self.rng.u64(..12), [Fault::Halt, Fault::Io][self.rng.usize(..2)]),
            (13..21, _, Some(connection)) => self.hang_up(connection),
            (21..27, ..) => {
                let Some(acceptor) = &self.nodes[node].acceptor else { return Ok(()) };
                acceptor.maintain(true);
                let served = acceptor.read(id(), ORIGIN, None).unwrap_or_default();
                ensure!(
                    self.committed().starts_with(&served),
                    "node {node} serves WAL that is not committed"
                );
            }
            (27..80, Some(leader), _) => self.write(leader),
            (80..160, Some(leader), _) | (_, Some(leader), None) => self.connect(leader, node),
            (_, _, Some(connection)) => self.exchange(connection)?,
        }
        Ok(())
    }

    /// One last leader, with no more faults, brings every acceptor up to date.
    fn settle(&mut self) -> Checked {
        (0..NODES).for_each(|node| self.restart(node));
        self.connections.clear();
        self.leaders.clear();
        for _ in 0..20_000 {
            if self.leaders.last().is_none_or(|leader| !leader.is_alive) {
                self.connections.clear();
                self.start_leader();
                (0..NODES).for_each(|node| self.connect(self.leaders.len() - 1, node));
            }
            (0..self.connections.len()).try_for_each(|connection| self.exchange(connection))?;
            let proposer = &self.leaders[self.leaders.len() - 1].proposer;
            if proposer.commit() >= ORIGIN
                && (0..NODES).all(|node| proposer.flushed_by(node) == proposer.end())
            {
                let term = proposer.ballot().unwrap().term;
                for Node { acceptor, .. } in &self.nodes {
                    let stored = acceptor
                        .as_ref()
                        .unwrap()
                        .read(id(), ORIGIN, Some(term))
                        .map_err(|error| error.to_string())?;
                    ensure!(
                        stored == self.by_term[&term].0.bytes,
                        "an acceptor's WAL is not the leader's"
                    );
                }
                return Ok(());
            }
        }
        Err("the acceptors never agree".into())
    }

    fn check_commits(&self) -> Checked {
        for (term, (wal, commit)) in &self.by_term {
            let keeps =
                |(later, _): &(Wal, Lsn)| later.bytes.starts_with(wal.between(ORIGIN, *commit));
            ensure!(
                self.by_term.range(term..).all(|(_, later)| keeps(later)),
                "WAL that term {term} committed is lost or changed"
            );
        }
        Ok(())
    }
}

/// Gives the number of terms that committed WAL of their own.
fn run(seed: u64, omitted: &'static str) -> std::result::Result<usize, String> {
    let mut world = World::new(seed, omitted);
    (0..3000).try_for_each(|_| world.step())?;
    world.settle()?;
    world.check_commits()?;
    Ok(world
        .by_term
        .values()
        .map(|(_, commit)| *commit)
        .filter(|commit| *commit > ORIGIN)
        .collect::<BTreeSet<_>>()
        .len())
}

#[test]
fn committed_wal_is_never_lost_or_changed_and_no_node_votes_twice() {
    let fruitful: usize = seeds(40)
        .map(|seed| run(seed, "").unwrap_or_else(|finding| panic!("seed {seed}: {finding}")))
        .sum();
    assert!(fruitful >= 2 * seeds(40).count(), "only {fruitful} terms committed anything");
}

#[test]
fn it_notices_unsynced_votes_and_wal() {
    for site in ["wal.state", "wal.flush"] {
        assert!((0..100).any(|seed| run(seed, site).is_err()), "{site}");
    }
}
