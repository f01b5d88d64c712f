//! The changes of an update, where there is no struct for them.

use serde::ser::{Serialize, SerializeMap, Serializer};

/// New values for some columns, for [`update`](crate::TableMut::update) and
/// [`update_rows`](crate::TableMut::update_rows). Each value is anything that its column takes.
/// Each [`and`](Self::and) gives another type, so use a map for columns that are chosen at run time.
///
/// ```
/// # use fewsync::Set;
/// let changes = Set::new("status", "shipped").and("tracking", None::<String>);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Set<'a, T, Earlier = ()> {
    earlier: Earlier,
    column: &'a str,
    value: T,
}

impl<'a, T> Set<'a, T> {
    /// Gives `column` this value.
    pub fn new(column: &'a str, value: T) -> Self {
        Self { earlier: (), column, value }
    }
}

impl<'a, T, Earlier> Set<'a, T, Earlier> {
    /// Gives one more column a value.
    pub fn and<Next>(self, column: &'a str, value: Next) -> Set<'a, Next, Self> {
        Set { earlier: self, column, value }
    }
}

/// It is public only because a bound of `Set`'s names it. No path outside the crate leads here.
pub trait Entries {
    fn put_in<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error>;
}

impl Entries for () {
    fn put_in<M: SerializeMap>(&self, _: &mut M) -> Result<(), M::Error> {
        Ok(())
    }
}

impl<T: Serialize, Earlier: Entries> Entries for Set<'_, T, Earlier> {
    fn put_in<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
        self.earlier.put_in(map)?;
        map.serialize_entry(self.column, &self.value)
    }
}

impl<T: Serialize, Earlier: Entries> Serialize for Set<'_, T, Earlier> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.put_in(&mut map)?;
        map.end()
    }
}
