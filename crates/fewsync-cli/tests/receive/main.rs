//! The receiver and its commands, with real PostgreSQL servers.

mod backups;
mod connecting;
mod disasters;
mod guide;
mod keeping;
mod mixing;
mod operating;
mod other_archives;
mod protection;
mod recovering;
mod restoring;
mod serving;
mod strays;
#[cfg(target_os = "linux")]
mod syncs;
mod takeover;
mod timelines;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fewsync_acceptor::Lsn;
use fewsync_test_postgres::*;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

const STOP_RECOVERY: i32 = 200;
const MONITOR: &str = "--metrics 127.0.0.1:0";

/// A primary with a table `t`, and a folder for receivers.
struct Site {
    primary: Postgres,
    home: Home,
}

/// A process whose standard error goes to a file. Dropping it kills it.
struct Running {
    child: Child,
    log: PathBuf,
}

/// The exit code and all that a command printed.
fn outcome(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
    )
}

#[track_caller]
fn assert_exit(command: &mut Command, code: i32, words: &str) {
    let (found, said) = outcome(command);
    assert!(
        found == code && said.contains(words) && !said.contains(PASSWORD),
        "{command:?}: exit {found}: {said}"
    );
}

/// The names of the segments in a directory, in order.
fn segments(dir: &Path) -> Vec<String> {
    let names =
        fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names
        .filter(|name| name.starts_with('0') && name.len() >= 24 && !name.contains("backup"))
        .collect();
    names.sort();
    names
}

fn position(server: &Postgres) -> Lsn {
    server.sql("select pg_current_wal_flush_lsn()").parse().unwrap()
}

/// Commits a row and about this many KiB of WAL.
fn insert(server: &Postgres, n: i32, kib: usize) {
    server.sql(&format!("insert into t values ({n}); select pg_logical_emit_message(true, 'p', repeat('x', {kib} * 1024))"));
}

fn rows(server: &Postgres) -> String {
    server.sql("select string_agg(n::text, ' ' order by n) from t")
}

fn await_sync(server: &Postgres, count: usize) {
    let query = "select count(*) from pg_stat_replication where sync_state in ('sync', 'quorum') and state = 'streaming'";
    wait_until("commits wait for the receiver", || server.sql(query) == count.to_string());
    // No commit waits until the checkpointer has reloaded the setting too, and no view shows that.
    server.sql("checkpoint");
}

fn await_archiver(server: &Postgres) {
    let waiting = "select count(*) from pg_ls_archive_statusdir() where name like '%.ready'";
    wait_until("the other archive has caught up", || server.sql(waiting) == "0");
}

fn wait_for_standbys(server: &Postgres, names: &str) {
    server.configure(&[&format!("synchronous_standby_names='{names}'")]);
    server.control(&["reload"]);
}

/// It has a slot, since a checkpoint could otherwise remove WAL that it has yet to fetch.
fn standby_of(server: &Postgres) -> Postgres {
    let standby = server.back_up(&["-R", "--create-slot", "--slot=standby"]);
    standby.configure(&["synchronous_standby_names=''"]);
    standby.control(&["start"]);
    standby
}

/// Starts a base backup as a standby, with these settings.
fn start_standby(backup: &Postgres, settings: &[&str]) {
    backup.configure(settings);
    backup.home.write("data/standby.signal", "");
    backup.control(&["start"]);
}

fn await_rows(server: &Postgres, wanted: &str) {
    wait_until("the standby has the rows", || rows(server) == wanted);
}

/// Starts a server that is set up to recover, and says whether it came to its end.
fn run_recovery(server: &Postgres) -> bool {
    let logged = server.log().len();
    server.try_control(&["start", "-W"]);
    let has = |words| server.log()[logged..].contains(words);
    wait_until("the recovery ends", || {
        has("ready to accept connections") || has("database system is shut down")
    });
    has("ready to accept connections")
}

/// The flags for a receiver that may stream from any of these.
fn hosts(servers: &[&Postgres]) -> String {
    let sockets =
        Vec::from_iter(servers.iter().map(|server| server.home.path().display().to_string()));
    format!("-h {} -p 5432", sockets.join(","))
}

