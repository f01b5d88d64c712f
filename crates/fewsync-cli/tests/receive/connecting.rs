//! Logging in as libpq does.

use crate::*;

/// A primary on loopback, where each role may only replicate, and in its own way.
fn on_loopback() -> Site {
    let mut site = Site::new();
    site.certificate("root", "root", None);
    site.certificate("other", "root", None);
    site.certificate("server", "localhost", Some("root"));
    site.certificate("client", "by_cert", Some("root"));
    site.primary.sql(
        "create role by_scram replication login password 'pä:ss\\ word'; create role by_cert replication login;
         create role by_text replication login password 'text'; create role plain login password 'text';
         set password_encryption = md5; create role by_md5 replication login password 'md5'",
    );
    let rules = [
        "hostssl replication by_scram all scram-sha-256",
        "hostssl replication by_cert all cert",
        "hostnossl replication by_md5 all md5",
        "host replication all all password",
        "local all all trust",
    ];
    site.primary.home.write("data/pg_hba.conf", rules.join("\n"));
    let file = |setting: &str, name: &str| format!("{setting}='{}'", site.path(name).display());
    let files = [
        file("ssl_cert_file", "server.crt"),
        file("ssl_key_file", "server.key"),
        file("ssl_ca_file", "root.crt"),
    ];
    site.primary.configure(&["listen_addresses='127.0.0.1'", "ssl=on", &files.join("\n")]);
    site.primary.control(&["stop"]);
    site.primary.port = free_port();
    site.primary.control(&["start"]);
    site
}

#[test]
fn each_way_to_log_in_works_and_each_refusal_says_why() {
    let site = on_loopback();
    let port = site.primary.port;
    let connect = |settings: &str| {
        let mut command = site.bare("wal receive --create-slot --if-not-exists -S s -w -d");
        command.arg(settings).env("PGPORT", port.to_string()).env("PGHOST", "localhost");
        command
    };
    site.home.write(
        ".pgpass",
        format!("# A comment\r\nlocalhost:{port}:replication:by_scram:pä\\:ss\\\\ word\r\n*:*:shop:by_text:text\n"),
    );
    site.home
        .write(".pg_service.conf", "[other]\nuser=nobody\n[wal]\nuser=by_text\npassword=text\n");
    let working = [
        "user=by_scram",
        "user=by_scram sslmode=verify-full sslrootcert=root.crt channel_binding=require require_auth=scram-sha-256",
        "postgres://by_scram:p%C3%A4%3Ass%5C%20word@127.0.0.1/ignored?sslmode=verify-ca&sslrootcert=root.crt",
        "user=by_scram host=localhost hostaddr=127.0.0.1 sslmode=verify-full sslrootcert=root.crt",
        "user=by_cert sslcert=client.crt sslkey=client.key",
        "user=by_md5 password=md5 sslmode=disable",
        "service=wal host=/nowhere,localhost target_session_attrs=primary",
        "service=wal target_session_attrs=prefer-standby max_protocol_version=latest",
        "user=by_scram ssl_min_protocol_version=TLSv1.3 sslcertmode=disable",
        "user=by_scram ssl_max_protocol_version=TLSv1.2",
        "user=by_text dbname=shop",
    ];
    working.into_iter().for_each(|settings| assert_exit(&mut connect(settings), 0, ""));
    let refused = [
        ("user=by_text", 1, "asks for a password"),
        (&*format!("user=by_scram password={PASSWORD}"), 1, "password authentication failed"),
        ("user=plain password=text", 1, "replication"),
        ("user=by_scram sslmode=verify-full sslrootcert=other.crt", 1, "not signed by"),
        ("user=by_scram sslmode=require sslrootcert=other.crt", 1, "not signed by"),
        (
            "user=by_scram host=127.0.0.1 sslmode=verify-full sslrootcert=root.crt",
            1,
            "another host name",
        ),
        ("user=by_scram sslmode=verify-ca", 2, "root.crt: cannot read"),
        ("user=by_cert sslcert=client.crt sslkey=other.key sslmode=require", 2, "does not belong"),
        ("service=wal channel_binding=require", 1, "refuses the server's method"),
        ("service=wal require_auth=!password", 1, "refuses the server's method"),
        ("service=wal target_session_attrs=standby", 1, "target_session_attrs"),
        (
            "user=by_cert sslcert=client.crt sslkey=client.key sslcertmode=disable sslmode=require",
            1,
            "certificate",
        ),
        ("sslmode=maybe", 2, "sslmode"),
        ("sslcrl=list", 2, "not supported"),
        ("colour=blue", 2, "unknown"),
    ];
    refused
        .into_iter()
        .for_each(|(settings, code, words)| assert_exit(&mut connect(settings), code, words));

    // A receiver with a wrong password does not go on trying, and one with the right one streams over TLS.
    assert_exit(
        &mut site.bare(&format!("wal receive -D wal -h localhost -p {port} -U by_md5")),
        1,
        "asks for a password",
    );
    let receiver = site
        .spawn(&mut site.bare(&format!("wal receive -D wal -h localhost -p {port} -U by_scram")));
    receiver.await_line("streaming from");
    insert(&site.primary, 1, 3000);
    site.await_position("wal", position(&site.primary));
    output_of(site.home.command("chmod").args(["644", ".pgpass"]));
    assert_exit(&mut connect("user=by_scram"), 1, "chmod 600");
}

