//! Each run's rates as multiples of the first's, on a logarithmic scale, as an SVG of its own.

use super::{colour, escape};
use crate::{Labelled, step_names};

const WIDTH: f64 = 720.0;
const RIGHT: f64 = WIDTH - 24.0;
const ROW: f64 = 24.0;
/// About the width of a character.
const LETTER: f64 = 7.0;
const MAX_LABEL_CHARS: usize = 40;

fn shortened(text: &str) -> (String, f64) {
    let mut short: String =
        text.chars().filter(|c| !c.is_control()).take(MAX_LABEL_CHARS).collect();
    short.extend(text.chars().nth(MAX_LABEL_CHARS).map(|_| '…'));
    (escape(&short), short.chars().count() as f64 * LETTER)
}

/// Shapes tell the runs apart where colours do not.
fn marker(run: usize, x: f64, y: f64) -> String {
    let shape = [
        "m-1.5-9h3v18h-3z",
        "m-6 0a6 6 0 1 0 12 0a6 6 0 1 0-12 0",
        "m-4.5-4.5h9v9h-9z",
        "m0-6l6 11h-12z",
        "m0-6.5l6.5 6.5l-6.5 6.5l-6.5-6.5z",
        "m0 6l6-11h-12z",
    ][run % 6];
    format!(r#"<path d="M{x:.1} {y}{shape}" fill="{}" fill-opacity="0.9"/>"#, colour(run))
}

/// Gives its markup, and where it ends.
fn legend(runs: &[Labelled]) -> (String, f64) {
    let (mut svg, mut x, mut y) = (String::new(), 20.0, 18.0);
    for (number, run) in runs.iter().enumerate() {
        let (label, width) = shortened(&run.label);
        if x + width > RIGHT {
            (x, y) = (20.0, y + ROW);
        }
        svg += &marker(number, x, y);
        svg += &format!(r#"<text x="{}" y="{y}" dy="4">{label}</text>"#, x + 11.0);
        x += width + 36.0;
    }
    (svg, y + ROW / 2.0 + 6.0)
}

/// A plot of each step's rate in each run, as a multiple of the first run's.
pub fn plot(runs: &[Labelled]) -> String {
    let steps = step_names(runs);
    let ratio = |run: &Labelled, step| run.ratio_to(&runs[0], step).filter(|ratio| *ratio > 0.0);
    let powers = steps.iter().flat_map(|step| runs.iter().filter_map(|run| ratio(run, step)));
    let (low, high) = powers.map(f64::log10).fold((-0.31f64, 0.31f64), |(low, high), power| {
        (low.min(power - 0.1), high.max(power + 0.1))
    });
    let left = steps.iter().map(|step| shortened(step).1).fold(0.0, f64::max) + 28.0;
    let x = |ratio: f64| left + (ratio.log10() - low) / (high - low) * (RIGHT - left);
    let (mut svg, top) = legend(runs);
    let bottom = top + steps.len() as f64 * ROW;

    let digits: &[f64] = if high - low < 4.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
    let ticks = (-6..=6).flat_map(|power| digits.iter().map(move |digit| (digit, power)));
    for (digit, power) in ticks {
        let tick = digit * 10f64.powi(power);
        if (low..=high).contains(&tick.log10()) {
            let (x, decimals) = (x(tick), (-power).max(0) as usize);
            svg += &format!(
                r##"<path d="M{x:.1} {top}V{bottom}" stroke="#ddd"/><text x="{x:.1}" y="{bottom}" dy="16" text-anchor="middle">{tick:.decimals$}×</text>"##
            );
        }
    }
    for (row, step) in steps.iter().enumerate() {
        let (y, label) = (top + (row as f64 + 0.5) * ROW, shortened(step).0);
        svg += &format!(
            r##"<path d="M{left} {y}H{RIGHT}" stroke="#eee"/><text x="{left}" dx="-10" y="{y}" dy="4" text-anchor="end">{label}</text>"##
        );
        // The second run is usually the subject, so it is drawn last.
        for (number, run) in runs.iter().enumerate().rev() {
            svg.extend(ratio(run, step).map(|ratio| marker(number, x(ratio), y)));
        }
    }
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {}" role="img" aria-label="rates as multiples of the first run's" font-family="sans-serif" font-size="13" fill="#222"><rect width="100%" height="100%" fill="#fff"/>{svg}</svg>"##,
        bottom + 28.0
    )
}
