//! Calls on the engine as a whole: opening, DDL, recovery and status.

use std::ffi::c_void;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use fewsync::{ErrorKind, FlushMethod, FlushSettings, Options};

use super::description::Description;
use super::{Status, guard, path_in, set_message};
use crate::catalog::{Catalog, Creation};
use crate::error::Error;
use crate::restore;
use crate::server::{Server, Slice};
use crate::session::Session;

pub(super) struct Engine(pub(super) Arc<Catalog>);

#[repr(C)]
struct Startup<'a> {
    data_dir: Slice<'a, u8>,
    /// The engine's own, within that.
    folder: Slice<'a, u8>,
    /// The backups to restore, or nothing.
    restore_from: Slice<'a, u8>,
    flush_method: Slice<'a, u8>,
    memory_bytes: usize,
    restore_number: Option<NonZeroU64>,
}

/// Afterwards the message is a warning for the log, or empty.
#[unsafe(no_mangle)]
extern "C" fn fewsync_open(
    server: &'static Server,
    startup: &Startup<'_>,
    out: &mut Option<Box<Engine>>,
) -> Status {
    let Startup { data_dir, folder, restore_from, flush_method, memory_bytes, restore_number } =
        *startup;
    guard(|| {
        let method = String::from_utf8_lossy(flush_method.get()).parse::<FlushMethod>();
        let flush = FlushSettings::from(method.map_err(|error| Error::Refused(error.to_string()))?);
        let warning = flush.warning().unwrap_or_default();
        let options = Options::new().memory_bytes(memory_bytes).flush(flush);
        let dir = path_in(data_dir).join(path_in(folder));
        let db = match restore_from.get() {
            [] => options.open(dir)?,
            _ => restore::restore(options, path_in(restore_from), restore_number, &dir)?,
        };
        let catalog = Catalog::open(server, db)?;
        restore::finish(&catalog, path_in(data_dir))?;
        *out = Some(Box::new(Engine(Arc::new(catalog))));
        set_message(warning.into());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_close(engine: Box<Engine>) -> Status {
    guard(move || Ok(engine.0.db.clone().close()?))
}

/// Makes every commit so far durable. It fails if the binlog has one that the engine lacks.
#[unsafe(no_mangle)]
extern "C" fn fewsync_sync(engine: &Engine) -> Status {
    guard(|| {
        engine.0.check_agrees_with_binlog()?;
        Ok(engine.0.db.sync()?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_create_table(
    engine: &Engine,
    path: Slice<'_, u8>,
    description: &Description<'_>,
    frm_version: Slice<'_, u8>,
    is_temporary: bool,
    first_auto_increment: u64,
) -> Status {
    let how = Creation { is_temporary, frm_version: frm_version.get(), first_auto_increment };
    guard(|| engine.0.create_table(path.get(), &description.schema(), &how))
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_rename_table(
    engine: &Engine,
    from: Slice<'_, u8>,
    to: Slice<'_, u8>,
) -> Status {
    guard(|| engine.0.rename_table(from.get(), to.get()))
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_drop_table(
    engine: &Engine,
    session: Option<&mut Session>,
    path: Slice<'_, u8>,
) -> Status {
    guard(|| match session {
        Some(session) => session.drop_table(path.get()),
        None => engine.0.drop_table(path.get(), false),
    })
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_drop_database(engine: &Engine, folder: Slice<'_, u8>) -> Status {
    guard(|| engine.0.drop_database(folder.get()))
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_has_tables(engine: &Engine) -> bool {
    engine.0.has_tables()
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_has_frm_version(
    engine: &Engine,
    path: Slice<'_, u8>,
    version: Slice<'_, u8>,
) -> Status {
    guard(|| Ok(engine.0.has_frm_version(path.get(), version.get())))
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_list_prepared(
    engine: &Engine,
    context: *mut c_void,
    visit: extern "C" fn(*mut c_void, Slice<'_, u8>),
) -> Status {
    guard(|| {
        for xid in engine.0.db.prepared()? {
            visit(context, Slice::of(&xid));
        }
        Ok(())
    })
}

/// Ends a transaction that no connection has, durably.
#[unsafe(no_mangle)]
extern "C" fn fewsync_end_prepared(engine: &Engine, xid: Slice<'_, u8>, commits: bool) -> Status {
    let (db, xid) = (&engine.0.db, xid.get());
    guard(|| match if commits { db.commit_prepared(xid) } else { db.rollback_prepared(xid) } {
        Ok(unsynced) => Ok(unsynced.sync().map(|()| true)?),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => {
            engine.0.lags_binlog.fetch_or(commits, SeqCst);
            Err(error.into())
        }
    })
}

/// Gives each status variable to `visit`. Afterwards the message is the last background error, or empty.
#[unsafe(no_mangle)]
extern "C" fn fewsync_status(
    engine: &Engine,
    context: *mut c_void,
    visit: extern "C" fn(*mut c_void, Slice<'static, u8>, u64),
) -> Status {
    guard(|| {
        let stats = engine.0.db.stats();
        let io = stats.data_io + stats.log_io;
        let variables = [
            (c"background_errors", stats.background_errors),
            (c"bytes_read", io.bytes_read),
            (c"bytes_written", io.bytes_written),
            (c"cache_bytes", stats.cache_bytes),
            (c"cache_hits", stats.cache_hits),
            (c"cache_misses", stats.cache_misses),
            (c"checkpoints", stats.checkpoints),
            (c"commits", stats.commits),
            (c"data_file_bytes", stats.data_file_bytes),
            (c"deadlocks", stats.deadlocks),
            (c"free_bytes", stats.free_bytes),
            (c"indexes", engine.0.index_count()),
            (c"lock_waits", stats.lock_waits),
            (c"log_file_bytes", stats.log_file_bytes),
            (c"memtable_bytes", stats.memtable_bytes),
            (c"old_snapshots", stats.old_snapshots),
            (c"open_transactions", stats.open_transactions),
            (c"prepared_transactions", stats.prepared_transactions),
            (c"stalls", stats.stalls),
            (c"syncs", stats.syncs()),
        ];
        for (name, value) in variables {
            visit(context, Slice::of(name.to_bytes_with_nul()), value);
        }
        set_message(stats.last_background_error.unwrap_or_default());
        Ok(())
    })
}
