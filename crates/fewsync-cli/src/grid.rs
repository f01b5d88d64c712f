//! Aligned columns, for people.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

/// Rows that are held back to size the columns. A later row that is wider pushes its line out.
const MEASURED_ROWS: usize = 1000;
const MEASURED_BYTES: usize = 4 << 20;
const MAX_PADDED_WIDTH: usize = 80;

/// Users' text must not move the cursor or start a line.
pub fn printable(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::new(), |mut out, c| {
        if is_unsafe(c) {
            out.extend(c.escape_default())
        } else {
            out.push(c)
        }
        out
    })
}

pub struct Grid {
    right_aligned: Vec<bool>,
    widths: Vec<usize>,
    /// The header first. `None` once they are printed.
    held: Option<Vec<Vec<String>>>,
    held_bytes: usize,
}

impl Grid {
    /// Each column has a heading, and says whether it is aligned to the right.
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, bool)>) -> Self {
        let (header, right_aligned): (Vec<_>, _) =
            columns.into_iter().map(|(name, right)| (printable(name), right)).unzip();
        let widths = header.iter().map(|name| name.width().min(MAX_PADDED_WIDTH)).collect();
        Self { right_aligned, widths, held: Some(vec![header]), held_bytes: 0 }
    }

    pub fn push(
        &mut self,
        out: &mut impl Write,
        cells: impl IntoIterator<Item: AsRef<str>>,
    ) -> io::Result<()> {
        let cells: Vec<_> = cells.into_iter().map(|cell| printable(cell.as_ref())).collect();
        let Some(held) = &mut self.held else { return self.print(out, &cells) };
        for (width, cell) in self.widths.iter_mut().zip(&cells) {
            *width = cell.width().clamp(*width, MAX_PADDED_WIDTH);
            self.held_bytes += cell.len() + size_of::<String>();
        }
        held.push(cells);
        if held.len() > MEASURED_ROWS || self.held_bytes > MEASURED_BYTES {
            self.finish(out)
        } else {
            Ok(())
        }
    }

    pub fn finish(&mut self, out: &mut impl Write) -> io::Result<()> {
        let Some(mut held) = self.held.take() else { return Ok(()) };
        held.insert(1, self.widths.iter().map(|width| "-".repeat(*width)).collect());
        held.iter().try_for_each(|cells| self.print(out, cells))
    }

    fn print(&self, out: &mut impl Write, cells: &[String]) -> io::Result<()> {
        let mut line = String::new();
        for ((cell, width), right) in cells.iter().zip(&self.widths).zip(&self.right_aligned) {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            line.extend(
                if *right { [&padding, cell] } else { [cell, &padding] }.map(String::as_str),
            );
            line.push_str("  ");
        }
        writeln!(out, "{}", line.trim_end())
    }
}
