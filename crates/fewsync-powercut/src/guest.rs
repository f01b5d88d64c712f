//! What runs in the private namespaces: attach the disk, mount it, and run one command.
//!
//! Nothing is unmounted here. The namespaces end with this process, however it ends, and the kernel
//! then ends what the command left running, unmounts, and frees the loop device.

use std::fs::{self, File};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::Args;
use rustix::mount::{MountFlags, mount};

use crate::file_system::FileSystem;
use crate::{Result, handover};

/// Lines that tell the host how far the guest is. No command prints them.
pub const ATTACHED: &str = "\0attached";
pub const BEGUN: &str = "\0begun";
pub const ENDED: &str = "\0ended";

#[derive(Args)]
pub struct Guest {
    fs: FileSystem,
    /// It holds an empty file `disk`, and a directory `mnt`.
    scratch: PathBuf,
    command: String,
    #[arg(long)]
    format: bool,
    /// The command's output is no acknowledgement, and goes to standard error.
    #[arg(long)]
    aloud: bool,
}

/// Runs a program, whose exit code may be up to `worst`.
fn tool(words: &str, paths: &[&Path], worst: i32) -> Result {
    let mut words = words.split(' ');
    let name = words.next().unwrap_or_default();
    let output = Command::new(name).args(words).args(paths).output();
    let output = output.map_err(|cause| format!("cannot run {name}: {cause}"))?;
    if output.status.code().is_some_and(|code| code <= worst) {
        return Ok(());
    }
    let said = [output.stdout, output.stderr].concat();
    Err(format!("{name} failed: {}", String::from_utf8_lossy(&said).trim()).into())
}

/// The kernel sends no flush to a device that it believes to have no cache.
fn require_write_cache(mounted_on: &Path) -> Result {
    let source = Command::new("findmnt").args(["-n", "-o", "SOURCE"]).arg(mounted_on).output()?;
    let device = PathBuf::from(String::from_utf8(source.stdout)?.trim());
    let name = device
        .file_name()
        .filter(|_| device.metadata().is_ok_and(|m| m.file_type().is_block_device()));
    let setting =
        Path::new("/sys/block").join(name.ok_or("no loop device")?).join("queue/write_cache");
    match fs::read_to_string(setting)?.trim() {
        "write back" => Ok(()),
        other => Err(format!("{} is {other}, so it would get no flushes", device.display()).into()),
    }
}

impl Guest {
    pub fn run(self) -> Result<bool> {
        let (disk, mnt) = (self.scratch.join("disk"), self.scratch.join("mnt"));
        // The host's /dev/fuse is standard input only for the mount, so that it ends with the host.
        rustix::stdio::dup2_stdin(handover::receive(std::io::stdin())?)?;
        let options = c"fd=0,rootmode=100000,user_id=0,group_id=0";
        mount("fewsync-powercut", &disk, "fuse", MountFlags::empty(), options)?;
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        println!("{ATTACHED}");

        if self.format {
            tool(self.fs.mkfs(), &[&disk], 0)?;
        } else if matches!(self.fs, FileSystem::Ext4Nojournal | FileSystem::Ext4Bare) {
            // A boot would run it. From 4 on, its code says that damage is left.
            tool("e2fsck -f -y", &[&disk], 3)?;
        }
        tool(&format!("{} -o loop", self.fs.mount()), &[&disk, &mnt], 0)?;
        if self.format {
            require_write_cache(&mnt)?;
        }
        println!("{BEGUN}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &self.command]).env("DIR", mnt.join("dir"));
        if self.aloud {
            shell.stdout(Stdio::from(std::io::stderr()));
        }
        let passed = shell.status()?.success();
        println!("\n{ENDED}");
        Ok(passed)
    }
}
