//! Real PostgreSQL servers for tests, each on a socket in a folder of its own.
#![forbid(unsafe_code)]

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The superuser.
pub const USER: &str = "tester";

/// Its password.
pub const PASSWORD: &str = "not-in-any-result";

const NOBODY: u32 = 65_534;

/// Looks where Debian puts servers, and on the `PATH`.
pub fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let dirs = versions.map(|entry| entry.path().join("bin")).chain(std::env::split_paths(&path));
    dirs.chain(["/usr/sbin".into()])
        .map(|dir| dir.join(name))
        .find(|candidate| candidate.is_file())
        .unwrap_or_else(|| panic!("{name} is missing; scripts/test installs it"))
}

/// A program from conda-forge, where `scripts/test-extra` puts them.
pub fn newest_program(name: &str) -> PathBuf {
    let uid = tempfile::tempfile().unwrap().metadata().unwrap().uid();
    let tools = std::env::var_os("FEWSYNC_TOOLS")
        .map_or(format!("/var/tmp/fewsync-tools-{uid}").into(), PathBuf::from);
    let path = tools.join("bin").join(name);
    assert!(
        path.is_file() && tools.metadata().unwrap().uid() == uid,
        "{} is missing; scripts/test-extra installs it",
        path.display()
    );
    path
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, err] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?}: {err}{out:.2000}");
    out
}

/// Waits for a condition, which must come true within a minute.
#[track_caller]
pub fn wait_until(what: &str, mut is_true: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_true() {
        assert!(began.elapsed() < Duration::from_secs(60), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(30));
    }
}

/// A port on loopback that is free, and that no other test of this program is given.
pub fn free_port() -> u16 {
    // Linux picks those above for connections and for port 0, so it could pick ours meanwhile.
    const PORTS: Range<u32> = 20_000..32_768;
    static TRIED: AtomicU32 = AtomicU32::new(0);
    // Each process begins at another place.
    let numbers = PORTS.map(|_| std::process::id() * 100 + TRIED.fetch_add(1, Relaxed));
    let mut ports = numbers.map(|number| (PORTS.start + number % PORTS.len() as u32) as u16);
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("no port is free")
}

/// A scratch folder of a user whom PostgreSQL will run as, which root is not.
#[derive(Debug)]
pub struct Home(tempfile::TempDir);

impl Default for Home {
    fn default() -> Self {
        let dir = tempfile::tempdir().unwrap();
        if dir.path().metadata().unwrap().uid() == 0 {
            std::os::unix::fs::chown(&dir, Some(NOBODY), None).unwrap();
        }
        Self(dir)
    }
}

impl Home {
    /// The folder.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// A command that runs there as that user, with none of this process's `PG` and `AWS` settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        if self.path().metadata().unwrap().uid() == NOBODY {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", self.path());
        command.current_dir(self.path());
        command
    }

    /// Writes a file that only that user can read.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        std::os::unix::fs::chown(&path, Some(self.path().metadata().unwrap().uid()), None).unwrap();
        path
    }
}

/// Which build of PostgreSQL.
#[derive(Clone, Copy, Debug)]
pub enum Release {
    /// The system's.
    Usual,
    /// conda-forge's.
    Newest,
}

/// A data directory, and its server if that runs. Dropping it stops the one and removes the other.
#[derive(Debug)]
pub struct Postgres {
    /// It holds the socket, `data` and `server.log`.
    pub home: Home,
    /// It listens on loopback too, if `listen_addresses` is set.
    pub port: u16,
    release: Release,
}

impl Postgres {
    /// Makes a cluster with more flags for `initdb`, and starts it with these settings.
    pub fn start(release: Release, flags: &[&str], settings: &[&str]) -> Self {
        let server = Self { home: Home::default(), port: 5432, release };
        server.home.write("password", PASSWORD);
        let usual = [
            "-D",
            "data",
            "-U",
            USER,
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "--no-sync",
            "--no-locale",
        ];
        output_of(server.tool("initdb").args(usual).args(flags));
        server.configure(&["listen_addresses=''", "shared_buffers=16MB"]);
        server.configure(settings);
        server.control(&["start"]);
        server
    }

    /// A place for another server of the same build.
    pub fn without_data(&self) -> Self {
        Self { home: Home::default(), port: 5432, release: self.release }
    }

    /// A base backup, whose server is not started.
    pub fn back_up(&self, flags: &[&str]) -> Self {
        let copy = self.without_data();
        output_of(
            self.tool("pg_basebackup")
                .args(["-c", "fast", "--no-sync", "--no-manifest", "-D"])
                .arg(copy.data())
                .args(flags),
        );
        copy
    }

    /// Adds settings for the next start or reload.
    pub fn configure(&self, settings: &[&str]) {
        let mut file = fs::File::options()
            .append(true)
            .open(self.data().join("postgresql.auto.conf"))
            .unwrap();
        settings.iter().for_each(|setting| writeln!(file, "{setting}").unwrap());
    }

    /// One of its programs, set to connect to it.
    pub fn tool(&self, name: &str) -> Command {
        let mut command = self.home.command(self.bin().join(name));
        self.point_at(&mut command);
        command
    }

    /// Where its programs are.
    pub fn bin(&self) -> PathBuf {
        let find = if matches!(self.release, Release::Usual) { program } else { newest_program };
        find("initdb").canonicalize().unwrap().with_file_name("")
    }

    /// Sets libpq's environment to connect to it.
    pub fn point_at<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("PGHOST", self.home.path()).env("PGPORT", self.port.to_string());
        command.envs([("PGUSER", USER), ("PGPASSWORD", PASSWORD), ("PGDATABASE", "postgres")])
    }

    /// The same as a connection string.
    pub fn conninfo(&self) -> String {
        format!(
            "host={} port={} user={USER} password={PASSWORD} dbname=postgres",
            self.home.path().display(),
            self.port
        )
    }

    /// Runs `pg_ctl`, and says whether that succeeded.
    pub fn try_control(&self, words: &[&str]) -> bool {
        let options = format!("-k '{}' -p {}", self.home.path().display(), self.port);
        self.tool("pg_ctl")
            .args(["-D", "data", "-l", "server.log", "-o", &options])
            .args(words)
            .output()
            .unwrap()
            .status
            .success()
    }

    /// Runs `pg_ctl`, which must succeed.
    #[track_caller]
    pub fn control(&self, words: &[&str]) {
        assert!(self.try_control(words), "pg_ctl {words:?}: {}", self.log());
    }

    /// Its data directory.
    pub fn data(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// All that it has logged.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.home.path().join("server.log")).unwrap_or_default())
            .into()
    }

    /// Runs statements, and gives what they print. Commits that wait for a minute fail the test.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        let mut limited = self.home.command("timeout");
        limited.arg("60").arg(self.bin().join("psql")).args(["-XAtq", "-c", statements]);
        output_of(self.point_at(&mut limited)).trim().into()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.try_control(&["stop", "-m", "immediate"]);
        if std::thread::panicking() {
            eprintln!("The server's log:\n{}", self.log());
        }
    }
}