impl Site {
    fn new() -> Self {
        Self::of(Release::Usual, 1)
    }

    fn of(release: Release, segment_mib: u32) -> Self {
        let settings = [
            "fsync=off",
            "wal_log_hints=on",
            &format!("min_wal_size={}MB", 2 * segment_mib),
            "autovacuum=off",
            "wal_retrieve_retry_interval=100ms",
        ];
        let (primary, home) = (
            Postgres::start(release, &[&format!("--wal-segsize={segment_mib}")], &settings),
            Home::default(),
        );
        primary.sql("create table t (n int)");
        // The server's user may be unable to reach the build's folder.
        let (built, own) = (env!("CARGO_BIN_EXE_fewsync"), home.path().join("fewsync"));
        if fs::hard_link(built, &own).is_err() {
            output_of(Command::new("cp").arg(built).arg(own));
        }
        Self { primary, home }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// A command with no server in its environment.
    fn bare(&self, arguments: &str) -> Command {
        let mut command = self.home.command(self.path("fewsync"));
        command.args(arguments.split_whitespace());
        command
    }

    fn fewsync(&self, arguments: &str) -> Command {
        let mut command = self.bare(arguments);
        self.primary.point_at(&mut command);
        command
    }

    fn spawn(&self, command: &mut Command) -> Running {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let log = self.path(&format!("{}.log", COUNT.fetch_add(1, Relaxed)));
        let file = fs::File::create(&log).unwrap();
        Running {
            child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(),
            log,
        }
    }

    /// A receiver that streams into `dir`, through a slot of that name.
    fn receive_from(&self, server: &Postgres, dir: &str, flags: &str) -> Running {
        let receiver = self.spawn(
            server.point_at(&mut self.bare(&format!("wal receive -D {dir} -S {dir} {flags}"))),
        );
        receiver.await_line("streaming from");
        receiver
    }

    /// One in `wal` that commits wait for.
    fn receive(&self, flags: &str) -> Running {
        let receiver = self.receive_from(&self.primary, "wal", flags);
        wait_for_standbys(&self.primary, "fewsync");
        await_sync(&self.primary, 1);
        receiver
    }

    /// A backup without WAL of its own, whose commits wait for nobody.
    fn back_up(&self) -> Postgres {
        let backup = self.primary.back_up(&["-X", "none"]);
        backup.configure(&["synchronous_standby_names=''"]);
        backup
    }

    fn destroy_primary(&self) {
        self.primary.control(&["stop", "-m", "immediate"]);
        fs::remove_dir_all(self.primary.data()).unwrap();
    }

    fn restore_command(&self, sources: &str) -> String {
        format!(
            "{} wal restore {} %f %p",
            self.path("fewsync").display(),
            sources.replace('~', &self.home.path().to_string_lossy())
        )
    }

    /// Says whether the recovery came to its end. In `sources`, `~` is the receivers' folder.
    fn try_recover(&self, backup: &Postgres, sources: &str) -> bool {
        backup.configure(&[
            &format!("restore_command='{}'", self.restore_command(sources)),
            "recovery_target_action=promote",
        ]);
        backup.home.write("data/recovery.signal", "");
        run_recovery(backup)
    }

    /// Takes a backup into `wal`, and gives its name.
    fn take_backup(&self, flags: &str) -> String {
        let taken = output_of(&mut self.fewsync(&format!("wal backup -D wal --json {flags}")));
        serde_json::from_str::<Value>(&taken).unwrap()["name"].as_str().unwrap().into()
    }

    /// `wal recover` into the data directory of `server`.
    fn prepare(&self, server: &Postgres, flags: &str) -> Command {
        let mut command = self.bare(&format!("wal recover {flags} --pgdata"));
        command.arg(server.data());
        command
    }

    /// A server that has recovered from these sources to this target, and waits for no standby.
    #[track_caller]
    fn recovered(&self, flags: &str) -> Postgres {
        let server = self.primary.without_data();
        output_of(&mut self.prepare(&server, flags));
        server.configure(&["synchronous_standby_names=''"]);
        assert!(run_recovery(&server));
        server
    }

    /// The kinds of problem that `wal check` finds.
    fn problems(&self, flags: &str) -> String {
        let output = self.fewsync(&format!("wal check -D wal --json {flags}")).output().unwrap();
        let found: Value = serde_json::from_slice(&output.stdout).unwrap();
        let kinds = Vec::from_iter(
            found["problems"].as_array().unwrap().iter().map(|own| own["kind"].as_str().unwrap()),
        );
        assert!(
            output.status.success() == kinds.is_empty() && found["protected"] == kinds.is_empty()
        );
        kinds.join(" ")
    }

    /// Makes the primary archive into `other`, and gives that path.
    fn archive_elsewhere(&self) -> String {
        output_of(self.home.command("mkdir").arg("other"));
        let archive = self.path("other").display().to_string();
        self.primary.configure(&["archive_mode=on", &format!("archive_command='cp %p {archive}'")]);
        self.primary.control(&["restart"]);
        archive
    }

    #[track_caller]
    fn recover(&self, backup: &Postgres, sources: &str) {
        assert!(self.try_recover(backup, sources));
    }

    fn status(&self, dir: &str) -> Value {
        serde_json::from_str(&output_of(&mut self.bare(&format!("wal status -D {dir} --json"))))
            .unwrap()
    }

    /// Sends a replication command to a receiver that listens.
    fn ask(&self, receiver: &Running, command: &str) -> Command {
        let mut psql = self.primary.tool("psql");
        let target = format!("host=127.0.0.1 port={} replication=true", receiver.port());
        psql.args(["-XAt", &target, "-c", command]);
        psql
    }

    fn await_position(&self, dir: &str, wanted: Lsn) {
        let is_there =
            |status: Value| status["flush_lsn"].as_str().unwrap().parse::<Lsn>().unwrap() >= wanted;
        let has_wal = || self.path(dir).join("fewsync.state").exists();
        wait_until("the receiver catches up", || has_wal() && is_there(self.status(dir)));
    }

    /// A certificate and its key as PostgreSQL's manual makes them: self-signed, or of version 1 under `signer`.
    fn certificate(&self, name: &str, common_name: &str, signer: Option<&str>) {
        let openssl =
            |words: String| output_of(self.home.command("openssl").args(words.split(' ')));
        let request = format!("req -new -nodes -text -keyout {name}.key -subj /CN={common_name}");
        match signer {
            None => openssl(format!("{request} -x509 -out {name}.crt")),
            Some(signer) => {
                openssl(format!("{request} -out {name}.csr"));
                openssl(format!(
                    "x509 -req -in {name}.csr -CA {signer}.crt -CAkey {signer}.key -CAcreateserial -out {name}.crt"
                ))
            }
        };
    }
}

impl Running {
    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// What follows `words` in their line.
    #[track_caller]
    fn await_line(&self, words: &str) -> String {
        let found = || Some(self.log().split_once(words)?.1.split_once('\n')?.0.trim().to_owned());
        wait_until(words, || found().is_some());
        found().unwrap()
    }

    /// Waits until a route of its monitor gives this status, with these words.
    #[track_caller]
    fn await_route(&self, route: &str, status: u16, words: &str) {
        let address = self.await_line("serving metrics on");
        wait_until(&format!("{route} gives {status} and {words:?}"), || {
            let answer = operating::get(&address, route);
            answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(words)
        });
    }

    fn metric(&self, name: &str) -> u64 {
        operating::metric(&self.await_line("serving metrics on"), name)
    }

    fn port(&self) -> String {
        self.await_line("listening on 127.0.0.1:")
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    fn stop(mut self) {
        self.signal(Signal::TERM);
        assert!(self.child.wait().unwrap().success() && !self.log().contains(PASSWORD));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("A process's log:\n{}", self.log());
        }
    }
}
