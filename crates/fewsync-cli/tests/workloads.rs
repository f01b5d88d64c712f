//! `bench txn`, `kv` and `table`, and the comparisons that go with them, as a script sees them.

use std::fs;

use serde_json::Value;

mod folder;
use folder::Folder;

const SMALL_BANK: &str = "txn bank --accounts 500 --memory 1MiB --threads 4 --seconds 0.1";

fn saved(folder: &Folder) -> Value {
    serde_json::from_slice(&fs::read(folder.path("run.json")).unwrap()).unwrap()
}

/// The field at `pointer` of each run of a comparison.
fn of_each_run(folder: &Folder, pointer: &str) -> Vec<Value> {
    let field = |run: &Value| run.pointer(pointer).unwrap().clone();
    saved(folder)["runs"].as_array().unwrap().iter().map(field).collect()
}

#[test]
fn each_workload_reports_its_figures_and_removes_only_its_own_folder() {
    let folder = Folder::new();
    folder.write("keep", "");
    let workloads = ["bank --data 64KiB --hot-rows 10", "tpcc --warehouses 1 --items 100"];
    for workload in workloads {
        let out = folder.ok(&format!("bench txn {workload} --seconds 0.1 --json run.json"));
        assert!(out.contains("retries") && out.contains("commits per sync"), "{out}");
        let report = saved(&folder);
        for field in ["ops_per_second", "latency_us/p99", "commits/retries", "commits/per_sync"] {
            assert!(report.pointer(&format!("/results/0/{field}")).unwrap().is_number(), "{field}");
        }
    }
    let out = folder.ok("bench txn large --memory 1MiB --times 2 --json run.json");
    assert!(out.contains("large/checkpoint") && out.contains("seconds"), "{out}");
    assert_eq!(saved(&folder)["settings"]["bytes"], 2 << 20);
    assert_eq!(fs::read_dir(folder.path(".")).unwrap().count(), 2);
}

#[test]
fn impossible_runs_are_refused() {
    let folder = Folder::new();
    folder.fails("bench txn bank --accounts 1", 2, "accounts must be from 2");
    folder.fails("bench txn bank --accounts 5 --hot-rows 6", 2, "hot rows must be from 2 to 5");
    folder.fails("bench txn bank --threads 0", 2, "threads");
    folder.fails("bench txn bank --seconds 0", 2, "more than zero seconds");
    folder.fails("bench txn bank --engine rocksdb", 2, "peers/run");
    folder.fails("bench txn tpcc --warehouses 0", 2, "warehouses");
    folder.fails("bench txn large --times 0", 2, "bytes in the transaction");
    folder.fails("bench txn large --engine sqlite", 2, "only on fewsync");
    let alone = "bench txn bank --engine fewsync-write --open-transaction";
    folder.fails(alone, 1, "one writer at a time");
}

#[test]
fn versus_alternates_the_kinds_of_transaction() {
    let folder = Folder::new();
    let versus = "bench versus --rounds 1 --json run.json --engines";
    let out = folder.ok(&format!("{versus} fewsync,fewsync-write {SMALL_BANK}"));
    assert!(out.contains("commits per sync"), "{out}");
    assert_eq!(of_each_run(&folder, "/report/settings/transactions"), ["begin", "write"]);

    let insert = "insert --rows 1000 --steps l.i1,l.i2 --write-seconds 0.1";
    folder.ok(&format!("{versus} fewsync,fewsync-begin {insert}"));
    assert_eq!(of_each_run(&folder, "/report/settings/transactions"), ["write", "begin"]);
}

#[test]
fn versus_alternates_a_flag() {
    let folder = Folder::new();
    let versus = "bench versus --rounds 1 --json run.json --engines fewsync --also-with";
    folder.ok(&format!("{versus} --open-transaction {SMALL_BANK}"));
    assert_eq!(of_each_run(&folder, "/label"), ["fewsync", "fewsync --open-transaction"]);
    assert_eq!(of_each_run(&folder, "/report/settings/open_transaction"), [false, true]);
    folder.fails(&format!("{versus} {SMALL_BANK}"), 2, "--also-with takes one flag");
}

#[test]
fn versus_runs_the_first_engine_in_the_baseline() {
    let folder = Folder::new();
    let versus = "bench versus --rounds 1 --json run.json --engines fewsync,fewsync --baseline";
    folder.fails(&format!("{versus} ./other {SMALL_BANK}"), 1, "cannot start ./other");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_fewsync"), folder.path("other")).unwrap();
    folder.ok(&format!("{versus} ./other {SMALL_BANK}"));
    assert_eq!(of_each_run(&folder, "/label"), ["baseline fewsync", "fewsync"]);
}

/// Runs a benchmark at a small size, and gives its settings and the names of its steps.
fn run_small(folder: &Folder, benchmark: &str) -> (Value, Vec<Value>) {
    folder.ok(&format!("bench {benchmark} --rows 500 --seconds 0.01 --json run.json"));
    let report = saved(folder);
    let steps = report["results"].as_array().unwrap().iter().map(|step| step["name"].clone());
    (report["settings"].clone(), steps.collect())
}

#[test]
fn the_flags_of_kv_and_table_reach_the_run_and_bad_ones_are_named() {
    let folder = Folder::new();
    let (settings, steps) =
        run_small(&folder, "kv --value-bytes 40KiB --steps ycsb/a,get --memory 1MiB");
    assert_eq!(steps, ["load", "get", "ycsb/a"]);
    assert_eq!([&settings["value_bytes"], &settings["memory_bytes"]], [40 << 10, 1 << 20]);
    let (settings, steps) = run_small(&folder, "table --defaults --engine fewsync-begin");
    assert_eq!(steps, ["table/load", "table/insert", "table/update"]);
    assert!(settings["memory_bytes"].is_null() && settings["direct_io"] == false);

    folder.fails("bench kv --steps gets", 2, "choose from commit/1");
    folder.fails("bench kv --value-bytes 7", 2, "bytes in a value must be from 8");
    folder.fails("bench kv --defaults --memory 1GiB", 2, "cannot be used with");
    folder.fails("bench table --rows 1", 2, "rows must be from 100");
    folder.fails("bench table --engine redb", 2, "peers/run");
}
