//! The results page, in a real browser.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use fewsync_bench::{Labelled, page};
use serde_json::{Value, json};

const MARKUP: &str = "<img src=x> &amp; \"</table></svg>";

/// Replaces the document with what the browser made of it.
const PROBE: &str = "<script>
const all = selector => [...document.querySelectorAll(selector)];
const facts = {
  elements: all('img, script').length,
  legend: all('.legend li').map(item => item.textContent),
  rates: [...all('table')[0].rows].slice(1).map(row => [...row.cells].map(cell => cell.textContent)),
  explained: all('.steps dt').map(term => term.textContent),
  lines: all('polyline').filter(line => line.getBBox().width > 100).length,
  markers: all('.plot path[fill]').filter(marker => marker.getBBox().height > 5).length,
  overflows: document.documentElement.scrollWidth > innerWidth,
};
document.body.textContent = encodeURIComponent(JSON.stringify(facts));
</script>";

fn run(label: &str, rate: u64, sla_met: bool) -> Labelled {
    let step = |name: &str, writes: Value| {
        json!({
            "name": name, "ops": rate * 3, "seconds": 3.0, "ops_per_second": rate, "latency_us": { "p50": 1.5 },
            "device": { "flushes": 2 }, "ops_by_second": [rate - 1, rate + 1, rate], "background_writes": writes,
        })
    };
    let results = [
        step(MARKUP, Value::Null),
        step(
            "qr100",
            json!({ "target_per_second": 100, "achieved_per_second": 90, "sla_met": sla_met }),
        ),
    ];
    let report = json!({ "benchmark": MARKUP, "settings": { MARKUP: MARKUP }, "machine": {}, "results": results, "error": MARKUP });
    Labelled::new(label, serde_json::from_value(report).unwrap())
}

fn percent_decoded(text: &str) -> Vec<u8> {
    let mut pieces = text.split('%');
    let first = pieces.next().unwrap().bytes();
    let decode = |piece: &str| {
        [&[u8::from_str_radix(&piece[..2], 16).unwrap()], &piece.as_bytes()[2..]].concat()
    };
    first.chain(pieces.flat_map(decode)).collect()
}

fn browse(html: &str, width: u32) -> Value {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("page.html");
    std::fs::write(&path, format!("{html}{PROBE}")).unwrap();
    let mut browser = Command::new("chromium");
    browser.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--dump-dom"]);
    browser.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]);
    // Chromium will not start as root with its sandbox.
    browser.args((std::fs::metadata(&path).unwrap().uid() == 0).then_some("--no-sandbox"));
    browser.arg(format!("--user-data-dir={}", dir.path().join("profile").display()));
    let output = browser
        .arg(format!("--window-size={width},800"))
        .arg(&path)
        .output()
        .expect("scripts/test installs chromium");
    let dom = String::from_utf8(output.stdout).unwrap();
    let body = dom.split_once("<body>").and_then(|(_, rest)| rest.split_once("</body>"));
    let (body, _) = body.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    serde_json::from_slice(&percent_decoded(body)).unwrap()
}

#[test]
fn labels_stay_text_ratios_and_lines_show_and_nothing_overflows() {
    let long = "x".repeat(300);
    let html = page(&[run(MARKUP, 1000, true), run(&long, 2500, false)]);
    let expected = json!({
        "elements": 1,
        "legend": [MARKUP, long],
        "rates": [[MARKUP, "1,000 \u{a0}1.00×", "2,500 \u{a0}2.50×"], ["qr100", "1,000 \u{a0}1.00×", "2,500"]],
        "explained": ["qr100"],
        "lines": 4,
        "markers": 5,
        "overflows": false,
    });
    for width in [500, 1280] {
        assert_eq!(browse(&html, width), expected);
    }
}
