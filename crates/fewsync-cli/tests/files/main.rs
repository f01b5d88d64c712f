//! Files going into the binary and coming out of it.

#[path = "../folder/mod.rs"]
mod folder;
mod remedies;
mod spreadsheet;
mod types;
