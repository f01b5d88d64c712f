//! What one backup consists of. Storing it is what makes the backup exist.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use fewsync_disk::codec::{Decoder, put_bytes, put_varint};
use fewsync_disk::{Error, Result, checksum};

use super::Backup;
use super::pack::{Pack, PackName, Piece};
use super::repository::{Listing, Repository};
use crate::ErrorKind;
use crate::store::Seal;

const MAGIC: [u8; 8] = *b"fewsback";
/// A manifest has this version if its backup holds what a release that reads only version 1 would
/// misread: a prepared transaction, a unique index's filters, or shortened bounds. The layout is the same.
const VERSION_WITH_FEATURES: u32 = 2;
const PREFIX: &str = "backup-";

/// The size of the manifest of a database of about 100 TiB.
const MAX_BYTES: u64 = 4 << 30;

#[derive(Default)]
pub(super) struct Manifest {
    pub(super) uses_features: bool,
    pub(super) family_id: u64,
    /// Seconds since 1970.
    pub(super) time: u64,
    pub(super) feed_bytes: u64,
    /// How much this backup added to the earlier ones.
    pub(super) copied_bytes: u64,
    pub(super) packs: Vec<Pack>,
    /// Each run and large value.
    pub(super) objects: Vec<(Seal, Piece)>,
    /// Records of operations, for what was only in memory.
    pub(super) changes: Vec<Piece>,
    /// As it would be in a data file with no holes.
    pub(super) directory: Vec<u8>,
}

pub(super) fn name_of(number: u64) -> String {
    format!("{PREFIX}{number:08}")
}

/// The backups among `names`, oldest first.
pub(super) fn numbers_in(names: &Listing) -> Vec<u64> {
    let number = |name: &String| {
        let number: u32 = name.strip_prefix(PREFIX)?.parse().ok()?;
        (name_of(number.into()) == *name).then_some(u64::from(number))
    };
    let mut numbers: Vec<_> = names.keys().filter_map(number).collect();
    numbers.sort_unstable();
    numbers
}

/// A file's version, which is at most `newest`, and what follows it.
pub(super) fn after_header<'a>(
    path: &Path,
    bytes: &'a [u8],
    magic: [u8; 8],
    newest: u32,
) -> Result<(u32, &'a [u8])> {
    let mut fields = Decoder::new(bytes);
    match (fields.array(), fields.u32()) {
        (Some(found), Some(version)) if found == magic && version > newest => {
            Err(Error::unsupported_version(path, version, newest))
        }
        (Some(found), Some(version @ 1..)) if found == magic => Ok((version, fields.rest())),
        _ => Err(Error::damaged(path, 0, "it is no part of a backup")),
    }
}

impl Manifest {
    pub(super) fn read(repository: &Repository, number: u64) -> Result<Self> {
        let name = name_of(number);
        Self::decode(&repository.path().join(&name), &repository.get(&name, MAX_BYTES)?)
    }

    /// The backup `wanted`, or else the newest, with its number. All its packs are there.
    pub(super) fn choose(
        repository: &Repository,
        listing: &Listing,
        wanted: Option<u64>,
    ) -> crate::Result<(u64, Self)> {
        let numbers = numbers_in(listing);
        let absent = |cause| {
            crate::Error::new(
                ErrorKind::NotFound,
                format!("{}: {cause}", repository.path().display()),
            )
        };
        let (&oldest, &newest) = numbers
            .first()
            .zip(numbers.last())
            .ok_or_else(|| absent("there is no backup here".into()))?;
        let number = wanted.unwrap_or(newest);
        if !numbers.contains(&number) {
            return Err(absent(format!(
                "there is no backup {number}; the oldest is {oldest} and the newest {newest}"
            )));
        }
        let whole =
            Self::read(repository, number).map_err(crate::Error::from).and_then(|manifest| {
                manifest.packs.iter().try_for_each(|pack| pack.check(repository, listing))?;
                Ok((number, manifest))
            });
        whole
            .map_err(|error| error.within(format_args!("backup {number}, of {oldest} to {newest}")))
    }

    pub(super) fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.objects.iter().map(|(_, piece)| piece).chain(&self.changes)
    }

    pub(super) fn by_seal(&self) -> HashMap<Seal, Piece> {
        self.objects.iter().copied().collect()
    }

    pub(super) fn summary(&self, number: u64) -> Backup {
        Backup {
            number,
            time: SystemTime::UNIX_EPOCH + Duration::from_secs(self.time),
            bytes: self.pieces().map(|piece| u64::from(piece.len)).sum(),
            copied_bytes: self.copied_bytes,
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let version =
            if self.uses_features { VERSION_WITH_FEATURES } else { crate::FORMAT_VERSION };
        let mut out = [&MAGIC[..], &version.to_le_bytes()].concat();
        for number in [self.family_id, self.time, self.feed_bytes, self.copied_bytes] {
            out.extend(number.to_le_bytes());
        }
        put_varint(&mut out, self.packs.len() as u64);
        for pack in &self.packs {
            out.extend(pack.name.0.to_le_bytes());
            put_varint(&mut out, pack.len.into());
        }
        put_varint(&mut out, self.objects.len() as u64);
        for (seal, piece) in &self.objects {
            seal.encode(&mut out);
            piece.encode(&mut out);
        }
        put_varint(&mut out, self.changes.len() as u64);
        self.changes.iter().for_each(|piece| piece.encode(&mut out));
        put_bytes(&mut out, &self.directory);
        out.extend(checksum(0, &out).to_le_bytes());
        out
    }

    fn decode(path: &Path, bytes: &[u8]) -> Result<Self> {
        let is_whole = |(body, sum): &(&[u8], &[u8; 4])| checksum(0, body).to_le_bytes() == **sum;
        let (body, _) = (bytes.split_last_chunk().filter(is_whole))
            .ok_or_else(|| Error::damaged(path, 0, "it fails its checksum"))?;
        let (version, body) = after_header(path, body, MAGIC, VERSION_WITH_FEATURES)?;
        let parse = |mut fields: Decoder<'_>| {
            let (family_id, time) = (fields.u64()?, fields.u64().filter(|time| *time < 1 << 40)?);
            let (feed_bytes, copied_bytes) = (fields.u64()?, fields.u64()?);
            let packs =
                fields.list(|f| Some(Pack { name: PackName(f.u64()?), len: f.varint()? }))?;
            let objects = fields.list(|f| Some((Seal::decode(f)?, Piece::decode(f, &packs)?)))?;
            let changes = fields.list(|fields| Piece::decode(fields, &packs))?;
            let directory = fields.bytes()?.to_vec();
            Some(Self {
                uses_features: version == VERSION_WITH_FEATURES,
                family_id,
                time,
                feed_bytes,
                copied_bytes,
                packs,
                objects,
                changes,
                directory,
            })
        };
        parse(Decoder::new(body)).ok_or_else(|| Error::damaged(path, 0, "it is malformed"))
    }
}
