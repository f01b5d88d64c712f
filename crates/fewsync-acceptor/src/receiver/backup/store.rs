//! The files of base backups, in a receiver's directory or in an archive.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{self, BufReader, Read};
use std::sync::Arc;

use fewsync_disk::{Access, DirLock, ErrorKind, SyncSite};

use super::manifest::{FileSum, check_own_checksum, crc32c};
use super::pieces::ReadAhead;
use super::record::{Piece, RECORD_SUFFIX, Record, TarArchive, Unreadable};
use crate::error::unwrap_io;
use crate::receiver::directory::WalFiles;
use crate::store::Place;
use crate::{Archive, Error, FORMAT_VERSION, Lsn, Result};

/// Each file of a backup has this, the backup's name and a dot in front.
pub(crate) const FILE_PREFIX: &str = "backup-";
const DIRECTORY: &str = "backups";
const MAX_RECORD_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug)]
pub(crate) struct BackupStore {
    /// Of an archive, this only names it in errors.
    pub(super) place: Place,
    archive: Option<Arc<dyn Archive>>,
}

/// The backups of all these sources, oldest first, each with the stores that have it. What cannot be
/// read goes to `failures`, so that it hides no other backup.
pub(crate) fn find_all(
    sources: &[WalFiles],
    failures: &mut Vec<Error>,
) -> Vec<(Record, Vec<BackupStore>)> {
    let mut found = BTreeMap::<_, (Record, Vec<_>)>::new();
    for store in sources.iter().map(BackupStore::of) {
        for record in store.each_record().unwrap_or_else(|error| vec![Err(error)]) {
            match record {
                Ok(record) => {
                    let key = (record.name.clone(), record.start, record.manifest.crc32c);
                    found.entry(key).or_insert((record, Vec::new())).1.push(store.clone());
                }
                Err(error) => failures.push(error),
            }
        }
    }
    found.into_values().collect()
}

/// The name of the backup that a file belongs to.
fn backup_of(file: &str) -> Option<&str> {
    Some(file.strip_prefix(FILE_PREFIX)?.split_once('.')?.0)
}

impl BackupStore {
    pub(crate) fn of_directory(place: &Place) -> Self {
        Self { place: place.child(DIRECTORY), archive: None }
    }

    pub(crate) fn of(files: &WalFiles) -> Self {
        match &files.archive {
            Some(archive) => {
                Self { place: files.place.clone(), archive: Some(Arc::clone(archive)) }
            }
            None => Self::of_directory(&files.place),
        }
    }

    fn failed(&self, action: &str, name: &str, cause: io::Error) -> Error {
        let path = self.place.dir.join(name);
        unwrap_io(cause, |cause| fewsync_disk::Error::io_only(action, &path, cause).into())
    }

    fn damaged(&self, name: &str, cause: impl fmt::Display) -> Error {
        let (path, message) = (self.place.dir.join(name), format!("damaged: {cause}"));
        fewsync_disk::Error::new(ErrorKind::Damaged, &path, message).into()
    }

    /// A failure to read a backup that is not one of its files' own means that it is malformed.
    pub(crate) fn malformed(&self, record: &Record, cause: io::Error) -> Error {
        unwrap_io(cause, |cause| self.damaged(&record.file_name(""), cause))
    }

    /// Sorted.
    pub(crate) fn file_names(&self) -> Result<Vec<String>> {
        let mut names = match &self.archive {
            Some(archive) => {
                let listed = archive.list().map_err(|cause| self.failed("list", "", cause))?;
                listed.into_iter().map(|file| file.name).collect()
            }
            None => self.place.names_if_any()?,
        };
        names.retain(|name| backup_of(name).is_some());
        names.sort();
        Ok(names)
    }

    pub(crate) fn open(&self, name: &str) -> Result<Option<Box<dyn Read + Send>>> {
        match &self.archive {
            Some(archive) => archive.get(name).map_err(|cause| self.failed("read", name, cause)),
            None => Ok(self.place.open_reader(name)?),
        }
    }

