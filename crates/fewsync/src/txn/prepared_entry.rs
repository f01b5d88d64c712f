//! A prepared transaction as the catalog stores it.

use std::borrow::Cow;

use fewsync_disk::codec::{Decoder, put_bytes, put_varint};

use super::locks::Request;
use super::{Mode, Target, TransactionId};
use crate::commit::{FinishedChanges, Staged};
use crate::ids::TreeId;
use crate::range::KeyRange;

/// What follows a lock's first key.
const ONE_KEY: u8 = 0;
const OPEN_RANGE: u8 = 1;
const RANGE: u8 = 2;

/// `last_id` is the highest id of a tree that the transaction knows, its own new ones included.
pub(super) fn encode(changes: &FinishedChanges, last_id: TreeId, locks: &[Request<'_>]) -> Vec<u8> {
    let mut out = Vec::new();
    Staged::encode_optional(changes.staged, &mut out);
    put_varint(&mut out, last_id.0.into());
    put_varint(&mut out, locks.len() as u64);
    for Request { tree, target, mode, .. } in locks {
        put_varint(&mut out, tree.0.into());
        out.push(u8::from(*mode == Mode::Exclusive));
        put_bytes(&mut out, target.start());
        match target {
            Target::Key(_) => out.push(ONE_KEY),
            Target::Range(range) => match &range.end {
                None => out.push(OPEN_RANGE),
                Some(end) => {
                    out.push(RANGE);
                    put_bytes(&mut out, end);
                }
            },
        }
    }
    out.extend_from_slice(&changes.record);
    out
}

/// The locks become those of `txn`.
pub(super) fn decode(
    entry: &[u8],
    txn: TransactionId,
) -> Option<(FinishedChanges, TreeId, Vec<Request<'static>>)> {
    let mut fields = Decoder::new(entry);
    let (staged, last_id) = (Staged::decode_optional(&mut fields)?, TreeId(fields.varint()?));
    let locks = fields.list(|fields| {
        let tree = TreeId(fields.varint()?);
        let mode = *[Mode::Shared, Mode::Exclusive].get(usize::from(fields.u8()?))?;
        let start = fields.bytes()?.to_vec();
        let target = match fields.u8()? {
            ONE_KEY => Target::Key(start.into()),
            OPEN_RANGE => Target::Range(Cow::Owned(KeyRange { start, end: None })),
            RANGE => {
                Target::Range(Cow::Owned(KeyRange { start, end: Some(fields.bytes()?.into()) }))
            }
            _ => return None,
        };
        Some(Request { txn, tree, target, mode })
    })?;
    Some((FinishedChanges::recovered(staged, fields.rest().into()), last_id, locks))
}
