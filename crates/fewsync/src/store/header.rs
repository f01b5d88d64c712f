//! The first page of the data file, which says whose it is.

use fewsync_disk::codec::Decoder;
use fewsync_disk::{AlignedBuf, Error, File, PAGE_BYTES, Result, checksum};

use crate::FORMAT_VERSION;

const MAGIC: [u8; 8] = *b"fewsdata";
const CHECKED_BYTES: usize = PAGE_BYTES - 4;

pub(crate) fn write(file: &File, database_id: u64) -> Result<()> {
    let fields = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &database_id.to_le_bytes()].concat();
    let mut page = AlignedBuf::zeroed(PAGE_BYTES);
    page[..fields.len()].copy_from_slice(&fields);
    let sum = checksum(0, &page[..CHECKED_BYTES]);
    page[CHECKED_BYTES..].copy_from_slice(&sum.to_le_bytes());
    file.write(&page, 0)
}

pub(crate) fn verify(file: &File, wanted: u64) -> Result<()> {
    let foreign =
        || Error::damaged(file.path(), 0, "it and fewsync.root belong to different databases");
    if database_id(file)? == wanted { Ok(()) } else { Err(foreign()) }
}

pub(crate) fn database_id(file: &File) -> Result<u64> {
    let mut page = AlignedBuf::zeroed(PAGE_BYTES);
    file.read(&mut page, 0)?;
    let (content, stored) = page.split_at(CHECKED_BYTES);
    if checksum(0, content).to_le_bytes() != stored {
        return Err(Error::damaged(file.path(), 0, "the header fails its checksum"));
    }
    let mut fields = Decoder::new(content);
    match (fields.array(), fields.u32(), fields.u64()) {
        (Some(MAGIC), Some(version), _) if version > FORMAT_VERSION => {
            Err(Error::unsupported_version(file.path(), version, FORMAT_VERSION))
        }
        (Some(MAGIC), _, Some(id)) => Ok(id),
        _ => Err(Error::damaged(file.path(), 0, "it is another kind of file")),
    }
}
