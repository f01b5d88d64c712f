//! Each remedy is found in the message that offers it, and then pasted into a shell.

use std::process::Command;

use crate::folder::Folder;

/// Loads `input` with no flags, and then with each remedy, which must give JSON Lines that end so.
fn follow(input: impl AsRef<[u8]>, code: i32, cause: &str, remedies: &[(&str, &str)]) {
    let folder = Folder::new();
    folder.write("in", input);
    let (found, _, said) = folder.run("load db t in");
    assert!(found == code && said.contains(cause), "exit {found}: {said}");
    for (number, (flags, expected)) in remedies.iter().enumerate() {
        assert!(said.contains(flags), "{flags}: {said}");
        let script = format!("\"$0\" load db t{number} in {flags}");
        let mut shell = Command::new("bash");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_fewsync")]).current_dir(folder.path(""));
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{flags}: {}", String::from_utf8_lossy(&output.stderr));
        let rows = folder.ok(&format!("scan db t{number} --format jsonl")).replace('\n', "");
        assert!(
            rows.ends_with(expected),
            "{flags}: {}",
            &rows[rows.floor_char_boundary(rows.len().saturating_sub(200))..]
        );
    }
}

#[test]
fn for_a_header_in_doubt() {
    let data = r#"{"column_1":4,"column_2":5}{"column_1":6,"column_2":7}"#;
    follow(
        "4,5\n6,7\n",
        1,
        "looks like data",
        &[("--no-header", data), ("--skip-lines 0", r#"{"4":6,"5":7}"#)],
    );
    follow(
        "Tides,\n4,5\n6,7\n",
        1,
        "line 2",
        &[
            ("--skip-lines 1 --no-header", data),
            ("--skip-lines 1", r#"{"4":6,"5":7}"#),
            ("--skip-lines 0", r#"{"Tides":4,"column_2":5}{"Tides":6,"column_2":7}"#),
        ],
    );
    follow(
        "Run 7,by Ada\nt,v\n1,2\n",
        1,
        "either line 1",
        &[
            ("--skip-lines 0", r#"{"Run 7":"1","by Ada":"2"}"#),
            ("--skip-lines 1", r#"{"t":1,"v":2}"#),
        ],
    );
    follow(
        "captain\nLee,Ann\nWu,Bo\n",
        1,
        "either line 1",
        &[
            ("--skip-lines 0 --separator tab", r#"{"captain":"Lee,Ann"}{"captain":"Wu,Bo"}"#),
            ("--skip-lines 1", r#"{"Lee":"Wu","Ann":"Bo"}"#),
        ],
    );
    follow(
        "Fleet,summer\nship,port,flag\nAda,Kiel,de\n",
        1,
        "has 3 fields",
        &[("--skip-lines 1", r#"{"ship":"Ada","port":"Kiel","flag":"de"}"#)],
    );
}

#[test]
fn for_a_header_that_leaves_out_the_row_names() {
    let row = r#"{"column_1":"Ada","tons":9,"crew":4}"#;
    follow("tons;crew\nAda;9;4\n", 1, "has 3 fields", &[("--row-names", row)]);
}

#[test]
fn for_repeated_names() {
    let allow = "--allow-repeated-names";
    follow(
        "x,x\n1,2\n",
        1,
        "both named \"x\"",
        &[(allow, r#"{"x":1,"x_2":2}"#), ("--no-header", r#"{"column_1":"1","column_2":"2"}"#)],
    );
    follow(r#"{"no":1,"No":"a"}"#, 1, r#"keys "no" and "No""#, &[(allow, r#"{"no":1,"No":"a"}"#)]);
    follow(
        "{\"v\":1}\n{\"V\":9}\n",
        0,
        r#""V" on line 2 is taken to be "v""#,
        &[(allow, r#"{"v":1,"V":null}{"v":null,"V":9}"#)],
    );
}

#[test]
fn for_stray_quotes() {
    let rows = r#"{"n":1,"part":"\"Big"}{"n":2,"part":"bolt"}{"n":3,"part":"nail 2\""}"#;
    follow(
        "n\tpart\n1\t\"Big\n2\tbolt\n3\tnail 2\"\n",
        0,
        "join lines 2 to 4",
        &[("--no-quotes", rows)],
    );
    follow("n,part\n1,\"Big\n", 1, "never closed", &[("--no-quotes", r#"{"n":1,"part":"\"Big"}"#)]);
    follow(
        "n,part\n1,\"A\" nut\n",
        1,
        "closing quote",
        &[("--no-quotes", r#"{"n":1,"part":"\"A\" nut"}"#)],
    );
}

#[test]
fn for_an_encoding_in_doubt() {
    follow(
        b"x\n\xe4\xe0\n",
        1,
        "line 2",
        &[
            ("--encoding windows-1251", r#"{"x":"да"}"#),
            ("--encoding windows-1252", r#"{"x":"äà"}"#),
        ],
    );
}

#[test]
fn for_numbers_that_are_text() {
    follow(
        "n\n\\N\n4\n-\n",
        0,
        "is text",
        &[(r"--null '\N' --null=- --types n=integer", r#"{"n":null}{"n":4}{"n":null}"#)],
    );
    follow(
        "n\n\"2,750\"\n",
        0,
        "is text",
        &[
            ("--decimal-mark . --types n=integer", r#"{"n":2750}"#),
            ("--decimal-mark , --types n=float", r#"{"n":2.75}"#),
        ],
    );
    follow(
        "k;n\na;2,5\n",
        0,
        "is text",
        &[("--decimal-mark , --types n=float", r#"{"k":"a","n":2.5}"#)],
    );
    follow(
        r#"{"n":"8"}"#,
        0,
        r#""8" on line 1 is a JSON string"#,
        &[("--types n=integer", r#"{"n":8}"#)],
    );
    follow(
        "\"Bo's fee, net\"\n1.50\n",
        0,
        "is text",
        &[(r#"--types '"Bo'\''s fee, net=float"'"#, r#"{"Bo's fee, net":1.5}"#)],
    );
    follow("\"a\nb\"\n1.50\n", 0, "is text", &[(r"--types $'a\x0ab=float'", r#"{"a\nb":1.5}"#)]);
}

#[test]
fn for_what_comes_after_the_first_4_mib() {
    let pad = "x".repeat(10_000);
    let objects = format!("{{\"pad\":\"{pad}\"}}\n").repeat(450);
    follow(
        objects + r#"{"late":7}"#,
        1,
        "line 451",
        &[("--types late=integer", r#"{"pad":null,"late":7}"#)],
    );
    let rows = "pad,n,\n".to_owned() + &format!("{pad},1,\n").repeat(450);
    follow(
        rows.clone() + "y,1,z\n",
        1,
        "line 452",
        &[("--types column_3=text", r#""column_3":"z"}"#)],
    );
    follow(
        rows + "y,NA,\n",
        1,
        "line 452",
        &[("--null NA --types n=integer", r#""n":null}"#), ("--types n=text", r#""n":"NA"}"#)],
    );
}

#[test]
fn for_numbers_that_json_lacks() {
    let folder = Folder::new();
    for word in ["NaN", "-Infinity"] {
        folder.write("in", format!("{{\"x\": {word}}}"));
        folder.fails("load db t in", 1, &format!("{} is not JSON", word.trim_start_matches('-')));
        folder.write("in", format!("{{\"x\": \"{word}\"}}"));
        folder.ok("load db t in --types x=float");
    }
    assert_eq!(folder.ok("scan db t"), "x\nNaN\n-inf\n");
}

#[test]
fn a_range_of_numbers_over_text_says_so() {
    let folder = Folder::new();
    folder.write("in", "zip,fee\n00501,3.50\n10001,12.25\n20002,0.99\n");
    folder.ok("load db t in --key zip --index fee");
    for bounds in ["--from 2 --to 20", "--from 2"] {
        let (code, _, said) = folder.run(&format!("scan db t --index fee {bounds}"));
        assert!(code == 0 && said.contains("column \"fee\" is text"), "{said}");
    }
    assert_eq!(folder.run("scan db t --from 00500 --to 10001").2, "");
    assert!(folder.run("delete db t --from 3 --to 4").2.contains("column \"zip\" is text"));

    folder.ok("load db u in --index fee --types fee=float");
    let (_, rows, said) = folder.run("scan db u --index fee --from 2 --to 20");
    assert_eq!((&*rows, &*said), ("zip,fee\n00501,3.5\n10001,12.25\n", ""));
}

#[test]
fn a_delete_does_not_guess_that_a_bare_number_means_the_order_of_text() {
    let folder = Folder::new();
    folder.write("in", "price\n5.00\n20.50\n100.00\n");
    folder.ok("load db t in");
    for condition in ["price>30", "NOT(price<=30)", "price BETWEEN 30 AND 90"] {
        let (code, _, said) = folder.run(&format!("delete db t --where {condition}"));
        assert!(code == 2 && said.contains("quote the number"), "{said}");
    }
    assert_eq!(folder.ok("scan db t --count"), "3\n");
    assert_eq!(folder.ok("delete db t --where price > '30'"), "deleted 1 row\n");
}

#[test]
fn a_bad_label_or_mark_is_wrong_usage() {
    let folder = Folder::new();
    folder.fails("load db t in --encoding ebcdic", 2, "no known encoding");
    folder.fails("load db t in --decimal-mark ;", 2, "expected \",\" or \".\"");
}
