//! Boots a guest on an image: serves the disk to it, and waits until it is gone.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use fuser::{Config, Session, SessionACL};
use parking_lot::Mutex;

use crate::device::{Device, Event, Medium};
use crate::file_system::FileSystem;
use crate::guest::ATTACHED;
use crate::image::Image;
use crate::{Result, handover};

/// A workload or a check that takes longer has hung.
const PATIENCE: &str = "300";

pub struct Machine {
    pub fs: FileSystem,
    pub flush_time: Duration,
}

pub struct Outcome {
    pub passed: bool,
    /// The end of its standard error.
    pub said: String,
    /// After it was unmounted.
    pub image: Image,
    pub record: Vec<Event>,
    pub flushes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Format,
    Recorded,
    Aloud,
}

impl Machine {
    pub fn new(fs: FileSystem) -> Self {
        Self { fs, flush_time: Duration::ZERO }
    }

    /// A new file system, with an empty `$DIR`.
    pub fn format(&self, size: u64) -> Result<Image> {
        let made = self.boot(Image::new(size), Mode::Format, r#"mkdir "$DIR""#, "")?;
        if made.passed { Ok(made.image) } else { Err(made.said.into()) }
    }

    /// Runs a shell command, which finds `acks` in the file `$ACKS`.
    pub fn run(&self, image: Image, command: &str, acks: &str) -> Result<Outcome> {
        self.boot(image, Mode::Recorded, command, acks)
    }

    /// Runs one for as long as it takes, with all its output on standard error.
    pub fn run_aloud(&self, image: Image, command: &str) -> Result<Outcome> {
        self.boot(image, Mode::Aloud, command, "")
    }

    fn boot(&self, image: Image, mode: Mode, command: &str, acks: &str) -> Result<Outcome> {
        let scratch = tempfile::tempdir()?;
        fs::write(scratch.path().join("disk"), "")?;
        fs::write(scratch.path().join("acks"), acks)?;
        fs::create_dir(scratch.path().join("mnt"))?;
        let fuse = File::options().read(true).write(true).open("/dev/fuse");
        let fuse = fuse.map_err(|cause| format!("/dev/fuse: {cause}"))?;
        let ((mut output, writer), mut errors) = (std::io::pipe()?, tempfile::tempfile()?);

        // The disk is served from outside the namespaces, so it can answer their last unmount.
        let program = std::env::current_exe()?;
        // If this program dies, the alarm times the guest out.
        let mut guest = Command::new("setpriv");
        guest.args(["--pdeathsig", "ALRM", "timeout"]);
        guest.args([
            "--foreground",
            "--signal=KILL",
            if mode == Mode::Aloud { "0" } else { PATIENCE },
        ]);
        guest.args(["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
        guest.arg(&program).args(["guest", &self.fs.name()]).arg(scratch.path());
        guest.args((mode == Mode::Format).then_some("--format"));
        guest.args((mode == Mode::Aloud).then_some("--aloud")).args(["--", command]);
        guest.env("ACKS", scratch.path().join("acks")).env("POWERCUT", program);
        guest.stdin(handover::socket_with(&fuse)?).stdout(writer);
        guest.stderr(if mode == Mode::Aloud {
            Stdio::inherit()
        } else {
            errors.try_clone()?.into()
        });
        let mut child = guest.spawn()?;
        drop(guest);

        let mut said = || {
            let mut bytes = Vec::new();
            errors.rewind().and_then(|()| errors.read_to_end(&mut bytes))?;
            Ok::<_, crate::Error>(
                String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(2000)..])
                    .trim()
                    .to_owned(),
            )
        };
        if output.read_exact(&mut [0; ATTACHED.len() + 1]).is_err() {
            child.wait()?;
            return Err(format!("cannot attach the disk: {}", said()?).into());
        }
        rustix::fs::fcntl_setfl(&output, rustix::fs::OFlags::NONBLOCK)?;
        let record = (mode == Mode::Recorded).then(Vec::new);
        let medium = Medium { image, flushes: 0, record, output, unfinished_line: Vec::new() };
        let medium = Arc::new(Mutex::new(medium));
        let device = Device { medium: Arc::clone(&medium), flush_time: self.flush_time };
        let session = Session::from_fd(device, fuse.into(), SessionACL::All, Config::default())?;
        let server = std::thread::spawn(|| session.run());
        let status = loop {
            // A command that prints much between two writes must not fill the pipe.
            medium.lock().listen();
            match child.try_wait()? {
                Some(status) => break status,
                None => std::thread::sleep(Duration::from_millis(1)),
            }
        };
        server.join().map_err(|_| "the disk's thread panicked")??;

        let mut medium = medium.lock();
        medium.listen();
        Ok(Outcome {
            passed: status.success(),
            said: if status.code().is_some_and(|code| code < 100) {
                said()?
            } else {
                format!("{status}: {}", said()?)
            },
            image: std::mem::take(&mut medium.image),
            record: medium.record.take().unwrap_or_default(),
            flushes: medium.flushes,
        })
    }
}
