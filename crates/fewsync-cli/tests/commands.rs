//! The binary, as a script sees it.

use std::fs;
use std::io::{BufRead, BufReader, Write};

use serde_json::Value;

mod folder;
use folder::Folder;

const PLACES: &str = "zip,state,city,height\n10001,NY,New York,10.5\n00501,NY,Holtsville,\n02101,MA,\"Boston, Old\",-3.25\n";

impl Folder {
    fn with_places() -> Self {
        let folder = Self::new();
        folder.write("places.csv", PLACES);
        assert_eq!(
            folder.ok("load db t places.csv --key zip --index state,city"),
            "loaded 3 rows into \"t\"\n"
        );
        folder
    }

    fn with_numbers(count: u32) -> Self {
        let folder = Self::new();
        folder.write(
            "n.csv",
            (0..count).fold("n,square\n".to_owned(), |text, n| text + &format!("{n},{}\n", n * n)),
        );
        folder.ok("load db t n.csv --key n --index square");
        folder
    }

    fn first_fields(&self, arguments: &str) -> String {
        self.ok(arguments)
            .lines()
            .skip(1)
            .filter_map(|line| line.split(',').next())
            .collect::<Vec<_>>()
            .join(" ")
    }
}

#[test]
fn scans_and_gets() {
    let folder = Folder::with_places();
    let cases = [
        ("scan db t", "00501 02101 10001"),
        ("scan db t --index state,city", "02101 00501 10001"),
        ("scan db t --index State --from NY --to NY --reverse", "10001 00501"),
        ("scan db t --index state,city --from NY,I", "10001"),
        ("scan db t --index state,city --to MA,\"Boston,Z\"", "02101"),
        ("scan db t --from 02101 --limit 1", "02101"),
        ("scan db t --limit 0", ""),
        ("get db t 10001 00501", "10001 00501"),
    ];
    for (arguments, expected) in cases {
        assert_eq!(folder.first_fields(arguments), expected, "{arguments}");
    }
    assert_eq!(
        folder.ok("get db t 02101"),
        "zip,state,city,height\n02101,MA,\"Boston, Old\",-3.25\n"
    );
    assert_eq!(
        folder.ok("get db t 00501 --format jsonl"),
        "{\"zip\":\"00501\",\"state\":\"NY\",\"city\":\"Holtsville\",\"height\":null}\n"
    );
    let table = "zip    state  city      height\n-----  -----  --------  ------\n10001  NY     New York    10.5\n";
    assert_eq!(folder.ok("get db t 10001 --format table"), table);
}

#[test]
fn composite_and_negative_keys() {
    let folder = Folder::new();
    folder.write("in.csv", "a,b\n-1,x\n-1,y\n2,x\n");
    folder.ok("load db t in.csv --key a,b");
    assert_eq!(folder.ok("get db t -1 y"), "a,b\n-1,y\n");
    assert_eq!(folder.ok("get db t -- 2,x -1,x"), "a,b\n2,x\n-1,x\n");
    assert_eq!(folder.ok("delete db t --from -5 --to -1"), "deleted 2 rows\n");
    folder.fails("get db t 2", 2, "1 value was given for \"a\", \"b\"");
}

#[test]
fn what_scan_prints_loads_back_the_same() {
    let folder = Folder::new();
    folder.write(
        "in.jsonl",
        "{\"t\":\" a;b\\r\\n\\\"c\\\"\\u001b\",\"f\":1e300,\"b\":true}\n{\"t\":\"\",\"f\":2}\n",
    );
    folder.ok("load db t in.jsonl");
    let expected = folder.ok("scan db t --format jsonl");
    for format in ["csv", "jsonl"] {
        folder.write("out", folder.ok(&format!("scan db t --format {format}")));
        folder.ok(&format!("load db {format} out --types f=float"));
        assert_eq!(folder.ok(&format!("scan db {format} --format jsonl")), expected);
    }
    assert!(!folder.ok("scan db t --format table").contains(['\r', '\u{1b}']));
}

