//! Calls on a connection and its transaction.

use std::sync::Arc;

use fewsync::Durability;

use super::engine::Engine;
use super::{Status, free, guard, guard_in};
use crate::server::{Client, Slice};
use crate::session::{Coordinator, Session, Statement};
use crate::waits::Waits;
use crate::work::SavepointId;

/// `waits` lives as long as `session`, and any thread may use it.
#[repr(C)]
struct Connection {
    session: Box<Session>,
    waits: *const Waits,
}

/// The level for a value of `fewsync_flush_log_at_trx_commit`.
fn durability(setting: u32) -> Durability {
    match setting {
        0 => Durability::Buffered,
        2 => Durability::Written,
        _ => Durability::Durable,
    }
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_connect(engine: &Engine, client: Client) -> Connection {
    let session = Box::new(Session::new(Arc::clone(&engine.0), client));
    Connection { waits: Arc::as_ptr(&session.waits), session }
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_disconnect(session: Box<Session>) {
    free(session);
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_cancel_wait(waits: &Waits) -> Status {
    guard(|| {
        waits.cancel();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_is_aborted(session: &Session) -> bool {
    session.is_aborted()
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_has_changes(session: &Session) -> bool {
    session.has_changes()
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_lets_tables_go(session: &mut Session) -> bool {
    session.lets_tables_go()
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_begin_statement(session: &mut Session, statement: &Statement) -> Status {
    guard_in(session, |session| {
        session.begin_statement(*statement);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_end_statement(session: &mut Session, keeps_changes: bool) -> Status {
    guard_in(session, |session| session.end_statement(keeps_changes))
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_take_snapshot(session: &mut Session) -> Status {
    guard_in(session, Session::take_snapshot)
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_set_savepoint(session: &mut Session, out: &mut SavepointId) -> Status {
    guard_in(session, |session| {
        *out = session.work()?.set_savepoint();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_roll_back_to(session: &mut Session, savepoint: SavepointId) -> Status {
    guard_in(session, |session| session.rollback_to(savepoint))
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_release_savepoint(session: &mut Session, savepoint: SavepointId) -> Status {
    guard_in(session, |session| {
        session.release_savepoint(savepoint);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_prepare(
    session: &mut Session,
    xid: Slice<'_, u8>,
    coordinator: Coordinator,
    flush_setting: u32,
) -> Status {
    guard(|| session.prepare(xid.get(), coordinator, durability(flush_setting)))
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_commit_ordered(session: &mut Session) {
    if let Err(panic) = super::catch(|| {
        session.commit_ordered();
        Ok(())
    }) {
        session.fail_commit(panic);
    }
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_commit(session: &mut Session, flush_setting: u32) -> Status {
    guard(|| session.commit(durability(flush_setting)))
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_roll_back(session: &mut Session) -> Status {
    guard(|| session.roll_back())
}
