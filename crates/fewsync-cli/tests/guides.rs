//! The shell examples of the README and the guides, read from those pages and run at a small size.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fewsync_acceptor::Lsn;
use fewsync_acceptor::rig::*;
use fewsync_bench::LocalMariaDb;
use fewsync_test_postgres::{PASSWORD, Postgres, Release, USER, free_port, output_of, program};

const SMALL_RUN: &str = "--rows 20k --write-seconds 0.3 --query-seconds 0.3 --settle 0";
const RIG_EXAMPLES: usize = 3;

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

fn blocks_of(page: &str) -> Vec<String> {
    let text = fs::read_to_string(repository().join(page)).unwrap();
    text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
}

/// All the blocks of a page, so that a new one cannot go untried.
fn exactly<const N: usize>(page: &str) -> [String; N] {
    blocks_of(page).try_into().unwrap_or_else(|_| panic!("{page} no longer has {N} examples"))
}

#[track_caller]
fn replace(script: &str, from: &str, to: &str) -> String {
    assert!(script.contains(from), "{script} lacks {from}");
    script.replace(from, to)
}

/// An empty folder, in which `fewsync` is on the `PATH`.
struct Shell(tempfile::TempDir);

impl Shell {
    fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    fn command(&self, script: &str) -> Command {
        let programs = [env!("CARGO_BIN_EXE_fewsync").into(), program("pg_waldump")];
        let dirs = programs.map(|path| path.parent().unwrap().display().to_string());
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", script]).current_dir(&self.0);
        // What cargo tells a test about its package would make a nested cargo build everything anew.
        for (name, _) in std::env::vars().filter(|(name, _)| is_about_the_package(name)) {
            bash.env_remove(name);
        }
        bash.env("PATH", format!("{}:{}", dirs.join(":"), std::env::var("PATH").unwrap()));
        bash
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        output_of(&mut self.command(script))
    }

    /// For examples that are typed in the checkout.
    #[track_caller]
    fn run_in_repository(&self, script: &str) -> String {
        output_of(self.command(script).current_dir(repository()).env("SCRATCH", self.0.path()))
    }
}

fn is_about_the_package(name: &str) -> bool {
    name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
}

#[test]
fn every_page_with_examples_has_a_test() {
    let pages = fs::read_dir(repository().join("docs")).unwrap();
    let mut pages: Vec<_> = pages
        .map(|page| page.unwrap().file_name().into_string().unwrap())
        .filter(|page| !blocks_of(&format!("docs/{page}")).is_empty())
        .collect();
    pages.sort();
    // Those of the PostgreSQL pages are among the receiver's, and that of mariadb.md among the plugin's.
    let tried = [
        "acceptor",
        "backup",
        "commands",
        "evidence",
        "insert-benchmark",
        "log",
        "mariadb",
        "postgres-runbooks",
        "postgres",
    ];
    assert_eq!(pages, tried.map(|page| format!("{page}.md")));
    // The rig's own test needs root, and this one tells any user that it is outdated.
    exactly::<RIG_EXAMPLES>("docs/evidence.md");
}

#[test]
fn the_readme_builds_fewsync_and_prints_the_benchmarks_table() {
    let [block] = exactly("README.md");
    let commands = block.lines().map(|line| line.split('#').next().unwrap().trim());
    let [run, test] = commands.collect::<Vec<_>>()[..] else { panic!("{block}") };
    let ci = fs::read_to_string(repository().join(".ci/run")).unwrap();
    assert!(ci.lines().any(|line| line == test), "CI does not run {test}");

    let table = Shell::new().run_in_repository(&format!("{run} {SMALL_RUN} --dir \"$SCRATCH\""));
    for step in ["l.i0", "l.x", "l.i1", "l.i2", "qr100", "qp100", "qr1000", "qp1000"] {
        assert!(table.lines().any(|line| line.split_whitespace().next() == Some(step)), "{table}");
    }
}

#[test]
fn the_command_line() {
    let printed = Shell::new().run(&blocks_of("docs/commands.md").concat());
    assert!(printed.contains("00501"), "{printed}");
}

#[test]
fn backups_dumps_and_salvage() {
    let shell = Shell::new();
    shell.run(r"printf 'id,item\n1,pen\n' | fewsync load shop.db orders - --key id");
    shell.run(&exactly::<3>("docs/backup.md").concat());
    for copy in ["restored.db", "copy.db", "rescued.db"] {
        assert_eq!(shell.run(&format!("fewsync scan {copy} orders")), "id,item\n1,pen\n");
    }
}

