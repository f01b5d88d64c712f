//! The settings that steer a recovery, in `postgresql.auto.conf`, and their removal after it.

use std::fs;
use std::path::Path;

use fewsync_disk::Volume;

use super::RecoveryPlan;
use crate::Result;
use crate::error::io_error;
use crate::store::Place;

/// `pg_verifybackup` lets this file differ from the manifest.
pub(super) const AUTO_CONF: &str = "postgresql.auto.conf";
const MARK: &str = " # set by fewsync wal recover";

pub(super) fn line(name: &str, value: &str) -> String {
    let value = value.replace('\\', "\\\\").replace('\'', "''").replace('\n', "\\n");
    format!("{name} = '{value}'{MARK}\n")
}

impl RecoveryPlan {
    /// They overrule any that the backup has from an earlier recovery.
    pub(super) fn settings(&self, restore_command: &str, is_pinned: bool, action: &str) -> String {
        let last_record = if is_pinned { self.last_record.to_string() } else { String::new() };
        let settings = [
            ("restore_command", restore_command),
            ("recovery_target_timeline", &self.timeline.to_string()),
            // An empty target unsets any other, so the real one comes last.
            ("recovery_target", ""),
            ("recovery_target_time", ""),
            ("recovery_target_xid", ""),
            ("recovery_target_name", ""),
            ("recovery_target_lsn", &last_record),
            ("recovery_target_inclusive", "on"),
            ("recovery_target_action", action),
            ("recovery_min_apply_delay", "0"),
        ];
        // A server that takes queries pauses for good where the WAL outgrows its own settings.
        let queries = self.changes_settings.then(|| line("hot_standby", "off"));
        settings.map(|(name, value)| line(name, value)).concat() + &queries.unwrap_or_default()
    }
}

/// Takes the settings of a recovery that has ended out of a data directory. A standby that was
/// copied from it would otherwise stop at the old target, and promote itself.
pub fn end_recovery(data_dir: impl AsRef<Path>) -> Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let place = Place::new(&Volume::default(), data_dir.as_ref());
    let path = place.dir.join(AUTO_CONF);
    let (before, mode) = fs::read(&path)
        .and_then(|bytes| Ok((bytes, path.metadata()?.permissions().mode())))
        .map_err(io_error("read", &path))?;
    place.has_group_access.store(mode & 0o040 != 0, std::sync::atomic::Ordering::Relaxed);
    // ALTER SYSTEM writes the file anew, without comments.
    let is_ours = |line: &[u8]| {
        line.trim_ascii_end().ends_with(MARK.as_bytes())
            || line.starts_with(b"recovery_target")
            || line.starts_with(b"recovery_end_command")
    };
    let kept =
        Vec::from_iter(before.split_inclusive(|byte| *byte == b'\n').filter(|line| !is_ours(line)));
    Ok(place.put_file(AUTO_CONF, |write| write(&kept.concat()))?)
}
