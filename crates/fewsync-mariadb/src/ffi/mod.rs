//! The functions that the C++ half calls. `plugin/fewsync.h` declares the same, and must change with them.
//!
//! Their references and boxes stand for what that half promises: each pointer is valid for the call,
//! and a session or a handler is used by one thread at a time. No panic crosses into C++.

mod backup;
mod description;
mod engine;
mod handler;
mod transaction;

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fewsync::ErrorKind;

use crate::error::{Error, Result};
use crate::server::Slice;
use crate::session::Session;

#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Ok,
    NotFound,
    Unchanged,
    Duplicate,
    NoSuchTable,
    TableExists,
    NewerThanSnapshot,
    Deadlock,
    LockTimeout,
    Killed,
    // These have a message.
    Full,
    Damaged,
    Refused,
    Failed,
}

impl From<()> for Status {
    fn from((): ()) -> Self {
        Self::Ok
    }
}

impl From<bool> for Status {
    fn from(is_found: bool) -> Self {
        if is_found { Self::Ok } else { Self::NotFound }
    }
}

thread_local! {
    static MESSAGE: RefCell<String> = const { RefCell::new(String::new()) };
}

/// What went wrong in this thread's last call that failed, or the text of a call that says it sets
/// the message. It lasts until the next call of either kind.
#[unsafe(no_mangle)]
extern "C" fn fewsync_message() -> Slice<'static, u8> {
    // SAFETY: The thread owns the text, and only its own later calls change it.
    MESSAGE.with(|message| Slice::of(unsafe { &*message.as_ptr() }.as_bytes()))
}

fn set_message(message: String) {
    MESSAGE.set(message);
}

fn path_in(bytes: Slice<'_, u8>) -> &Path {
    OsStr::from_bytes(bytes.get()).as_ref()
}

#[cold]
fn report(error: &Error) -> Status {
    set_message(error.to_string());
    match error {
        Error::Duplicate(_) => Status::Duplicate,
        Error::NoSuchTable => Status::NoSuchTable,
        Error::TableExists => Status::TableExists,
        Error::NewerThanSnapshot => Status::NewerThanSnapshot,
        Error::Killed => Status::Killed,
        Error::Damaged(_) => Status::Damaged,
        Error::Refused(_) | Error::Aborted => Status::Refused,
        Error::Panicked(_) => Status::Failed,
        Error::Engine(error) => match error.kind() {
            ErrorKind::Deadlock => Status::Deadlock,
            ErrorKind::LockTimeout => Status::LockTimeout,
            ErrorKind::Cancelled => Status::Killed,
            ErrorKind::Full => Status::Full,
            ErrorKind::Damaged => Status::Damaged,
            ErrorKind::Limit => Status::Refused,
            _ => Status::Failed,
        },
    }
}

fn catch<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    let caught = fewsync_disk::catch_panic(Path::new("FEWSYNC"), "a call", call);
    caught.unwrap_or_else(|panic| Err(Error::Panicked(panic.to_string())))
}

fn guard<T: Into<Status>>(call: impl FnOnce() -> Result<T>) -> Status {
    catch(call).map_or_else(|error| report(&error), Into::into)
}

/// For a call within a transaction. It may run again, so after an error it must have changed nothing.
fn guard_in<T: Into<Status>>(
    session: &mut Session,
    mut call: impl FnMut(&mut Session) -> Result<T>,
) -> Status {
    loop {
        let outcome = catch(|| call(session));
        session.waits.end();
        match outcome {
            Ok(done) => return done.into(),
            // The kill was meant for an earlier statement, which had no wait to end.
            Err(error) if error.is(ErrorKind::Cancelled) && !session.waits.client.is_killed() => {}
            Err(error) => {
                if error.is(ErrorKind::Deadlock) || matches!(error, Error::Panicked(_)) {
                    guard(|| {
                        session.abort();
                        Ok(())
                    });
                }
                return report(&error);
            }
        }
    }
}

/// Frees what the C++ half has held. The panic hook has logged any panic, and nobody else can be told.
fn free<T>(held: T) {
    guard(|| {
        drop(held);
        Ok(())
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_with_its_message() {
        assert!(guard::<()>(|| panic!("a broken invariant")) == Status::Failed);
        let message = String::from_utf8_lossy(fewsync_message().get());
        assert!(message.ends_with("panicked: a broken invariant"), "{message}");
    }
}
