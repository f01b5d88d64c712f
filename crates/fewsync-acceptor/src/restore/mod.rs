//! Gives a recovery its files, and never lets it end early in silence.

mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use fewsync_disk::{Access, Volume};

use crate::error::quoted;
use crate::store::copy::copy_segment;
use crate::store::{Place, Scanner};
use crate::vault::Offer;
use crate::{Archive, ConnectOptions, Error, Result};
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

struct Answer<'a> {
    source: &'a Source,
    offer: Offer,
    opened: Opened,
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
        self.with(Source::Directory(dir.as_ref().into()))
    }

    /// Adds a receiver that listens.
    pub fn receiver(self, receiver: ConnectOptions) -> Self {
        self.with(Source::Receiver(receiver))
    }

    /// Adds what a receiver has uploaded. It lacks the newest WAL, and so counts as no receiver.
    pub fn archive(self, archive: Arc<dyn Archive>) -> Self {
        self.with(Source::Archive(archive))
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
    pub fn older_elsewhere(self, has_older_elsewhere: bool) -> Self {
        Self { has_older_elsewhere, ..self }
    }

    /// Whether the WAL ends at a recorded gap, though commits follow it.
    pub fn stop_at_gap(self, stops_at_gap: bool) -> Self {
        Self { stops_at_gap, ..self }
    }

    /// Whether to withhold the unfinished segment, as suits a standby that goes on to stream.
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
        let (mut answers, mut failures) = self.ask_all(name)?;
        // A source that fails has still shown how much there is.
        let most = answers.iter().map(|answer| answer.offer.held).max().unwrap_or(0);
        loop {
            let receivers = answers.iter().filter(|answer| answer.source.is_receiver()).count();
            let Some(best) =
                answers.pop().filter(|best| receivers >= needed && best.offer.held == most)
            else {
                let quorum = format!("{needed} receivers must answer, or commits may be lost; ");
                let quorum = if needed > 1 && receivers < needed { &*quorum } else { "" };
                return Err(Error::Refused(format!(
                    "cannot restore {name}: {quorum}{}",
                    failures.join("; ")
                )));
            };
            let lacking = answers
                .iter()
                .chain([&best])
                .filter(|answer| answer.offer.known > most)
                .max_by_key(|answer| answer.offer.is_older);
            match lacking {
                Some(Answer { offer, .. })
                    if is_whole_beside(target, name, offer)
                        || (offer.is_older && self.has_older_elsewhere) =>
                {
                    return Ok(false);
                }
                Some(Answer { source, offer, .. }) if offer.is_older || !self.stops_at_gap => {
                    failures.insert(0, format!("{source}: {}", offer.lack));
                    return Err(Error::Refused(format!(
                        "cannot restore {name}: {}",
                        failures.join("; ")
                    )));
                }
                _ if most == 0 || (self.is_finished_only && most < best.offer.size) => {
                    return Ok(false);
                }
                _ => {}
            }
            match deliver(best.opened, name, &best.offer, target) {
                Ok(()) => return Ok(true),
                Err(error) => failures.push(describe(best.source, &error)),
            }
        }
    }

    /// The answers with the best last, and the failures.
    fn ask_all(&self, name: &str) -> Result<(Vec<Answer<'_>>, Vec<String>)> {
        let (mut answers, mut failures) = (Vec::new(), Vec::new());
        std::thread::scope(|scope| {
            let asking: Vec<_> = self
                .sources
                .iter()
                .map(|source| (source, scope.spawn(|| source.ask(name))))
                .collect();
            for (source, thread) in asking.into_iter().rev() {
                match thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                    Ok((offer, opened)) => answers.push(Answer { source, offer, opened }),
                    Err(error) => failures.push(describe(source, &error)),
                }
            }
        });
        if let Some([a, b]) =
            answers.array_windows().find(|[a, b]| a.offer.cluster != b.offer.cluster)
        {
            return Err(Error::Refused(format!(
                "{} and {} hold the WAL of different clusters",
                a.source, b.source
            )));
        }
        answers.sort_by_key(|answer| (answer.offer.held, answer.source.is_receiver()));
        Ok((answers, failures))
    }
}

fn describe(source: &Source, error: &Error) -> String {
    if matches!(error, Error::Store(_) | Error::Network(_)) {
        error.to_string()
    } else {
        format!("{source}: {error}")
    }
}

fn place_of(target: &Path) -> Place {
    Place::new(
        &Volume::default(),
        target.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new(".")),
    )
}

/// Whether `pg_wal`, where the target lies, has the whole file already.
fn is_whole_beside(target: &Path, name: &str, offer: &Offer) -> bool {
    let (place, layout) = (place_of(target), offer.cluster.layout);
    place.dir.join(name).is_file()
        && layout.parse_name(name).is_none_or(|(timeline, segment)| {
            let scanner = Scanner::new(&offer.cluster.folder(&place, timeline), BTreeMap::new());
            copy_segment(scanner, segment..layout.segment_end(segment), segment, &mut |_| Ok(()))
                .is_ok()
        })
}

/// The target appears whole or not at all. PostgreSQL syncs what it keeps.
fn deliver(opened: Opened, name: &str, offer: &Offer, target: &Path) -> Result<()> {
    let (place, draft) =
        (place_of(target), format!(".fewsync-restore.{}", Volume::default().nonce()));
    let file = place.open_buffered(&draft, Access::CreateNew)?;
    let is_segment = offer.cluster.layout.parse_name(name).is_some();
    let delivered =
        opened.send(name, &mut |bytes| Ok(file.write(bytes, file.size())?)).and_then(|()| {
            crate::error::require!(
                !is_segment || file.size() == offer.size,
                "it sent {} bytes of {}",
                file.size(),
                offer.size
            );
            Ok(place.volume.rename(file.path(), target)?)
        });
    delivered.inspect_err(|_| _ = place.volume.remove(file.path()))
}
