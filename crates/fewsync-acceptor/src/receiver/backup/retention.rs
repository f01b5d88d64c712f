//! Which backups expire, and how an archive is kept in step with the directory.

use std::time::{Duration, SystemTime};

use fewsync_disk::SyncSite;

use super::{BackupStore, Record};
use crate::Result;
use crate::receiver::directory::{SharedDir, Uploader, WalFiles, WalPath};

/// Which backups to keep. One expires only if there is a rule, and no rule keeps it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BackupRetention {
    pub(crate) count: Option<usize>,
    pub(crate) window: Option<Duration>,
}

impl BackupRetention {
    pub(crate) fn has_rule(self) -> bool {
        self.count.is_some() || self.window.is_some()
    }

    /// How many of the oldest `records` expire. Only usable backups count toward a rule.
    fn expired(self, records: &[Record], files: &WalFiles) -> usize {
        let path = WalPath::of(files, &files.catalog.lineage);
        let newest_first = || (0..records.len()).rev().filter(|at| records[*at].is_usable(&path));
        let by_count = self.count.map(|count| newest_first().nth(count.saturating_sub(1)));
        // A recovery to the window's start needs the last backup from before it.
        let by_window = self.window.map(|window| {
            let start = SystemTime::now().checked_sub(window);
            newest_first().find(|at| Some(SystemTime::from(records[*at].finished())) <= start)
        });
        [by_count, by_window].into_iter().flatten().min().flatten().unwrap_or(0)
    }

    /// Removes a directory's expired backups, unless one is being taken. Gives their names.
    pub(crate) fn apply(self, files: &WalFiles) -> Result<Vec<String>> {
        let store = BackupStore::of(files);
        let mut records = store.records()?;
        let mut expired = self.expired(&records, files);
        if expired > 0 {
            // Commits that nobody has given up keep the backup from which they can be recovered.
            for left in files.abandoned(&files.catalog.lineage)? {
                let path = WalPath::of(files, &files.lineage_of(left.timeline)?);
                expired = expired
                    .min(records.iter().rposition(|record| record.is_on(&path)).unwrap_or(expired));
            }
        }
        let kept = records.split_off(expired);
        if records.is_empty() {
            return Ok(Vec::new());
        }
        let Some(_lock) = store.try_lock()? else { return Ok(Vec::new()) };
        // A sound backup is not given up for one that has lost a file.
        kept.iter().try_for_each(|record| store.check_sizes(record))?;
        // A process that died may have listed the newest backup, and not made that durable.
        store.place.volume.sync_dir(&store.place.dir, SyncSite("backup.kept"))?;
        records.iter().try_for_each(|record| store.unlist(record))?;
        store.remove_leftovers()?;
        Ok(records.into_iter().map(|record| record.name).collect())
    }
}

impl SharedDir {
    /// Removes all but the newest `count` usable backups, on this thread.
    pub fn expire_backups(&self, count: usize) -> Result<()> {
        BackupRetention { count: Some(count), window: None }.apply(&self.files()?).map(drop)
    }
}

/// Uploads the backups that the archive lacks, and removes what has expired there. Gives the names
/// of those that it uploaded.
pub(crate) fn mirror(
    local: &WalFiles,
    uploader: &Uploader,
    retention: BackupRetention,
    goes_on: &dyn Fn() -> bool,
) -> Result<Vec<String>> {
    let Some(remote) = uploader.files() else { return Ok(Vec::new()) };
    let (from, to) = (BackupStore::of(local), BackupStore::of(&remote));
    let (own, mut uploaded, mut names) = (from.records()?, to.records()?, Vec::new());
    for record in own.iter().rev() {
        if !uploaded.contains(record) {
            from.upload(record, &to, goes_on)?;
            uploaded.push(record.clone());
            names.push(record.name.clone());
        }
    }
    if !retention.has_rule() {
        return Ok(names);
    }
    // The archive's own backups and WAL decide, so that a loss in the directory costs it nothing.
    uploaded.sort_by(|one, other| one.name.cmp(&other.name));
    let mut kept = uploaded.split_off(retention.expired(&uploaded, &remote));
    for record in uploaded {
        if own.contains(&record) { kept.push(record) } else { to.unlist(&record)? }
    }
    to.remove_leftovers()?;
    if let Some(needed) = kept.iter().map(Record::start_lsn).min() {
        // What the directory still holds would be uploaded again.
        uploader
            .remove_before(remote.catalog.layout().segment_of(needed).min(local.catalog.start()))?;
    }
    Ok(names)
}
