//! One self-contained HTML page for any number of runs. It has no script, and fetches nothing.

mod chart;
mod ratios;
mod steps;

use serde_json::Value;

pub use ratios::plot;

use crate::{Labelled, StepResult, caveats, step_names};

/// Okabe and Ito's palette, which stays distinct for colour-blind readers.
fn colour(run: usize) -> &'static str {
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#999999"][run % 7]
}

/// Everything that came from a user or a file passes through here.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A number for people: whole and grouped from 100 up, else to three digits, and a dash if unknown.
pub fn figure(number: Option<f64>) -> String {
    let Some(number) = number.filter(|number| number.is_finite() && *number >= 0.0) else {
        return "-".into();
    };
    if number < 99.95 {
        let decimals = if number == 0.0 { 0.0 } else { (2.0 - number.log10().floor()).min(4.0) };
        return format!("{number:.*}", decimals as usize);
    }
    let digits = format!("{number:.0}");
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}

fn per_op(step: &StepResult, count: Option<u64>, scale: f64) -> String {
    figure(count.map(|count| count as f64 * scale / step.ops as f64))
}

fn mib(bytes: Option<u64>) -> String {
    figure(bytes.map(|bytes| bytes as f64 / f64::from(1 << 20)))
}

fn name(runs: &[Labelled], number: usize) -> String {
    format!(
        r#"<span class="swatch" style="background:{}"></span>{}"#,
        colour(number),
        escape(&runs[number].label)
    )
}

/// Steps down, runs across. `cell` gives markup.
fn table(
    runs: &[Labelled],
    title: &str,
    note: &str,
    cell: impl Fn(&Labelled, &StepResult) -> String,
) -> String {
    let headings: String =
        (0..runs.len()).map(|number| format!("<th>{}</th>", name(runs, number))).collect();
    let row = |step: &str| {
        let cells = runs.iter().map(|run| {
            format!("<td>{}</td>", run.step(step).map_or("-".into(), |result| cell(run, result)))
        });
        format!("<tr><th>{}</th>{}</tr>\n", escape(step), cells.collect::<String>())
    };
    let rows: String = step_names(runs).into_iter().map(row).collect();
    format!(
        "<h2>{title}</h2><p>{note}</p><div class=\"wide\"><table><tr><th>step</th>{headings}</tr>\n{rows}</table></div>\n"
    )
}

/// Says what each step does. Steps that have the same description share an entry.
fn glossary(runs: &[Labelled]) -> String {
    let mut entries: Vec<(String, String)> = Vec::new();
    for step in step_names(runs) {
        let Some(text) = steps::describe(step) else { continue };
        match entries.iter().position(|(_, known)| *known == text) {
            Some(at) => entries[at].0 += &format!("<br>{}", escape(step)),
            None => entries.push((escape(step), text)),
        }
    }
    if entries.is_empty() {
        return String::new();
    }
    let about = steps::introduce(&runs[0].report.benchmark).map(|text| format!("<p>{text}</p>"));
    let mut html =
        format!("<h2>What each step does</h2>{}<dl class=\"steps\">", about.unwrap_or_default());
    for (names, text) in entries {
        html += &format!("<dt>{names}</dt><dd>{}</dd>\n", escape(&text));
    }
    html + "</dl>\n"
}

fn charts(runs: &[Labelled]) -> String {
    let chart = |step: &str| {
        let series: Vec<_> = runs
            .iter()
            .map(|run| run.step(step).map_or(&[][..], |result| &result.ops_by_second))
            .collect();
        Some(format!(
            "<figure><figcaption>{}</figcaption>{}</figure>\n",
            escape(step),
            chart::rates(&series)?
        ))
    };
    let figures: String = step_names(runs).into_iter().filter_map(chart).collect();
    format!(
        "<h2>Rates over time</h2><p>Each chart shows the operations that one step completed in each whole second.</p><div class=\"charts\">{figures}</div>\n"
    )
}

fn details(runs: &[Labelled]) -> String {
    let run = |(number, run): (usize, &Labelled)| {
        let item = |(key, value): (&String, &Value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            format!("<dt>{}</dt><dd>{}</dd>", escape(key), escape(&text))
        };
        let [settings, machine] = [&run.report.settings, &run.report.machine].map(|part| {
            let members = part.as_object().into_iter().flatten();
            members.filter(|(_, value)| !value.is_null()).map(item).collect::<String>()
        });
        format!(
            "<details><summary>{}</summary><h3>Settings</h3><dl>{settings}</dl><h3>Machine</h3><dl>{machine}</dl></details>\n",
            name(runs, number)
        )
    };
    format!(
        "<h2>Settings and machines</h2>{}",
        runs.iter().enumerate().map(run).collect::<String>()
    )
}

