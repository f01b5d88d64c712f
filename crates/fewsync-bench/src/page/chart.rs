//! One step's rate over time, as SVG.

use super::{colour, figure};

const LEFT: f64 = 64.0;
const RIGHT: f64 = 348.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 150.0;

/// A longer series is averaged down to this many points.
const MAX_POINTS: usize = 300;

/// The least of 1, 2 and 5 times a power of ten that is at least `value`.
fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.max(1.0).log10().floor());
    [1.0, 2.0, 5.0]
        .map(|step| step * power)
        .into_iter()
        .find(|round| *round >= value)
        .unwrap_or(10.0 * power)
}

/// `series` has the operations of each second, for each run. `None` if there is nothing to draw.
pub(super) fn rates(series: &[&[u64]]) -> Option<String> {
    let peak = series.iter().copied().flatten().copied().max().filter(|peak| *peak > 0)?;
    let (top, seconds) = (round_up(peak as f64), series.iter().map(|rates| rates.len()).max()?);
    let y = |rate: f64| BOTTOM - rate / top * (BOTTOM - TOP);
    let mut svg = String::from(
        r#"<svg viewBox="0 0 360 172" role="img" aria-label="operations per second over time">"#,
    );
    for rate in [0.0, top / 2.0, top] {
        let (y, label) = (y(rate), figure(Some(rate)));
        svg += &format!(
            r#"<line x1="{LEFT}" x2="{RIGHT}" y1="{y}" y2="{y}"/><text x="58" y="{y}" dy="4" text-anchor="end">{label}</text>"#
        );
    }
    svg += &format!(
        r#"<text x="{LEFT}" y="166">0</text><text x="{RIGHT}" y="166" text-anchor="end">{seconds} s</text>"#
    );
    let width = seconds.div_ceil(MAX_POINTS);
    for (run, rates) in series.iter().enumerate().filter(|(_, rates)| !rates.is_empty()) {
        let point = |(number, group): (usize, &[u64])| {
            let middle = (number * width) as f64 + group.len() as f64 / 2.0;
            let mean = group.iter().map(|rate| *rate as f64).sum::<f64>() / group.len() as f64;
            format!("{:.1},{:.1} ", LEFT + middle / seconds as f64 * (RIGHT - LEFT), y(mean))
        };
        // Repeating the last point makes a series of one show as a dot.
        let points: Vec<_> = rates.chunks(width).enumerate().map(point).collect();
        svg += &format!(
            r#"<polyline stroke="{}" points="{}{}"/>"#,
            colour(run),
            points.concat(),
            points[points.len() - 1]
        );
    }
    Some(svg + "</svg>")
}
