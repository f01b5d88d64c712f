//! What a checkpoint writes: each leaf's changes, the directory, and the root that points to it.

mod contents;
mod flush;
mod root;

pub(crate) use contents::Contents;
pub(crate) use flush::Flush;
pub(crate) use root::{ROOT_FORMAT, Root, Stage};
