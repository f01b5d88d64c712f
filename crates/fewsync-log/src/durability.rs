use std::fmt;
use std::str::FromStr;

use fewsync_disk::UnknownName;

/// What has happened to a commit when it returns. At every level a crash leaves a prefix of whole
/// commits. The levels are InnoDB's `innodb_flush_log_at_trx_commit` 1, 2 and 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// It survives a power cut.
    #[default]
    Durable,
    /// It survives the process, and is synced within a second.
    Written,
    /// It is in memory, and is written and synced within a second.
    Buffered,
}

impl Durability {
    /// Every level, strongest first.
    pub const ALL: &[Self] = &[Self::Durable, Self::Written, Self::Buffered];

    /// The name that [`FromStr`] reads.
    pub fn name(self) -> &'static str {
        match self {
            Self::Durable => "durable",
            Self::Written => "written",
            Self::Buffered => "buffered",
        }
    }
}

impl fmt::Display for Durability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Durability {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        UnknownName::pick("durability", text, Self::ALL, Self::name)
    }
}