    /// Oldest first.
    pub(crate) fn records(&self) -> Result<Vec<Record>> {
        self.each_record()?.into_iter().collect()
    }

    fn each_record(&self) -> Result<Vec<Result<Record>>> {
        let names = self.file_names()?.into_iter().filter(|name| name.ends_with(RECORD_SUFFIX));
        Ok(names.filter_map(|name| self.read_record(&name).transpose()).collect())
    }

    /// `None` if it has expired meanwhile.
    fn read_record(&self, name: &str) -> Result<Option<Record>> {
        let (Some(stored), mut bytes) = (self.open(name)?, Vec::new()) else { return Ok(None) };
        let read = stored.take(MAX_RECORD_BYTES).read_to_end(&mut bytes);
        read.map_err(|cause| self.failed("read", name, cause))?;
        match Record::decode(&bytes) {
            Ok(record) if record.file_name(RECORD_SUFFIX) == name => Ok(Some(record)),
            Err(Unreadable::Newer(found)) => {
                let path = self.place.dir.join(name);
                Err(fewsync_disk::Error::unsupported_version(&path, found, FORMAT_VERSION).into())
            }
            _ => Err(self.damaged(name, "it fails its checksum; remove it to give that backup up")),
        }
    }

    /// Whoever adds or removes a directory's backups holds this. `None` if somebody else does.
    pub(super) fn try_lock(&self) -> Result<Option<DirLock>> {
        match self.place.volume.lock(&self.place.dir, true) {
            Err(error) if error.kind() == ErrorKind::InUse => Ok(None),
            locked => Ok(Some(locked?)),
        }
    }

