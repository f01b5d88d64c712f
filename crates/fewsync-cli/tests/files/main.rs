//! Files going into the binary and coming out of it.

mod conditions;
#[path = "../folder/mod.rs"]
mod folder;
mod remedies;
mod spreadsheet;
mod types;
