//! A workbook of one sheet, in which each cell has its type, so that text is never read as a
//! formula, a number or a date.
//!
//! The `zip` crate packs it. The few XML parts are written here, because a whole spreadsheet
//! library would be among the slowest dependencies to build.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

use fewsync::Value;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::units::grouped;
use crate::{Failure, Result};

/// A sheet's rows, with the header. A table cannot have more columns than a sheet.
const MAX_ROWS: u64 = 1 << 20;
/// A cell's text, in UTF-16 code units.
const MAX_CELL_UNITS: usize = 32_767;
/// Spreadsheets keep 15 digits of a number.
const MAX_EXACT_INTEGER: u64 = 999_999_999_999_999;
/// More would need Zip64, which not all spreadsheets read.
const MAX_SHEET_BYTES: u64 = 4_000_000_000;

const DECLARATION: &str = r#"<?xml version="1.0" encoding="UTF-8" standalone="yes"?>"#;
const SHEET_START: &str =
    r#"<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><sheetData>"#;

/// All the parts but the sheet. Style 1 keeps a cell text even when it is edited, and style 2
/// shows every digit of an integer.
const PARTS: [(&str, &str); 5] = [
    (
        "[Content_Types].xml",
        r#"<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">
<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>
<Default Extension="xml" ContentType="application/xml"/>
<Override PartName="/xl/workbook.xml" ContentType="application/vnd.openxmlformats-officedocument.spreadsheetml.sheet.main+xml"/>
<Override PartName="/xl/worksheets/sheet1.xml" ContentType="application/vnd.openxmlformats-officedocument.spreadsheetml.worksheet+xml"/>
<Override PartName="/xl/styles.xml" ContentType="application/vnd.openxmlformats-officedocument.spreadsheetml.styles+xml"/>
</Types>"#,
    ),
    (
        "_rels/.rels",
        r#"<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">
<Relationship Id="rId1" Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument" Target="xl/workbook.xml"/>
</Relationships>"#,
    ),
    (
        "xl/workbook.xml",
        r#"<workbook xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main" xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/relationships">
<sheets><sheet name="Rows" sheetId="1" r:id="rId1"/></sheets>
</workbook>"#,
    ),
    (
        "xl/_rels/workbook.xml.rels",
        r#"<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">
<Relationship Id="rId1" Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/worksheet" Target="worksheets/sheet1.xml"/>
<Relationship Id="rId2" Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/styles" Target="styles.xml"/>
</Relationships>"#,
    ),
    (
        "xl/styles.xml",
        r#"<styleSheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">
<fonts count="1"><font><sz val="11"/><name val="Calibri"/></font></fonts>
<fills count="2"><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill></fills>
<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>
<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>
<cellXfs count="3">
<xf numFmtId="0" fontId="0" fillId="0" borderId="0" xfId="0"/>
<xf numFmtId="49" fontId="0" fillId="0" borderId="0" xfId="0" applyNumberFormat="1" quotePrefix="1"/>
<xf numFmtId="1" fontId="0" fillId="0" borderId="0" xfId="0" applyNumberFormat="1"/>
</cellXfs>
<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>
</styleSheet>"#,
    ),
];

/// It grows in a temporary file, so that memory is bounded and a failure prints nothing.
pub struct Workbook {
    sheet: BufWriter<ZipWriter<File>>,
    /// Each column's name, and its letters in a cell's address.
    columns: Vec<(String, String)>,
    rows: u64,
    bytes: u64,
    xml: String,
}

impl Workbook {
    pub fn new(names: Vec<String>) -> Result<Self> {
        let header: Vec<_> = names.iter().map(|name| Value::from(name.as_str())).collect();
        let mut workbook = Self {
            sheet: BufWriter::with_capacity(64 << 10, start_archive().map_err(cannot_spool)?),
            columns: names.iter().cloned().zip((0..).map(letters)).collect(),
            rows: 0,
            bytes: 0,
            xml: String::new(),
        };
        workbook.push(&header, &names)?;
        Ok(workbook)
    }

    /// `texts` are the values as CSV shows them.
    pub fn push(&mut self, values: &[Value], texts: &[String]) -> Result {
        if self.rows == MAX_ROWS {
            return Err(too_large(&format!("{} rows below its header", grouped(MAX_ROWS - 1))));
        }
        self.rows += 1;
        let (row, xml) = (self.rows.to_string(), &mut self.xml);
        xml.clear();
        xml.extend(["<row r=\"", &row, "\">"]);
        for ((value, text), (name, letters)) in values.iter().zip(texts).zip(&self.columns) {
            if text.len() > MAX_CELL_UNITS && text.encode_utf16().count() > MAX_CELL_UNITS {
                return Err(Failure::Other(format!(
                    "column {name:?} of row {} is longer than the {} characters that a spreadsheet's cell holds; use --format csv or jsonl",
                    grouped(self.rows - 1),
                    grouped(MAX_CELL_UNITS as u64)
                )));
            }
            if *value != Value::Null {
                xml.extend(["<c r=\"", letters, &row, "\""]);
                push_content(xml, value, text);
            }
        }
        xml.push_str("</row>");
        self.bytes += xml.len() as u64;
        if self.bytes > MAX_SHEET_BYTES {
            return Err(too_large("4 GB"));
        }
        self.sheet.write_all(xml.as_bytes()).map_err(cannot_spool)
    }

