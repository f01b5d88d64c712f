//! A table's columns and indexes, as the server describes them at each opening.

use fewsync_disk::codec::put_varint;

use crate::server::Charset;

/// The server's number for a key of a table. A hidden primary key comes after all of those.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct KeyNumber(pub(crate) usize);

/// How a column lies in the server's record. The numbers are stored.
#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(dead_code, reason = "the C++ half makes these")]
pub(crate) enum Layout {
    Fixed = 0,
    /// Text, filled up with spaces.
    Char = 1,
    /// A length and then the bytes.
    VarChar = 2,
    /// A length and then a pointer.
    Blob = 3,
}

/// How a column's values compare. The numbers are stored.
#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(dead_code, reason = "the C++ half makes these")]
pub(crate) enum Order {
    Bytes = 0,
    /// Little-endian, like the next two.
    Signed = 1,
    Unsigned = 2,
    Float = 3,
    Text = 4,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Collation {
    pub(crate) charset: Charset,
    pub(crate) id: u32,
    /// The level flags of `strnxfrm`, for a collation that compares in several passes. Otherwise 0.
    pub(crate) levels: u32,
    /// Whether the shorter of two values compares as if it were filled up with spaces.
    pub(crate) pads: bool,
    pub(crate) max_char_bytes: u8,
    pub(crate) space_bytes: u8,
    pub(crate) space: [u8; 4],
}

impl Collation {
    pub(crate) fn space(&self) -> &[u8] {
        &self.space[..self.space_bytes.into()]
    }
}

/// A column that is stored. A virtual one is, if an index has it.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Column {
    pub(crate) offset: usize,
    pub(crate) width: usize,
    pub(crate) null_offset: usize,
    /// 0 if it cannot be null.
    pub(crate) null_mask: u8,
    pub(crate) length_bytes: u8,
    pub(crate) layout: Layout,
    pub(crate) order: Order,
    pub(crate) collation: Collation,
}

impl Column {
    pub(crate) fn is_nullable(&self) -> bool {
        self.null_mask != 0
    }

    pub(crate) fn is_fixed(&self) -> bool {
        self.layout == Layout::Fixed
    }
}

/// One column of a key.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub(crate) column: usize,
    /// Its size in a search key, without the null byte and the length.
    pub(crate) bytes: usize,
    /// False for a prefix of the column.
    pub(crate) is_whole: bool,
    pub(crate) is_descending: bool,
}

/// A key as it was declared.
pub(crate) struct Key<'a> {
    pub(crate) parts: &'a [Part],
    pub(crate) is_unique: bool,
}

pub(crate) struct Index {
    /// The declared parts, and then those of the primary key that are not among them.
    pub(crate) parts: Vec<Part>,
    pub(crate) declared_parts: usize,
    pub(crate) is_unique: bool,
    /// For each part of the primary key, its place in `parts`.
    pub(crate) primary_parts: Vec<usize>,
    /// Whether an entry has all that a read of only this index needs.
    pub(crate) is_covering: bool,
}

/// One pass of a collation.
pub(crate) struct Level {
    pub(crate) flag: u32,
    /// The weight of a space, or nothing if the collation does not pad.
    pub(crate) padding: Vec<u8>,
}

pub(crate) struct Schema {
    pub(crate) columns: Vec<Column>,
    /// The server's record of default values.
    pub(crate) defaults: Vec<u8>,
    /// For each column that is text and in a key, the passes of its collation.
    pub(crate) levels: Vec<Vec<Level>>,
    pub(crate) indexes: Vec<Index>,
    pub(crate) primary: KeyNumber,
    /// The key that begins with the auto-increment column.
    pub(crate) auto_increment: Option<KeyNumber>,
    pub(crate) null_bitmap_bytes: usize,
}

fn levels_of(collation: &Collation) -> Vec<Level> {
    let level = |flag| {
        let mut padding = Vec::new();
        // Even a collation that does not pad does so in its later passes.
        if collation.pads || flag > 1 {
            collation.charset.weights(flag, collation.space(), &mut padding);
        }
        Level { flag, padding }
    };
    match collation.levels {
        0 => vec![level(0)],
        flags => (0..8).map(|bit| 1 << bit).filter(|flag| flags & flag != 0).map(level).collect(),
    }
}

impl Index {
    fn new(key: &Key<'_>, primary: &[Part]) -> Self {
        let (mut parts, mut primary_parts) = (key.parts.to_vec(), Vec::new());
        for wanted in primary {
            let is_same = |part: &Part| (part.column, part.bytes) == (wanted.column, wanted.bytes);
            primary_parts.push(parts.iter().position(is_same).unwrap_or_else(|| {
                parts.push(*wanted);
                parts.len() - 1
            }));
        }
        let is_covering = parts.iter().all(|part| part.is_whole);
        let (declared_parts, is_unique) = (key.parts.len(), key.is_unique);
        Self { parts, declared_parts, is_unique, primary_parts, is_covering }
    }
}

impl Schema {
    pub(crate) fn new(
        columns: &[Column],
        defaults: &[u8],
        keys: &[Key<'_>],
        primary: Option<KeyNumber>,
        auto_increment: Option<KeyNumber>,
    ) -> Self {
        let primary_parts = primary.map_or(&[][..], |number| keys[number.0].parts);
        let hidden = primary.is_none().then_some(Key { parts: &[], is_unique: true });
        let indexes = keys.iter().chain(&hidden).map(|key| Index::new(key, primary_parts));
        let mut levels = Vec::from_iter(columns.iter().map(|_| Vec::new()));
        for part in keys.iter().flat_map(|key| key.parts) {
            if columns[part.column].order == Order::Text {
                levels[part.column] = levels_of(&columns[part.column].collation);
            }
        }
        Self {
            columns: columns.to_vec(),
            defaults: defaults.to_vec(),
            levels,
            indexes: indexes.collect(),
            primary: primary.unwrap_or(KeyNumber(keys.len())),
            auto_increment,
            null_bitmap_bytes: columns.iter().filter(|it| it.is_nullable()).count().div_ceil(8),
        }
    }

    pub(crate) fn index(&self, key: KeyNumber) -> &Index {
        &self.indexes[key.0]
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = KeyNumber> + use<> {
        (0..self.indexes.len()).map(KeyNumber)
    }

    /// Such a table's rows are numbered, and each index entry ends with that number.
    pub(crate) fn has_hidden_key(&self) -> bool {
        self.index(self.primary).parts.is_empty()
    }

    /// All that decides what a row's bytes mean. Two schemas that agree in it can share their rows.
    pub(crate) fn row_signature(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for column in &self.columns {
            out.extend([column.layout as u8, column.order as u8, column.is_nullable().into()]);
            put_varint(&mut out, column.width as u64);
        }
        out
    }

    /// The same for an index's entries, given the rows' signature.
    pub(crate) fn index_signature(&self, key: KeyNumber) -> Vec<u8> {
        let index = self.index(key);
        let mut out = vec![(key == self.primary).into(), index.is_unique.into()];
        put_varint(&mut out, index.declared_parts as u64);
        for part in &index.parts {
            let column = &self.columns[part.column];
            let collation = if column.order == Order::Text { column.collation.id } else { 0 };
            for number in [part.column as u64, part.bytes as u64, collation.into()] {
                put_varint(&mut out, number);
            }
            out.extend([u8::from(part.is_whole), u8::from(part.is_descending)]);
        }
        out
    }
}