#[test]
fn failures_have_their_exit_codes_and_name_the_cause() {
    let folder = Folder::with_places();
    let cases = [
        ("scan nowhere t", 1, "nowhere: there is no database here"),
        ("delete nowhere t 1", 1, "no database"),
        ("scan db u", 1, "no table \"u\"; the database has \"t\""),
        ("scan db t --index city", 1, "the table has \"state,city\""),
        ("get db t 99999", 1, "no row with the key \"99999\""),
        ("load nowhere t missing.csv", 1, "missing.csv: cannot read"),
        ("load db u places.csv --key zap", 1, "no column \"zap\""),
        ("load db t places.csv", 1, "places.csv: line 2: table \"t\" already has"),
        ("load db u places.csv --types height=integer --batch 1", 1, "(0 rows were committed)"),
        ("load db v places.csv --unique state --batch 1", 1, "(1 row was committed)"),
        ("load places.csv t places.csv", 1, "places.csv: cannot"),
        ("load db t places.csv --batch 0", 2, "--batch"),
        ("load db t places.csv --types zip=money", 2, "unknown type"),
        ("scan db t --memory 1kb", 2, "the least is"),
        ("delete db t", 2, "required"),
        ("delete db t 1 --from 2", 2, "cannot be used with"),
        ("bench insert --steps l.i9", 2, "unknown step"),
        ("bench insert --rows 0", 2, "rows"),
        ("bench insert --json nowhere/x.json", 1, "cannot write"),
    ];
    for (arguments, code, expected) in cases {
        folder.fails(arguments, code, expected);
    }
    assert!(!folder.path("nowhere").exists());
}

#[test]
fn every_flush_method_loads_and_only_the_unsafe_ones_warn() {
    let folder = Folder::with_places();
    for (number, method) in
        ["auto", "fsync", "littlesync", "O_DSYNC", "o_direct", "O_DIRECT_NO_FSYNC", "nosync"]
            .iter()
            .enumerate()
    {
        let switch = ["--log-file-buffering off", "--data-file-buffering on"][number % 2];
        let (code, _, err) = folder.run(&format!(
            "load db {method} places.csv --flush-method {method} --durability written {switch}"
        ));
        assert_eq!((code, err.contains("warning")), (0, number >= 5), "{method}: {err}");
    }
    assert!(folder.ok("check db").starts_with("ok: 8 tables, 24 rows, 1 index,"));
}

#[test]
fn a_large_delete_goes_in_batches_and_says_so() {
    let folder = Folder::with_numbers(20_000);
    let (code, out, err) = folder.run("delete db t --from 2 --to 19997 --memory 1MiB");
    assert_eq!((code, &*out, err.contains("batches")), (0, "deleted 19996 rows\n", true));
    let (code, out, err) = folder.run("delete db t 1 5");
    assert_eq!(
        (code, &*out, err.contains("no row with the key \"5\"")),
        (0, "deleted 1 row\n", true)
    );
    assert_eq!(folder.first_fields("scan db t --index square"), "0 19998 19999");
    folder.ok("check db");
}

#[test]
fn stat_describes_and_check_names_damage() {
    let folder = Folder::with_numbers(5000);
    let stat: Value = serde_json::from_str(&folder.ok("stat db --json")).unwrap();
    let table = &stat["tables"][0];
    assert_eq!((&stat["format_version"], &stat["flush_method"]), (&1.into(), &"auto".into()));
    assert_eq!((&table["rows"], &table["columns"][1]["type"]), (&5000.into(), &"integer".into()));
    assert!(table["indexes"][0]["bytes"].as_u64().unwrap() > 0);
    assert!(folder.ok("stat db").contains("table t: 5000 rows"));

    let mut data = fs::read(folder.path("db/fewsync.data")).unwrap();
    data[5 * 4096] ^= 1;
    folder.write("db/fewsync.data", data);
    folder.fails("check db", 1, "table \"t\": db/fewsync.data: damaged at byte 20480");
    folder.fails("scan db t", 1, "damaged at byte 20480");
}

