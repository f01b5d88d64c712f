//! Keeps fewsync's files in an object store, behind blocking calls.
//!
//! ```
//! use fewsync_remote::{Archive, ArchivedFile};
//!
//! # let dir = tempfile::tempdir()?;
//! # let url = format!("file://{}", dir.path().display());
//! let bucket = fewsync_remote::Bucket::open(&url)?; // Or "s3://bucket/prefix".
//! bucket.put("greeting", &mut &b"hello"[..])?;
//! assert_eq!(std::io::read_to_string(bucket.get("greeting")?.unwrap())?, "hello");
//! assert!(bucket.get("farewell")?.is_none());
//! assert_eq!(bucket.list()?, [ArchivedFile::new("greeting", 5)]);
//! # Ok::<(), std::io::Error>(())
//! ```
#![forbid(unsafe_code)]

use std::fmt;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use fewsync_disk::PerProcess;
pub use fewsync_disk::{Archive, ArchivedFile};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{BackoffConfig, ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Runtime;

/// A larger file goes in parts of this size, one at a time.
const PART_BYTES: u64 = 8 << 20;

/// Each set of variables that gives credentials. With none of them whole, the client would go
/// looking for a cloud's metadata service.
const CREDENTIALS: [&[&str]; 6] = [
    &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
    &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
    &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
    &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
    &["AWS_METADATA_ENDPOINT"],
    &["AWS_SKIP_SIGNATURE"],
];

/// How long a request that fails for a passing reason is tried again.
const RETRY_TIME: Duration = Duration::from_secs(30);

/// A download that brings nothing for this long is stuck. The client's own read timeout would
/// count the time of an upload too, so a slow link could never finish one.
const SILENCE: Duration = Duration::from_secs(60);

/// The objects under one prefix. Its calls must not be made from an async task.
///
/// A forked child must open its own, since it would share the parent's connections.
pub struct Bucket {
    url: String,
    store: PerProcess<Box<dyn ObjectStore>>,
    prefix: Path,
    /// Whether the URL is a `file://` one.
    is_local: bool,
    runtime: Blocking,
}

/// Runs the client's futures on the caller's thread.
#[derive(Clone)]
struct Blocking(PerProcess<Arc<Runtime>>);

impl Blocking {
    fn run<T>(&self, future: impl Future<Output = T>) -> io::Result<T> {
        PerProcess::owner(&self.0).check("".as_ref())?;
        Ok(self.0.block_on(future))
    }

    /// For a future that sends next to nothing, and so has no reason to take long.
    fn run_promptly<T>(&self, future: impl Future<Output = T>) -> io::Result<T> {
        let silent =
            |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer came for {SILENCE:?}"));
        self.run(async { tokio::time::timeout(SILENCE, future).await })?.map_err(silent)
    }
}

fn invalid(message: impl fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message.to_string())
}

fn check_credentials(variable: impl Fn(&str) -> Option<String>) -> io::Result<()> {
    let is_set = |name: &str| match variable(name).unwrap_or_default().to_ascii_lowercase().as_str()
    {
        "" => false,
        "0" | "false" | "off" | "no" | "n" => name != "AWS_SKIP_SIGNATURE",
        _ => true,
    };
    if CREDENTIALS.iter().any(|set| set.iter().all(|name| is_set(name))) {
        return Ok(());
    }
    Err(invalid(match CREDENTIALS.iter().find(|set| set.iter().any(|name| is_set(name))) {
        Some(half) => format!("set both {}", half.join(" and ")),
        None => "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or for an instance's role AWS_METADATA_ENDPOINT".into(),
    }))
}

fn s3(bucket: &str) -> io::Result<Box<dyn ObjectStore>> {
    check_credentials(|name| std::env::var(name).ok())?;
    // A program that has chosen its own provider keeps it.
    #[expect(deprecated, reason = "as for the connections to PostgreSQL")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
    let is_plain = builder
        .get_config_value(&AmazonS3ConfigKey::S3Endpoint)
        .or(builder.get_config_value(&AmazonS3ConfigKey::Endpoint))
        .is_some_and(|endpoint| endpoint.starts_with("http://"));
    let builder = builder
        .with_allow_http(is_plain)
        // One part of an upload gets through in this time at 10 kB a second.
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "15m")
        .with_retry(RetryConfig {
            max_retries: 100,
            retry_timeout: RETRY_TIME,
            backoff: BackoffConfig {
                max_backoff: Duration::from_secs(3),
                ..BackoffConfig::default()
            },
        });
    Ok(Box::new(builder.build().map_err(invalid)?))
}

