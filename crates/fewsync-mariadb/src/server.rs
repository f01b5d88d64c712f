//! Calls back into the server. They go through pointers, so that Cargo can link this crate without one.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::NonNull;

/// Some items that the other half lends for one call.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Slice<'a, T> {
    start: *const T,
    len: usize,
    lifetime: PhantomData<&'a [T]>,
}

impl<'a, T> Slice<'a, T> {
    pub(crate) fn of(items: &'a [T]) -> Self {
        Self { start: items.as_ptr(), len: items.len(), lifetime: PhantomData }
    }

    pub(crate) fn get(&self) -> &'a [T] {
        if self.len == 0 {
            return &[];
        }
        // SAFETY: It came from `of`, or from the C++ half, which keeps the items for the whole call.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

/// The server's `THD` and `CHARSET_INFO`.
type Opaque = NonNull<c_void>;

/// The server's `FN_REFLEN`.
const FILE_NAME_BYTES: usize = 512;

#[repr(C)]
pub(crate) struct Server {
    log_error: extern "C" fn(Slice<'_, u8>),
    file_name: extern "C" fn(Slice<'_, u8>, &mut [u8; FILE_NAME_BYTES]) -> usize,
    weights: unsafe extern "C" fn(Opaque, u32, Slice<'_, u8>, *mut u8, usize) -> usize,
    prefix_bytes: unsafe extern "C" fn(Opaque, Slice<'_, u8>, usize) -> usize,
    is_killed: unsafe extern "C" fn(Opaque) -> bool,
    set_waiting: unsafe extern "C" fn(Opaque, bool),
    report_wait: unsafe extern "C" fn(Opaque, Opaque),
}

impl Server {
    pub(crate) fn log_error(&self, message: &str) {
        (self.log_error)(Slice::of(message.as_bytes()));
    }

    /// A table's name as the server spells it in the names of files.
    pub(crate) fn file_name_of(&self, table: &[u8]) -> Vec<u8> {
        let mut name = [0; FILE_NAME_BYTES];
        let len = (self.file_name)(Slice::of(table), &mut name);
        name[..len].into()
    }
}

/// A connection's `THD`. The C++ half frees all that holds one before the `THD` goes.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Client {
    server: &'static Server,
    thd: Opaque,
}

// SAFETY: The server itself moves a connection between threads. Only `is_killed` and
// `report_wait_for` are called from another thread, which the server's functions for them allow.
unsafe impl Send for Client {}
// SAFETY: As above.
unsafe impl Sync for Client {}

impl Client {
    pub(crate) fn is_killed(self) -> bool {
        // SAFETY: The `THD` outlives its client.
        unsafe { (self.server.is_killed)(self.thd) }
    }

    /// Lets the thread pool run another connection meanwhile.
    pub(crate) fn set_waiting(self, is_waiting: bool) {
        // SAFETY: The `THD` outlives its client.
        unsafe { (self.server.set_waiting)(self.thd, is_waiting) }
    }

    /// Lets parallel replication end a wait that its fixed order of commits would make endless.
    pub(crate) fn report_wait_for(self, holder: Self) {
        // SAFETY: Each `THD` outlives its client.
        unsafe { (self.server.report_wait)(self.thd, holder.thd) }
    }
}

/// A character set with one of its collations. The server keeps those until it ends.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Charset {
    server: &'static Server,
    info: Opaque,
}

// SAFETY: A character set never changes once it is loaded, and the server's threads all share it.
unsafe impl Sync for Charset {}

impl Charset {
    /// Replaces `out` with the weights of `text`, unpadded. `level` is a flag of `strnxfrm`.
    pub(crate) fn weights(self, level: u32, text: &[u8], out: &mut Vec<u8>) {
        let mut room = 4 * text.len() + 32;
        loop {
            out.clear();
            out.resize(room, 0);
            // SAFETY: The character set is alive, and the call writes at most `room` bytes.
            let len = unsafe {
                (self.server.weights)(self.info, level, Slice::of(text), out.as_mut_ptr(), room)
            };
            // A result that nearly fills the buffer may have been cut short.
            if len + 16 <= room {
                return out.truncate(len);
            }
            assert!(room < 256 * (text.len() + 16), "the collation pads its weights unasked");
            room *= 4;
        }
    }

    /// The first `characters` of `text`.
    pub(crate) fn prefix(self, text: &[u8], characters: usize) -> &[u8] {
        // SAFETY: The character set is alive.
        let len = unsafe { (self.server.prefix_bytes)(self.info, Slice::of(text), characters) };
        &text[..len.min(text.len())]
    }
}
