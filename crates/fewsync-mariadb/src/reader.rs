//! A position in one index of a table, and the reads that move it.

use std::ops::Bound;

use fewsync::Cursor;

use crate::error::{Error, Result};
use crate::key::{self, Encoder, Entry};
use crate::row;
use crate::schema::KeyNumber;
use crate::session::{Access, Session, Stamp};
use crate::sortable::prefix_end;
use crate::table::OpenTable;

/// A buffer that a large row has grown beyond this is freed after the statement.
pub(crate) const KEPT_BUFFER_BYTES: usize = 64 << 10;

#[repr(u8)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Direction {
    #[default]
    Forward,
    Backward,
}

/// Which entry a search wants, in the order of the index. The key stands for all that begin with it.
#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(dead_code, reason = "the C++ half makes these")]
pub(crate) enum Seek {
    FirstEqual,
    FirstFrom,
    FirstAfter,
    LastEqual,
    LastUpTo,
    LastBefore,
}

/// Where a forward search ends. Knowing that keeps it from reading and locking any further.
pub(crate) struct End<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) is_included: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    /// In the gap before `Reader::key`.
    #[default]
    Before,
    At,
    AfterAll,
}

/// What one read works with.
pub(crate) struct Read<'a> {
    pub(crate) session: &'a mut Session,
    pub(crate) table: &'a OpenTable,
    pub(crate) access: Access,
    /// Whether the columns of the index are enough.
    pub(crate) wants_entry_only: bool,
    /// Whether a row may be given unlocked, for the server to test before it asks again.
    pub(crate) may_peek: bool,
    pub(crate) record: &'a mut [u8],
}

struct Walk {
    cursor: Cursor,
    view: (KeyNumber, Access, Stamp),
}

/// A read that fails leaves the position as it was, so that it can be tried again.
#[derive(Default)]
pub(crate) struct Reader {
    index: KeyNumber,
    place: Place,
    key: Vec<u8>,
    direction: Direction,
    /// The edge at which the last search's range ends, in its direction.
    limit: Option<Vec<u8>>,
    is_at_limit: bool,
    walk: Option<Walk>,
    /// Whether the walk's next entry is the one after the position.
    is_walking: bool,
    /// The entry that is being looked at.
    candidate: Entry,
    /// The primary key of the last row that was read.
    pub(crate) row_key: Vec<u8>,
    /// The server's record points into this.
    row: Vec<u8>,
    has_whole_row: bool,
    /// Whether that row was given unlocked, so that the next step must lock it and give it again.
    pub(crate) has_peeked: bool,
    encoder: Encoder,
}

impl Reader {
    /// Lets go of the snapshot that the walk reads.
    pub(crate) fn end_walk(&mut self) {
        (self.walk, self.is_walking, self.has_peeked) = (None, false, false);
    }

    /// Follows a statement, after which no record points into the row.
    pub(crate) fn reset(&mut self) {
        self.end_walk();
        for buffer in [&mut self.row, &mut self.candidate.value] {
            if buffer.capacity() > KEPT_BUFFER_BYTES {
                *buffer = Vec::new();
            }
        }
    }

    /// Goes before the first entry.
    pub(crate) fn rewind(&mut self, index: KeyNumber) {
        self.key.clear();
        (self.index, self.place, self.direction) = (index, Place::Before, Direction::Forward);
        (self.limit, self.is_at_limit, self.is_walking, self.has_peeked) =
            (None, false, false, false);
    }

