use std::fmt;
use std::str::FromStr;

use fewsync_log::Position;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Error;

/// A place between two commits of one database. It displays, parses and serializes as short text,
/// and is as good after a restart as before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FeedPosition {
    pub(super) offset: Position,
    pub(super) database_id: u64,
}

impl FeedPosition {
    /// Before the first commit of any database.
    pub const START: Self = Self { offset: Position::START, database_id: 0 };
}

/// Positions of one database are ordered, and [`START`](Self::START) is before all. Those of two databases are not.
impl PartialOrd for FeedPosition {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        let is_related =
            self.database_id == other.database_id || *self == Self::START || *other == Self::START;
        is_related.then(|| (self.offset, self.database_id).cmp(&(other.offset, other.database_id)))
    }
}

impl fmt::Display for FeedPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{}", self.database_id, self.offset)
    }
}

impl FromStr for FeedPosition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = |(id, offset): (&str, &str)| {
            let database_id = u64::from_str_radix(id, 16).ok().filter(|_| id.len() == 16)?;
            Some(Self { offset: Position::new(offset.parse().ok()?), database_id })
        };
        text.trim().split_once('-').and_then(parse).ok_or_else(|| {
            let shown = &text[..text.floor_char_boundary(60)];
            Error::invalid(format!("{shown:?} is not a position of a change feed"))
        })
    }
}

impl Serialize for FeedPosition {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for FeedPosition {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
