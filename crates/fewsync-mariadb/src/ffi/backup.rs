//! The steps of a backup. The C++ half takes the server's locks between them.

use super::engine::Engine;
use super::{Status, free, guard, path_in, set_message};
use crate::backup::{Cut, POSITION_KEYS};
use crate::restore::restored_value;
use crate::server::Slice;

#[unsafe(no_mangle)]
extern "C" fn fewsync_begin_backup(
    engine: &Engine,
    to: Slice<'_, u8>,
    out: &mut Option<Box<Cut>>,
) -> Status {
    guard(|| {
        *out = Some(Box::new(Cut::begin(&engine.0, path_in(to))?));
        Ok(())
    })
}

/// Afterwards the message is a warning for the client, or empty.
#[unsafe(no_mangle)]
extern "C" fn fewsync_read_definitions(
    engine: &Engine,
    cut: &mut Cut,
    data_dir: Slice<'_, u8>,
) -> Status {
    guard(|| {
        cut.read_definitions(&engine.0, path_in(data_dir))?;
        set_message(cut.omissions());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_cut_backup(
    engine: &Engine,
    cut: &mut Cut,
    position: &[Slice<'_, u8>; 3],
) -> Status {
    guard(|| cut.take_snapshot(&engine.0, position.map(|part| part.get())))
}

/// Afterwards the message says what was stored.
#[unsafe(no_mangle)]
extern "C" fn fewsync_store_backup(engine: &Engine, cut: &mut Cut, keep: usize) -> Status {
    guard(|| cut.store(&engine.0, keep).map(set_message))
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_end_backup(cut: Box<Cut>) {
    free(cut);
}

/// Sets the message to one part of the position of the backup that was restored, if any was.
#[unsafe(no_mangle)]
extern "C" fn fewsync_restored_position(engine: &Engine, part: usize) -> Status {
    guard(|| {
        let text = restored_value(&engine.0.db, POSITION_KEYS[part])?;
        Ok(text.map(|text| set_message(String::from_utf8_lossy(&text).into())).is_some())
    })
}
