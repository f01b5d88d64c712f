//! Stored databases, one for each feature that a root may name. They are never written again.
//! `FEWSYNC_WRITE_FIXTURE=NAME` makes a new one.

use std::path::Path;

use fewsync::Database;
use fewsync_disk::{Access, FilePolicy, SimDisk, Volume};

use crate::{MIB, options};

/// Opens a copy of the fixture of `feature`, which `write` once filled.
pub fn open(feature: &str, write: impl FnOnce(&Database)) -> Database {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(feature);
    if std::env::var_os("FEWSYNC_WRITE_FIXTURE").is_some_and(|name| name == feature) {
        let disk = SimDisk::new(1);
        let db = options(&disk, MIB).open("/db").unwrap();
        write(&db);
        db.close().unwrap();
        std::fs::create_dir(&folder).unwrap();
        for (path, bytes) in disk.files() {
            std::fs::write(folder.join(path.file_name().unwrap()), bytes).unwrap();
        }
    }
    let disk = SimDisk::new(1);
    let (volume, dir) = (Volume::new(disk.clone()), Path::new("/db"));
    volume.create_dirs(dir).unwrap();
    for file in std::fs::read_dir(&folder).unwrap().map(Result::unwrap) {
        let copy = volume.open(&dir.join(file.file_name()), Access::Create, FilePolicy::BUFFERED);
        copy.unwrap().write(&std::fs::read(file.path()).unwrap(), 0).unwrap();
    }
    let root = std::fs::read(folder.join("fewsync.root")).unwrap();
    assert!(String::from_utf8_lossy(&root).contains(feature));
    options(&disk, MIB).open(dir).unwrap()
}