    /// From where a directory's backups need the WAL. One that is being taken needs all of it.
    pub(crate) fn oldest_needed(&self) -> Result<Option<Lsn>> {
        let _lock = match self.try_lock() {
            Ok(Some(lock)) => lock,
            Ok(None) => return Ok(Some(Lsn::ZERO)),
            Err(Error::Store(error)) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error),
        };
        Ok(self.records()?.iter().map(Record::start_lsn).min())
    }

    fn remove_file(&self, name: &str) -> Result<()> {
        match &self.archive {
            Some(archive) => {
                archive.remove(name).map_err(|cause| self.failed("remove", name, cause))
            }
            None => Ok(self.place.volume.remove(&self.place.dir.join(name))?),
        }
    }

    /// Durably unlists a backup. Its other files are then leftovers.
    pub(super) fn unlist(&self, record: &Record) -> Result<()> {
        self.remove_file(&record.file_name(RECORD_SUFFIX))?;
        if self.archive.is_none() {
            self.place.volume.sync_dir(&self.place.dir, SyncSite("backup.expire"))?;
        }
        Ok(())
    }

    /// Removes the files of backups that have no record.
    pub(super) fn remove_leftovers(&self) -> Result<()> {
        let names = self.file_names()?;
        let records = names.iter().filter(|name| name.ends_with(RECORD_SUFFIX));
        let listed: BTreeSet<_> = records.map(|name| backup_of(name)).collect();
        for name in names.iter().filter(|name| !listed.contains(&backup_of(name))) {
            self.remove_file(name)?;
        }
        Ok(())
    }

    /// Copies a backup to an archive, and checks it on the way.
    pub(super) fn upload(
        &self,
        record: &Record,
        to: &Self,
        goes_on: &dyn Fn() -> bool,
    ) -> Result<()> {
        let archive = to.archive.as_ref().expect("backups are uploaded only to archives");
        let put = |name: &str, content: &mut dyn Read| match goes_on() {
            true => archive.put(name, content).map_err(|cause| to.failed("upload", name, cause)),
            false => {
                Err(Error::Network(format!("the upload of backup {} was stopped", record.name)))
            }
        };
        for file in record.files() {
            put(&file.0.clone(), &mut self.read(vec![file]))?;
        }
        put(&record.file_name(RECORD_SUFFIX), &mut record.encode().as_bytes())
    }

    /// The bytes of these files, one after another. It fails at the end of one that is not sound.
    fn read(&self, files: Vec<(String, Piece)>) -> CheckedReader<'_> {
        CheckedReader { store: self, files: files.into_iter(), open: None }
    }

    pub(crate) fn read_manifest(&self, record: &Record) -> impl Read {
        self.read(vec![record.manifest_file()])
    }

    /// Gives `visit` each entry of one of a backup's archives.
    pub(crate) fn read_archive(
        &self,
        record: &Record,
        archive: &TarArchive,
        visit: &mut dyn FnMut(&mut tar::Entry<'_, &mut ReadAhead>) -> io::Result<()>,
    ) -> Result<()> {
        let stored = || BufReader::with_capacity(256 << 10, self.read(record.pieces_of(archive)));
        let mut read_all = |input: &mut ReadAhead| {
            for entry in tar::Archive::new(&mut *input).entries()? {
                visit(&mut entry?)?;
            }
            // The last piece is checked only at its end.
            io::copy(input, &mut io::sink()).map(drop)
        };
        ReadAhead::run(
            || record.codec.decoder(stored()),
            |input| read_all(input).map_err(|cause| self.malformed(record, cause)),
        )
    }

    /// Fails unless the backup's manifest is sound, and lists just these files.
    pub(crate) fn check_manifest(&self, record: &Record, files: &FileSum) -> Result<()> {
        let manifest = || BufReader::new(self.read_manifest(record));
        let checked = check_own_checksum(manifest()).and_then(|()| files.check_against(manifest()));
        checked.map_err(|cause| self.malformed(record, cause))
    }

    pub(super) fn verify(&self, record: &Record) -> Result<()> {
        let mut files = FileSum::default();
        for archive in &record.archives {
            let tablespace = archive.tablespace.as_ref();
            self.read_archive(record, archive, &mut |entry| {
                files.read(entry, tablespace, |_| Ok(()))
            })?;
        }
        self.check_manifest(record, &files)
    }

    /// Compares each stored file with its checksum, and unpacks nothing.
    pub(crate) fn check_checksums(&self, record: &Record) -> Result<()> {
        let mut all = BufReader::with_capacity(1 << 20, self.read(record.files()));
        io::copy(&mut all, &mut io::sink()).map(drop).map_err(|cause| self.malformed(record, cause))
    }

    /// Sees that each file of a directory's backup is there, and of its size.
    pub(crate) fn check_sizes(&self, record: &Record) -> Result<()> {
        for (name, piece) in record.files() {
            let file = self.place.open_buffered(&name, Access::Read);
            if file.map_err(fewsync_disk::Error::missing_is_damage)?.size() != piece.bytes {
                return Err(self.damaged(&name, "it is not of the size that was written"));
            }
        }
        Ok(())
    }
}

struct CheckedReader<'a> {
    store: &'a BackupStore,
    files: std::vec::IntoIter<(String, Piece)>,
    open: Option<OpenFile>,
}

struct OpenFile {
    name: String,
    expected: Piece,
    content: Box<dyn Read + Send>,
    bytes: u64,
    crc: crc_fast::Digest,
}

impl CheckedReader<'_> {
    fn next_bytes(&mut self, buf: &mut [u8]) -> Result<usize> {
        loop {
            if let Some(file) = &mut self.open {
                let read = file.content.read(buf);
                let count = read.map_err(|cause| self.store.failed("read", &file.name, cause))?;
                file.crc.update(&buf[..count]);
                file.bytes += count as u64;
                if count > 0 || buf.is_empty() {
                    return Ok(count);
                }
                if (Piece { bytes: file.bytes, crc32c: file.crc.finalize() as u32 })
                    != file.expected
                {
                    return Err(self.store.damaged(&file.name, "it fails its checksum"));
                }
            }
            self.open = None;
            let Some((name, expected)) = self.files.next() else { return Ok(0) };
            let content = self.store.open(&name)?;
            let content =
                content.ok_or_else(|| self.store.damaged(&name, "the file is missing"))?;
            self.open = Some(OpenFile { name, expected, content, bytes: 0, crc: crc32c() });
        }
    }
}

impl Read for CheckedReader<'_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.next_bytes(buf).map_err(io::Error::other)
    }
}
