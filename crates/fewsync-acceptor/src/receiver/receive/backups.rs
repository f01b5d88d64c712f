//! A receiver's work on base backups: taking them on a schedule, uploading them, and expiring them.

use std::time::{Duration, Instant, SystemTime};

use super::tasks::Context;
use crate::receiver::backup::{BackupStore, Record, mirror};
use crate::receiver::directory::{WalFiles, WalPath};
use crate::{Error, Lsn, Result};

/// Each attempt costs the primary a checkpoint.
const FIRST_RETRY: Duration = Duration::from_secs(10);
const SLOWEST_RETRY: Duration = Duration::from_secs(900);

#[derive(Default)]
pub(super) struct BackupTask {
    /// Why the last scheduled backup failed, when, and how long the next one waits.
    failure: Option<(Error, Instant, Duration)>,
    /// What the archive was last brought in step with: the backups, where the directory's WAL
    /// begins, and whether the newest backup's WAL had been uploaded.
    mirrored: Option<(Vec<Record>, Lsn, bool)>,
}

impl BackupTask {
    pub(super) fn step(&mut self, context: &Context) -> Result<()> {
        if context.shared.catalog().is_none() {
            return Ok(());
        }
        let taken = self.take_if_due(context);
        let files = context.shared.files()?;
        let expired = self.expire(context, &files);
        taken.and(expired).and(self.mirror(context, &files))
    }

    fn take_if_due(&mut self, context: &Context) -> Result<()> {
        let Some((period, options)) = &context.options.backup_schedule else { return Ok(()) };
        let files = context.shared.files()?;
        let (path, records) =
            (WalPath::of(&files, &files.catalog.lineage), BackupStore::of(&files).records()?);
        let newest = records.iter().rfind(|record| record.is_usable(&path));
        if newest.is_some_and(|newest| {
            SystemTime::from(newest.finished()).elapsed().unwrap_or_default() < *period
        }) {
            self.failure = None;
            return Ok(());
        }
        let pause = match &self.failure {
            Some((error, at, pause)) if at.elapsed() < *pause => return Err(error.clone()),
            Some((.., pause)) => SLOWEST_RETRY.min(2 * *pause),
            None => FIRST_RETRY,
        };
        let is_busy = {
            let _turn = context.backups_turn.lock();
            BackupStore::of(&files).oldest_needed()? == Some(Lsn::ZERO)
        };
        if context.ending.is_stopped() || !context.metrics.has_caught_up() || is_busy {
            return Ok(());
        }
        let mut options = options.clone();
        (options.stopper, options.events) =
            (context.ending.clone(), context.options.events.clone());
        self.failure = match options.take_from(&context.dialer, &files.place.dir) {
            Ok(backup) => {
                context.options.events.tell(format_args!(
                    "took backup {}, which ends at {}",
                    backup.name, backup.end_lsn
                ));
                None
            }
            Err(_) if context.ending.is_stopped() => None,
            Err(error) => Some((
                Error::Refused(format!("the scheduled backup failed: {error}")),
                Instant::now(),
                pause,
            )),
        };
        self.failure.as_ref().map_or(Ok(()), |(error, ..)| Err(error.clone()))
    }

    fn expire(&self, context: &Context, files: &WalFiles) -> Result<()> {
        let retention = context.options.backup_retention;
        let _turn = context.backups_turn.lock();
        if retention.has_rule() && !context.abandoned.is_stopped() {
            for name in retention.apply(files)? {
                context.options.events.tell(format_args!("backup {name} has expired"));
            }
        }
        Ok(())
    }

    fn mirror(&mut self, context: &Context, files: &WalFiles) -> Result<()> {
        let Some((uploader, remote)) =
            context.uploader.as_ref().and_then(|own| Some((own, own.files()?)))
        else {
            return Ok(());
        };
        let (records, retention) =
            (BackupStore::of(files).records()?, context.options.backup_retention);
        let has_wal = records.last().is_some_and(|newest| remote.catalog.end() >= newest.end_lsn());
        let start = if retention.has_rule() { files.catalog.start() } else { Lsn::ZERO };
        let state = (records, start, has_wal);
        if state.0.is_empty() || self.mirrored.as_ref() == Some(&state) {
            return Ok(());
        }
        for name in mirror(files, uploader, retention, &|| !context.abandoned.is_stopped())? {
            context.options.events.tell(format_args!("uploaded backup {name}"));
        }
        self.mirrored = Some(state);
        Ok(())
    }
}
