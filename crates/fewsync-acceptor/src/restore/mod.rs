//! Gives a recovery its files, and never lets it end early in silence.

mod inquiry;
mod source;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use fewsync_disk::{Access, ErrorKind, Volume};

use crate::error::quoted;
use crate::store::copy::copy_segment;
use crate::store::{Place, Scanner};
use crate::vault::{Offer, end_in};
use crate::{Archive, ConnectOptions, Error, Lsn, Result};
use inquiry::{Answer, Inquiry};
use source::{Opened, Source};

/// Where a `restore_command` gets its files.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Restore {
    sources: Vec<Source>,
    quorum: Option<(usize, usize)>,
    accepts_loss: bool,
    has_older_elsewhere: bool,
    stops_at_gap: bool,
    is_finished_only: bool,
}

impl Restore {
    /// With no source yet.
    pub fn new() -> Self {
        Self::default()
    }

    fn with(mut self, source: Source) -> Self {
        self.sources.push(source);
        self
    }

    /// Adds a receiver's directory. The receiver may be running.
    pub fn directory(self, dir: impl AsRef<Path>) -> Self {
        self.with(Source::Directory(crate::absolute(dir.as_ref())))
    }

    /// Adds a receiver that listens. A list of hosts is refused, since each must be asked.
    pub fn receiver(self, receiver: ConnectOptions) -> Self {
        self.with(Source::Receiver(receiver))
    }

    /// Adds what a receiver has uploaded. It lacks the newest WAL, and so counts as no receiver.
    pub fn archive(self, archive: impl Archive + 'static) -> Self {
        self.with(Source::Archive(Arc::new(archive)))
    }

    /// Says that commits waited for `any` of so many `receivers`, so that all but `any - 1` of those
    /// must answer. Without this, all that were added must.
    pub fn quorum(self, any: usize, receivers: usize) -> Self {
        Self { quorum: Some((any, receivers)), ..self }
    }

    /// Whether it may do with archives alone, and so lose the newest commits.
    pub fn accept_loss(self, accepts_loss: bool) -> Self {
        Self { accepts_loss, ..self }
    }

    /// Whether WAL from before all that is held is just absent, because another archive has it.
    /// If that archive fails to give it, the recovery ends early in silence.
    pub fn older_elsewhere(self, has_older_elsewhere: bool) -> Self {
        Self { has_older_elsewhere, ..self }
    }

    /// Whether the WAL ends at a recorded gap, though commits follow it.
    pub fn stop_at_gap(self, stops_at_gap: bool) -> Self {
        Self { stops_at_gap, ..self }
    }

    /// Whether to withhold the unfinished segment. A standby that is promoted loses the commits in it.
    pub fn finished_only(self, is_finished_only: bool) -> Self {
        Self { is_finished_only, ..self }
    }

    /// How many receivers must answer.
    fn needed(&self) -> Result<usize> {
        let given = self.sources.iter().filter(|source| source.is_receiver()).count();
        let (any, receivers) = self.quorum.unwrap_or((1, given));
        let problem = if self.sources.is_empty() {
            "there is no source to restore from".into()
        } else if self.sources.iter().map(Source::to_string).collect::<BTreeSet<_>>().len()
            < self.sources.len()
        {
            "a source is given twice".into()
        } else if let Some(several) = self.sources.iter().find(|source| source.has_several_hosts())
        {
            format!(
                "{several} names several hosts, of which only one would be asked; give each as a source"
            )
        } else if given == 0 && !self.accepts_loss {
            "an object store alone lacks the newest commits; add a receiver, or give --accept-loss"
                .into()
        } else if self.quorum.is_some() && (!(1..=receivers).contains(&any) || given > receivers) {
            format!("{given} receivers do not fit a quorum of any {any} of {receivers}")
        } else {
            return Ok(receivers + 1 - any);
        };
        Err(Error::Settings(problem))
    }

