//! The benchmark on real MariaDB and PostgreSQL servers, which these tests start for themselves.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use fewsync_bench::insert::{self, FlushCase, Settings, Step};
use fewsync_bench::{LocalMariaDb, Progress, Report};
use mysql::prelude::Queryable;

const PASSWORD: &str = "not-in-any-result";
const NOBODY: u32 = 65_534;

/// Looks on the `PATH`, and where Debian puts servers.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path().join("bin"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&path)
        .chain(["/usr/sbin".into()])
        .chain(versions)
        .map(|dir| dir.join(name));
    candidates
        .find(|candidate| candidate.is_file())
        .unwrap_or_else(|| panic!("{name} is missing; scripts/test installs it"))
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&said));
}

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
        succeed(install.arg(format!("--datadir={}", dir.path().display())));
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

struct Postgres(tempfile::TempDir);

impl Postgres {
    /// PostgreSQL refuses to run as root.
    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(program(name));
        if fs::metadata(self.0.path()).unwrap().uid() == NOBODY {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(self.0.path()).args(["-D", "data"]);
        command
    }

    fn connect(&self) -> postgres::Client {
        postgres::Client::connect(&self.url(PASSWORD), postgres::NoTls).unwrap()
    }
}

impl Server for Postgres {
    fn start() -> Self {
        let server = Self(tempfile::tempdir().unwrap());
        let dir = server.0.path();
        fs::write(dir.join("password"), PASSWORD).unwrap();
        if fs::metadata(dir).unwrap().uid() == 0 {
            [dir, &dir.join("password")]
                .iter()
                .for_each(|path| std::os::unix::fs::chown(path, Some(NOBODY), None).unwrap());
        }
        succeed(server.command("initdb").args([
            "-U",
            "bench",
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "--no-sync",
            "--no-locale",
        ]));
        let options = format!("-h '' -k '{}' -p 5432 -c synchronous_commit=off", dir.display());
        succeed(server.command("pg_ctl").args(["start", "-w", "-l", "server.log", "-o", &options]));
        server.connect().batch_execute("create table pi1 (n int)").unwrap();
        server
    }

    fn url(&self, password: &str) -> String {
        format!("postgres://bench:{password}@/postgres?host={}", self.0.path().display())
    }

    fn tables(&self) -> Vec<String> {
        let rows = self
            .connect()
            .query("select tablename::text from pg_tables where schemaname = 'public'", &[])
            .unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl").args(["stop", "-m", "immediate"]).output();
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
        server.take_if(|_| matches!(progress, Progress::Running { step: "l.i2", .. }));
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
