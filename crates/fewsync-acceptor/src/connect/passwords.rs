//! libpq's password file and service file.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::error::quoted;
use crate::{Error, Result};

const MAX_FILE_BYTES: u64 = 16 << 20;

fn read(file: File) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

/// For each of a line's fields, the values that fit: a host, a port, a database and a user.
type Wanted<'a> = [&'a [&'a str]; 4];

/// The password of the first line that fits. It is an error that others can read the file.
pub(super) fn find(path: &Path, wanted: Wanted<'_>) -> Result<Option<Vec<u8>>> {
    let Ok(file) = File::open(path) else { return Ok(None) };
    if file
        .metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o077 != 0)
    {
        let path = path.display();
        return Err(Error::Authentication(format!(
            "a password is needed, and {path} is ignored because others can read it; chmod 600 it"
        )));
    }
    Ok(read(file).and_then(|bytes| first_match(&bytes, wanted)))
}

fn first_match(file: &[u8], wanted: Wanted<'_>) -> Option<Vec<u8>> {
    file.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.starts_with(b"#")).find_map(
        |mut line| {
            let matches = wanted.iter().all(|wanted| {
                let is_wildcard = line.starts_with(b"*:");
                let field = take_field(&mut line);
                is_wildcard || wanted.iter().any(|value| field == value.as_bytes())
            });
            Some(take_field(&mut line)).filter(|password| matches && !password.is_empty())
        },
    )
}

fn take_field(line: &mut &[u8]) -> Vec<u8> {
    let mut field = Vec::new();
    while let Some(&byte) = line.split_off_first().filter(|byte| **byte != b':') {
        field.push(if byte == b'\\' { *line.split_off_first().unwrap_or(&byte) } else { byte });
    }
    field
}

/// The settings of a service, from the user's file or else the system's.
pub(super) fn service(name: &str) -> Result<Vec<(String, String)>> {
    let own = std::env::var_os("PGSERVICEFILE")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".pg_service.conf")));
    let shared = std::env::var_os("PGSYSCONFDIR")
        .map_or(PathBuf::from("/etc/postgresql-common"), PathBuf::from)
        .join("pg_service.conf");
    for bytes in own.into_iter().chain([shared]).filter_map(|path| read(File::open(path).ok()?)) {
        let (text, heading) = (String::from_utf8_lossy(&bytes), format!("[{name}]"));
        let mut lines = text
            .split(['\r', '\n'])
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        if lines.any(|line| line == heading) {
            let pair = |line: &str| {
                line.split_once('=')
                    .map(|(keyword, value)| (keyword.trim().into(), value.trim().into()))
            };
            let pairs: Option<_> =
                lines.take_while(|line| !line.starts_with('[')).map(pair).collect();
            return pairs.ok_or_else(|| {
                Error::Settings(format!("a line of the service {} has no =", quoted(name)))
            });
        }
    }
    Err(Error::Settings(format!("no service file defines {}", quoted(name))))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_matching_line_gives_the_password() {
        let file = b"#h:*:*:*:comment\r\nh:1:app:u:other\r\n\\*:*:*:*:star\nh:*:replication:u:a\\:b\\\\ :rest\r\n*:*:*:*:any";
        let find =
            |host| super::first_match(file, [&[host], &["1"], &["replication"], &["u"]]).unwrap();
        assert_eq!([find("h"), find("#h"), find("*")], [&b"a:b\\ "[..], b"any", b"star"]);
    }
}
