//! The change feed, which reads the log.

mod change;
mod position;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use fewsync_disk::sync::now;
use fewsync_log::{Durability, Position, Reader};

pub use change::{Change, Commit};
pub use position::FeedPosition;

use crate::catalog::Catalog;
use crate::commit::{RecordKind, StageReader, catalog_at, malformed_commit};
use crate::engine::Engine;
use crate::ids::TreeId;
use crate::version::PinnedVersion;
use crate::{Database, Error, ErrorKind, Result, Snapshot};

/// Reads a database's durable commits, in order. It is owned and `Send`, and holds nothing back.
///
/// A commit of a weaker level comes once it has been synced, within a second. If the commits after
/// its position are no longer [kept](crate::Options::feed_bytes), it fails with
/// [`ErrorKind::FellBehind`].
///
/// ```
/// # fn main() -> fewsync::Result<()> {
/// # let dir = tempfile::tempdir().unwrap();
/// use fewsync::{Change, FeedPosition, Options};
///
/// let db = Options::new().feed_bytes(1 << 30).open(dir.path())?;
/// let mut txn = db.write()?;
/// txn.tree("colours")?.put("sky", "blue")?;
/// txn.commit()?;
///
/// let mut feed = db.changes_from(FeedPosition::START)?;
/// let commit = feed.try_next()?.unwrap();
/// assert!(matches!(&commit.changes[..], [Change::Create { .. }, Change::Put { .. }]));
///
/// let saved = commit.position.to_string();
/// assert!(db.changes_from(saved.parse()?)?.try_next()?.is_none());
/// # Ok(())
/// # }
/// ```
pub struct Feed {
    reader: Reader,
    engine: Weak<Engine>,
    catalog: Arc<Catalog>,
    dir: PathBuf,
    database_id: u64,
    /// The end of the last commit that was given.
    offset: Position,
    /// A commit that cannot be given must not be passed over by trying again.
    failure: Option<Error>,
    in_parts: bool,
    large: Option<LargeCommit>,
}

/// A commit whose staged operations are being read.
struct LargeCommit {
    staged: StageReader,
    /// The operations of its own record, which come last.
    rest: Vec<u8>,
    position: Position,
}

fn fell_behind(dir: &Path) -> Error {
    let message = format!(
        "{}: the change feed no longer holds the commits after this position; \
         start again from a snapshot, and raise Options::feed_bytes",
        dir.display()
    );
    Error::new(ErrorKind::FellBehind, message)
}

fn check_is_on(engine: &Engine) -> Result<()> {
    if engine.feed_bytes > 0 {
        return Ok(());
    }
    let dir = engine.dir.display();
    Err(Error::invalid(format!("{dir}: the change feed is off; set Options::feed_bytes")))
}

fn explain(dir: &Path, error: fewsync_log::Error) -> Error {
    match error.kind() {
        fewsync_log::ErrorKind::Dropped => fell_behind(dir),
        fewsync_log::ErrorKind::InvalidPosition => {
            Error::from(error).context(ErrorKind::Invalid, "no commit ends at this position")
        }
        _ => error.into(),
    }
}

impl Database {
    /// A feed of the commits after `position`, which an earlier feed gave.
    ///
    /// # Errors
    /// It fails with [`FellBehind`](ErrorKind::FellBehind) if those commits are no longer kept, and with
    /// [`Invalid`](ErrorKind::Invalid) if the feed is off or the position is another database's.
    pub fn changes_from(&self, position: FeedPosition) -> Result<Feed> {
        let engine = self.engine()?;
        if position != FeedPosition::START && position.database_id != engine.database_id {
            return Err(Error::invalid(format!(
                "{}: the position {position} is another database's, or from before a restore",
                engine.dir.display()
            )));
        }
        if position.offset > engine.log().stats().durable {
            return Err(Error::invalid(format!(
                "{}: the position {position} lies beyond the last commit",
                engine.dir.display()
            )));
        }
        engine.pipeline.await_visible(position.offset)?;
        self.feed(position.offset, engine.newest())
    }

    /// A feed of the commits that `snapshot` lacks. So a reader can copy the one and then follow the
    /// other. It first makes the snapshot's commits durable.
    pub fn changes_after(&self, snapshot: &Snapshot) -> Result<Feed> {
        let (engine, end) = (self.engine()?, snapshot.0.log_end);
        if !Arc::ptr_eq(&snapshot.0.resources.store, engine.store()) {
            return Err(Error::invalid("the snapshot is of another database"));
        }
        engine.log().commit_to(end, Durability::Durable)?;
        self.feed(end, Arc::clone(&snapshot.0))
    }

    /// The oldest position from which a feed can begin now. Writers move it on, so it may be gone
    /// by the time that it is used.
    ///
    /// # Errors
    /// It fails with [`Invalid`](ErrorKind::Invalid) if the feed is off.
    pub fn oldest_feed_position(&self) -> Result<FeedPosition> {
        let engine = self.engine()?;
        check_is_on(engine)?;
        Ok(FeedPosition { offset: engine.log().stats().start, database_id: engine.database_id })
    }

