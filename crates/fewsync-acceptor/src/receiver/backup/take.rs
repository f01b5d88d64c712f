//! `BASE_BACKUP`, as PostgreSQL has spoken it since version 15.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use fewsync_disk::{ErrorKind, Volume};

use super::{Backup, BackupCompression, BackupWriter};
use crate::connect::Dialer;
use crate::error::require;
use crate::events::Events;
use crate::net::{COPY_DATA, Client, Row};
use crate::receiver::directory::{WalFiles, WalPath};
use crate::receiver::primary::{Primary, Server};
use crate::wal::Tli;
use crate::{ConnectOptions, Error, Lsn, Result, Stopper};

const OLDEST_MAJOR: u32 = 15;

/// A spread checkpoint may take most of `checkpoint_timeout`, which can be a day.
const CHECKPOINT_PATIENCE: Duration = Duration::from_secs(2 * 86_400);
const DATA_PATIENCE: Duration = Duration::from_secs(600);

/// How long the directory's WAL may stand still before the backup gives up on its receiver.
const WAL_PATIENCE: Duration = Duration::from_secs(10);

/// How to take a base backup.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BackupOptions {
    compression: BackupCompression,
    spreads_checkpoint: bool,
    max_rate: Option<u64>,
    pub(crate) stopper: Stopper,
    pub(crate) events: Events,
}

impl BackupOptions {
    /// With the default compression, an immediate checkpoint, and no limit on its rate.
    pub fn new() -> Self {
        Self::default()
    }

    /// How to compress it.
    pub fn compression(self, compression: BackupCompression) -> Self {
        Self { compression, ..self }
    }

    /// Whether the first checkpoint takes its usual time, which spares the server a burst of writes.
    pub fn spread_checkpoint(self, spreads_checkpoint: bool) -> Self {
        Self { spreads_checkpoint, ..self }
    }

    /// The most bytes a second that the server sends, from 32 KiB to 1 GiB.
    pub fn max_rate(self, bytes: u64) -> Self {
        Self { max_rate: Some(bytes), ..self }
    }

    /// Calls `listener` with each warning of the server's.
    pub fn on_event(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { events: Events::to(listener), ..self }
    }

    /// What makes [`take`](Self::take) remove its files and fail. Clones share it, and a stop is final.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.max_rate {
            Some(rate) if !(32 << 10..=1 << 30).contains(&rate) => {
                Err(Error::Settings("a backup's rate must be from 32 KiB to 1 GiB a second".into()))
            }
            _ => Ok(()),
        }
    }

    /// Takes a backup into the directory of a receiver that is running. It returns once the backup
    /// and the WAL that it needs are both durable there.
    pub fn take(&self, server: &ConnectOptions, dir: impl AsRef<Path>) -> Result<Backup> {
        self.take_from(&server.resolve()?, dir.as_ref())
    }

    pub(crate) fn take_from(&self, dialer: &Dialer, dir: &Path) -> Result<Backup> {
        self.check()?;
        if dir.metadata().is_ok_and(|dir| dir.uid() != rustix::process::geteuid().as_raw()) {
            return Err(Error::Refused(format!(
                "{}: it is another user's, whose receiver could not read this user's backup; take it as that user",
                dir.display()
            )));
        }
        let client = dialer.for_purpose("backup").connect_to_primary(Some(&self.stopper))?;
        let mut primary = Primary(client);
        if primary.major_version() < Some(OLDEST_MAJOR) {
            return Err(Error::Refused(format!(
                "a base backup needs PostgreSQL {OLDEST_MAJOR} or later, and the server is {}",
                primary.version()
            )));
        }
        let server = primary.describe()?;
        let files = self.await_wal(dir, &server, Lsn::ZERO..Lsn::ZERO)?;
        files.place.has_group_access.store(primary.has_group_access()?, Relaxed);
        let mut writer =
            BackupWriter::begin(&files.place, server.identity.system_id, self.compression)?;
        writer.note_standby_names(primary.show("synchronous_standby_names")?);

        let Primary(mut client) = primary;
        let rate =
            self.max_rate.map(|rate| format!(", MAX_RATE {}", rate >> 10)).unwrap_or_default();
        client.send_command(&format!(
            "BASE_BACKUP (LABEL 'fewsync {}', CHECKPOINT '{}', WAIT false, MANIFEST 'yes', MANIFEST_CHECKSUMS 'CRC32C'{rate})",
            writer.name(),
            if self.spreads_checkpoint { "spread" } else { "fast" }
        ))?;
        let mut reply = Reply { client, options: self, pending: io::Cursor::default(), next: None };
        let (start, _) = position(&reply.rows_until(b'H')?)?;
        // The checkpoint's record lies beyond the start, so a missing receiver shows now.
        self.await_wal(dir, &server, start..start + 1)?;
        reply.store(&mut writer)?;
        let ((end, timeline), finished) = (position(&reply.rows_until(b'Z')?)?, SystemTime::now());
        reply.client.say_goodbye();
        self.await_wal(dir, &server, start..end)?;
        writer.finish(timeline, start..end, finished)
    }

    /// Waits until the directory has this stretch of the server's WAL, or if that is empty, any.
    fn await_wal(
        &self,
        dir: &Path,
        server: &Server,
        wal: std::ops::Range<Lsn>,
    ) -> Result<WalFiles> {
        let (mut end, mut moved) = (Lsn::ZERO, Instant::now());
        let refused = |cause: String| Err(Error::Refused(format!("{}: {cause}", dir.display())));
        while moved.elapsed() < WAL_PATIENCE {
            match WalFiles::of_directory(&Volume::default(), dir, None) {
                Ok(files) => {
                    let (ours, theirs) =
                        (files.catalog.cluster.system_id, server.identity.system_id);
                    if ours != theirs || !files.catalog.lineage.agrees_with(&server.lineage) {
                        let other = if ours == theirs { "history" } else { "cluster" };
                        return refused(format!(
                            "it holds the WAL of another {other} than the server's"
                        ));
                    }
                    let path = WalPath::of(&files, &server.lineage);
                    if path.whole_up_to(wal.start) >= wal.end {
                        return Ok(files);
                    } else if path.end() >= wal.end {
                        return refused(format!(
                            "it lacks the WAL from {}, where the backup begins",
                            wal.start
                        ));
                    } else if path.end() > end {
                        (end, moved) = (path.end(), Instant::now());
                    }
                }
                // A receiver that has just started makes its files with the first WAL, and one
                // that is writing may seem to have left damage.
                Err(Error::Store(error)) if error.kind() == ErrorKind::NotFound => {}
                Err(Error::Store(_)) if moved.elapsed() < WAL_PATIENCE / 2 => {}
                Err(error) => return Err(error),
            }
            if !self.stopper.sleep(Duration::from_millis(10) + moved.elapsed() / 10) {
                return Err(Error::Network("the backup was stopped".into()));
            }
        }
        refused("no receiver is storing this server's WAL here, and a backup needs it; start `fewsync wal receive` first".into())
    }
}

