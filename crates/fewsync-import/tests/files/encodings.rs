//! Text is loaded as it was written, or refused with a message that names `--encoding`.

use std::io::Read;

use encoding_rs::{Encoding, GB18030, SHIFT_JIS, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252};

use super::{Fixture, loaded, many_rows, utf16};

const RUSSIAN: &str = "Москва Самара Казань Пермь Тверь Воронеж";
const JAPANESE: &str = "東京都 大阪府 さくら 山田太郎 北海道";
const POLISH: &str = "Łódź Wrocław Gdańsk Częstochowa Białystok Toruń Poznań Płock Elbląg Wałbrzych \
    Włocławek Grudziądz Słupsk Jastrzębie Suwałki Łomża Przemyśl Zamość";

fn encoded(text: &str, encoding: &'static Encoding) -> Vec<u8> {
    let (bytes, _, has_lost) = encoding.encode(text);
    assert!(!has_lost);
    bytes.into()
}

#[test]
fn enough_text_is_detected_however_late_it_comes() {
    for (text, encoding) in [(RUSSIAN, WINDOWS_1251), (JAPANESE, SHIFT_JIS), (POLISH, WINDOWS_1250)]
    {
        for start in ["n,pad\n".into(), many_rows()] {
            let mut fixture = Fixture::new();
            let table = fixture.load(encoded(&format!("{start}2,{text}\n"), encoding)).unwrap();
            assert!(table.ends_with(&format!("\n2|{text}")), "{text}");
            assert!(fixture.notices.contains(encoding.name()), "{}", fixture.notices);
        }
    }
}

#[test]
fn a_little_western_text_is_windows_1252() {
    for text in [
        "£250",
        "Total (£)",
        "naïve",
        "Tromsø",
        "così",
        "µg",
        "±3 °C",
        "don’t",
        "São João",
        "Größe",
    ] {
        assert_eq!(
            loaded(encoded(&format!("x\n{text}\n"), WINDOWS_1252)),
            format!("x:text\n{text}")
        );
    }
}

#[test]
fn a_little_other_text_is_refused_until_its_encoding_is_given() {
    let cases =
        [("Иван", WINDOWS_1251), ("да", WINDOWS_1251), ("Łódź", WINDOWS_1250), ("東京", SHIFT_JIS)];
    for (text, encoding) in cases {
        let (mut fixture, input) = (Fixture::new(), encoded(&format!("x\n{text}\n"), encoding));
        let error = fixture.load(&input).unwrap_err();
        assert!(error.starts_with("line 2:") && error.contains("--encoding"), "{error}");
        fixture.read.encoding = Some(encoding.name().parse().unwrap());
        assert_eq!(fixture.load(&input).unwrap(), format!("x:text\n{text}"));
    }
}

#[test]
fn a_refusal_shows_a_word_that_tells_the_encodings_apart() {
    let input = encoded("Kraków\nŁódź\n", WINDOWS_1250);
    let error = Fixture::new().load(input).unwrap_err();
    assert!(error.contains("gives \"Łódź\""), "{error}");
}

#[test]
fn one_column_of_unmarked_utf16_in_another_script_is_refused() {
    for (bytes, label) in
        [(u16::to_le_bytes as fn(_) -> _, "utf-16le"), (u16::to_be_bytes, "utf-16be")]
    {
        let (mut fixture, input) = (Fixture::new(), utf16("имя\nИван\n", bytes));
        assert!(fixture.load(&input).unwrap_err().contains(label));
        fixture.read.encoding = Some(label.parse().unwrap());
        assert_eq!(fixture.load(&input).unwrap(), "имя:text\nИван");
    }
}

#[test]
fn mixed_encodings_are_refused_at_their_line() {
    let (utf8, legacy) = (&b"1,No\xc3\xabl\n"[..], &b"1,Andr\xe9\n"[..]);
    let (header, many) = (&b"n,pad\n"[..], many_rows());
    let rows = &many.as_bytes()[header.len()..];
    let cases = [
        ([header, legacy, utf8, b""], 2),
        ([header, utf8, rows, legacy], 5003),
        ([header, legacy, rows, utf8], 5003),
        ([header, rows, utf8, legacy], 5003),
        // Windows-1251 shares its dash with Windows-1252, but not its letters.
        ([header, b"1,\x96\n", rows, b"1,\xce\xec\xf1\xea\n"], 5003),
    ];
    for (parts, line) in cases {
        let error = Fixture::new().load(parts.concat()).unwrap_err();
        assert!(
            error.starts_with(&format!("line {line}:")) && error.contains("--encoding"),
            "{error}"
        );
    }
}

#[test]
fn malformed_text_is_refused_and_a_written_replacement_character_is_kept() {
    let text = "x\na\u{fffd}b\n";
    assert_eq!(loaded(utf16(text, u16::to_be_bytes)), "x:text\na\u{fffd}b");
    let cases = [
        ("utf-16le", utf16(text, u16::to_le_bytes), &b"\x00\xd8z\0"[..]),
        ("gb18030", encoded(text, GB18030), b"\x81"),
        ("shift_jis", b"x\na\n".into(), b"\x93\n"),
        ("utf-8", text.into(), b"\xe9\n"),
    ];
    for (label, good, bad) in cases {
        let mut fixture = Fixture::new();
        fixture.read.encoding = Some(label.parse().unwrap());
        let error = fixture.load([&good, bad].concat()).unwrap_err();
        assert!(error.starts_with("line 3:") && error.contains("--encoding"), "{label}: {error}");
    }
}

#[test]
fn a_character_may_straddle_the_end_of_what_is_examined() {
    let start = format!("x\n{JAPANESE}\n");
    for encoding in [SHIFT_JIS, encoding_rs::UTF_8] {
        let padding = "a".repeat((4 << 20) - encoded(&start, encoding).len() - 2);
        let table = loaded(encoded(&format!("{start}{padding}\n京都\n"), encoding));
        assert!(table.ends_with("a\n京都"));
    }
}

#[test]
fn a_live_input_is_decoded_without_waiting_for_its_end() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let mut fixture = Fixture::new();
    (fixture.read.live, fixture.read.encoding) = (true, Some("cp1251".parse().unwrap()));
    let start = std::io::Cursor::new(encoded("x\nда\n", WINDOWS_1251));
    let source = fewsync_import::Source::new(start.chain(reader), &fixture.read).unwrap();
    std::io::Write::write_all(&mut writer, &encoded("нет\n", WINDOWS_1251)).unwrap();
    drop(writer);
    fewsync_import::load(&fixture.db, "t", source, &fixture.options, &mut |_| {}).unwrap();
    assert_eq!(fixture.dump(), "x:text\nда\nнет");
}

#[test]
fn a_byte_order_mark_overrides_the_given_encoding() {
    let mut fixture = Fixture::new();
    fixture.read.encoding = Some("latin1".parse().unwrap());
    assert_eq!(fixture.load("\u{feff}x\né\n").unwrap(), "x:text\né");
    assert!(fixture.notices.contains("says UTF-8"), "{}", fixture.notices);
}