fn scores(runs: &[Labelled]) -> String {
    let rate = |run: &Labelled, step: &StepResult| {
        let mut cell = figure(Some(step.ops_per_second));
        if let Some(ratio) = run.ratio_to(&runs[0], &step.name).filter(|_| runs.len() > 1) {
            cell += &format!(" &nbsp;<b>{ratio:.2}×</b>");
        }
        if let Some((least, most)) = run.spread(&step.name) {
            cell +=
                &format!("<br><small>{} to {}</small>", figure(Some(least)), figure(Some(most)));
        }
        cell
    };
    let mut note = String::from("Higher is better.");
    if runs.iter().any(|run| !run.rounds.is_empty()) {
        note += " Under each median is the range of the rounds.";
    }
    if runs.len() > 1 {
        note += " Ratios are to the first run.";
    }
    let plot = if runs.len() > 1 {
        format!("<div class=\"plot\">{}</div>", plot(runs))
    } else {
        String::new()
    };
    table(runs, "Operations per second", &note, rate) + &plot
}

fn sections(runs: &[Labelled]) -> String {
    let latency = |_: &Labelled, step: &StepResult| {
        let times = &step.latency_us;
        [times.p50, times.p99, times.p999, times.max].map(figure).join(" / ")
    };
    let traffic = |_: &Labelled, step: &StepResult| {
        let kib = |bytes| per_op(step, bytes, 1.0 / 1024.0);
        format!(
            "{} / {} / {}",
            kib(step.device.bytes_written),
            kib(step.device.bytes_read),
            figure(step.device.w_await_ms)
        )
    };
    let resources = |_: &Labelled, step: &StepResult| {
        let cpu = figure(step.cpu_seconds.map(|seconds| seconds * 1e6 / step.ops as f64));
        format!("{cpu} / {} / {}", mib(step.peak_resident_bytes), mib(step.disk_bytes))
    };
    [
        glossary(runs),
        scores(runs),
        charts(runs),
        table(
            runs,
            "Steadiness",
            "The rate of the slowest second, as a share of the median second's. A steady step has 1.",
            |run, step| figure(run.steadiness(&step.name)),
        ),
        table(
            runs,
            "Latency",
            "Microseconds per timed statement or call: median / p99 / p99.9 / longest.",
            latency,
        ),
        table(
            runs,
            "Device flushes",
            "Requests to flush the cache of the disk, per 1,000 operations. This and the next two tables use the kernel's counters for the whole disk, so they include other programs.",
            |_, step| per_op(step, step.device.flushes, 1000.0),
        ),
        table(
            runs,
            "Device traffic",
            "KiB written per operation / KiB read per operation / mean milliseconds per write (w_await).",
            traffic,
        ),
        table(runs, "Device requests", "Write / read requests per operation.", |_, step| {
            [step.device.writes, step.device.reads]
                .map(|count| per_op(step, count, 1.0))
                .join(" / ")
        }),
        table(
            runs,
            "Resources",
            "The whole machine's CPU microseconds per operation / peak MiB resident / MiB on disk.",
            resources,
        ),
        details(runs),
    ]
    .concat()
}

/// The page for some runs, with ratios to the first.
pub fn page(runs: &[Labelled]) -> String {
    let title = escape(
        &runs
            .first()
            .map_or("no runs".into(), |run| format!("fewsync bench {}", run.report.benchmark)),
    );
    let legend: String =
        (0..runs.len()).map(|number| format!("<li>{}</li>", name(runs, number))).collect();
    let caveats: String =
        caveats(runs).iter().map(|caveat| format!("<li>{}</li>", escape(caveat))).collect();
    format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>{title}</title><style>\n{}</style>\n<h1>{title}</h1><ul class=\"legend\">{legend}</ul><ul class=\"caveats\">{caveats}</ul>\n{}</html>\n",
        include_str!("style.css"),
        sections(runs)
    )
}

#[cfg(test)]
mod tests {
    use super::figure;

    #[test]
    fn figures_keep_three_digits() {
        let numbers = [0.0, 0.001_23, 0.5, 12.34, 99.99, 1_234_567.8, f64::NAN];
        assert_eq!(
            numbers.map(Some).map(figure),
            ["0", "0.0012", "0.500", "12.3", "100", "1,234,568", "-"]
        );
    }
}
