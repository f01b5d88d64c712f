//! A checked schema, with columns by number and the ids of its trees.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::encoding::{self, NULL};
use super::index_keys::IndexedValues;
use super::value::ValueRef;
use super::{Column, ColumnType, Index, Rebuild, Schema, Value};
use crate::ids::TreeId;
use crate::limits::{self, MAX_COLUMNS, MAX_INDEXES, MAX_KEY_COLUMNS, MAX_NAME_BYTES};
use crate::{Error, ErrorKind, Result};

/// A row's encoded fields, by column.
pub(crate) type Fields<'a> = SmallVec<[&'a [u8]; 12]>;

#[derive(Clone)]
pub(crate) struct TableDef {
    pub(crate) name: String,
    pub(crate) id: TreeId,
    pub(crate) schema: Schema,
    numbers: BTreeMap<String, usize>,
    /// The types of the schema's columns, then of any hidden key, and then of the dropped columns.
    pub(crate) types: Vec<ColumnType>,
    pub(crate) key: Vec<usize>,
    /// The other columns, which make up a row's value.
    pub(crate) stored: Vec<usize>,
    /// The field of a row that lacks a column. It is empty if none may.
    fallbacks: Vec<Box<[u8]>>,
    pub(crate) indexes: Vec<IndexDef>,
    /// The trees that a schema change is filling, which every write must keep up to date.
    pub(crate) rebuild: Option<Arc<Rebuild>>,
}

/// A dropped column. Older rows still have its field, so it keeps its place, and newer ones have null there.
#[derive(Clone, Copy)]
pub(crate) struct DroppedColumn {
    /// Its place among the fields of a row's value.
    pub(crate) place: usize,
    pub(crate) column_type: ColumnType,
}

#[derive(Clone)]
pub(crate) struct IndexDef {
    pub(crate) name: String,
    pub(crate) id: TreeId,
    pub(crate) columns: Vec<usize>,
    pub(crate) unique: bool,
    /// A bit for each of `columns` that descends.
    pub(crate) descending: u64,
    pub(crate) values: Arc<IndexedValues>,
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(Error::invalid(format!("{what} cannot be empty")));
    }
    limits::check(what, name.len(), MAX_NAME_BYTES)
}

/// For the error about an unknown name, which should not copy all of a huge one. What is left of it
/// is still too long to pass for a real name.
pub(super) fn clipped(name: &str) -> &str {
    &name[..name.ceil_char_boundary(MAX_NAME_BYTES + 1)]
}

/// Some names for a message, quoted.
pub(crate) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const MOST: usize = 30;
    let mut names: Vec<_> =
        names.into_iter().take(MOST + 1).map(|name| format!("{name:?}")).collect();
    names.iter_mut().skip(MOST).for_each(|name| *name = "...".into());
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

impl TableDef {
    /// A table that a user creates. `new_ids` gives that many ids for its trees.
    pub(crate) fn created(
        name: &str,
        schema: Schema,
        new_ids: impl FnOnce(usize) -> Result<Vec<TreeId>>,
    ) -> Result<Self> {
        let schema = schema.with_expiry_index();
        let ids = new_ids(1 + schema.indexes.len())?;
        Self::new(name, schema, ids[0], ids[1..].iter().copied())
    }

    /// The indexes take `index_ids` in order.
    pub(crate) fn new(
        name: &str,
        mut schema: Schema,
        id: TreeId,
        index_ids: impl IntoIterator<Item = TreeId>,
    ) -> Result<Self> {
        let indexes = std::mem::take(&mut schema.indexes);
        let mut table = Self::without_indexes(name, schema, id).map_err(|e| e.in_table(name))?;
        for (index, id) in indexes.into_iter().zip(index_ids) {
            table.add_index(index, id)?;
        }
        Ok(table)
    }

    /// The same table with the places of `dropped` columns, in ascending order, kept in its rows.
    pub(crate) fn with_dropped(mut self, dropped: &[DroppedColumn]) -> Result<Self> {
        if self.schema.columns.len() + dropped.len() > MAX_COLUMNS {
            let message = format!(
                "table {:?} would pass the limit of {MAX_COLUMNS} columns, which counts its {} \
                 dropped ones; a dump and restore forgets those",
                self.name,
                dropped.len()
            );
            return Err(Error::new(ErrorKind::Limit, message).in_table(&self.name));
        }
        for column in dropped {
            if column.place > self.stored.len() {
                return Err(self.malformed());
            }
            self.stored.insert(column.place, self.types.len());
            self.fallbacks.resize(self.types.len(), Box::default());
            self.fallbacks.push(NULL.into());
            self.types.push(column.column_type);
        }
        Ok(self)
    }

