//! PostgreSQL's WAL format: positions, pages, records and the names of segments.

mod layout;
mod lineage;
mod lsn;
mod meaning;
mod parser;
mod records;

pub use layout::Layout;
pub use lineage::{Lineage, Tli};
pub use lsn::Lsn;
pub(crate) use meaning::{Decoded, Meaning, RecordDecoder};
pub use parser::{Boundary, Flaw, Parser};
pub use records::Records;

const RECORD_HEADER_BYTES: usize = 24;
const RECORD_ALIGNMENT: u64 = 8;

/// The resource manager and the operation of a record.
pub(crate) type Kind = (u8, u8);
const SWITCH: Kind = (0, 0x40);
const TRANSACTION_MANAGER: u8 = 1;

/// A CRC-32C that takes its bytes in pieces.
#[derive(Clone, Copy, Debug)]
struct Crc(u32);

impl Crc {
    const EMPTY: Self = Self(!0);

    #[inline]
    fn with(self, bytes: &[u8]) -> Self {
        let algorithm = crc_fast::CrcAlgorithm::Crc32Iscsi;
        let mut digest = crc_fast::Digest::new_with_init_state(algorithm, self.0.into());
        digest.update(bytes);
        Self(digest.get_state() as u32)
    }

    /// A record's checksum covers its body first, and then its header up to the checksum.
    fn of_record(self, header: &[u8; RECORD_HEADER_BYTES]) -> [u8; 4] {
        if cfg!(fuzzing) { [0; 4] } else { (!self.with(&header[..20]).0).to_le_bytes() }
    }
}