/// The position and the timeline that a result begins with.
fn position(rows: &[Row]) -> Result<(Lsn, Tli)> {
    require!(!rows.is_empty(), "the server gave no position for the backup");
    Ok((rows[0].get(0)?, Tli(rows[0].get(1)?)))
}

/// What follows in the copy.
enum Part {
    Archive(Option<(u32, String)>),
    Manifest,
    End,
}

impl Part {
    /// From an archive's name and the location of its tablespace.
    fn of_archive(fields: &[u8]) -> Result<Self> {
        let text = str::from_utf8(fields)
            .map_err(|_| Error::Refused("the location of a tablespace is not UTF-8".into()))?;
        let (name, location) =
            text.trim_end_matches('\0').split_once('\0').unwrap_or(("base.tar", ""));
        match name.trim_end_matches(".tar").parse() {
            Ok(oid) => Ok(Self::Archive(Some((oid, location.into())))),
            Err(_) if name == "base.tar" => Ok(Self::Archive(None)),
            Err(_) => Err(Error::Protocol("the server sent an archive of an unknown name".into())),
        }
    }
}

/// The server's answer. As a reader, it gives the bytes of the current part.
struct Reply<'a> {
    client: Client,
    options: &'a BackupOptions,
    /// What the caller had no room for.
    pending: io::Cursor<Vec<u8>>,
    /// Set once the current part has ended.
    next: Option<Part>,
}

impl Reply<'_> {
    fn rows_until(&mut self, last: u8) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        loop {
            match self.client.wire.expect(CHECKPOINT_PATIENCE)? {
                (tag, _) if tag == last => return Ok(rows),
                (b'D', body) => rows.extend(Row::decode(body)),
                (b'N', body) => warn(self.options, body),
                (b'T' | b'C' | b'S', _) => {}
                (tag, body) => return Err(Client::unexpected(tag, body)),
            }
        }
    }

    fn store(&mut self, writer: &mut BackupWriter) -> Result<()> {
        require!(self.next_bytes(&mut [0])? == 0, "the server sent data before naming it");
        loop {
            match self.next.take() {
                Some(Part::Archive(tablespace)) => writer.add_archive(tablespace, self)?,
                Some(Part::Manifest) => writer.add_manifest(self)?,
                Some(Part::End) | None => return Ok(()),
            }
        }
    }

    fn next_bytes(&mut self, buf: &mut [u8]) -> Result<usize> {
        while self.next.is_none() {
            if self.options.stopper.is_stopped() {
                return Err(Error::Network("the backup was stopped".into()));
            }
            match self.client.wire.expect(DATA_PATIENCE)? {
                (COPY_DATA, [b'd', bytes @ ..]) if !bytes.is_empty() => {
                    let (now, later) = bytes.split_at(bytes.len().min(buf.len()));
                    buf[..now.len()].copy_from_slice(now);
                    self.pending.set_position(0);
                    later.clone_into(self.pending.get_mut());
                    return Ok(now.len());
                }
                (COPY_DATA, [b'n', fields @ ..]) => self.next = Some(Part::of_archive(fields)?),
                (COPY_DATA, [b'm', ..]) => self.next = Some(Part::Manifest),
                (b'c', _) => self.next = Some(Part::End),
                (b'N', body) => warn(self.options, body),
                (COPY_DATA | b'S', _) => {}
                (tag, body) => return Err(Client::unexpected(tag, body)),
            }
        }
        Ok(0)
    }
}

/// Passes on a warning, such as that of a page that fails its checksum.
fn warn(options: &BackupOptions, notice: &[u8]) {
    // A plain notice has the code of success. One says that WAL must be archived by other means.
    let notice = Client::unexpected(b'E', notice);
    if !notice.has_code("00000") {
        options.events.warn(format_args!("warning: {notice}"));
    }
}

impl Read for Reply<'_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        match self.pending.read(buf)? {
            0 if !buf.is_empty() => self.next_bytes(buf).map_err(io::Error::other),
            count => Ok(count),
        }
    }
}
