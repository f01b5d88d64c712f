use crate::catalog::Alteration;
use crate::{Column, Compression, Result, Transaction};

/// Schema changes. They commit, roll back and survive a crash with the rest of the transaction.
/// Each waits for the other transactions that use the table. None reads or rewrites any row, and
/// older snapshots keep the old schema. A new index, or a column's new type, comes from a
/// [`Migration`](crate::Migration).
///
/// # Errors
/// A name that nothing has is [`NotFound`](crate::ErrorKind::NotFound), and a new name that is taken
/// is [`AlreadyExists`](crate::ErrorKind::AlreadyExists).
impl Transaction {
    /// Adds a last column, which is [nullable](Column::nullable) or has a
    /// [default](Column::defaulted). The rows that are there read as if they had left it out.
    pub fn add_column(&mut self, table: &str, column: Column) -> Result<()> {
        self.with(|session| session.alter(table, &Alteration::AddColumn(column)))
    }

    /// Gives a column a name that is free. Its key, indexes and expiry follow.
    pub fn rename_column(&mut self, table: &str, column: &str, to: &str) -> Result<()> {
        let change = Alteration::RenameColumn { from: column.into(), to: to.into() };
        self.with(|session| session.alter(table, &change))
    }

    /// Removes a column that is in neither the key nor an index. A row keeps the unseen value, and
    /// its space, until the row is next written whole.
    pub fn drop_column(&mut self, table: &str, column: &str) -> Result<()> {
        self.with(|session| session.alter(table, &Alteration::DropColumn(column.into())))
    }

    /// Removes an index. Its space comes back with the next checkpoint.
    pub fn drop_index(&mut self, table: &str, index: &str) -> Result<()> {
        self.with(|session| session.alter(table, &Alteration::DropIndex(index.into())))
    }

    /// Removes every row. An automatic key goes on from where it was.
    pub fn clear_table(&mut self, table: &str) -> Result<()> {
        self.with(|session| session.clear_table(table))
    }

    /// Gives a table a name that is free. If this transaction took that name from another table, the
    /// automatic keys go on above that one's too.
    pub fn rename_table(&mut self, table: &str, to: &str) -> Result<()> {
        self.with(|session| session.alter(table, &Alteration::Rename(to.into())))
    }

    /// Removes a table with its rows and indexes.
    pub fn drop_table(&mut self, table: &str) -> Result<()> {
        self.with(|session| session.drop_table(table))
    }

    /// Gives a tree a name that is free.
    pub fn rename_tree(&mut self, tree: &str, to: &str) -> Result<()> {
        self.with(|session| session.rename_tree(tree, to))
    }

    /// Removes a tree with its entries.
    pub fn drop_tree(&mut self, tree: &str) -> Result<()> {
        self.with(|session| session.drop_tree(tree))
    }

    /// Sets how a table or tree is stored from now on. What is there changes as it is merged, or
    /// all at once in [`Database::compact`](crate::Database::compact).
    pub fn set_compression(&mut self, name: &str, compression: Compression) -> Result<()> {
        self.with(|session| session.set_compression(name, compression))
    }
}