    /// Writes the file that PostgreSQL calls `name` to `target`, and says whether there is one.
    /// A recovery may end on `false`, and must stop on an error.
    pub fn fetch(&self, name: &str, target: impl AsRef<Path>) -> Result<bool> {
        let (needed, target) = (self.needed()?, target.as_ref());
        if !(1..=64).contains(&name.len())
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.')
        {
            return Err(Error::Settings(format!("{} is not the name of a WAL file", quoted(name))));
        }
        let mut inquiry = Inquiry::begin(&self.sources, name)?;
        let refused = |failures: &[String]| {
            Error::Refused(format!("cannot restore {name}: {}", failures.join("; ")))
        };
        loop {
            inquiry.listen(needed)?;
            let Inquiry { answers, failures, receivers, most, lacks_an_archive, .. } = &mut inquiry;
            if *receivers < needed && needed > 1 {
                failures
                    .insert(0, format!("{needed} receivers must answer, or commits may be lost"));
            }
            let Some(best) =
                answers.pop().filter(|best| *receivers >= needed && best.offer.held == *most)
            else {
                return Err(refused(failures));
            };
            let lacking = answers.iter().chain([&best]).filter(|answer| answer.offer.known > *most);
            let is_segment = best.offer.cluster.layout.parse_name(name).is_some();
            match lacking.min_by_key(|answer| answer.offer.is_older) {
                Some(Answer { offer, .. })
                    if is_whole_beside(target, name, offer)?
                        || (offer.is_older && self.has_older_elsewhere && !*lacks_an_archive) =>
                {
                    return Ok(false);
                }
                Some(Answer { source, offer, .. })
                    if offer.is_older || !(self.stops_at_gap && is_segment) =>
                {
                    failures.insert(0, format!("{source}: {}", offer.lack));
                    return Err(refused(failures));
                }
                _ if *most == 0 => return Ok(false),
                _ if *most < best.offer.size
                    && (self.is_finished_only || is_longer_beside(target, name, &best.offer)?) =>
                {
                    return Ok(false);
                }
                _ => {}
            }
            match deliver(best.opened, name, &best.offer, target) {
                Ok(()) => return Ok(true),
                Err(error) => failures.push(best.source.describe(&error)),
            }
        }
    }
}

fn place_of(target: &Path) -> Place {
    Place::new(
        &Volume::default(),
        target.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new(".")),
    )
}

/// Whether `pg_wal`, where the target lies, has a file of this name.
fn is_beside(target: &Path, name: &str) -> Result<bool> {
    let path = place_of(target).dir.join(name);
    match path.metadata() {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(false),
        Err(cause) => Err(fewsync_disk::Error::io("look at it", &path, cause).into()),
        Ok(metadata) => Ok(metadata.is_file()),
    }
}

/// The segment that PostgreSQL would read from `pg_wal`. It knows only the plain name.
fn segment_beside(target: &Path, name: &str, offer: &Offer) -> Option<(Scanner, Lsn)> {
    let (place, (timeline, segment)) = (place_of(target), offer.cluster.layout.parse_name(name)?);
    let (folder, names) = (offer.cluster.folder(&place, timeline), [(segment, name.into())]);
    Some((Scanner::new(&folder, names.into()), segment))
}

/// A file that is damaged gives `None`. One that cannot be read may hold anything, so that is an error.
fn unless_damaged<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(Error::Store(error)) if error.kind() == ErrorKind::Io => Err(error.into()),
        read => Ok(read.ok()),
    }
}

/// Whether `pg_wal` has the whole file already.
fn is_whole_beside(target: &Path, name: &str, offer: &Offer) -> Result<bool> {
    if !is_beside(target, name)? {
        return Ok(false);
    }
    let Some((scanner, segment)) = segment_beside(target, name, offer) else { return Ok(true) };
    let whole = segment..offer.cluster.layout.segment_end(segment);
    Ok(unless_damaged(copy_segment(scanner, whole, segment, &mut |_| Ok(())))?.is_some())
}

/// Whether `pg_wal` has more of an unfinished segment. PostgreSQL would put ours in its place.
fn is_longer_beside(target: &Path, name: &str, offer: &Offer) -> Result<bool> {
    let Some((scanner, segment)) = segment_beside(target, name, offer) else { return Ok(false) };
    Ok(is_beside(target, name)?
        && unless_damaged(end_in(scanner, segment))?.is_some_and(|end| end - segment > offer.held))
}

/// The target appears whole or not at all. PostgreSQL syncs what it keeps.
fn deliver(opened: Opened, name: &str, offer: &Offer, target: &Path) -> Result<()> {
    let (place, draft) =
        (place_of(target).hold()?, format!(".fewsync-restore.{}", Volume::default().nonce()));
    let file = place.open_buffered(&draft, Access::CreateNew)?;
    let (segment, has_travelled) =
        (offer.cluster.layout.parse_name(name), matches!(opened, Opened::Client(_)));
    let delivered =
        opened.send(name, &mut |bytes| Ok(file.write(bytes, file.size())?)).and_then(|()| {
            if let Some((timeline, segment)) = segment.filter(|_| has_travelled) {
                crate::error::require!(
                    file.size() == offer.size,
                    "it sent {} bytes of {}",
                    file.size(),
                    offer.size
                );
                let scanner = Scanner::new(
                    &offer.cluster.folder(&place, timeline),
                    [(segment, draft)].into(),
                );
                copy_segment(scanner, segment..segment + offer.held, segment, &mut |_| Ok(()))?;
            }
            Ok(place.volume.rename(file.path(), target)?)
        });
    delivered.inspect_err(|_| place.volume.discard(file.path()))
}
