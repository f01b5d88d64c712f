//! What each step of each benchmark does, for a reader who does not know its name.

const BARE_COMMIT: &str = "Measures the device alone: overwrites 4 KiB with direct I/O and calls \
    fdatasync. One operation is one write and its sync.";

/// Step names and their descriptions. A name that ends in `*` matches every step with that prefix.
const DESCRIPTIONS: &[(&str, &str)] = &[
    // The Insert Benchmark and the queue.
    (
        "l.i0",
        "Loads rows in primary key order, 100 in each transaction, into a table with no secondary \
         index. One operation is one inserted row.",
    ),
    (
        "l.x",
        "Builds three secondary indexes on the loaded table. One operation is one indexed row.",
    ),
    (
        "l.i1",
        "Inserts new rows and deletes as many of the oldest, while three secondary indexes are \
         maintained. A transaction inserts 50 rows or deletes 50. One operation is one inserted \
         row.",
    ),
    (
        "l.i2",
        "Inserts new rows and deletes as many of the oldest, while three secondary indexes are \
         maintained. A transaction inserts 5 rows or deletes 5. One operation is one inserted row.",
    ),
    (
        "qr*",
        "Runs range queries that each read 10 rows from a covering index, while a writer inserts \
         and deletes rows. The number in the name is the writer's inserts per second. One \
         operation is one query.",
    ),
    (
        "qp*",
        "Runs point queries that each look up 10 random primary keys, while a writer inserts and \
         deletes rows. The number in the name is the writer's inserts per second. One operation \
         is one query.",
    ),
    (
        "qcold",
        "Runs range queries of 10 rows from uniformly random places in one index, while a writer \
         inserts and deletes 1,000 rows a second. One operation is one query.",
    ),
    (
        "l.sync",
        "Inserts one row in each transaction, and waits until the commit is durable. One \
         operation is one commit.",
    ),
    (
        "tenth/*",
        "Uses a table as a queue: inserts a row, then finds the oldest row from the start of the \
         table and deletes it. Each step is a tenth of the run, so a falling rate shows that \
         deleted rows slow the search. One operation is one insert and one delete.",
    ),
    // The device alone.
    ("bare/sync", BARE_COMMIT),
    ("bare/commit", BARE_COMMIT),
    (
        "bare/stream",
        "Measures the device alone: fills a preallocated file with direct writes of 1 MiB, eight \
         at a time, and syncs it once. One operation is one write.",
    ),
    // Keys and values, and the table with random keys.
    (
        "load",
        "Inserts entries with random keys into an empty store, in one durable transaction unless \
         a batch size was given. One operation is one entry.",
    ),
    ("commit/1", "Commits one new entry at a time, durably. One operation is one entry."),
    ("commit/1000", "Commits 1,000 new entries at a time, durably. One operation is one entry."),
    (
        "commit/unsynced",
        "Commits one new entry at a time, without waiting for a sync. One operation is one entry.",
    ),
    ("get", "Looks up uniformly random keys on one thread. One operation is one lookup."),
    (
        "get/threads=2",
        "Looks up uniformly random keys on two threads. One operation is one lookup.",
    ),
    ("scan/10", "Reads ten entries in key order, from a random key. One operation is one scan."),
    ("scan/all", "Reads all the entries in key order. One operation is one entry."),
    ("ycsb/a", "Runs YCSB workload A: 50% reads and 50% updates, mostly of popular keys."),
    ("ycsb/b", "Runs YCSB workload B: 95% reads and 5% updates, mostly of popular keys."),
    ("ycsb/c", "Runs YCSB workload C: only reads, mostly of popular keys."),
    ("ycsb/d", "Runs YCSB workload D: 95% reads, mostly of the newest keys, and 5% inserts."),
    ("ycsb/e", "Runs YCSB workload E: 95% scans of up to 100 entries, and 5% inserts."),
    ("ycsb/f", "Runs YCSB workload F: 50% reads, and 50% reads followed by an update of that key."),
    (
        "remove",
        "Deletes half as many entries as were loaded, in one durable transaction unless a batch \
         size was given. One operation is one entry.",
    ),
    (
        "table/load",
        "Fills an empty table that has random UUID keys, two unique indexes and two other \
         indexes, with 100 rows in each commit. One operation is one row.",
    ),
    (
        "table/insert",
        "Inserts more rows into the loaded table, 100 in each commit. One operation is one row.",
    ),
    (
        "table/update",
        "Updates an unindexed column of random rows, 100 in each commit. One operation is one \
         row.",
    ),
    // Transactions.
    (
        "bank",
        "Each thread reads two random accounts and moves money between them, in a durable \
         transaction. One operation is one commit.",
    ),
    (
        "tpcc",
        "Each thread runs TPC-C's new-order and payment transactions, durably. One operation is \
         one commit, so the rate is not tpmC.",
    ),
    (
        "large/write",
        "Inserts rows with random keys and one index, all in one large transaction. One operation \
         is one row.",
    ),
    ("large/commit", "Commits the large transaction. One operation is one of its rows."),
    (
        "large/checkpoint",
        "Takes a checkpoint after the large commit. One operation is one of that transaction's \
         rows.",
    ),
    (
        "large/verify",
        "Counts the rows and index entries of the large transaction. One operation is one row.",
    ),
    // sysbench.
    (
        "oltp_update_index",
        "Runs sysbench transactions that each update an indexed column of one row.",
    ),
    (
        "oltp_write_only",
        "Runs sysbench transactions that each update two rows, delete one, and insert it again.",
    ),
    (
        "oltp_read_write",
        "Runs sysbench transactions that each make ten point queries, four range queries, two \
         updates, a delete and an insert.",
    ),
    (
        "oltp_read_only",
        "Runs sysbench transactions that each make ten point queries and four range queries.",
    ),
    ("oltp_point_select", "Runs sysbench queries that each read one row by its primary key."),
    // The log.
    (
        "commit/threads=*",
        "Each of the named number of threads appends a 1 KiB record to the log, waits until it is \
         durable, and repeats. One operation is one commit.",
    ),
    (
        "commit/behind-stream",
        "One thread commits 1 KiB records a millisecond apart, while another streams to the same \
         log as fast as it can. One operation is one commit, and its latency is the result that \
         matters.",
    ),
    (
        "stream/size=*",
        "Appends a stream of records to a new log, and waits only at the end until all are \
         durable. One operation is one record, of the named size in bytes.",
    ),
    (
        "reused/size=*",
        "Appends a stream of records to a log that reuses the files of an earlier stream, and \
         waits only at the end until all are durable. One operation is one record, of the named \
         size in bytes.",
    ),
    // The acceptor.
    (
        "append/*",
        "Sends one WAL record to the acceptor, waits for the acknowledgement, and repeats. With \
         fsync=false the acceptor does not sync, and with commit=true each append marks the \
         earlier WAL as committed. One operation is one record, whose payload has the named size \
         in bytes.",
    ),
    (
        "pipeline/*",
        "Sends a batch of n small WAL records to the acceptor, waits until all are acknowledged, \
         and repeats. With fsync=false the acceptor does not sync. One operation is one record, \
         and the latencies are those of whole batches.",
    ),
    (
        "fsync=*",
        "Streams WAL records to the acceptor, and waits only at the end until all are \
         acknowledged. With fsync=false the acceptor does not sync, and with commit=true each \
         append marks the earlier WAL as committed. One operation is one record, whose payload \
         has the named size in bytes.",
    ),
    (
        "rename/*",
        "Streams WAL records to a baseline instead of the acceptor. The baseline creates each \
         segment by a durable rename, with the named number of syncs. One operation is one \
         record, whose payload has the named size in bytes.",
    ),
    (
        "crowd/*",
        "Streams WAL records of 128 KiB to the acceptor, while the named number of idle timelines \
         stay connected. One operation is one record.",
    ),
];

