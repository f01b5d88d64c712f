//! Replaces the durable root, which is the only way that leaves become what recovery begins from.

use std::sync::Arc;

use fewsync_disk::{SlotFile, SyncSite};
use fewsync_log::{Durability, Log, Position};

use super::{Contents, Feature, Parts, Root, Stage};
use crate::Result;
use crate::lsm::leaves::Directory;
use crate::version::Version;

/// Free space at the end of the file is kept up to this share, since it would soon be wanted again.
const SLACK_PERCENT: u64 = 25;

/// Which commits the leaves of a new root hold.
#[derive(Clone, Copy)]
pub(super) enum Holding<'a> {
    /// Every commit in this version.
    All(&'a Version),
    /// What the last root held, and a part of the commits from there up to this version.
    Part(&'a Version),
    /// What the last root held, and no more.
    Same,
}

/// The root file, and what its durable record points to.
pub(crate) struct RootFile {
    /// `None` if the database is read-only.
    slots: Option<SlotFile>,
    root: Root,
    /// Holding it keeps its pages from being reused.
    contents: Contents,
    /// What a failed switch wrote. Its root may be the one on the device, so it is held too.
    perhaps_durable: Vec<Contents>,
    /// How much log to keep. A draft keeps none, whatever its root will say when it is finished.
    feed_bytes: u64,
    /// What has been rewritten since the last switch, and so what the next would free.
    superseded_bytes: u64,
}

/// Where the log is kept from, once the leaves hold all before `log_start`.
pub(crate) fn kept_from(log: &Log, log_start: Position, feed_bytes: u64) -> Position {
    match feed_bytes {
        0 => log_start,
        _ => log.boundary_before(Position::new(log_start.get().saturating_sub(feed_bytes))),
    }
}

impl RootFile {
    pub(crate) fn new(slots: Option<SlotFile>, root: Root, contents: Contents) -> Self {
        let feed_bytes = root.feed_bytes;
        Self { slots, root, contents, perhaps_durable: Vec::new(), feed_bytes, superseded_bytes: 0 }
    }

    pub(crate) fn root(&self) -> &Root {
        &self.root
    }

    pub(crate) fn directory(&self) -> &Directory {
        &self.contents.directory
    }

    pub(super) fn contents(&self) -> &Contents {
        &self.contents
    }

    /// Has the next switch store all of the contents again, which frees the pages that they have now.
    pub(super) fn restart_chain(&mut self) {
        self.contents.ends_chain = true;
        self.superseded_bytes += self.contents.stored_bytes();
    }

    pub(super) fn superseded_bytes(&self) -> u64 {
        self.superseded_bytes
    }

    pub(super) fn note_superseded(&mut self, bytes: u64) {
        self.superseded_bytes += bytes;
    }

    /// Makes `directory` what recovery begins from.
    pub(super) fn switch(
        &mut self,
        parts: &Parts,
        directory: Directory,
        holding: Holding<'_>,
    ) -> Result<()> {
        if self.slots.is_none() {
            return parts.throttle.check();
        }
        let (mut root, mut catalog) = (self.root.clone(), Arc::clone(&self.contents.catalog));
        match holding {
            Holding::All(version) => {
                catalog = Arc::clone(&version.catalog);
                root.log_start = version.log_end;
                root.log_floor = root.log_floor.max(version.log_end);
            }
            Holding::Part(version) => root.log_floor = root.log_floor.max(version.log_end),
            Holding::Same => {}
        }
        root.uses_prefix_filters |= match holding {
            Holding::All(version) | Holding::Part(version) => {
                parts.resources.filters_prefixes(&version.catalog)
            }
            Holding::Same => parts.resources.filters_prefixes(&parts.versions.newest().catalog),
        };
        // A restore and an index build bring these in without the log.
        root.uses_table_extensions |=
            catalog.was_extended() || directory.last().is_some_and(|(id, _)| id.holds_patches());
        assert!(root.log_start >= self.root.log_start, "a root never goes back in the log");
        root.feed_start = kept_from(&parts.log, root.log_start, self.feed_bytes);
        let store = parts.store();
        let contents = self.contents.write_next(store, directory, catalog, &mut root)?;

        store
            .sync(SyncSite("checkpoint.data"))
            .and_then(|()| parts.log.commit_to(root.log_floor, Durability::Durable))
            .map_err(|error| parts.failures.fail(error.into()))?;
        if let Err(error) = self.update(parts, root, SyncSite("checkpoint.root")) {
            if self.slots.as_ref().is_some_and(SlotFile::has_failed) {
                self.perhaps_durable.push(contents);
            }
            return Err(error);
        }
        parts.log.release(self.root.feed_start);
        parts.throttle.note_root(self.root.log_start);
        // A reader that takes its lease after this look reads the new root.
        parts.look_for_leases();
        (self.contents, self.superseded_bytes) = (contents, 0);
        store.reserve.look_again();
        match holding {
            Holding::Part(_) => Ok(()),
            _ => parts.disk.trim(SLACK_PERCENT),
        }
    }

    fn update(&mut self, parts: &Parts, root: Root, site: SyncSite) -> Result<()> {
        let Some(slots) = &mut self.slots else { return parts.throttle.check() };
        match slots.update(&root.encode(), site) {
            Err(error) if slots.has_failed() => return Err(parts.failures.fail(error.into())),
            updated => updated?,
        }
        self.root = root;
        Ok(())
    }

    /// Makes the leaves durable in the form that they have now. No checkpoint may be midway.
    pub(super) fn switch_to_current(&mut self, parts: &Parts) -> Result<()> {
        self.switch(parts, parts.throttle.base().directory.clone(), Holding::Same)
    }

    /// Makes the leaves' present form durable, if that would free anything.
    pub(super) fn switch_if_changed(&mut self, parts: &Parts) -> Result<()> {
        if self.superseded_bytes == 0 {
            return Ok(());
        }
        self.switch_to_current(parts)
    }

    /// Durably keeps releases that lack `feature` from opening the database.
    pub(super) fn enable(&mut self, parts: &Parts, feature: Feature) -> Result<()> {
        let mut root = self.root.clone();
        if std::mem::replace(root.flag(feature), true) {
            return Ok(());
        }
        self.update(parts, root, SyncSite("feature.root"))
    }

    /// Turns a draft, which is checkpointed, into a database that opens.
    pub(super) fn finish_draft(&mut self, parts: &Parts, feed_bytes: u64) -> Result<()> {
        assert_eq!(self.root.stage, Stage::Draft);
        (self.root.stage, self.root.feed_bytes) = (Stage::Ready, feed_bytes);
        self.switch_to_current(parts).inspect_err(|error| _ = parts.failures.fail(error.clone()))
    }
}
