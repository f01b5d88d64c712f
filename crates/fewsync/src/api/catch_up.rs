use crate::{Database, Result};

impl Database {
    /// Brings a [read-only](crate::Options::read_only) opening up to date: new snapshots of it and
    /// of its clones see every commit that was durable when this was called. Older snapshots stay as they are.
    ///
    /// It says whether it found anything new, be it commits or only a checkpoint. On a handle that
    /// writes, it does nothing.
    ///
    /// ```
    /// # fn main() -> fewsync::Result<()> {
    /// # if !cfg!(all(target_os = "linux", target_pointer_width = "64")) { return Ok(()) }
    /// # let dir = tempfile::tempdir().unwrap();
    /// let writer = fewsync::Database::open(dir.path())?;
    /// let reader = fewsync::Options::new().read_only(true).open(dir.path())?;
    /// writer.transact(|txn| txn.tree("colours")?.put("sky", "blue"))?;
    ///
    /// assert!(reader.catch_up()?);
    /// assert_eq!(reader.snapshot().tree("colours")?.get("sky")?, Some(b"blue".to_vec()));
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// Those of [opening](crate::Options::open), and [`Closed`](crate::ErrorKind::Closed). Snapshots
    /// then see what they saw before, and it may be called again.
    pub fn catch_up(&self) -> Result<bool> {
        self.engine()?.catch_up()
    }
}
