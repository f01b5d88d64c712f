//! InnoDB is the oracle: seeded random statements must have the same outcome on both engines.

use crate::random_sql::Generator;
use crate::server::{Client, ENGINES, Server, effort};

/// The server reports a timeout during a sort as a failure of the sort.
const LOCK_WAIT_TIMEOUTS: [u16; 2] = [1205, 1028];

/// The number of rows that it changed and those that it gave, or the error's code.
type Outcome = Result<(u64, Vec<Vec<String>>), u16>;

/// One connection to each engine.
struct Pair([Client; 2]);

/// What has run for one seed, to be shown if the engines differ.
#[derive(Default)]
struct History {
    seed: u64,
    statements: Vec<String>,
    rows_compared: usize,
}

impl Pair {
    fn new(server: &Server) -> Self {
        let mut pair = Self(ENGINES.map(|engine| server.connect_for(engine)));
        pair.run("SET timestamp = 1000000000");
        pair
    }

    fn run(&mut self, sql: &str) {
        self.0.iter_mut().for_each(|client| client.run(sql));
    }

    fn outcomes(&mut self, sql: &str, is_ordered: bool) -> [Outcome; 2] {
        self.0.each_mut().map(|client| {
            let mut rows = client.try_table(sql).map_err(|error| error.code)?;
            if !is_ordered {
                rows.sort();
            }
            // For DDL that number says only whether the table was copied.
            Ok((if sql.starts_with("ALTER") { 0 } else { client.affected_rows() }, rows))
        })
    }

    /// Says whether the statement succeeded.
    fn compare(&mut self, history: &mut History, sql: &str, is_ordered: bool) -> bool {
        let mut outcomes = self.outcomes(sql, is_ordered);
        if let Some((before, rest)) =
            sql.split_once("FORCE INDEX (").or(sql.split_once("/* any index */"))
            && sql.starts_with("SELECT")
            && outcomes[0] != outcomes[1]
        {
            let hinted = |hint: &str| format!("{before}{hint} {}", rest.split_once(' ').unwrap().1);
            // InnoDB's own indexes are sometimes wrong, as on virtual columns. What it finds by a scan then counts.
            [outcomes[0], _] = self.outcomes(&hinted("USE INDEX ()"), is_ordered);
            // The server's ranges miss rows in a prefix key whose collation has several levels. What InnoDB
            // finds by the same index then counts.
            if outcomes[0] != outcomes[1] {
                let index = &self.0[1].table(&format!("EXPLAIN {sql}"))[0][5];
                [outcomes[0], _] =
                    self.outcomes(&hinted(&format!("FORCE INDEX (`{index}`)")), is_ordered);
            }
        }
        history.judge(sql, outcomes)
    }
}

impl History {
    fn judge(&mut self, sql: &str, [expected, found]: [Outcome; 2]) -> bool {
        assert!(
            expected == found && found != Err(0) && found != Err(1064),
            "{};\n{sql};\nseed {}\nInnoDB:  {:.2000}\nFEWSYNC: {:.2000}",
            self.statements.join(";\n"),
            self.seed,
            format!("{expected:?}"),
            format!("{found:?}"),
        );
        if !sql.starts_with("SELECT") {
            self.statements.push(sql.into());
        }
        self.rows_compared += found.as_ref().map_or(0, |(_, rows)| rows.len());
        found.is_ok()
    }
}

/// Runs `test` on a new table for each seed, and then compares and checks the whole table.
fn for_each_table(
    seeds: u64,
    may_be_temporary: bool,
    mut test: impl FnMut(&Server, &mut Pair, &mut Generator, &mut History),
) {
    // So little memory makes for many checkpoints.
    let server = Server::start(&["--fewsync-memory=1M", "--fewsync-flush-log-at-trx-commit=2"]);
    let (mut pair, mut rows_compared) = (Pair::new(&server), 0);
    let seeds = match std::env::var("FEWSYNC_SEED") {
        Ok(seed) => seed.parse().map(|seed| seed..seed + 1).unwrap(),
        Err(_) => 0..seeds * effort(),
    };
    for seed in seeds {
        let (mut sql, mut history) = (Generator::new(seed), History { seed, ..History::default() });
        let create = sql.create_table(may_be_temporary);
        // A REPLACE that fails can empty a temporary table of InnoDB's.
        pair.0[0].run(&create.replace("TEMPORARY ", ""));
        pair.0[1].run(&create);
        history.statements.push(create);
        test(&server, &mut pair, &mut sql, &mut history);
        pair.compare(&mut history, "COMMIT", true);
        pair.compare(&mut history, "SELECT * FROM t", false);
        pair.0[1].assert_sound("t");
        pair.compare(&mut history, "DROP TABLE t", true);
        rows_compared += history.rows_compared;
    }
    assert!(rows_compared > 100, "the queries found almost nothing");
    assert_eq!(pair.0[1].status("Fewsync_indexes"), 0);
}

const LEVELS: [&str; 3] = ["REPEATABLE READ", "READ COMMITTED", "SERIALIZABLE"];

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn one_connection_gets_what_innodb_gives() {
    for_each_table(60, true, |_, pair, sql, history| {
        let level = LEVELS[sql.rng.usize(..3)];
        pair.compare(history, &format!("SET SESSION TRANSACTION ISOLATION LEVEL {level}"), true);
        for _ in 0..200 {
            let (statement, is_ordered) = match sql.rng.u8(..100) {
                0..45 => sql.query(true),
                45..88 => (sql.change(), true),
                88..90 => (sql.ddl(), true),
                90..93 => ("BEGIN".into(), true),
                93..96 => (format!("SAVEPOINT s{}", sql.rng.u8(..2)), true),
                96..98 => (format!("ROLLBACK TO s{}", sql.rng.u8(..2)), true),
                98 => ("COMMIT".into(), true),
                _ => ("ROLLBACK".into(), true),
            };
            pair.compare(history, &statement, is_ordered);
        }
    });
}

/// One connection reads and writes in long transactions, while another commits whatever it can lock.
#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn a_transaction_sees_what_innodb_shows_while_others_commit() {
    let mut commits_beside = 0;
    for_each_table(30, false, |server, pair, sql, history| {
        let mut other = Pair::new(server);
        other.compare(
            history,
            "SET innodb_lock_wait_timeout = 0, fewsync_lock_wait_timeout = 0",
            true,
        );
        let level = LEVELS[sql.rng.usize(..2)];
        pair.compare(history, &format!("SET SESSION TRANSACTION ISOLATION LEVEL {level}"), true);
        for _ in 0..12 {
            pair.compare(history, "BEGIN", true);
            // A query that the optimizer answers by itself would take no snapshot, in one engine or both.
            pair.compare(history, "SELECT * FROM t", false);
            for step in 0..16 {
                if sql.rng.u8(..16) >= step {
                    let change = sql.change();
                    other.run("BEGIN");
                    let outcomes = other.outcomes(&change, true);
                    // The engines do not lock quite the same gaps.
                    if LOCK_WAIT_TIMEOUTS.iter().any(|code| outcomes.contains(&Err(*code))) {
                        other.run("ROLLBACK");
                        continue;
                    }
                    commits_beside +=
                        u64::from(history.judge(&format!("/* other */ {change}"), outcomes));
                    other.run("COMMIT");
                } else {
                    pair.compare(history, &sql.change(), true);
                }
                let (query, is_ordered) = sql.query(false);
                pair.compare(history, &query, is_ordered);
            }
        }
    });
    assert!(commits_beside > 20);
}