    pub(crate) fn dropped(&self) -> Vec<DroppedColumn> {
        let all = self.stored.iter().enumerate();
        all.filter(|(_, column)| self.is_dropped(**column))
            .map(|(place, column)| DroppedColumn { place, column_type: self.types[*column] })
            .collect()
    }

    /// For a column that is one of `stored`.
    pub(crate) fn is_dropped(&self, column: usize) -> bool {
        column >= self.schema.columns.len()
    }

    fn without_indexes(name: &str, schema: Schema, id: TreeId) -> Result<Self> {
        schema
            .compression
            .check_built_in()
            .map_err(|e| e.within(format_args!("table {name:?}")))?;
        let count = schema.columns.len();
        if count == 0 || count > MAX_COLUMNS {
            let kind = if count == 0 { ErrorKind::Invalid } else { ErrorKind::Limit };
            return Err(Error::new(
                kind,
                format!("table {name:?} has {count} columns, and needs 1 to {MAX_COLUMNS}"),
            ));
        }
        let mut numbers = BTreeMap::new();
        for (number, column) in schema.columns.iter().enumerate() {
            check_name("a column name", &column.name).map_err(|e| e.in_column(&column.name))?;
            if numbers.insert(column.name.clone(), number).is_some() {
                let message = format!("table {name:?} has two columns named {:?}", column.name);
                return Err(Error::invalid(message).in_column(&column.name));
            }
        }
        let types = schema.columns.iter().map(|column| column.column_type).collect();
        let mut table = Self {
            name: name.into(),
            id,
            schema,
            numbers,
            types,
            key: Vec::new(),
            stored: Vec::new(),
            fallbacks: Vec::new(),
            indexes: Vec::new(),
            rebuild: None,
        };
        for number in 0..count {
            let fallback = fallback_of(&mut table.schema.columns[number]);
            table.fallbacks.push(fallback.map_err(|error| table.blame(number, &error))?);
        }
        table.key = table.distinct_columns(&table.schema.key)?;
        if table.schema.auto_key
            && !matches!(table.key[..], [only] if table.types[only] == ColumnType::Integer && table.schema.columns[only].default.is_none())
        {
            let message = format!(
                "the automatic key of table {name:?} must be one integer column, with no default"
            );
            return Err(table.in_columns(&table.key, Error::invalid(message)));
        }
        if table.key.is_empty() {
            table.key.push(count);
            table.types.push(ColumnType::Integer);
        }
        table.stored = (0..count).filter(|number| !table.key.contains(number)).collect();
        if let Some(column) = table.expiry_column()?
            && table.types[column] != ColumnType::Timestamp
        {
            return Err(table.blame(column, &Error::invalid("only a timestamp can be an expiry")));
        }
        Ok(table)
    }

    pub(crate) fn expiry_column(&self) -> Result<Option<usize>> {
        self.schema.expiry.as_deref().map(|name| self.column(name)).transpose()
    }

    pub(crate) fn add_index(&mut self, mut index: Index, id: TreeId) -> Result<()> {
        let columns = self.check_index(&index);
        let columns = columns.map_err(|error| error.in_table(&self.name).in_index(&index.name))?;
        let descends = |name: &String| index.descending.contains(name);
        let descending =
            index.columns.iter().rfold(0, |bits, name| bits << 1 | u64::from(descends(name)));
        index.descending = index.columns.iter().filter(|name| descends(name)).cloned().collect();
        let types = columns.iter().map(|column| self.types[*column]).collect();
        let values = Arc::new(IndexedValues { types, descending });
        let (name, unique) = (index.name.clone(), index.unique);
        self.indexes.push(IndexDef { name, id, columns, unique, descending, values });
        self.schema.indexes.push(index);
        Ok(())
    }

