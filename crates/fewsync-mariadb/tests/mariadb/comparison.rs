//! The comparison of storage engines, at a tiny size.

use std::time::Duration;

use fewsync_bench::insert::{Settings, Step};
use fewsync_bench::mariadb::{Comparison, Part};

use crate::server::Server;

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn each_engine_runs_with_the_settings_that_it_is_given() {
    // It says where the program and the plugins are.
    let server = Server::start(&[]);
    let paths = server.connect().table("SELECT @@basedir, @@plugin_dir").concat();
    let mut insert = Settings::default();
    (insert.rows, insert.steps) = (2000, vec![Step::ALL[0], Step::ALL[2]]);
    (insert.write_time, insert.settle_time) = (Duration::from_millis(100), Duration::ZERO);
    insert.query_time = insert.write_time;
    let mut comparison = Comparison {
        mariadbd: format!("{}/sbin/mariadbd", paths[0]).into(),
        plugin_dir: paths[1].clone().into(),
        dir: server.dir().into(),
        memory_bytes: 8 << 20,
        parts: vec![Part::Insert],
        insert,
        threads: 2,
        oltp_time: Duration::from_secs(1),
    };
    for (engine, memory) in [
        ("innodb-no-fsync", "innodb_buffer_pool_size"),
        ("myrocks", "rocksdb_block_cache_size"),
        ("fewsync", "fewsync_memory"),
    ] {
        let (report, outcome) = comparison.run(engine.parse().unwrap(), &mut |_| true);
        outcome.unwrap();
        assert_eq!(report.results.len(), 4);
        let settings = &report.settings["insert_settings"];
        let default_engine = settings["default_storage_engine"].as_str().unwrap().to_lowercase();
        assert!(memory.starts_with(&default_engine) && settings[memory] == "8388608", "{settings}");
    }

    (comparison.parts, comparison.memory_bytes) = (vec![Part::Oltp], 1 << 20);
    let (report, outcome) = comparison.run("fewsync".parse().unwrap(), &mut |_| true);
    outcome.unwrap();
    assert_eq!(report.settings["oltp_settings"]["fewsync_flush_log_at_trx_commit"], "1");
    let [updates, .., selects] = &report.results[..] else { panic!("{report:?}") };
    assert!(updates.syncs.unwrap() >= updates.ops / 2 && updates.ops > 0, "{updates:?}");
    assert!(selects.name == "oltp_point_select" && selects.ops > 0, "{selects:?}");
}
