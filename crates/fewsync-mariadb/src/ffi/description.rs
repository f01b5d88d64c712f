//! The server's tables and records, as the C++ half passes them.

use crate::row::{self, Row};
use crate::schema::{Column, Key, KeyNumber, Part, Schema};
use crate::server::Slice;

#[repr(C)]
pub(super) struct KeyDescription<'a> {
    parts: Slice<'a, Part>,
    is_unique: bool,
}

#[repr(C)]
pub(super) struct Description<'a> {
    columns: Slice<'a, Column>,
    keys: Slice<'a, KeyDescription<'a>>,
    /// A number that no key has stands for none.
    primary: KeyNumber,
    auto_increment: KeyNumber,
    defaults: Slice<'a, u8>,
}

impl Description<'_> {
    pub(super) fn schema(&self) -> Schema {
        let keys = self.keys.get().iter();
        let keys = Vec::from_iter(
            keys.map(|key| Key { parts: key.parts.get(), is_unique: key.is_unique }),
        );
        let if_any = |key: KeyNumber| (key.0 < keys.len()).then_some(key);
        Schema::new(
            self.columns.get(),
            self.defaults.get(),
            &keys,
            if_any(self.primary),
            if_any(self.auto_increment),
        )
    }
}

/// One of the server's row buffers, laid out as the table's description says.
#[repr(C)]
pub(super) struct Record {
    start: *mut u8,
    len: usize,
}

impl Record {
    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: The server lends the buffer for the call, and nothing else in the call refers to it.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }

    /// The BLOBs may lie in the reader's buffer, which must not change while the result lives.
    pub(super) fn row(&self, schema: &Schema) -> Row<'_> {
        let blob_at = |pointer: &[u8], len| {
            assert!(pointer.len() >= size_of::<*const u8>());
            if len == 0 {
                return &[][..];
            }
            // SAFETY: In a row that the server asks to have written, each BLOB that is not null
            // points to that many bytes, which last for the call.
            unsafe {
                std::slice::from_raw_parts(
                    pointer.as_ptr().cast::<*const u8>().read_unaligned(),
                    len,
                )
            }
        };
        // SAFETY: The server lends the buffer for the call.
        row::of_record(schema, unsafe { std::slice::from_raw_parts(self.start, self.len) }, blob_at)
    }
}
