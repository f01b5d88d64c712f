use std::fmt;
use std::path::{Path, PathBuf};

use fewsync_disk::Volume;

use crate::error::quoted;
use crate::{Error, Result};

/// Numbers the elections of one timeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term(pub u64);

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Sixteen bytes, written as 32 hexadecimal digits. A path is made from these, never from a peer's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Id(pub(crate) [u8; 16]);

impl Id {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let is_hex = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let number = u128::from_str_radix(text, 16).ok().filter(|_| is_hex);
        number.map(|number| Self(number.to_be_bytes())).ok_or_else(|| {
            Error::Protocol(format!("the id {} is not 32 hexadecimal digits", quoted(text)))
        })
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// Names one of Neon's timelines, which has a WAL of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TimelineId {
    pub(crate) tenant: Id,
    pub(crate) timeline: Id,
}

impl TimelineId {
    /// From the tenant's id and the timeline's.
    pub fn new(tenant: u128, timeline: u128) -> Self {
        Self { tenant: Id(tenant.to_be_bytes()), timeline: Id(timeline.to_be_bytes()) }
    }

    /// Those that have a directory under an acceptor's.
    pub(crate) fn all_in(volume: &Volume, root: &Path) -> Result<Vec<Self>> {
        let ids_in = |dir: &Path| -> Result<Vec<Id>> {
            let own = |name: &String| Id::parse(name).ok().filter(|id| id.to_string() == *name);
            Ok(volume.list(dir)?.iter().filter_map(own).collect())
        };
        let mut all = Vec::new();
        for tenant in ids_in(root)? {
            all.extend(
                ids_in(&root.join(tenant.to_string()))?
                    .into_iter()
                    .map(|timeline| Self { tenant, timeline }),
            );
        }
        Ok(all)
    }

    /// Its directory under an acceptor's.
    pub fn dir(self, root: &Path) -> PathBuf {
        root.join(self.tenant.to_string()).join(self.timeline.to_string())
    }
}

impl fmt::Display for TimelineId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.tenant, self.timeline)
    }
}
