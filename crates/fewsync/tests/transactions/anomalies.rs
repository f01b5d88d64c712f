//! The ten anomalies that the Hermitage suite names, at each level, against the guide's table.
//!
//! No transaction waits here. A call that would wait fails, and its transaction rolls back.

use std::time::Duration;

use fewsync::{Database, ErrorKind, Isolation, Result, Transaction};

use crate::{LEVELS, with_keys};

/// `None` once it has been stopped.
struct Party(Option<Transaction>);

impl Party {
    fn run<T>(&mut self, call: impl FnOnce(&mut Transaction) -> Result<T>) -> Option<T> {
        let outcome = call(self.0.as_mut()?);
        if let Err(error) = &outcome {
            assert!(
                matches!(error.kind(), ErrorKind::LockTimeout | ErrorKind::Conflict),
                "{error}"
            );
            self.0 = None;
        }
        outcome.ok()
    }

    fn get(&mut self, key: u8) -> Option<u8> {
        self.run(|txn| Ok(txn.tree("t")?.get([key])?.unwrap()[0]))
    }

    fn count(&mut self) -> Option<usize> {
        self.run(|txn| Ok(crate::keys_of(&txn.tree("t")?.view())?.len()))
    }

    fn put(&mut self, key: u8, value: u8) {
        self.run(|txn| txn.tree("t")?.put([key], [value]));
    }

    fn commit(&mut self) -> bool {
        self.0.take().map(|txn| txn.commit().unwrap()).is_some()
    }
}

/// Keys 1 and 2 begin as 10 and 20. It says whether the anomaly showed.
type Anomaly = fn([Party; 3], &Database) -> bool;

const ANOMALIES: [(&str, Anomaly); 10] = [
    ("G0", |[mut a, mut b, _], _| {
        a.put(1, 11);
        b.put(1, 12);
        b.put(2, 22);
        a.put(2, 21);
        a.commit() & b.commit()
    }),
    ("G1a", |[mut a, mut b, _], _| {
        a.put(1, 101);
        let before = b.get(1);
        drop(a);
        [before, b.get(1)].contains(&Some(101))
    }),
    ("G1b", |[mut a, mut b, _], _| {
        a.put(1, 101);
        let seen = b.get(1);
        a.put(1, 11);
        a.commit() && seen == Some(101)
    }),
    ("G1c", |[mut a, mut b, _], _| {
        a.put(1, 11);
        b.put(2, 22);
        (a.get(2), b.get(1)) == (Some(22), Some(11))
    }),
    ("OTV", |[mut a, mut b, mut c], _| {
        a.put(1, 11);
        a.put(2, 19);
        a.commit();
        let first = c.get(1);
        b.put(1, 12);
        b.put(2, 18);
        first == Some(11) && c.get(2).is_some_and(|second| second != 19)
    }),
    ("PMP", |[mut a, mut b, _], _| {
        let before = a.count();
        b.put(3, 30);
        b.commit() && a.count() != before
    }),
    ("P4", |[mut a, mut b, _], db| {
        let (one, other) = (a.get(1).unwrap(), b.get(1).unwrap());
        a.put(1, one + 1);
        let commits = u8::from(a.commit());
        b.put(1, other + 1);
        let commits = commits + u8::from(b.commit());
        db.snapshot().tree("t").unwrap().get([1]).unwrap() != Some(vec![10 + commits])
    }),
    ("G-single", |[mut a, mut b, _], _| {
        let first = a.get(1).unwrap();
        b.put(1, 12);
        b.put(2, 18);
        b.commit();
        first + a.get(2).unwrap() != 30
    }),
    ("G2-item", |[mut a, mut b, _], _| {
        assert_eq!([a.get(1), a.get(2)], [b.get(1), b.get(2)]);
        a.put(1, 11);
        b.put(2, 21);
        a.commit() & b.commit()
    }),
    ("G2", |[mut a, mut b, _], _| {
        assert_eq!(a.count(), b.count());
        a.put(3, 30);
        b.put(4, 42);
        a.commit() & b.commit()
    }),
];

fn shows(anomaly: Anomaly, level: Isolation) -> bool {
    let db = with_keys(&[]);
    db.transact(|txn| txn.tree("t")?.put([1], [10]).and(txn.tree("t")?.put([2], [20]))).unwrap();
    let party = |_| {
        let mut txn = db.begin_at(level).unwrap();
        txn.set_lock_timeout(Duration::ZERO);
        Party(Some(txn))
    };
    anomaly(std::array::from_fn(party), &db)
}

#[test]
fn each_level_allows_just_the_anomalies_that_the_guide_lists() {
    let guide = include_str!("../../../../docs/transactions.md");
    for (name, anomaly) in ANOMALIES {
        let found = LEVELS.map(|level| if shows(anomaly, level) { "allowed" } else { "prevented" });
        let row = guide.lines().find(|line| line.starts_with(&format!("| {name} |"))).unwrap();
        assert!(row.ends_with(&format!("| {} |", found.join(" | "))), "{row}: {found:?}");
    }
}
