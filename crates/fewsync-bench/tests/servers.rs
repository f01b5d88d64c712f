//! The benchmark on real MariaDB and PostgreSQL servers, which these tests start for themselves.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use fewsync_bench::insert::{self, FlushCase, Settings, Step};
use fewsync_bench::{LocalMariaDb, Progress, Report};
use fewsync_test_postgres::{PASSWORD, Postgres, Release, USER, output_of, program};
use mysql::prelude::Queryable;

/// A server with a user `bench`, and a table `pi1` that the benchmark must leave alone.
trait Server {
    fn start() -> Self;
    fn url(&self, password: &str) -> String;
    fn tables(&self) -> Vec<String>;
}

struct MariaDb {
    server: LocalMariaDb,
    _dir: tempfile::TempDir,
}

impl Server for MariaDb {
    fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut install = Command::new(program("mariadb-install-db"));
        install.args([
            "--no-defaults",
            "--skip-test-db",
            "--auth-root-authentication-method=normal",
        ]);
        output_of(
            install.args(
                ["datadir", "tmpdir"].map(|name| format!("--{name}={}", dir.path().display())),
            ),
        );
        let server = LocalMariaDb::start(&program("mariadbd"), dir.path(), &[]).unwrap();
        let setup = format!(
            "grant all on bench.* to bench@localhost identified by '{PASSWORD}'; create table pi1 (n int)"
        );
        mysql::Conn::new(&*server.url("root")).unwrap().query_drop(setup).unwrap();
        Self { server, _dir: dir }
    }

    fn url(&self, password: &str) -> String {
        self.server.url(&format!("bench:{password}"))
    }

    fn tables(&self) -> Vec<String> {
        mysql::Conn::new(&*self.url(PASSWORD)).unwrap().query("show tables").unwrap()
    }
}

impl Server for Postgres {
    fn start() -> Self {
        let server = Postgres::start(Release::Usual, &[], &["synchronous_commit=off"]);
        server.sql("create table pi1 (n int)");
        server
    }

    fn url(&self, password: &str) -> String {
        format!("postgres://{USER}:{password}@/postgres?host={}", self.home.path().display())
    }

    fn tables(&self) -> Vec<String> {
        let names = self.sql("select tablename from pg_tables where schemaname = 'public'");
        names.lines().map(String::from).collect()
    }
}

fn settings() -> Settings {
    let mut settings = Settings::default();
    (settings.rows, settings.clients, settings.steps) = (5000, 2, Step::ALL.to_vec());
    (settings.write_time, settings.query_time) =
        (Duration::from_millis(300), Duration::from_millis(300));
    settings.settle_time = Duration::ZERO;
    settings
}

fn names(report: &Report) -> Vec<&str> {
    report.results.iter().map(|result| &*result.name).collect()
}

fn exercise<S: Server>(engine: &str, durability_setting: &str, refusal: &str) {
    let server = S::start();
    let error = insert::server(&server.url("wrong-password")).err().unwrap().to_string();
    assert!(error.contains(refusal) && !error.contains("wrong-password"), "{error}");

    let url = server.url(PASSWORD);
    let (report, outcome) =
        insert::run(&*insert::server(&url).unwrap(), &settings(), &mut |_| true);
    outcome.unwrap();
    assert_eq!(names(&report).len(), 13);
    assert_eq!(report.settings["engine"], engine);
    assert!(
        report.settings["version"].is_string() && report.settings[durability_setting].is_string()
    );
    assert!(
        report
            .results
            .iter()
            .filter(|result| result.name != "bare/sync")
            .all(|result| result.ops > 0 && result.disk_bytes > Some(0))
    );
    assert!(!serde_json::to_string(&report).unwrap().contains(PASSWORD));
    assert_eq!(server.tables(), ["pi1"]);

    let mut server = Some(server);
    let mut lose_the_server = |progress: Progress<'_>| {
        server.take_if(|_| match progress {
            Progress::Running { step, .. } => step == "l.i2",
            // On a busy machine so short a step may end before its first report.
            Progress::Finished(result) => result.name == "l.i2",
            _ => false,
        });
        true
    };
    let (report, outcome) =
        insert::run(&*insert::server(&url).unwrap(), &settings(), &mut lose_the_server);
    let error = outcome.unwrap_err().to_string();
    assert!(
        error.contains("connect")
            && error.contains("cannot drop fewsync_")
            && !error.contains(PASSWORD),
        "{error}"
    );
    assert!(names(&report).starts_with(&["l.i0", "l.x", "l.i1"]) && report.error.is_some());
    assert!(insert::server(&url).err().unwrap().to_string().contains("connect"));
}

#[test]
fn mariadb() {
    exercise::<MariaDb>("MariaDB", "innodb_flush_log_at_trx_commit", "Access denied");
}

#[test]
fn postgresql() {
    exercise::<Postgres>("PostgreSQL", "synchronous_commit", "password authentication failed");
}

#[test]
fn a_malformed_url_is_not_repeated() {
    for url in [
        "",
        "secret",
        "oracle://u:secret@h/d",
        "mysql://u:secret@h:port/d",
        "mysql://u:secret@h",
        "postgres://u:secret@h:port/d",
    ] {
        let error = insert::server(url).err().unwrap().to_string();
        assert!(error.contains("URL") && !error.contains("secret"), "{error}");
    }
}

#[test]
fn a_flush_case_sets_its_method_and_leaves_nothing_behind() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut settings = settings();
    settings.steps.truncate(1);
    let mariadb = FlushCase::of_mariadb(&program("mariadbd")).unwrap();
    for case in [&FlushCase::of_fewsync()[0], &mariadb[0]] {
        let (report, outcome) = case.run(dir.path(), 16 << 20, &settings, &mut |_| true).unwrap();
        outcome.unwrap();
        assert!(
            report
                .settings
                .as_object()
                .unwrap()
                .values()
                .any(|value| value == "O_DIRECT_NO_FSYNC" || value == "fast")
        );
    }
    settings.steps = Step::ALL.to_vec();
    let (report, outcome) = mariadb[0].run(dir.path(), 16 << 20, &settings, &mut |_| true).unwrap();
    assert!(
        report.results.is_empty()
            && outcome.unwrap_err().to_string().contains("innodb_flush_log_at_trx_commit=1")
    );
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    assert!(
        FlushCase::of_mariadb(Path::new("/bin/true"))
            .unwrap_err()
            .to_string()
            .contains("no MariaDB")
    );
}
