//! Under every collation, an index must order and equate strings as the server's comparison does.

use std::collections::BTreeSet;

use crate::server::{Client, Server, effort};

/// Padding, control characters, case, accents, expansions, contractions and several scripts.
const STRINGS: &[&str] = &[
    "",
    " ",
    "\\t",
    "\\0",
    "a",
    "A",
    "a ",
    "a\\t",
    "a\\0",
    "a \\t",
    "a b",
    "a  b",
    "a-b",
    "ab",
    "aB",
    "Ab",
    "ae",
    "ä",
    "Ä",
    "á",
    "a\u{301}",
    "å",
    "aa",
    "æ",
    "b",
    "c",
    "ch",
    "Ch",
    "cz",
    "č",
    "d",
    "h",
    "i",
    "I",
    "ı",
    "İ",
    "l",
    "ll",
    "lz",
    "ñ",
    "ss",
    "ß",
    "st",
    "ue",
    "ü",
    "y",
    "z",
    "ž",
    "~",
    "_",
    "[",
    "\\\\",
    "0",
    "9",
    "10",
    "a\u{a0}",
    "a\u{ad}",
    "я",
    "Я",
    "ё",
    "е",
    "ω",
    "Ω",
    "א",
    "ก",
    "เก",
    "ก่",
    "กา",
    "あ",
    "ア",
    "ｱ",
    "中",
    "文",
    "啊",
    "丁",
    "한",
    "\u{fdfa}",
    "\u{ffff}",
    "😀",
    "😁",
    "abcdefgh",
    "abcdefgh ",
    "abcdefgh\\t",
    "abcdefghi",
    "a           \\t",
    "a           b",
];

/// So many more are random pairs of those.
const JOINED_STRINGS: usize = 30;

const REFUSED: u16 = 1478;

/// Says what is wrong with an index under this collation, if anything.
fn fault(client: &mut Client) -> Option<&'static str> {
    // A string that the character set lacks becomes question marks.
    client.run("INSERT IGNORE INTO t SELECT * FROM strings");
    let mut ranks = vec![0; STRINGS.len() + JOINED_STRINGS];
    for row in client.table("SELECT a.n, SUM(b.v < a.v) FROM t a, t b GROUP BY a.n") {
        ranks[row[0].parse::<usize>().unwrap()] = row[1].parse().unwrap();
    }
    let order = client.table("SELECT n FROM t FORCE INDEX (v) ORDER BY v");
    let order = order.iter().map(|row| row[0].parse::<usize>().unwrap());
    // Equal strings must have equal keys, and so lie in the order of the primary key.
    if !order.map(|n| (ranks[n], n)).is_sorted() {
        return Some("order");
    }
    client.run("INSERT IGNORE INTO u SELECT v FROM t");
    if client.number("SELECT COUNT(*) FROM u") != BTreeSet::<u64>::from_iter(ranks).len() as u64 {
        return Some("uniqueness");
    }
    let like =
        |hint| format!("SELECT n FROM t {hint} WHERE v LIKE 'ab%' OR v LIKE 'b%' ORDER BY n");
    (client.rows(&like("FORCE INDEX (v)")) != client.rows(&like("USE INDEX ()"))).then_some("LIKE")
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn every_collation_sorts_as_it_compares_or_is_refused() {
    let server = Server::start(&["--fewsync-flush-log-at-trx-commit=0"]);
    let mut client = server.connect();
    let mut rng = fastrand::Rng::with_seed(effort());
    let pairs =
        (0..JOINED_STRINGS).map(|_| [0; 2].map(|_| STRINGS[rng.usize(..STRINGS.len())]).concat());
    let rows = STRINGS
        .iter()
        .map(|text| (*text).to_owned())
        .chain(pairs)
        .enumerate()
        .map(|(n, text)| format!("({n}, '{text}')"));
    client.run("CREATE TABLE strings (n INT, v VARCHAR(30) COLLATE utf8mb4_bin)");
    client.run(&format!("INSERT INTO strings VALUES {}", Vec::from_iter(rows).join(", ")));
    // The languages of UCA 14 differ only in their tables, so the quick run takes one in eight.
    let collations = client.table(&format!(
        "SELECT full_collation_name FROM information_schema.collation_character_set_applicability
         WHERE full_collation_name NOT LIKE '%uca1400%' OR CRC32(full_collation_name) % 8 = 0 OR {}",
        effort() > 1
    ));
    assert!(collations.len() > 300);
    let (mut faults, mut refused) = (Vec::new(), Vec::new());
    for name in collations.iter().map(|row| row[0].as_str()) {
        let column = format!("v VARCHAR(30) COLLATE `{name}`");
        match client
            .try_table(&format!("CREATE OR REPLACE TEMPORARY TABLE u ({column}, UNIQUE (v))"))
        {
            Err(error) if error.code == REFUSED && error.message.contains(name) => {
                refused.push(name)
            }
            created => {
                created.unwrap();
                client.run(&format!(
                    "CREATE OR REPLACE TEMPORARY TABLE t (n INT PRIMARY KEY, {column}, KEY (v))"
                ));
                faults.extend(fault(&mut client).map(|fault| (name, fault)));
            }
        }
    }
    assert_eq!(faults, []);
    refused.sort_unstable();
    assert_eq!(refused, ["cp1250_czech_cs", "tis620_thai_nopad_ci"]);
}