#[test]
fn a_closed_pipe_ends_a_scan_quietly() {
    let folder = Folder::with_numbers(50_000);
    let mut scan = folder.spawn("scan db t");
    drop(scan.stdout.take());
    let output = scan.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}

#[test]
fn a_live_load_acknowledges_each_commit_admits_only_readers_and_survives_a_kill() {
    let folder = Folder::new();
    let mut load = folder.spawn("load db t - --batch 2 --print-commits");
    let (mut input, mut acks) =
        (load.stdin.take().unwrap(), BufReader::new(load.stdout.take().unwrap()).lines());
    for (rows, total) in [("n\n1\n2\n", "2"), ("3\n4\n5\n", "4")] {
        input.write_all(rows.as_bytes()).unwrap();
        assert_eq!(acks.next().unwrap().unwrap(), total);
    }
    folder.fails("compact db", 1, "db: in use");
    assert_eq!(folder.first_fields("scan db t"), "1 2 3 4");
    assert!(folder.ok("get db t 4").contains('4'));
    for command in ["stat db", "check db", "prepared db", "backup db backups"] {
        folder.ok(command);
    }
    assert!(folder.spawn("dump db").wait_with_output().unwrap().status.success());
    load.kill().unwrap();
    load.wait().unwrap();
    assert_eq!(folder.first_fields("scan db t"), "1 2 3 4");
}

#[test]
fn the_benchmark_writes_its_json_and_removes_only_its_own_folder() {
    let folder = Folder::new();
    folder.write("keep", "");
    let times = "--write-seconds 0.2 --query-seconds 200ms --settle 0";
    let out = folder.ok(&format!(
        "bench insert --rows 20k --memory 1MiB --steps qp500,l.i2 {times} --json run.json"
    ));
    assert_eq!(fs::read_dir(folder.path(".")).unwrap().count(), 2);
    let report: Value =
        serde_json::from_slice(&fs::read(folder.path("run.json")).unwrap()).unwrap();
    assert_eq!(
        (&report["benchmark"], &report["settings"]["durability"]),
        (&"insert".into(), &"written".into())
    );
    let results = report["results"].as_array().unwrap();
    assert_eq!(
        results.iter().map(|result| &result["name"]).collect::<Vec<_>>(),
        ["l.i0", "l.x", "l.i2", "qp500"]
    );
    assert_eq!(results[0]["ops"], 20_000);
    for result in results {
        assert!(out.contains(result["name"].as_str().unwrap()));
        for field in [
            "/seconds",
            "/ops_per_second",
            "/syncs",
            "/bytes_written",
            "/bytes_read",
            "/latency_us/p999",
        ] {
            assert!(result.pointer(field).unwrap().is_number(), "{field}");
        }
        assert!(result.pointer("/device/w_await_ms").and(result.get("mib_per_second")).is_some());
    }
}