#[test]
fn slots_are_made_awaited_and_dropped() {
    let site = Site::new();
    // Such a slot has no position yet.
    site.primary.sql("select pg_create_physical_replication_slot('wal')");
    assert_exit(&mut site.fewsync("wal receive --create-slot -S wal"), 1, "already exists");
    assert_exit(&mut site.fewsync("wal receive --create-slot -S a\"b"), 2, "lower-case letters");
    let first = site.receive("");
    let second = site.spawn(&mut site.fewsync("wal receive -D other -S wal"));
    second.await_line("is active");
    first.stop();
    second.await_line("streaming from");
    second.stop();
    wait_until("the slot can be dropped", || {
        outcome(&mut site.fewsync("wal receive --drop-slot -S wal")).0 == 0
    });
    assert_eq!(site.primary.sql("select count(*) from pg_replication_slots"), "0");
}

#[test]
fn a_chain_as_the_manual_makes_it_is_trusted_over_either_version_of_tls() {
    let site = on_loopback();
    site.certificate("middle", "middle", Some("root"));
    site.certificate("server", "localhost", Some("middle"));
    let serve_chain = |version: &str| {
        let parts = ["server.crt", "middle.crt"].map(|name| fs::read(site.path(name)).unwrap());
        site.home.write("chain.crt", parts.concat());
        site.primary.configure(&[
            &format!("ssl_cert_file='{}'", site.path("chain.crt").display()),
            &format!("ssl_max_protocol_version='{version}'"),
        ]);
        site.primary.control(&["restart"]);
    };
    let connect = |root: &str| {
        let mut command = site.bare("wal receive --create-slot --if-not-exists -S s -w -d");
        command.arg(format!(
            "host=localhost port={} user=by_text password=text sslmode=verify-full sslrootcert={root}.crt",
            site.primary.port
        ));
        command
    };
    // So far the middle one is no authority.
    serve_chain("TLSv1.3");
    assert_exit(&mut connect("root"), 1, "not signed by one in sslrootcert");

    site.home.write("authority", "basicConstraints=critical,CA:true\n");
    let promote =
        "x509 -req -in middle.csr -CA root.crt -CAkey root.key -extfile authority -out middle.crt";
    output_of(site.home.command("openssl").args(promote.split(' ')));
    for version in ["TLSv1.3", "TLSv1.2"] {
        serve_chain(version);
        assert_exit(&mut connect("root"), 0, "");
        assert_exit(&mut connect("other"), 1, "not signed by one in sslrootcert");
    }
}

#[test]
fn no_kind_of_certificate_makes_it_fall_to_plain_text() {
    let site = on_loopback();
    let connect = |settings: &str| {
        let mut command = site.bare("wal receive --create-slot --if-not-exists -S s -w -d");
        command.arg(format!("host=localhost port={} {settings}", site.primary.port));
        command
    };
    let serve = |key: &str| {
        let request = format!(
            "req -new -x509 -nodes -keyout server.key -out server.crt -subj /CN=localhost {key}"
        );
        output_of(site.home.command("openssl").args(request.split(' ')));
        site.primary.control(&["restart"]);
    };
    for key in
        ["-newkey ec -pkeyopt ec_paramgen_curve:secp521r1", "-sha384 -sigopt rsa_padding_mode:pss"]
    {
        serve(key);
        let bound = "user=by_scram password='pä:ss\\\\ word' channel_binding=require sslrootcert=server.crt";
        assert_exit(&mut connect(bound), 0, "");
    }
    // libpq would encrypt here, and this client cannot. The role may connect without TLS too.
    serve("-newkey ed448");
    assert_exit(&mut connect("user=by_text password=text"), 1, "TLS failed");
}

#[test]
#[ignore = "needs conda-forge; scripts/test-extra runs it"]
fn the_newest_release_may_ask_for_many_iterations_and_open_with_tls() {
    let site = Site::of(Release::Newest, 1);
    site.primary
        .sql("set scram_iterations = 150000; create role slow replication login password 'slow'");
    site.certificate("server", "localhost", None);
    let listen = "--listen 127.0.0.1:0 --tls-cert server.crt --tls-key server.key";
    let receiver = site.spawn(
        site.fewsync(&format!("wal receive -D wal -U slow {listen}")).env("PGPASSWORD", "slow"),
    );
    site.await_position("wal", position(&site.primary));
    let direct = [("PGSSLNEGOTIATION", "direct"), ("PGSSLMODE", "require")];
    assert_exit(site.ask(&receiver, "IDENTIFY_SYSTEM").envs(direct), 0, "|1|");
}

#[test]
fn an_unknown_page_format_is_refused_by_name() {
    let site = Site::new();
    output_of(&mut site.fewsync("wal receive --create-slot -S wal"));
    let name = site.primary.sql("select pg_walfile_name(restart_lsn) from pg_replication_slots");
    insert(&site.primary, 1, 2500);
    // The server sends a finished segment as it finds it.
    let segment = fs::File::options()
        .write(true)
        .open(site.primary.data().join("pg_wal").join(name))
        .unwrap();
    std::os::unix::fs::FileExt::write_all_at(&segment, &0xD120u16.to_le_bytes(), 0).unwrap();
    assert_exit(&mut site.fewsync("wal receive -D wal -S wal"), 1, "page format 0xD120");
    assert_eq!(segments(&site.path("wal")), [""; 0]);
}