    fn feed(&self, position: Position, later: Arc<PinnedVersion>) -> Result<Feed> {
        let engine = self.engine()?;
        let (dir, database_id) = (engine.dir.clone(), engine.database_id);
        let refuse = |kind, cause| Err(Error::new(kind, format!("{}: {cause}", dir.display())));
        check_is_on(engine)?;
        if engine.may_show_undurable_commits() {
            let cause = "it was not closed, so its change feed needs an opening for writing";
            return refuse(ErrorKind::ReadOnly, cause);
        }
        let reader =
            engine.log().read_from_boundary(position).map_err(|error| explain(&dir, error))?;
        let catalog = catalog_at(later, position)?;
        Ok(Feed {
            offset: reader.position(),
            reader,
            engine: Arc::downgrade(engine),
            catalog,
            dir,
            database_id,
            failure: None,
            in_parts: false,
            large: None,
        })
    }
}

impl Feed {
    /// After the last commit that it gave, or else where it began, and before the next.
    pub fn position(&self) -> FeedPosition {
        FeedPosition { offset: self.offset, database_id: self.database_id }
    }

    /// Has a transaction that was too large for memory come as several [`Commit`]s, of which all but
    /// the last [continue](Commit::continues). Otherwise it comes as one, which takes memory for all its changes.
    #[must_use]
    pub fn in_parts(self) -> Self {
        Self { in_parts: true, ..self }
    }

    /// The next commit, or `None` if no other is durable yet.
    ///
    /// # Errors
    /// It fails with [`FellBehind`](ErrorKind::FellBehind) if that commit is no longer kept, and with
    /// [`Damaged`](ErrorKind::Damaged) if it cannot be read. No later call passes over it.
    pub fn try_next(&mut self) -> Result<Option<Commit>> {
        self.check()?;
        while self.large.is_none() {
            let record = self.reader.next_record().map_err(|error| explain(&self.dir, error))?;
            let Some(record) = record else { return Ok(None) };
            let malformed = |cause| malformed_commit(&self.dir, record.position, cause);
            let read = RecordKind::of(record.bytes).map_err(malformed).and_then(|(kind, ops)| {
                // A reader may well look the change up in a snapshot.
                if let Some(engine) = self.engine.upgrade().filter(|_| kind != RecordKind::Internal)
                {
                    engine.parts().versions.await_visible(record.end)?;
                }
                match kind {
                    RecordKind::Whole => {
                        let changes = change::decode(ops, &mut self.catalog).map_err(malformed)?;
                        if !changes.is_empty() {
                            return Ok(Some(changes));
                        }
                        // The start of a migration changes nothing that a user can see.
                        self.offset = record.end;
                    }
                    RecordKind::Staged(staged) => {
                        self.large = Some(LargeCommit {
                            staged: staged.reader(),
                            rest: ops.into(),
                            position: record.position,
                        });
                    }
                    // So a reader who has every commit does not fall behind these.
                    RecordKind::Internal => self.offset = record.end,
                }
                Ok(None)
            });
            if let Some(changes) = read.inspect_err(|error| self.failure = Some(error.clone()))? {
                return Ok(Some(self.commit(changes)));
            }
        }
        let read = self.read_large().inspect_err(|error| self.failure = Some(error.clone()));
        read.map(|changes| Some(self.commit(changes)))
    }

    fn check(&self) -> Result<()> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => Ok(()),
        }
    }

    fn commit(&mut self, changes: Vec<Change>) -> Commit {
        let continues = self.large.is_some();
        if !continues {
            self.offset = self.reader.position();
        }
        Commit { position: self.position(), changes, continues }
    }

    /// The next part of a large commit, or all of it.
    fn read_large(&mut self) -> Result<Vec<Change>> {
        // `Closed` would say that every commit has been given.
        let closed = || {
            let message = "the database was closed before this feed read a large commit; \
                           open it again, and go on from the feed's position";
            Error::new(ErrorKind::FellBehind, message)
        };
        let (engine, mut changes) = (self.engine.upgrade().ok_or_else(closed)?, Vec::new());
        engine.store().check_process()?;
        // Pieces go once the log no longer has their commit.
        let get = |key: &[u8]| match engine.newest().get(TreeId::CATALOG, key)? {
            None => Err(fell_behind(&self.dir)),
            piece => Ok(piece),
        };
        while let Some(large) = &mut self.large {
            let position = large.position;
            let ops = match large.staged.next_ops(get)? {
                Some(ops) => ops,
                None => self.large.take().map_or_else(Vec::new, |large| large.rest),
            };
            let decoded = change::decode(&ops, &mut self.catalog);
            changes.extend(decoded.map_err(|cause| malformed_commit(&self.dir, position, cause))?);
            if self.in_parts {
                break;
            }
        }
        Ok(changes)
    }

    /// The next commit, or `None` if none comes in time.
    ///
    /// # Errors
    /// Those of [`try_next`](Self::try_next). After the last commit of a database that has closed, it
    /// fails with [`ErrorKind::Closed`].
    pub fn next_within(&mut self, timeout: Duration) -> Result<Option<Commit>> {
        let began = now();
        loop {
            if let Some(commit) = self.try_next()? {
                return Ok(Some(commit));
            }
            // What comes may be a record that is no commit.
            let left = timeout.saturating_sub(now() - began);
            if !self.reader.wait(left).map_err(|error| explain(&self.dir, error))? {
                return Ok(None);
            }
        }
    }

    /// Awaits the next commit, or the close. Dropping the future loses nothing.
    pub async fn next_async(&mut self) -> Result<Commit> {
        loop {
            match self.try_next()? {
                Some(commit) => return Ok(commit),
                None => self.reader.ready().await.map_err(|error| explain(&self.dir, error))?,
            }
        }
    }
}

crate::opaque_debug!(Feed);
