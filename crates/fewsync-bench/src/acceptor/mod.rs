//! The three groups of Neon's benchmark of its WAL acceptor, on ours.

mod case;
mod node;
mod pipe;
mod renaming;
mod run;

pub use case::{Case, Settings, Transport};
pub use run::run;