    /// Reads the entry that `seek` and the server's `search` key choose, and says whether there is one.
    pub(crate) fn seek(
        &mut self,
        read: &mut Read<'_>,
        index: KeyNumber,
        seek: Seek,
        search: &[u8],
        end: Option<End<'_>>,
    ) -> Result<bool> {
        let schema = &read.table.schema;
        self.rewind(index);
        let parts = self.encoder.search_key(schema, index, search, &mut self.key)?;
        match (seek, end) {
            (Seek::FirstEqual, _)
                if index == schema.primary && parts == schema.index(index).parts.len() =>
            {
                return self.read_one_row(read);
            }
            (Seek::FirstEqual, _) => self.limit = prefix_end(&self.key),
            (Seek::LastEqual, _) => self.limit = Some(self.key.clone()),
            (Seek::FirstFrom | Seek::FirstAfter, Some(end)) => {
                let mut limit = Vec::new();
                self.encoder.search_key(schema, index, end.key, &mut limit)?;
                self.limit = if end.is_included { prefix_end(&limit) } else { Some(limit) };
            }
            _ => {}
        }
        if matches!(seek, Seek::FirstAfter | Seek::LastEqual | Seek::LastUpTo) {
            self.go_to_edge(prefix_end(&self.key));
        }
        if matches!(seek, Seek::LastEqual | Seek::LastUpTo | Seek::LastBefore) {
            self.direction = Direction::Backward;
        }
        self.step(read, self.direction, true)
    }

    fn go_to_edge(&mut self, edge: Option<Vec<u8>>) {
        self.place = if edge.is_some() { Place::Before } else { Place::AfterAll };
        self.key = edge.unwrap_or_default();
    }

    /// A search for a whole primary key needs no walk, and locks no gap.
    fn read_one_row(&mut self, read: &mut Read<'_>) -> Result<bool> {
        self.row_key.clone_from(&self.key);
        let is_found = self.fetch_row(read)?;
        self.place = if is_found { Place::At } else { Place::Before };
        self.is_at_limit = true;
        Ok(is_found)
    }

    /// Reads the row that `reference` names, and leaves the position alone.
    pub(crate) fn read_at(&mut self, read: &mut Read<'_>, reference: &[u8]) -> Result<bool> {
        let schema = &read.table.schema;
        self.has_peeked = false;
        if schema.has_hidden_key() {
            reference.clone_into(&mut self.row_key);
        } else {
            self.encoder.search_key(schema, schema.primary, reference, &mut self.row_key)?;
        }
        self.fetch_row(read)
    }

    fn fetch_row(&mut self, read: &mut Read<'_>) -> Result<bool> {
        let found = read.session.get(read.table.rows(), &self.row_key, read.access)?;
        let Some(row) = found else { return Ok(false) };
        self.give_row(read, row).map(|()| true)
    }

    fn give_row(&mut self, read: &mut Read<'_>, row: Vec<u8>) -> Result<()> {
        (self.row, self.has_whole_row) = (row, true);
        row::unpack(&read.table.schema, &self.row, read.record)
    }

    /// Adds the rest of the row to a read of only its entry. False if the statement has since deleted it.
    pub(crate) fn complete_row(&mut self, read: &mut Read<'_>) -> Result<bool> {
        if self.has_whole_row || self.fetch_row(read)? {
            return Ok(true);
        }
        // A walk does not see the changes that came after it began.
        if self.walk.as_ref().is_some_and(|walk| walk.view.2 != read.session.stamp()) {
            return Ok(false);
        }
        Err(Error::Damaged("an index has an entry for a row that does not exist".into()))
    }

    /// Reads the next entry, and says whether there is one. It leaves the last search's range
    /// only if it is not to `stay_in_range`.
    pub(crate) fn step(
        &mut self,
        read: &mut Read<'_>,
        direction: Direction,
        stay_in_range: bool,
    ) -> Result<bool> {
        if self.has_peeked {
            let is_still_there = self.fetch_row(read)?;
            self.has_peeked = false;
            if is_still_there {
                return Ok(true);
            }
        }
        if direction != self.direction {
            (self.direction, self.limit) = (direction, None);
            (self.is_at_limit, self.is_walking) = (false, false);
        }
        loop {
            if self.is_at_limit && stay_in_range {
                return Ok(false);
            }
            if self.is_at_limit {
                (self.limit, self.is_at_limit, self.is_walking) = (None, false, false);
            }
            match self.advance(read).inspect_err(|_| self.is_walking = false)? {
                Some(true) => return Ok(true),
                Some(false) => {}
                None if self.limit.is_some() => {
                    self.go_to_edge(self.limit.clone());
                    self.is_at_limit = true;
                }
                None => {
                    self.go_to_edge((direction == Direction::Backward).then(Vec::new));
                    return Ok(false);
                }
            }
        }
    }

