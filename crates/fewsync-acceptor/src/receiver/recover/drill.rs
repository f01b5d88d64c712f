//! Rehearses a recovery in a scratch directory, with a server that nothing can reach or hear of.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use super::RecoveryPlan;
use super::settings::{AUTO_CONF, line};
use crate::error::io_error;
use crate::{Error, Result};

/// With these alone it archives nothing, takes no connection, and keeps to the scratch directory.
const SETTINGS: [(&str, &str); 7] = [
    ("listen_addresses", ""),
    ("unix_socket_directories", "."),
    ("hot_standby", "off"),
    ("archive_mode", "off"),
    ("fsync", "off"),
    ("lc_messages", "C"),
    ("max_prepared_transactions", "10000"),
];

const SHOWN_LINES: usize = 6;

impl RecoveryPlan {
    /// Restores the backup under `scratch`, has PostgreSQL replay it up to the plan's end, and
    /// removes it again. The server stops there without a promotion, so it makes no timeline.
    ///
    /// `bin` holds `postgres` of the cluster's major version. Without it, Debian's place for that
    /// version is tried, and then the `PATH`. The user must not be root.
    pub fn drill(
        &self,
        scratch: impl AsRef<Path>,
        bin: Option<&Path>,
        restore_command: &str,
    ) -> Result<()> {
        if let Some(location) = self.new_tablespaces.first() {
            return Err(Error::Refused(format!(
                "the WAL makes a tablespace in {}, where a drill would write; take a new backup first",
                location.display()
            )));
        }
        let (program, scratch) = (self.find_postgres(bin)?, crate::absolute(scratch.as_ref()));
        let scratch = tempfile::TempDir::with_prefix_in("fewsync-drill-", &scratch)
            .map_err(io_error("make a directory", &scratch))?;
        let mut destination = self
            .claim(&scratch.path().join("data"), |oid, _| scratch.path().join(oid.to_string()))?;
        self.fill(&mut destination)?;
        let own = SETTINGS.map(|(name, value)| line(name, value)).concat();
        destination.write("postgresql.conf", own.as_bytes())?;
        destination
            .write(AUTO_CONF, self.settings(restore_command, true, "shutdown").as_bytes())?;
        destination.write("pg_hba.conf", b"local all all reject\n")?;
        destination.write("pg_ident.conf", b"")?;
        destination.write_control()?;

        let log = scratch.path().join("server.log");
        let status = self.run_server(&program, &destination.data, &log)?;
        let log =
            String::from_utf8_lossy(&fs::read(&log).map_err(io_error("read", &log))?).into_owned();
        let stopped_at = |line: &str| {
            line.split_once("recovery stopping after WAL location (LSN)")?
                .1
                .split('"')
                .nth(1)?
                .parse()
                .ok()
        };
        if status.success() && log.lines().find_map(stopped_at) == Some(self.last_record) {
            return Ok(());
        }
        let lines = Vec::from_iter(log.lines());
        Err(Error::Refused(format!(
            "PostgreSQL did not reach {}; its log ends: {}",
            self.end_lsn,
            lines[lines.len().saturating_sub(SHOWN_LINES)..].join(" | ")
        )))
    }

    fn find_postgres(&self, bin: Option<&Path>) -> Result<PathBuf> {
        let major = self.layout.major_version().unwrap_or_default();
        let debian = PathBuf::from(format!("/usr/lib/postgresql/{major}/bin/postgres"));
        let program = match bin {
            Some(bin) => crate::absolute(&bin.join("postgres")),
            None if debian.is_file() => debian,
            None => "postgres".into(),
        };
        let said = Command::new(&program).arg("--version").output();
        let said = said.map(|output| String::from_utf8_lossy(&output.stdout).into_owned());
        let number = |text: &str| {
            text.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok())
        };
        let found = match said {
            Ok(said) if number(&said) == Some(major) => return Ok(program),
            Ok(said) => format!("is {}", said.trim()),
            Err(cause) => format!("cannot be run: {cause}"),
        };
        let program = program.display();
        Err(Error::Settings(format!(
            "the drill needs PostgreSQL {major}, and {program} {found}; give its directory with --pg-bin"
        )))
    }

    fn run_server(&self, program: &Path, data: &Path, log: &Path) -> Result<ExitStatus> {
        let log = File::create(log).map_err(io_error("create", log))?;
        let mut command = Command::new(program);
        command.arg("-D").arg(data).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        let mut server = command.spawn().map_err(io_error("run", program))?;
        loop {
            if let Some(status) = server.try_wait().map_err(io_error("wait for", program))? {
                return Ok(status);
            }
            if !self.recovery.stopper.sleep(Duration::from_millis(20)) {
                // On this signal it ends its own processes at once.
                let pid = rustix::process::Pid::from_child(&server);
                let quit = rustix::process::kill_process(pid, rustix::process::Signal::QUIT);
                quit.map_err(Into::into)
                    .and_then(|()| server.wait())
                    .map_err(io_error("stop", program))?;
                self.recovery.check_stopper()?;
            }
        }
    }
}