#[test]
fn the_raft_cluster_and_the_probe() {
    let ([cluster, probe], shell) = (exactly("docs/log.md"), Shell::new());
    // One package has other features than the tests' build, so it is built anew. That is quicker unoptimised.
    let cluster = format!("export CARGO_PROFILE_DEV_OPT_LEVEL=0\n{cluster}");
    let list = shell.run_in_repository(&replace(&cluster, "my-cluster", "\"$SCRATCH\""));
    assert!(list.contains("milk") && list.contains("eggs"), "{list}");
    assert!(shell.run(&probe).contains("O_DIRECT_NO_FSYNC"));
}

#[test]
fn the_benchmark_on_other_databases() {
    let ([block], shell) = (exactly("docs/insert-benchmark.md"), Shell::new());
    let (postgres, dir) = (Postgres::start(Release::Usual, &[], &[]), tempfile::tempdir().unwrap());
    let mut install = Command::new(program("mariadb-install-db"));
    install.args(["--no-defaults", "--skip-test-db", "--auth-root-authentication-method=normal"]);
    output_of(
        install
            .args(["datadir", "tmpdir"].map(|name| format!("--{name}={}", dir.path().display()))),
    );
    let mariadb = LocalMariaDb::start(&program("mariadbd"), dir.path(), &[]).unwrap();

    let mut command = shell.command(&replace(&block, "--rows 1M", SMALL_RUN));
    let socket = postgres.home.path().display();
    command.env("POSTGRES_URL", format!("postgres://{USER}:{PASSWORD}@/postgres?host={socket}"));
    output_of(command.env("MYSQL_URL", mariadb.url("root")));
    let page = fs::read_to_string(shell.0.path().join("compare.html")).unwrap();
    assert!(["mariadb", "postgres", "fewsync"].iter().all(|name| page.contains(name)));
}

#[test]
fn the_acceptor() {
    let ([accept, look], shell) = (exactly("docs/acceptor.md"), Shell::new());
    let port = free_port();
    let accept = format!("exec {}", replace(&accept, "5454", &port.to_string()));
    let mut acceptor = shell.command(&accept).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(acceptor.stderr.take().unwrap()).lines();
    assert!(log.next().unwrap().unwrap().contains("listening"));

    let version = shell.run("pg_waldump --version");
    let major = version.split(' ').nth(2).unwrap().split('.').next().unwrap();
    let (id, origin) = (TimelineId::new(1, 2), Lsn::new(0x100_1F60));
    let (pg_version, segment_bytes) = (major.parse::<u32>().unwrap() * 10_000, 16 << 20);
    let layout = Layout::of_version(pg_version, segment_bytes.into()).unwrap();
    let (mut records, mut wal) = (Records::new(layout, 7, Boundary::first(origin)), Vec::new());
    for _ in 0..4 {
        records.message(&mut wal, &[7; 5 << 20]);
    }
    let membership = Membership::default();
    let greeting = Greeting { id, membership, pg_version, system_id: 7, segment_bytes };
    let connect = move |_| Client::connect(([127, 0, 0, 1], port).into(), id, None);
    let pushed = Quorum::elect(Proposer::new(greeting, origin, 1), Version::Three, connect)
        .and_then(|mut quorum| quorum.commit(&wal, records.whole().end));

    let mut look = shell.command(&look);
    let seen =
        look.env("TENANT", format!("{:032x}", 1)).env("TIMELINE", format!("{:032x}", 2)).output();
    acceptor.kill().and_then(|()| acceptor.wait()).unwrap();
    pushed.unwrap();
    let seen = seen.unwrap();
    let printed = String::from_utf8_lossy(&seen.stdout);
    assert!(seen.status.success() && printed.contains("ok, 4 records"), "{seen:?}");
    assert_eq!(printed.matches("rmgr: LogicalMessage").count(), 3);
}

#[test]
#[ignore = "needs root; scripts/test-extra runs it"]
fn the_power_cut_rig() {
    let [usual, on_btrfs, own_program] = exactly::<RIG_EXAMPLES>("docs/evidence.md");
    let usual = replace(&replace(&usual, "--cuts 200", "--cuts 4"), "--files", "--files --cuts 4");
    // These two examples are there because they may fail, on btrfs and without a journal.
    let on_btrfs = replace(&on_btrfs, "btrfs --cuts 200", "ext4 --cuts 4");
    let own_program = replace(&own_program, "ext4-nojournal", "ext4 --cuts 4");
    let printed = Shell::new().run_in_repository(&(usual + &on_btrfs + &own_program));
    assert_eq!(printed.matches("as it should").count(), 4, "{printed}");
}
