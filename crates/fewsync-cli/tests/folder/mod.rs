//! A scratch folder to run the binary in.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Spaces separate the arguments, except that all after `--where` is one.
    pub fn spawn(&self, arguments: &str) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fewsync"));
        let (words, condition) = arguments.split_once(" --where ").unzip();
        command.args(words.unwrap_or(arguments).split(' ')).current_dir(self.0.path());
        command.args(condition.into_iter().flat_map(|condition| ["--where", condition]));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// The exit code, standard output and standard error.
    pub fn run(&self, arguments: &str) -> (i32, String, String) {
        let output = self.spawn(arguments).wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
    }

    pub fn ok(&self, arguments: &str) -> String {
        let (code, out, err) = self.run(arguments);
        assert_eq!(code, 0, "{arguments}: {err}");
        out
    }

    pub fn fails(&self, arguments: &str, code: i32, expected: &str) {
        let (found, _, err) = self.run(arguments);
        assert!(found == code && err.contains(expected), "{arguments}: exit {found}: {err}");
    }
}
