//! Copies what is readable of a damaged database into a new one.

mod conversions;
mod copy;
mod leaf;
mod patches;
mod source;

use std::fmt;
use std::path::Path;

use fewsync_log::salvage::Found;

use copy::Copy;
use source::Source;

use crate::catalog::Catalog;
use crate::options::Draft;
use crate::{Database, Error, Options, Result};

/// What [`Options::salvage`] made, and what it could not.
#[derive(Debug)]
#[non_exhaustive]
pub struct Salvage {
    /// The new database.
    pub database: Database,
    /// If there are none, it has all that the old one had. The exception is that after a crash, rot
    /// in the very last commits cannot be told from a torn write.
    pub losses: Vec<Loss>,
}

/// Something that a salvage could not bring back. It displays as what that is, and why.
#[derive(Clone, Debug)]
pub struct Loss {
    name: Option<String>,
    what: String,
}

impl Loss {
    fn general(what: String) -> Self {
        Self { name: None, what }
    }

    fn of(name: &str, what: String) -> Self {
        Self { name: Some(name.into()), what }
    }

    /// The table or tree, if the loss is known to concern only one.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.iter().try_for_each(|name| write!(f, "in {name:?}, "))?;
        f.write_str(&self.what)
    }
}

impl Options {
    /// Copies all that is readable of the database in `damaged`, which it never changes, into a new
    /// one in `path`, as a [restore](Self::restore) would. Indexes are built again.
    ///
    /// Rows that an unreadable block may have replaced or deleted go to a table of their own, named
    /// `NAME (doubtful)`. Commits after a lost one are applied, so what that one changed may be old.
    /// A prepared transaction is rolled back, and listed as a loss.
    ///
    /// # Errors
    /// It fails with [`NotFound`](crate::ErrorKind::NotFound) if too little is left to know the database
    /// by, and with [`AlreadyExists`](crate::ErrorKind::AlreadyExists) if `path` holds one.
    pub fn salvage(self, damaged: impl AsRef<Path>, path: impl AsRef<Path>) -> Result<Salvage> {
        let _span = tracing::info_span!("salvage").entered();
        let mut losses = Vec::new();
        let mut source = Source::open(damaged.as_ref(), &self, &mut losses)?;
        let database = Draft::default().build(path.as_ref(), self, |db| {
            let mut copy = Copy::begin(db, Catalog::clone(&source.contents.catalog), &mut losses)?;
            for (tree, leaves) in &source.contents.directory {
                leaves.iter().try_for_each(|leaf| copy.leaf(*tree, leaf))?;
            }
            replay(&mut source, &mut copy)?;
            copy.finish()
        })?;
        Ok(Salvage { database, losses })
    }
}

/// Gives back an outcome that may count as a loss. What a shortage kept from being read is not
/// lost, so that ends the salvage.
fn unless_passing<T>(outcome: std::result::Result<T, impl Into<Error>>) -> Result<Result<T>> {
    match outcome.map_err(Into::into) {
        Err(error) if error.is_shortage() => Err(error),
        outcome => Ok(outcome),
    }
}

fn replay(source: &mut Source, copy: &mut Copy<'_>) -> Result<()> {
    let gap = |from, to| {
        Loss::general(format!(
            "the commits from log position {from} to {to}, whatever they changed"
        ))
    };
    while let Some(found) = source.log.find_next()? {
        match found {
            Found::Record(record) => copy.commit(record)?,
            Found::Gap(from, to) => copy.lose(gap(from, to)),
        }
    }
    if source.log.position() < source.log_floor {
        copy.lose(gap(source.log.position(), source.log_floor));
    }
    for error in source.log.unreadable_ends() {
        copy.lose(Loss::general(format!("perhaps the last commits: {error}")));
    }
    Ok(())
}