    pub fn finish(self, out: &mut impl Write) -> Result {
        let mut file = end_archive(self.sheet).map_err(cannot_spool)?;
        io::copy(&mut file, out)?;
        Ok(())
    }
}

fn start_archive() -> io::Result<ZipWriter<File>> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
    let mut archive = ZipWriter::new(tempfile::tempfile()?);
    for (name, xml) in PARTS.into_iter().chain([("xl/worksheets/sheet1.xml", SHEET_START)]) {
        archive.start_file(name, options)?;
        write!(archive, "{DECLARATION}\n{xml}")?;
    }
    Ok(archive)
}

fn end_archive(mut sheet: BufWriter<ZipWriter<File>>) -> io::Result<File> {
    sheet.write_all(b"</sheetData></worksheet>")?;
    let mut file = sheet.into_inner()?.finish()?;
    file.rewind()?;
    Ok(file)
}

fn cannot_spool(error: io::Error) -> Failure {
    Failure::Other(format!(
        "cannot write the workbook's temporary file in {}: {error}; TMPDIR names another directory",
        std::env::temp_dir().display()
    ))
}

fn too_large(limit: &str) -> Failure {
    Failure::Other(format!(
        "a sheet holds at most {limit}; choose fewer rows with --limit, --from or --to, or use --format csv"
    ))
}

/// `A` for column 0, `Z` for 25, and `AA` for 26.
fn letters(column: usize) -> String {
    let mut text = if column < 26 { String::new() } else { letters(column / 26 - 1) };
    text.push(char::from(b'A' + (column % 26) as u8));
    text
}

/// Ends a cell's opening tag, and the cell. What a spreadsheet would round or lose goes as text.
fn push_content(xml: &mut String, value: &Value, text: &str) {
    match value {
        Value::Integer(number) if number.unsigned_abs() <= MAX_EXACT_INTEGER => {
            xml.extend([" s=\"2\"><v>", text, "</v></c>"])
        }
        Value::Unsigned(..=MAX_EXACT_INTEGER) => xml.extend([" s=\"2\"><v>", text, "</v></c>"]),
        Value::Decimal(number)
            if number.coefficient().unsigned_abs() <= MAX_EXACT_INTEGER.into() =>
        {
            xml.extend(["><v>", text, "</v></c>"])
        }
        Value::Float(number) if number.is_normal() || *number == 0.0 => {
            xml.extend(["><v>", text, "</v></c>"])
        }
        Value::Boolean(truth) => {
            xml.extend([" t=\"b\"><v>", if *truth { "1" } else { "0" }, "</v></c>"])
        }
        _ => {
            xml.push_str(r#" s="1" t="inlineStr"><is><t xml:space="preserve">"#);
            push_escaped(xml, text);
            xml.push_str("</t></is></c>");
        }
    }
}

/// What XML cannot hold is written `_xHHHH_`, so a text's own `_xHHHH_` must be escaped too.
fn push_escaped(xml: &mut String, text: &str) {
    for (at, c) in text.char_indices() {
        match c {
            '&' => xml.push_str("&amp;"),
            '<' => xml.push_str("&lt;"),
            '>' => xml.push_str("&gt;"),
            '\r' => xml.push_str("&#13;"),
            '\t' | '\n' => xml.push(c),
            '_' if !starts_escape(&text.as_bytes()[at..]) => xml.push(c),
            '_' | '\0'..='\u{1f}' | '\u{fffe}' | '\u{ffff}' => {
                xml.push_str(&format!("_x{:04X}_", u32::from(c)))
            }
            _ => xml.push(c),
        }
    }
}

/// The closing `_` is not required, since an escape that follows would supply it.
fn starts_escape(text: &[u8]) -> bool {
    text.starts_with(b"_x")
        && text.get(2..6).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_lettered_as_in_a_spreadsheet() {
        assert_eq!([0, 25, 26, 701, 702, 4095].map(letters), ["A", "Z", "AA", "ZZ", "AAA", "FAN"]);
    }

    #[test]
    fn the_row_after_a_sheets_last_is_refused() {
        let mut workbook = Workbook::new(vec!["n".into()]).unwrap();
        workbook.rows = MAX_ROWS - 1;
        let mut push = || workbook.push(&[Value::Integer(1)], &["1".into()]);
        push().unwrap();
        assert!(matches!(push(), Err(Failure::Other(message)) if message.contains("--limit")));
    }
}
