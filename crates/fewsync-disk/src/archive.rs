use std::fmt;
use std::io::{self, Read};

/// One file of an [`Archive`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArchivedFile {
    /// Its name.
    pub name: String,
    /// The size of its content.
    pub bytes: u64,
}

impl ArchivedFile {
    /// For an implementation of [`Archive::list`].
    pub fn new(name: impl Into<String>, bytes: u64) -> Self {
        Self { name: name.into(), bytes }
    }
}

/// A flat store of named files, such as `fewsync_remote::Bucket`. It displays as its URL.
///
/// Any method that is added later will have a default.
pub trait Archive: fmt::Debug + fmt::Display + Send + Sync {
    /// Stores all of `content` under `name`, or nothing. It returns once that is durable.
    fn put(&self, name: &str, content: &mut dyn Read) -> io::Result<()>;

    /// The content under `name`, if there is any.
    fn get(&self, name: &str) -> io::Result<Option<Box<dyn Read + Send>>>;

    /// Every file, in any order.
    fn list(&self) -> io::Result<Vec<ArchivedFile>>;

    /// Removes `name`, if it is there. It returns once that is durable.
    fn remove(&self, name: &str) -> io::Result<()>;
}