    /// Gives the columns of a new index.
    fn check_index(&self, index: &Index) -> Result<Vec<usize>> {
        check_name("an index name", &index.name)?;
        if self.indexes.iter().any(|other| other.name == index.name) {
            let message =
                format!("table {:?} already has an index named {:?}", self.name, index.name);
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        if self.indexes.len() == MAX_INDEXES {
            let message = format!("table {:?} has its limit of {MAX_INDEXES} indexes", self.name);
            return Err(Error::new(ErrorKind::Limit, message));
        }
        if index.columns.is_empty() {
            return Err(Error::invalid(format!("index {:?} has no columns", index.name)));
        }
        if let Some(name) = index.descending.iter().find(|name| !index.columns.contains(name)) {
            let name = clipped(name);
            let message = format!("index {:?} has no column {name:?} to descend", index.name);
            return Err(Error::invalid(message).in_column(name));
        }
        self.distinct_columns(&index.columns)
    }

    fn distinct_columns(&self, names: &[String]) -> Result<Vec<usize>> {
        if names.len() > MAX_KEY_COLUMNS {
            let message = format!(
                "a key or index of {} columns is over the limit of {MAX_KEY_COLUMNS}",
                names.len()
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let mut numbers = Vec::new();
        for name in names {
            let number = self.column(name)?;
            if numbers.contains(&number) {
                let message = format!("a key or index names column {name:?} twice");
                return Err(Error::invalid(message).in_column(name));
            }
            if !self.types[number].is_ordered() {
                let cause = "JSON has no order, and so cannot be in a key or an index";
                return Err(self.blame(number, &Error::invalid(cause)));
            }
            numbers.push(number);
        }
        Ok(numbers)
    }

    /// The id of the table's rows, and then those of its indexes.
    pub(crate) fn tree_ids(&self) -> impl Iterator<Item = TreeId> {
        [self.id].into_iter().chain(self.indexes.iter().map(|index| index.id))
    }

    /// Those ids, and those of the trees that a schema change is filling.
    pub(crate) fn all_tree_ids(&self) -> impl Iterator<Item = TreeId> {
        self.tree_ids().chain(self.rebuild.iter().flat_map(|rebuild| rebuild.new_trees()))
    }

    /// Whether the log needs all of a replaced row, and not only its indexed columns.
    pub(crate) fn logs_whole_rows(&self) -> bool {
        self.schema.feed_old_rows || self.rebuild.is_some()
    }

    /// The field of a row that lacks this column, or nothing if none may.
    pub(crate) fn fallback(&self, column: usize) -> &[u8] {
        self.fallbacks.get(column).map_or(&[], |field| field)
    }

    /// The field for a stored row that has no whole one at `rest`. A row that was written before
    /// the column was added ends there.
    #[cold]
    pub(crate) fn absent_field(&self, column: usize, rest: &[u8]) -> Result<&[u8]> {
        let field = self.fallback(column);
        let is_older = rest.is_empty() && !field.is_empty() && !self.key.contains(&column);
        if is_older { Ok(field) } else { Err(self.malformed()) }
    }

    pub(crate) fn assigns_keys(&self) -> bool {
        self.schema.auto_key || self.schema.key.is_empty()
    }

    pub(crate) fn column(&self, name: &str) -> Result<usize> {
        let columns = &self.schema.columns;
        // Among a few names, most differ in length, which is quicker to see than their order.
        let found = match columns.len() {
            ..=16 => columns.iter().position(|column| column.name == name),
            _ => self.numbers.get(name).copied(),
        };
        found.ok_or_else(|| self.no_column(name))
    }

    #[cold]
    fn no_column(&self, name: &str) -> Error {
        let name = clipped(name);
        let known = listed(self.schema.columns.iter().map(|column| &*column.name));
        let message = format!("table {:?} has no column {name:?}; it has {known}", self.name);
        Error::invalid(message).in_table(&self.name).in_column(name)
    }

    #[inline]
    pub(crate) fn column_name(&self, number: usize) -> &str {
        self.schema.columns.get(number).map_or("(hidden key)", |column| &column.name)
    }

    /// Puts the column's name in front of an error about its value.
    #[cold]
    pub(crate) fn blame(&self, number: usize, error: &Error) -> Error {
        let place = format!("table {:?}, column {:?}", self.name, self.column_name(number));
        self.in_columns(&[number], error.within(place))
    }

    /// Puts the table's name in front of an error about a whole row or key, unless it has a table.
    #[cold]
    pub(crate) fn blame_row(&self, error: Error) -> Error {
        if error.table().is_some() {
            return error;
        }
        error.within(format_args!("table {:?}", self.name)).in_table(&self.name)
    }

    /// Gives an error this table, and the column if `columns` is just one. A hidden key is none.
    #[cold]
    pub(crate) fn in_columns(&self, columns: &[usize], error: Error) -> Error {
        let error = error.in_table(&self.name);
        match columns {
            [only] if let Some(column) = self.schema.columns.get(*only) => {
                error.in_column(&column.name)
            }
            _ => error,
        }
    }

    pub(crate) fn index(&self, name: &str) -> Result<usize> {
        self.indexes.iter().position(|index| index.name == name).ok_or_else(|| {
            let name = clipped(name);
            let known = listed(self.indexes.iter().map(|index| &*index.name));
            Error::new(
                ErrorKind::NotFound,
                format!("table {:?} has no index {name:?}; it has {known}", self.name),
            )
            .in_table(&self.name)
            .in_index(name)
        })
    }

    #[inline]
    pub(crate) fn null_fields<'a>(&self) -> Fields<'a> {
        Fields::from_elem(NULL, self.types.len())
    }

    /// Takes `columns` off the front of `bytes` and into `fields`, and gives what is left.
    #[inline]
    pub(crate) fn take_fields<'a>(
        &'a self,
        columns: &[usize],
        mut bytes: &'a [u8],
        fields: &mut [&'a [u8]],
    ) -> Result<&'a [u8]> {
        for &column in columns {
            fields[column] = match encoding::take_field(&mut bytes, self.types[column]) {
                Some(field) => field,
                None => self.absent_field(column, bytes)?,
            };
        }
        Ok(bytes)
    }

    #[inline]
    pub(crate) fn split_row<'a>(
        &'a self,
        key: &'a [u8],
        value: &'a [u8],
        fields: &mut [&'a [u8]],
    ) -> Result<()> {
        let key_rest = self.take_fields(&self.key, key, fields)?;
        let value_rest = self.take_fields(&self.stored, value, fields)?;
        if key_rest.is_empty() && value_rest.is_empty() { Ok(()) } else { Err(self.malformed()) }
    }

    pub(crate) fn verify_row(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let mut fields = self.null_fields();
        self.split_row(key, value, &mut fields)?;
        let is_valid = |((field, kind), column): ((&&[u8], &ColumnType), &Column)| {
            encoding::decode(field, *kind).is_some() && (column.nullable || *field != NULL)
        };
        let valid = fields.iter().zip(&self.types).zip(&self.schema.columns).all(is_valid);
        // One key must have one form, or rows would be out of order and could be there twice.
        let mut canonical = Vec::with_capacity(key.len());
        for &column in &self.key {
            let value = encoding::decode(fields[column], self.types[column]);
            let value = value.filter(|value| *value != ValueRef::Null || !self.assigns_keys());
            let value = value.ok_or_else(|| self.malformed())?;
            encoding::put_key_value(&mut canonical, self.types[column], &value);
        }
        if valid && canonical == key { Ok(()) } else { Err(self.malformed()) }
    }

    /// The values of a primary key.
    pub(crate) fn key_values(&self, key: &[u8]) -> Result<Vec<Value>> {
        let mut fields = self.null_fields();
        self.take_fields(&self.key, key, &mut fields)?;
        let value = |column: &usize| encoding::decode(fields[*column], self.types[*column]);
        let values = self.key.iter().map(|column| value(column).map(ValueRef::into_owned));
        values.collect::<Option<_>>().ok_or_else(|| self.malformed())
    }

    pub(crate) fn describe_key(&self, key: &[u8]) -> String {
        self.describe(&self.key, key)
    }

    /// For a message: the names and values of `columns`, which `bytes` begins with.
    pub(crate) fn describe(&self, columns: &[usize], mut bytes: &[u8]) -> String {
        let pairs = columns.iter().map_while(|&column| {
            let value = encoding::decode(
                encoding::take_field(&mut bytes, self.types[column])?,
                self.types[column],
            )?;
            Some(format!("{} = {value}", self.column_name(column).escape_debug()))
        });
        pairs.collect::<Vec<_>>().join(", ")
    }

    #[cold]
    pub(crate) fn malformed(&self) -> Error {
        Error::new(
            ErrorKind::Damaged,
            format!("table {:?} holds a row that does not fit its schema", self.name),
        )
        .in_table(&self.name)
    }
}

/// Checks a column, and gives its default the column's own type.
fn fallback_of(column: &mut Column) -> Result<Box<[u8]>> {
    let Some(default) = column.default.take() else {
        return Ok(if column.nullable { NULL.into() } else { Box::default() });
    };
    let (default, mut field) = (ValueRef::from(&default).convert(column.column_type)?, Vec::new());
    encoding::put_value(&mut field, &default);
    if field == NULL && !column.nullable {
        return Err(Error::invalid("its default is null, and it is not nullable"));
    }
    column.default = (field != NULL).then(|| default.into_owned());
    Ok(field.into())
}
