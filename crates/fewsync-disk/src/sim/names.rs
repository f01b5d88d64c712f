//! The simulated directory tree, whose unsynced changes a power cut keeps or loses one by one.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Node {
    Dir,
    File(usize),
}

/// Entries that change together, such as the two names of a rename. `None` removes one.
type Change = Vec<(PathBuf, Option<Node>)>;

#[derive(Clone, Debug, Default)]
pub(super) struct Names {
    visible: BTreeMap<PathBuf, Node>,
    durable: BTreeMap<PathBuf, Node>,
    unsynced: Vec<Change>,
}

impl Names {
    pub(super) fn get(&self, path: &Path) -> io::Result<Node> {
        if path.parent().is_none() {
            return Ok(Node::Dir);
        }
        self.visible.get(path).copied().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (&PathBuf, Node)> {
        self.visible.iter().map(|(path, node)| (path, *node))
    }

    /// Every file that has a name now or might have one after a power cut.
    pub(super) fn reachable(&self) -> impl Iterator<Item = Node> {
        let pending = self.unsynced.iter().flatten().filter_map(|(_, node)| *node);
        self.visible.values().chain(self.durable.values()).copied().chain(pending)
    }

    pub(super) fn change(&mut self, change: Change) -> io::Result<()> {
        for (path, _) in &change {
            if self.get(path.parent().unwrap_or(path))? != Node::Dir {
                return Err(io::ErrorKind::NotADirectory.into());
            }
        }
        apply(&mut self.visible, &change);
        self.unsynced.push(change);
        Ok(())
    }

    pub(super) fn sync(&mut self, dir: &Path) {
        for change in &mut self.unsynced {
            let inside: Change =
                change.extract_if(.., |(path, _)| path.parent() == Some(dir)).collect();
            apply(&mut self.durable, &inside);
        }
        self.unsynced.retain(|change| !change.is_empty());
    }

    pub(super) fn lose_power(&mut self, rng: &mut fastrand::Rng) {
        for change in std::mem::take(&mut self.unsynced) {
            if rng.bool() {
                apply(&mut self.durable, &change);
            }
        }
        // Parents sort first, so one pass drops everything under a lost directory.
        self.visible.clear();
        for (path, node) in std::mem::take(&mut self.durable) {
            if path.parent().is_some_and(|parent| self.get(parent).is_ok()) {
                self.visible.insert(path, node);
            }
        }
        self.durable.clone_from(&self.visible);
    }
}

fn apply(names: &mut BTreeMap<PathBuf, Node>, change: &Change) {
    for (path, node) in change {
        match node {
            Some(node) => names.insert(path.clone(), *node),
            None => names.remove(path),
        };
    }
}
