use std::fmt;
use std::io::{self, Read};

/// A flat store of named files, such as `fewsync_remote::Bucket`. It displays as its URL.
///
/// Any method that is added later will have a default.
pub trait Archive: fmt::Debug + fmt::Display + Send + Sync {
    /// Stores all of `content` under `name`, or nothing. It returns once that is durable.
    fn put(&self, name: &str, content: &mut dyn Read) -> io::Result<()>;

    /// The content under `name`, if there is any.
    fn get(&self, name: &str) -> io::Result<Option<Box<dyn Read + Send>>>;

    /// Every name, with the size of its content, in any order.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;

    /// Removes `name`, if it is there. It returns once that is durable.
    fn remove(&self, name: &str) -> io::Result<()>;
}
