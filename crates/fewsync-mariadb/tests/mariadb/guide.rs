//! The examples of `docs/mariadb.md`, read from that page and run in a scratch folder.

use std::fs;
use std::process::{Child, Command, Stdio};

use fewsync_test_postgres::free_port;

use crate::server::{script, wait_until};

const GUIDE: &str = include_str!("../../../../docs/mariadb.md");

fn blocks(language: &str) -> Vec<&'static str> {
    let fence = format!("```{language}\n");
    GUIDE.split(&fence).skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

/// Dropping it kills the servers that it has started.
struct Terminals {
    servers: Vec<Child>,
    port: u16,
    dir: tempfile::TempDir,
}

impl Terminals {
    /// The script with these arguments, which are moved to this test's own folder and port.
    fn command(&self, arguments: &str) -> Command {
        let arguments = arguments.replace("/tmp/", "./").replace("3307", &self.port.to_string());
        let mut shell = Command::new("bash");
        shell.arg("-c").arg(format!("exec \"$0\" {arguments}")).arg(script().get_program());
        shell.current_dir(self.dir.path()).stdin(Stdio::null());
        shell
    }

    /// What it printed, if it succeeded.
    fn output(&self, arguments: &str) -> Option<String> {
        let output = self.command(arguments).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    }

    fn run(&mut self, block: &str) {
        for arguments in block.split("scripts/mariadb ").skip(1) {
            let Some(rest) = arguments.strip_prefix("serve ") else {
                assert!(self.output(arguments).is_some(), "{arguments}");
                continue;
            };
            self.servers.push(self.command(arguments).stderr(Stdio::null()).spawn().unwrap());
            let client = format!("client {}", rest.split(' ').next().unwrap());
            wait_until(arguments, || self.output(&client).is_some());
        }
    }
}

impl Drop for Terminals {
    fn drop(&mut self) {
        for server in &mut self.servers {
            server.kill().and_then(|()| server.wait()).expect("the server is this process's child");
        }
    }
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn the_guide_converts_backs_up_dumps_and_replicates_a_table() {
    // The other two would change the system's own server, and run these tests.
    let [start, _install, back_up, dump, replicate, _test] = blocks("sh")[..] else {
        panic!("a new example")
    };
    let port = free_port();
    let mut terminals = Terminals { servers: Vec::new(), port, dir: tempfile::tempdir().unwrap() };
    fs::write(terminals.dir.path().join("example.sql"), blocks("sql").concat()).unwrap();

    terminals.run(start);
    terminals.run("scripts/mariadb client /tmp/demo < example.sql");
    terminals.run(back_up);
    let restored = terminals.output("client /tmp/restored -Ne 'SELECT customer FROM orders'");
    assert_eq!(restored.unwrap(), "acme\nglobex\n");
    terminals.run(dump);
    terminals.run(replicate);
    terminals.run("scripts/mariadb client /tmp/primary < test.sql");

    let query = "client /tmp/replica -Ne 'SELECT customer FROM orders; SHOW TABLE STATUS'";
    wait_until("the replica has the table", || {
        terminals.output(query).is_some_and(|it| it.starts_with("acme\nglobex\norders\tFEWSYNC"))
    });
}
