//! `--format xlsx`.

use std::io::{Cursor, read_to_string};

use crate::folder::Folder;

fn sheet(folder: &Folder, arguments: &str) -> String {
    let output = folder.spawn(arguments).wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut archive = zip::ZipArchive::new(Cursor::new(output.stdout)).unwrap();
    read_to_string(archive.by_name("xl/worksheets/sheet1.xml").unwrap()).unwrap()
}

fn text_cell(address: &str, xml: &str) -> String {
    format!(
        r#"<c r="{address}" s="1" t="inlineStr"><is><t xml:space="preserve">{xml}</t></is></c>"#
    )
}

#[test]
fn text_stays_text() {
    let verbatim =
        ["=1+1", "+1", "-x", "@x", "\t=1", "00501", "12345678901234567890", "3/4", " a "];
    let escaped =
        [("\r=1", "&#13;=1"), ("<&>", "&lt;&amp;&gt;"), ("\u{1}_x0041_", "_x0001__x005F_x0041_")];
    let cases: Vec<_> = verbatim.map(|text| (text, text)).into_iter().chain(escaped).collect();
    let folder = Folder::new();
    let lines = cases.iter().map(|(text, _)| serde_json::json!({ "=A2": text }).to_string() + "\n");
    folder.write("in", lines.collect::<String>());
    folder.ok("load db t in");
    let sheet = sheet(&folder, "scan db t --format xlsx");
    assert!(sheet.contains(&text_cell("A1", "=A2")), "{sheet}");
    for (row, (_, xml)) in (2..).zip(cases) {
        assert!(sheet.contains(&text_cell(&format!("A{row}"), xml)), "{xml}: {sheet}");
    }
    assert!(folder.ok("scan db t").starts_with("=A2\n=1+1\n"));
}

#[test]
fn other_values_keep_their_type_unless_they_would_be_rounded() {
    let folder = Folder::new();
    folder.write("in", "a,b,c,d,e,f\n-7,,2.5,true,1234567890123456,inf\n");
    folder.ok("load db t in --key a --types b=integer,f=float");
    let numbers =
        r#"<c r="A2" s="2"><v>-7</v></c><c r="C2"><v>2.5</v></c><c r="D2" t="b"><v>1</v></c>"#;
    let row = [numbers, &text_cell("E2", "1234567890123456"), &text_cell("F2", "inf")].concat();
    let sheet = sheet(&folder, "get db t -7 --format xlsx");
    assert!(
        sheet.ends_with(&format!("<row r=\"2\">{row}</row></sheetData></worksheet>")),
        "{sheet}"
    );
}

#[test]
fn decimals_and_unsigned_integers_are_numbers_up_to_15_digits() {
    let folder = Folder::new();
    folder.write("in", "a,b,c,d,e\n7,-10.50,1234567890123456,0.1234567890123456,2026-01-31\n");
    folder.ok("load db t in --types a=unsigned,b=decimal,c=unsigned,d=decimal,e=date");
    let numbers = r#"<c r="A2" s="2"><v>7</v></c><c r="B2"><v>-10.50</v></c>"#;
    let texts = [("C2", "1234567890123456"), ("D2", "0.1234567890123456"), ("E2", "2026-01-31")];
    let row = numbers.to_owned() + &texts.map(|(address, text)| text_cell(address, text)).concat();
    let sheet = sheet(&folder, "scan db t --format xlsx");
    assert!(sheet.contains(&row), "{sheet}");
}

#[test]
fn a_text_too_long_for_a_cell_is_refused_and_nothing_is_printed() {
    let folder = Folder::new();
    folder.write("in", format!("x\n{}\n{}\n", "é".repeat(32_767), "😀".repeat(16_384)));
    folder.ok("load db t in");
    let (code, out, said) = folder.run("scan db t --format xlsx");
    assert!(code == 1 && out.is_empty() && said.contains("column \"x\" of row 2"), "{said}");
}
