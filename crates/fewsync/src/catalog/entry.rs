//! What a name stands for, and its entry in the catalog's tree.

use std::sync::Arc;

use fewsync_disk::codec::{Decoder, put_bytes, put_varint};

use super::codec::{at_most, code_of, column_type};
use super::definition::DroppedColumn;
use super::{Rebuild, SchemaForm, TableDef, decode_schema};
use crate::ids::TreeId;
use crate::limits::MAX_COLUMNS;
use crate::{Compression, Error, ErrorKind, Result};

/// The first byte of a definition.
const TREE: u8 = 1;
const TABLE: u8 = 2;
const EXTENDED_TABLE: u8 = 3;

#[derive(Clone)]
pub(crate) enum Definition {
    Tree(TreeId, Compression),
    Table(Arc<TableDef>),
}

impl Definition {
    pub(crate) fn id(&self) -> TreeId {
        match self {
            Self::Tree(id, _) => *id,
            Self::Table(table) => table.id,
        }
    }

    pub(crate) fn tree_ids(&self) -> Vec<TreeId> {
        match self {
            Self::Tree(id, _) => vec![*id],
            Self::Table(table) => table.all_tree_ids().collect(),
        }
    }

    /// Copies of one catalog share their tables, so this seldom has to encode any.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tree(id, compression), Self::Tree(other_id, other_compression)) => {
                id == other_id && compression == other_compression
            }
            (Self::Table(one), Self::Table(other)) if Arc::ptr_eq(one, other) => true,
            _ => self.encode() == other.encode(),
        }
    }

    /// Whether both are absent, or the same.
    pub(crate) fn are_same(one: Option<&Self>, other: Option<&Self>) -> bool {
        one.zip(other)
            .map_or(one.is_none() && other.is_none(), |(one, other)| one.is_same_as(other))
    }

    /// Whether format version 1 cannot express it.
    pub(crate) fn is_extended(&self) -> bool {
        matches!(self, Self::Table(table) if is_extended(table))
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        match self {
            Self::Tree(id, compression) => {
                let mut out = vec![TREE, 1];
                put_varint(&mut out, id.0.into());
                out.push(compression.code());
                out
            }
            Self::Table(table) => encode_table(table),
        }
    }

    pub(super) fn decode(name: &str, bytes: &[u8]) -> Result<Self> {
        if bytes.first() != Some(&TREE) {
            return Ok(Self::Table(Arc::new(decode_table(name, bytes, true)?)));
        }
        let mut fields = Decoder::new(&bytes[1..]);
        let (Some(&[id]), &[code]) = (fields.list(tree_id).as_deref(), fields.rest()) else {
            return Err(malformed(name));
        };
        let compression = Compression::from_code(code).ok_or_else(|| malformed(name))?;
        compression.check_built_in().map_err(|e| e.within(format_args!("tree {name:?}")))?;
        Ok(Self::Tree(id, compression))
    }
}

fn is_extended(table: &TableDef) -> bool {
    table.schema_form() == SchemaForm::Extended
        || table.rebuild.is_some()
        || !table.dropped().is_empty()
}

fn encode_table(table: &TableDef) -> Vec<u8> {
    let is_extended = is_extended(table);
    let mut out = vec![if is_extended { EXTENDED_TABLE } else { TABLE }];
    put_varint(&mut out, table.tree_ids().count() as u64);
    table.tree_ids().for_each(|id| put_varint(&mut out, id.0.into()));
    if !is_extended {
        table.encode_schema(SchemaForm::Plain, &mut out);
        return out;
    }
    table.encode_schema(SchemaForm::Extended, &mut out);
    let dropped = table.dropped();
    put_varint(&mut out, dropped.len() as u64);
    for column in dropped {
        put_varint(&mut out, column.place as u64);
        out.push(code_of(column.column_type));
    }
    if let Some(rebuild) = &table.rebuild {
        put_bytes(&mut out, rebuild.target.name.as_bytes());
        put_bytes(&mut out, &encode_table(&rebuild.target));
        let sources = rebuild.sources.as_deref().unwrap_or_default();
        put_varint(&mut out, sources.len() as u64);
        for source in sources {
            put_varint(&mut out, source.map_or(0, |column| column as u64 + 1));
        }
    }
    out
}

fn malformed(name: &str) -> Error {
    Error::new(ErrorKind::Damaged, format!("the schema of {name:?} is malformed"))
}

fn tree_id(fields: &mut Decoder<'_>) -> Option<TreeId> {
    fields.varint().map(TreeId).filter(|id| *id != TreeId::CATALOG && !id.holds_patches())
}

fn decode_table(name: &str, bytes: &[u8], may_rebuild: bool) -> Result<TableDef> {
    let malformed = || malformed(name).in_table(name);
    let mut fields = Decoder::new(bytes);
    let form = match fields.u8() {
        Some(TABLE) => SchemaForm::Plain,
        Some(EXTENDED_TABLE) => SchemaForm::Extended,
        _ => return Err(malformed()),
    };
    let ids = fields.list(tree_id).ok_or_else(malformed)?;
    let schema = decode_schema(form, &mut fields).filter(|it| it.indexes.len() + 1 == ids.len());
    let dropped_column = |fields: &mut Decoder<'_>| {
        Some(DroppedColumn { place: fields.varint()?, column_type: column_type(fields)? })
    };
    let dropped = match form {
        SchemaForm::Plain => Some(Vec::new()),
        SchemaForm::Extended => at_most(MAX_COLUMNS, &mut fields, dropped_column),
    };
    let (schema, dropped) = schema.zip(dropped).ok_or_else(malformed)?;
    let table = TableDef::new(name, schema, ids[0], ids[1..].iter().copied());
    let mut table = match table.and_then(|table| table.with_dropped(&dropped)) {
        Err(error) if error.kind() != ErrorKind::Unsupported => return Err(malformed()),
        table => table?,
    };
    if form == SchemaForm::Extended && may_rebuild && !fields.rest().is_empty() {
        let new_name = fields.bytes().and_then(|name| str::from_utf8(name).ok());
        let (new_name, target) = new_name.zip(fields.bytes()).ok_or_else(malformed)?;
        let target = decode_table(new_name, target, false)?;
        let sources = fields.list(|fields| Some(fields.varint::<usize>()?.checked_sub(1)));
        let rebuild = sources.and_then(|sources| Rebuild::new(&table, target, sources));
        table.rebuild = Some(Arc::new(rebuild.ok_or_else(malformed)?));
    }
    if fields.rest().is_empty() { Ok(table) } else { Err(malformed()) }
}