#[test]
fn runs_are_compared_as_ratios_to_the_first() {
    let folder = Folder::new();
    folder.ok(
        "bench insert --rows 1000 --steps l.sync --query-seconds 0.1 --json a.json --html a.html",
    );
    let read = |name: &str| fs::read_to_string(folder.path(name)).unwrap();
    let mut report: Value = serde_json::from_str(&read("a.json")).unwrap();
    let durable = &report["results"][2];
    assert!(
        durable["syncs"].as_u64() >= durable["ops"].as_u64() && read("a.html").contains("l.sync")
    );

    report["results"][0]["ops_per_second"] =
        (report["results"][0]["ops_per_second"].as_f64().unwrap() * 2.0).into();
    report["settings"]["rows"] = 7.into();
    folder.write("b.json", format!("\u{feff}{report}"));
    let out = folder.ok("bench compare a.json b.json --html both.html --json both.json");
    assert!(
        out.contains("(2.00x)")
            && out.contains("b has rows 7")
            && read("both.html").contains("2.00×"),
        "{out}"
    );
    report["format_version"] = 2.into();
    folder.write("newer.json", report.to_string());
    folder.fails("bench compare newer.json", 1, "newer.json: it has format version 2");
    folder.fails("bench compare a.json a.html", 1, "a.html: it is not what");
    folder.fails(
        "bench insert --engine oracle://me:secret@host/db --json never.json",
        1,
        "URL is malformed",
    );
    assert!(!folder.path("never.json").exists());

    let out =
        folder.ok("bench flush --rows 1000 --steps l.i1 --write-seconds 0.1 --cases auto,fsync");
    assert!(out.lines().next().unwrap().ends_with("fsync") && out.contains("(1.00x)"), "{out}");
    folder.fails("bench flush --cases quick", 2, "unknown case");
}

