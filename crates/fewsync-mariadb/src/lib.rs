//! The Rust half of MariaDB's storage engine `FEWSYNC`. `docs/mariadb-internals.md` explains the design.
//!
//! The C++ half, in `plugin/`, subclasses the server's handler and calls the functions in `ffi`.
//! All else is here: rows, keys, transactions, the catalog and statistics.

// How rows and keys become bytes.
mod error;
mod key;
mod row;
mod schema;
mod sortable;

// What all connections share.
mod alter;
mod backup;
mod catalog;
mod check;
mod counter;
mod restore;
mod statistics;
mod table;

// What each connection has to itself.
mod reader;
mod session;
mod waits;
mod work;
mod writer;

// The only modules that may use `unsafe`.
#[expect(unsafe_code)]
mod ffi;
#[expect(unsafe_code)]
mod server;
