//! What a root points to: the directory, and a copy of the schemas. Opening reads those from the
//! catalog; the copy lets a salvage do without it.

use std::path::Path;
use std::sync::Arc;

use fewsync_disk::codec::{Decoder, put_bytes};

use super::Root;
use crate::Result;
use crate::catalog::Catalog;
use crate::lsm::leaves::{Directory, decode_directory, encode_directory};
use crate::store::{Layout, Store, StoredTwice};

/// Holding it keeps its pages from being reused.
#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) directory: Directory,
    pub(crate) schemas: Arc<Vec<u8>>,
    /// `None` before the first checkpoint.
    pub(crate) stored: Option<StoredTwice>,
}

impl Contents {
    pub(crate) fn encode_schemas(catalog: &Catalog) -> Arc<Vec<u8>> {
        let mut out = Vec::new();
        for (name, definition) in catalog.definitions() {
            put_bytes(&mut out, name.as_bytes());
            put_bytes(&mut out, &definition.encode());
        }
        Arc::new(out)
    }

    pub(crate) fn catalog(&self) -> Result<Catalog> {
        let (mut catalog, mut fields) = (Catalog::default(), Decoder::new(&self.schemas));
        while let Some((name, definition)) = fields.bytes().zip(fields.bytes()) {
            catalog.set(&String::from_utf8_lossy(name), Some(definition))?;
        }
        Ok(catalog)
    }

    /// Writes it, and points `root` to it. Nothing is synced.
    pub(crate) fn write(
        store: &Arc<Store>,
        directory: Directory,
        schemas: Arc<Vec<u8>>,
        root: &mut Root,
    ) -> Result<Self> {
        let mut bytes = Vec::new();
        put_bytes(&mut bytes, &schemas);
        bytes.extend(encode_directory(&directory, &mut Layout::Actual));
        let stored = StoredTwice::write(store, bytes)?;
        root.directory.clear();
        stored.encode(&mut root.directory);
        Ok(Self { directory, schemas, stored: Some(stored) })
    }

    pub(crate) fn read(store: &Arc<Store>, root: &Root, root_path: &Path) -> Result<Self> {
        if root.directory.is_empty() {
            return Ok(Self::default());
        }
        let too_short = || {
            let cause = format!("the file ends before what {} points to", root_path.display());
            store.damage(store.file.size(), &cause)
        };
        let stored = StoredTwice::decode(store, &mut Decoder::new(&root.directory));
        let stored = stored.ok_or_else(too_short)?;
        // Either file may be an older copy of itself.
        let bytes = stored.read().map_err(|error| {
            error.within(format_args!("what {} points to is not there", root_path.display()))
        })?;
        let mut fields = Decoder::new(&bytes);
        let schemas = Arc::new(fields.bytes().ok_or_else(too_short)?.to_vec());
        let directory = decode_directory(store, fields.rest()).ok_or_else(too_short)?;
        Ok(Self { directory, schemas, stored: Some(stored) })
    }
}