    /// Moves on by one entry, and says whether it gave a row. Gives `None` at the end of the range.
    fn advance(&mut self, read: &mut Read<'_>) -> Result<Option<bool>> {
        if (self.place, self.direction) == (Place::AfterAll, Direction::Forward) {
            return Ok(None);
        }
        if !self.is_walking {
            self.start_walk(read)?;
        }
        let cursor = &mut self.walk.as_mut().expect("the walk has begun").cursor;
        let next = match self.direction {
            Direction::Forward => cursor.next_ref()?,
            Direction::Backward => cursor.next_back_ref()?,
        };
        let Some((key, value)) = next else { return Ok(None) };
        key.clone_into(&mut self.candidate.key);
        value.clone_into(&mut self.candidate.value);
        let is_given = self.give_candidate(read)?;
        std::mem::swap(&mut self.key, &mut self.candidate.key);
        self.place = Place::At;
        Ok(Some(is_given))
    }

    fn start_walk(&mut self, read: &mut Read<'_>) -> Result<()> {
        let view = (self.index, read.access, read.session.stamp());
        let walk = match self.walk.take() {
            // A view of the newest commits grows stale without any change of the session's.
            Some(walk) if walk.view == view && !read.access.locks_each_row() => walk,
            _ => {
                let cursor = read.session.view(read.table.tree(self.index), read.access)?.iter();
                Walk { cursor, view }
            }
        };
        let (key, limit) = (&self.key[..], self.limit.as_deref());
        let range = match (self.direction, self.place) {
            (Direction::Forward, place) => (
                if place == Place::At { Bound::Excluded(key) } else { Bound::Included(key) },
                limit.map_or(Bound::Unbounded, Bound::Excluded),
            ),
            (Direction::Backward, place) => (
                limit.map_or(Bound::Unbounded, Bound::Included),
                if place == Place::AfterAll { Bound::Unbounded } else { Bound::Excluded(key) },
            ),
        };
        self.walk.insert(walk).cursor.seek::<&[u8]>(range);
        self.is_walking = true;
        Ok(())
    }

    /// Puts the candidate in the record, unless it is to be passed over.
    fn give_candidate(&mut self, read: &mut Read<'_>) -> Result<bool> {
        let (table, must_lock) = (read.table, read.access.locks_each_row());
        let (schema, index) = (&table.schema, table.schema.index(self.index));
        if self.index == schema.primary {
            self.row_key.clone_from(&self.candidate.key);
            if must_lock && !read.may_peek {
                return self.lock_candidate(read);
            }
            self.has_peeked = must_lock;
            let spare = std::mem::take(&mut self.row);
            let row = std::mem::replace(&mut self.candidate.value, spare);
            return self.give_row(read, row).map(|()| true);
        }
        let Entry { key, value, .. } = &self.candidate;
        let spans = key::split(schema, index, key)?;
        key::primary_key(schema, index, key, &spans, &mut self.row_key);
        self.has_whole_row = false;
        if must_lock {
            self.lock_candidate(read)
        } else if read.wants_entry_only && index.is_covering {
            key::unpack_entry(schema, index, (key, value), &spans, read.record).map(|()| true)
        } else {
            self.complete_row(read)
        }
    }

    /// Locks the candidate's row, and gives it if it still has that entry.
    fn lock_candidate(&mut self, read: &mut Read<'_>) -> Result<bool> {
        let (schema, waits) = (&read.table.schema, read.session.waits.count());
        let mut found = read.session.get(read.table.rows(), &self.row_key, read.access)?;
        if let Some(packed) = found.as_ref().filter(|_| self.index != schema.primary) {
            let (row_id, mut entry) = (key::row_id_in(schema, &self.row_key), Entry::default());
            self.encoder.entry(
                schema,
                self.index,
                &row::parse(schema, packed)?,
                row_id,
                &mut entry,
            );
            found.take_if(|_| entry.key != self.candidate.key);
        }
        // Another transaction may have moved the row to a place that the walk has yet to reach.
        if (found.is_none() && !read.access.skips_locked) || read.session.waits.count() != waits {
            self.is_walking = false;
        }
        let Some(row) = found else { return Ok(false) };
        self.give_row(read, row).map(|()| true)
    }
}