#[test]
fn rounds_alternate_in_fresh_processes_and_give_their_medians() {
    let folder = Folder::new();
    let insert = "insert --rows 1000 --steps bare/sync --query-seconds 0.05";
    folder
        .ok(&format!("bench versus --engines fewsync,fewsync --json v.json --svg v.svg {insert}"));
    let read = |name: &str| fs::read_to_string(folder.path(name)).unwrap();
    let saved: Value = serde_json::from_str(&read("v.json")).unwrap();
    let run = &saved["runs"][1];
    let rate = |report: &Value| report["results"][2]["ops_per_second"].as_f64().unwrap();
    let mut rates: Vec<_> = run["rounds"].as_array().unwrap().iter().map(rate).collect();
    rates.sort_by(f64::total_cmp);
    assert_eq!(
        (rates.len(), rates[1], &run["label"]),
        (3, rate(&run["report"]), &"fewsync (2)".into())
    );
    assert!(read("v.svg").contains("bare/sync"));
    assert!(folder.ok("bench compare v.json").contains("fewsync (2)"));

    let refused = |arguments: &str| {
        let output = folder.spawn(arguments).wait_with_output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    let (code, said) = refused(&format!("bench versus --engines rocksdb {insert}"));
    assert!(code == Some(2) && said.contains("peers/run"), "{said}");
    let (code, said) =
        refused(&format!("bench versus --engines mysql://me:secret@/?socket=none {insert}"));
    assert!(code != Some(0) && !said.contains("secret"), "{said}");
}

#[test]
fn the_queue_benchmark_reports_each_tenth() {
    let folder = Folder::new();
    folder.ok("bench queue --depth 10 --pops 1005 --json q.json");
    let saved: Value = serde_json::from_slice(&fs::read(folder.path("q.json")).unwrap()).unwrap();
    let ops =
        saved["results"].as_array().unwrap().iter().map(|tenth| tenth["ops"].as_u64().unwrap());
    assert_eq!((ops.clone().count(), ops.sum::<u64>()), (10, 1005));
}

#[test]
fn the_log_benchmark_runs_only_the_named_cases() {
    let folder = Folder::new();
    let cases = "commit/threads=1,commit/threads=8,stream/size=1000,reused/size=131072,commit/behind-stream,bare/stream";
    folder.ok(&format!("bench log --cases {cases} --bytes 3MB --seconds 0.1 --json l.json"));
    assert_eq!(fs::read_dir(folder.path(".")).unwrap().count(), 1);
    let saved: Value = serde_json::from_slice(&fs::read(folder.path("l.json")).unwrap()).unwrap();
    let results = saved["results"].as_array().unwrap();
    assert!(results.iter().map(|result| &result["name"]).eq(cases.split(',')));
    assert!(results[0]["syncs"].as_u64() >= results[0]["ops"].as_u64());
    assert_eq!((&results[2]["ops"], &results[5]["syncs"]), (&3000.into(), &Value::Null));
    folder.fails("bench log --cases commit/threads=0", 2, "up to 1024");
}

#[test]
fn a_probe_judges_each_method_and_leaves_nothing() {
    let folder = Folder::new();
    let found: Value = serde_json::from_str(&folder.ok("probe . --json")).unwrap();
    assert_eq!(fs::read_dir(folder.path(".")).unwrap().count(), 0);
    assert!(
        found["commits"].as_array().unwrap().iter().all(|way| way["latency_us"]["p50"].is_number())
    );
    assert_eq!(
        (&found["methods"][6]["method"], &found["methods"][6]["safe"]),
        (&"nosync".into(), &false.into())
    );
    assert!(folder.ok("probe .").contains("it never syncs"));
    folder.fails("probe missing", 1, "missing: there is no such directory");
}

#[test]
fn a_database_is_compacted_backed_up_and_restored() {
    let folder = Folder::new();
    let rows: String =
        (0..30_000).map(|n| format!("{n},the same words in row {}\n", n % 7)).collect();
    folder.write("rows.csv", format!("id,text\n{rows}"));
    folder.ok("load db t rows.csv --key id --index text");
    let (whole, first) = (folder.ok("scan db t"), folder.ok("backup db kept"));
    assert!(first.starts_with("backup 1: "), "{first}");
    assert!(folder.ok("backup db kept").ends_with("copied 0 B\n"));

    folder.ok("delete db t --from 10000");
    let stat = || serde_json::from_str::<serde_json::Value>(&folder.ok("stat db --json")).unwrap();
    let before = stat()["data_file_bytes"].as_u64().unwrap();
    assert!(folder.ok("compact db --compression zstd").starts_with("compacted from "));
    assert!(stat()["data_file_bytes"].as_u64().unwrap() < before * 3 / 4, "{:#}", stat());
    assert_eq!(
        (&stat()["tables"][0]["compression"], &stat()["log_file_bytes"]),
        (&"zstd".into(), &0.into())
    );
    assert!(folder.ok("backup db kept --keep 2").ends_with("removed 1 older backup\n"));
    let listed: serde_json::Value =
        serde_json::from_str(&folder.ok("backups kept --json")).unwrap();
    assert_eq!(
        (&listed["backups"][0]["number"], folder.ok("backups kept --verify").lines().count()),
        (&2.into(), 4)
    );

    assert_eq!(folder.ok("restore kept new"), "restored 1 table and 0 trees into new\n");
    assert_eq!(folder.ok("scan new t"), folder.ok("scan db t"));
    folder.ok("restore kept old --number 2");
    assert_eq!(folder.ok("scan old t"), whole);
    folder.fails("restore kept old", 1, "never overwritten");
    folder.fails("restore kept other --number 1", 1, "no backup 1");
    folder.fails("restore db other", 1, "there is no backup here");
    folder.fails("restore kept wal --number", 2, "--number");
    folder.fails("backup db gs://bucket", 2, "s3://BUCKET");
    for command in ["compact other", "backup other kept", "dump other"] {
        folder.fails(command, 1, "there is no database here");
    }
    assert!(!folder.path("other").exists());

    folder.write("kept/backup-00000002", "rot");
    let listed = folder.spawn("backups kept").wait_with_output().unwrap();
    let [out, said] = [listed.stdout, listed.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(!listed.status.success() && out.lines().count() == 3 && said.contains("damaged"));
}

#[test]
fn a_dump_restores_through_a_pipe_or_a_file_unless_it_is_truncated() {
    let folder = Folder::new();
    let rows: String = (0..30_000).map(|n| format!("{n},text\n")).collect();
    folder.write("rows.csv", format!("id,text\n{rows}"));
    folder.ok("load db t rows.csv --unique id --compression lz4");
    let dump = folder.spawn("dump db").wait_with_output().unwrap().stdout;
    let restore = |bytes: &[u8]| {
        let mut child = folder.spawn("restore - piped");
        std::io::Write::write_all(&mut child.stdin.take().unwrap(), bytes).unwrap();
        child.wait_with_output().unwrap()
    };
    let truncated = restore(&dump[..dump.len() - 13]);
    assert_eq!(truncated.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&truncated.stderr).contains("truncated")
            && !folder.path("piped").exists()
    );
    assert!(restore(&dump).status.success());
    folder.write("dump", &dump);
    folder.ok("restore dump filed");
    for copy in ["piped", "filed"] {
        assert_eq!(folder.ok(&format!("scan {copy} t --index id")), folder.ok("scan db t"));
        assert!(folder.ok(&format!("stat {copy}")).contains("with lz4"));
    }

    let mut unread = folder.spawn("dump db");
    drop(unread.stdout.take());
    let ended = unread.wait_with_output().unwrap();
    assert!(ended.status.success() && ended.stderr.is_empty());
}

#[test]
fn completions_complete_and_each_command_has_a_manual_page() {
    let folder = Folder::new();
    folder.write("fewsync.bash", folder.ok("completions bash"));
    let script = r#". ./fewsync.bash; COMP_WORDS=(fewsync backup --k) COMP_CWORD=2; _fewsync fewsync --k backup; echo "${COMPREPLY[@]}""#;
    let completed = std::process::Command::new("bash")
        .args(["-c", script])
        .current_dir(folder.path(""))
        .output();
    assert_eq!(completed.unwrap().stdout, b"--keep\n");
    assert!(folder.ok("man").contains(".TH fewsync 1"));
    folder.ok("man --dir pages");
    let page = std::fs::read_to_string(folder.path("pages/fewsync-wal-receive.1")).unwrap();
    assert!(page.contains("synchronous") && page.contains("Example"), "{page}");
}

#[test]
fn a_salvage_lists_what_it_lost_and_keeps_the_rest() {
    let folder = Folder::new();
    let rows: String = (0..5000).map(|n| format!("{n},row number {n}.\n")).collect();
    folder.write("rows.csv", format!("id,text\n{rows}"));
    folder.ok("load db t rows.csv --key id");
    assert!(
        folder
            .ok("salvage db whole")
            .ends_with("5000 rows in 1 table, and 0 trees, into whole; no loss was found\n")
    );
    let mut data = std::fs::read(folder.path("db/fewsync.data")).unwrap();
    let at = data.windows(12).position(|bytes| bytes == b"number 2500.").unwrap();
    data[at] ^= 1;
    folder.write("db/fewsync.data", data);
    let said = folder.ok("salvage db rest");
    assert!(
        said.starts_with("lost: in \"t\", what lay after id = 2") && said.contains("fewsync.data"),
        "{said}"
    );
    assert!((4700..5000).contains(&folder.ok("scan rest t").lines().count()));
    folder.fails("salvage db db", 1, "db");
    folder.fails("salvage . other", 1, "there is no database here");
}

#[test]
fn prepared_transactions_are_listed_and_ended() {
    let folder = Folder::with_numbers(1);
    let db = fewsync::Database::open(folder.path("db")).unwrap();
    for (id, n) in [(&b"kept\xff"[..], 2), (b"undone", 3)] {
        let mut txn = db.begin().unwrap();
        txn.table("t").unwrap().insert((n, n * n)).unwrap();
        txn.prepare(id).unwrap();
    }
    drop(db);
    assert_eq!(folder.ok("prepared db"), "kept\\xff\nundone\n");
    folder.fails("delete db t --from 0", 1, "is prepared");
    folder.fails("prepared db --commit kept", 1, "no transaction is prepared as kept");
    assert_eq!(folder.ok("prepared db --commit kept\\xff"), "committed kept\\xff\n");
    assert_eq!(folder.ok("prepared db --rollback undone"), "rolled back undone\n");
    assert_eq!(
        folder.ok("prepared db") + &folder.ok("scan db t --format csv"),
        "n,square\n0,0\n2,4\n"
    );
}