impl Bucket {
    /// `s3://BUCKET/PREFIX`, set up by the `AWS_` variables of the environment, or `file:///DIR`.
    /// Nothing is sent until it is used.
    pub fn open(url: &str) -> io::Result<Self> {
        let parsed = url::Url::parse(url).ok().filter(|parsed| {
            parsed.username().is_empty() && parsed.password().is_none() && parsed.query().is_none()
        });
        if parsed.as_ref().is_some_and(|parsed| parsed.port().is_some()) {
            return Err(invalid(
                "a bucket's name has no port; give the server in AWS_ENDPOINT_URL",
            ));
        }
        if parsed.as_ref().is_some_and(|parsed| parsed.fragment().is_some()) {
            return Err(invalid("in an object store's URL, # must be written %23"));
        }
        let (store, path) = match parsed
            .as_ref()
            .map(|parsed| (parsed.scheme(), parsed.host_str(), parsed.path()))
        {
            Some(("s3", Some(bucket), path)) => (s3(bucket)?, path),
            Some(("file", None, path)) => {
                (Box::new(LocalFileSystem::new().with_fsync(true)) as _, path)
            }
            _ => {
                return Err(invalid(
                    "an object store's URL is s3://BUCKET/PREFIX or file:///DIR, with no credentials in it",
                ));
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self {
            url: url.trim_end_matches('/').into(),
            store: PerProcess::new(store),
            prefix: Path::from_url_path(path).map_err(invalid)?,
            is_local: parsed.as_ref().is_some_and(|url| url.scheme() == "file"),
            runtime: Blocking(PerProcess::new(Arc::new(runtime))),
        })
    }

    /// Makes a local directory's names durable. An uploader may have died before it did so, and
    /// whoever finds its file may then remove another copy.
    fn sync_names_beside(&self, found: &Path) -> io::Result<()> {
        if !self.is_local {
            return Ok(());
        }
        let dir = LocalFileSystem::new().path_to_filesystem(found)?.with_file_name(".");
        match std::fs::File::open(dir).and_then(|dir| dir.sync_all()) {
            Err(cause) if fewsync_disk::is_unsyncable(&cause) => Ok(()),
            synced => synced,
        }
    }
}

fn next_part(content: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut part = Vec::with_capacity(PART_BYTES as usize);
    content.take(PART_BYTES).read_to_end(&mut part).map(|_| part)
}

impl Archive for Bucket {
    fn put(&self, name: &str, content: &mut dyn Read) -> io::Result<()> {
        let (path, mut part) = (self.prefix.clone().join(name), next_part(content)?);
        self.runtime.run(async {
            if (part.len() as u64) < PART_BYTES {
                return Ok(self.store.put(&path, part.into()).await.map(drop)?);
            }
            let mut upload = self.store.put_multipart(&path).await?;
            let outcome: io::Result<()> = async {
                while !part.is_empty() {
                    upload.put_part(std::mem::take(&mut part).into()).await?;
                    part = next_part(content)?;
                }
                Ok(upload.complete().await.map(drop)?)
            }
            .await;
            if outcome.is_err() {
                // The upload's own error is the one to report. Parts that stay are in no listing.
                let _ = upload.abort().await;
            }
            outcome
        })?
    }

    fn get(&self, name: &str) -> io::Result<Option<Box<dyn Read + Send>>> {
        let (path, runtime) = (self.prefix.clone().join(name), self.runtime.clone());
        match self.runtime.run_promptly(async { self.store.get(&path).await })? {
            Ok(found) => {
                self.sync_names_beside(&path)?;
                let pieces = PerProcess::new(found.into_stream());
                Ok(Some(Box::new(Download { pieces, piece: Bytes::new(), runtime })))
            }
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn list(&self) -> io::Result<Vec<ArchivedFile>> {
        let list = async { self.store.list_with_delimiter(Some(&self.prefix)).await };
        let listed = self.runtime.run(list)??;
        listed.objects.first().map(|one| self.sync_names_beside(&one.location)).transpose()?;
        let objects = listed.objects.iter();
        Ok(objects
            .filter_map(|one| Some(ArchivedFile::new(one.location.filename()?, one.size)))
            .collect())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let path = self.prefix.clone().join(name);
        if self.is_local {
            // The client syncs a directory after a write, and not after a removal.
            let file = LocalFileSystem::new().path_to_filesystem(&path)?;
            return Ok(self.runtime.run(async { fewsync_disk::durable_remove(file) })??);
        }
        match self.runtime.run_promptly(async { self.store.delete(&path).await })? {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

struct Download {
    pieces: PerProcess<BoxStream<'static, object_store::Result<Bytes>>>,
    piece: Bytes,
    runtime: Blocking,
}

impl Read for Download {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() {
            let Some(piece) = self.runtime.run_promptly(self.pieces.next())? else { return Ok(0) };
            self.piece = piece?;
        }
        (&mut self.piece).reader().read(buf)
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

/// The store's own form would show its credentials.
impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Bucket").field(&self.url).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_set_of_credentials_is_refused() {
        let check = |set: &[(&str, &str)]| {
            let variable =
                |name: &str| set.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
            check_credentials(variable).map_err(|error| error.to_string())
        };
        let token = ("AWS_WEB_IDENTITY_TOKEN_FILE", "token");
        assert!(check(&[token]).unwrap_err().contains("AWS_ROLE_ARN"));
        assert!(
            check(&[("AWS_CONTAINER_CREDENTIALS_FULL_URI", "u")])
                .unwrap_err()
                .contains("TOKEN_FILE")
        );
        assert!(check(&[("AWS_SKIP_SIGNATURE", "false")]).is_err());
        assert_eq!(check(&[token, ("AWS_ROLE_ARN", "role")]), Ok(()));
    }

    #[test]
    fn a_local_file_is_removed_under_the_name_that_it_was_put_by() {
        let dir = tempfile::tempdir().unwrap();
        let bucket = Bucket::open(&format!("file://{}/a%20b", dir.path().display())).unwrap();
        bucket.remove("before the directory exists").unwrap();
        for name in ["plain", "100% #1", "../up"] {
            bucket.put(name, &mut &b"content"[..]).unwrap();
            assert_eq!(bucket.list().unwrap().len(), 1, "{name}");
            bucket.remove(name).and_then(|()| bucket.remove(name)).unwrap();
            assert!(bucket.list().unwrap().is_empty(), "{name}");
        }
    }

    #[test]
    fn no_part_of_a_url_is_dropped() {
        for (url, words) in [("s3://host:9000/bucket", "no port"), ("file:///dir#2", "%23")] {
            assert!(Bucket::open(url).unwrap_err().to_string().contains(words), "{url}");
        }
    }
}
