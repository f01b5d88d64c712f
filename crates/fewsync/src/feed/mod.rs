//! The change feed, which reads the log.

mod change;
mod position;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use fewsync_log::{Durability, Position, Reader};

pub use change::{Change, Commit};
pub use position::FeedPosition;

use crate::engine::{Engine, catalog_at, malformed_commit};
use crate::read::Pin;
use crate::schema::Catalog;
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
}

fn explain(dir: &Path, error: fewsync_log::Error) -> Error {
    match error.kind() {
        fewsync_log::ErrorKind::Dropped => Error::new(
            ErrorKind::FellBehind,
            format!(
                "{}: the change feed no longer holds the commits after this position; \
                 start again from a snapshot, and raise Options::feed_bytes",
                dir.display()
            ),
        ),
        fewsync_log::ErrorKind::InvalidPosition => {
            Error::from(error).context(ErrorKind::Invalid, "no commit ends at this position")
        }
        _ => error.into(),
    }
}

impl Database {
    /// A feed of the commits after `position`, which an earlier feed gave.
    pub fn changes_from(&self, position: FeedPosition) -> Result<Feed> {
        let engine = self.engine()?;
        if position != FeedPosition::START && position.database_id != engine.database_id {
            return Err(Error::invalid(format!(
                "{}: the position {position} is another database's, or from before a restore",
                engine.dir.display()
            )));
        }
        if position.offset > engine.log.stats().durable {
            return Err(Error::invalid(format!(
                "{}: the position {position} lies beyond the last commit",
                engine.dir.display()
            )));
        }
        engine.await_visible(position.offset)?;
        self.feed(position.offset, engine.newest())
    }

    /// A feed of the commits that `snapshot` lacks. So a reader can copy the one and then follow the
    /// other. It first makes the snapshot's commits durable.
    pub fn changes_after(&self, snapshot: &Snapshot) -> Result<Feed> {
        let (engine, end) = (self.engine()?, snapshot.0.log_end);
        if !Arc::ptr_eq(&snapshot.0.readers.store, engine.store()) {
            return Err(Error::invalid("the snapshot is of another database"));
        }
        engine.log.commit_to(end, Durability::Durable)?;
        self.feed(end, Arc::clone(&snapshot.0))
    }

    fn feed(&self, position: Position, later: Arc<Pin>) -> Result<Feed> {
        let engine = self.engine()?;
        let (dir, database_id) = (engine.dir.clone(), engine.database_id);
        let refuse = |kind, cause| Err(Error::new(kind, format!("{}: {cause}", dir.display())));
        if engine.feed_bytes == 0 {
            return refuse(ErrorKind::Invalid, "the change feed is off; set Options::feed_bytes");
        }
        if engine.may_show_undurable_commits() {
            let cause = "it was not closed, so its change feed needs an opening for writing";
            return refuse(ErrorKind::ReadOnly, cause);
        }
        let reader =
            engine.log.read_from_boundary(position).map_err(|error| explain(&dir, error))?;
        let catalog = catalog_at(later, position)?;
        Ok(Feed {
            offset: reader.position(),
            reader,
            engine: Arc::downgrade(engine),
            catalog,
            dir,
            database_id,
            failure: None,
        })
    }
}

impl Feed {
    /// After the last commit that it gave, or else where it began.
    pub fn position(&self) -> FeedPosition {
        FeedPosition { offset: self.offset, database_id: self.database_id }
    }

    /// The next commit, or `None` if no other is durable yet.
    pub fn try_next(&mut self) -> Result<Option<Commit>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let record = self.reader.next_record().map_err(|error| explain(&self.dir, error))?;
        let Some(record) = record else { return Ok(None) };
        // A reader may well look the change up in a snapshot.
        let shown = self.engine.upgrade().map_or(Ok(()), |engine| engine.await_visible(record.end));
        let changes = change::decode(record.bytes, &mut self.catalog)
            .map_err(|cause| malformed_commit(&self.dir, record.position, cause));
        let changes = shown.and(changes).inspect_err(|error| self.failure = Some(error.clone()))?;
        self.offset = self.reader.position();
        Ok(Some(Commit { position: self.position(), changes }))
    }

    /// The next commit, or `None` if none comes in time. After the last commit of a database that
    /// has closed, it fails with [`ErrorKind::Closed`].
    pub fn next_within(&mut self, timeout: Duration) -> Result<Option<Commit>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.reader.wait(timeout).map_err(|error| explain(&self.dir, error))?;
        self.try_next()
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
