//! The part of the model whose schema changes: a table that is widened, renamed, cleared and dropped.

use std::collections::BTreeMap;

use fastrand::Rng;
use fewsync::{Column, ColumnType, Index, Scan, Schema, Snapshot, Transaction};

use crate::model::{Stop, expect, next_key};

const NAMES: [&str; 2] = ["altered", "renamed"];

#[derive(Clone, Default)]
pub struct Altered(Option<Table>);

#[derive(Clone, Default)]
struct Table {
    name: usize,
    /// Of the columns after the key.
    defaults: Vec<Option<i64>>,
    has_index: bool,
    rows: BTreeMap<i64, Vec<Option<i64>>>,
    last_id: i64,
}

impl Altered {
    pub fn change(
        &mut self,
        txn: &mut Transaction,
        may_skip_keys: bool,
        rng: &mut Rng,
    ) -> Result<(), Stop> {
        let Some(table) = &mut self.0 else {
            let schema = Schema::new()
                .column("id", ColumnType::Integer)
                .nullable("0", ColumnType::Integer)
                .auto_key("id")
                .index(Index::new("index", ["0"]));
            txn.create_table(NAMES[0], schema)?;
            self.0 = Some(Table { defaults: vec![None], has_index: true, ..Table::default() });
            return Ok(());
        };
        let name = NAMES[table.name];
        match rng.u8(..100) {
            0..2 => {
                txn.drop_table(name)?;
                self.0 = None;
            }
            2..4 => {
                txn.clear_table(name)?;
                table.rows.clear();
            }
            4..8 => {
                table.name ^= 1;
                txn.rename_table(name, NAMES[table.name])?;
            }
            8..10 if std::mem::take(&mut table.has_index) => txn.drop_index(name, "index")?,
            10..16 => {
                let (title, default) =
                    (table.defaults.len().to_string(), rng.bool().then(|| rng.i64(..)));
                let column = match default {
                    Some(default) => Column::defaulted(title, ColumnType::Integer, default),
                    None => Column::nullable(title, ColumnType::Integer),
                };
                txn.add_column(name, column)?;
                table.defaults.push(default);
                table.rows.values_mut().for_each(|row| row.push(default));
            }
            16..26 => {
                let (target, codecs) = ([name, "rows", "left"][rng.usize(..3)], crate::codecs());
                txn.set_compression(target, codecs[rng.usize(..codecs.len())])?;
            }
            _ => table.write(txn, may_skip_keys, rng)?,
        }
        Ok(())
    }

    pub fn compare(&self, snapshot: &Snapshot) -> Result<(), Stop> {
        let names = self.0.iter().map(|table| NAMES[table.name]).chain(["rows"]);
        expect("the list of tables", snapshot.table_names(), names.map(String::from).collect())?;
        let Some(table) = &self.0 else { return Ok(()) };
        let found = snapshot.table(NAMES[table.name])?;
        expect("the indexes", found.schema().indexes.len(), table.has_index.into())?;
        let whole = |(id, rest): (&i64, &Vec<_>)| [&[Some(*id)], &rest[..]].concat();
        let mut wanted: Vec<_> = table.rows.iter().map(whole).collect();
        let scan = if table.has_index { Scan::index("index") } else { Scan::all() };
        wanted.sort_by_key(|row| row[usize::from(table.has_index)]);
        let rows = found.scan(scan)?.map(|row| row?.decode::<Vec<Option<i64>>>());
        expect("the altered table", rows.collect::<Result<Vec<_>, _>>()?, wanted)
    }
}

impl Table {
    fn write(
        &mut self,
        txn: &mut Transaction,
        may_skip_keys: bool,
        rng: &mut Rng,
    ) -> Result<(), Stop> {
        let (mut table, id) = (txn.table(NAMES[self.name])?, rng.i64(1..self.last_id + 2));
        if rng.u8(..5) == 0 {
            return expect("a delete", table.delete(id)?, self.rows.remove(&id).is_some());
        }
        let (key, count) = (rng.bool().then_some(id), rng.usize(..=self.defaults.len()));
        let given: Vec<_> = (0..count).map(|_| Some(rng.i64(..))).collect();
        let written = table.upsert([&[key], &given[..]].concat())?;
        let id = key.unwrap_or(next_key(self.last_id, written, may_skip_keys));
        expect("a key", written, Some(id))?;
        self.rows.insert(id, [&given, &self.defaults[count..]].concat());
        self.last_id = self.last_id.max(id);
        Ok(())
    }
}