/// What a benchmark is, where its steps' names do not say.
pub(super) fn introduce(benchmark: &str) -> Option<&'static str> {
    (benchmark == "insert").then_some(
        "The Insert Benchmark uses a table with three secondary indexes as a queue: new rows enter \
         at one end of the primary key, and old rows leave at the other. In a step's name, l means \
         a load, i inserts, x an index build, qr range queries and qp point queries. Unless the \
         settings below say otherwise, only the commits of l.sync wait for a sync.",
    )
}

/// `None` for a step that this version does not know, as in a report from a later one.
pub(super) fn describe(step: &str) -> Option<String> {
    let (name, note) = match step.strip_suffix("/cached") {
        Some(name) => (name, " The cache is large enough for all the data."),
        None => (step, ""),
    };
    let (_, text) = DESCRIPTIONS.iter().find(|(pattern, _)| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == *pattern,
    })?;
    Some(format!("{text}{note}"))
}

#[cfg(test)]
mod tests {
    use super::describe;
    use crate::mariadb::sysbench;
    use crate::{acceptor, insert, kv, log};

    /// The steps that are in no benchmark's list.
    const UNLISTED: &str = "l.i0 l.x tenth/10 load table/load table/insert table/update bank tpcc \
        large/write large/commit large/checkpoint large/verify crowd/idle=1000";

    #[test]
    fn every_step_has_a_description() {
        let mut names: Vec<String> = UNLISTED.split_whitespace().map(String::from).collect();
        names.extend(insert::Step::ALL.iter().map(ToString::to_string));
        names.extend(kv::Phase::ALL.iter().map(|phase| phase.name()));
        names.extend(log::Case::all().iter().map(ToString::to_string));
        names.extend(acceptor::Case::all().iter().map(ToString::to_string));
        names.extend(sysbench::STEPS.map(String::from));
        names.extend(sysbench::STEPS.map(|step| format!("{step}/cached")));
        for name in names {
            assert!(describe(&name).is_some(), "{name} has no description");
        }
        assert_eq!(describe("commit/10"), None);
    }
}
