//! The featured rows, as a bar chart in SVG.

use crate::results::{Family, Results};
use crate::tables::{describe, figure, headline};

/// Each row has its own scale, on which the faster of the two fills the width.
pub(crate) fn render(results: &Results) -> String {
    let mut shapes = String::new();
    let mut y = 52;
    for (row, measured) in results.iter().filter(|(row, _)| row.is_featured) {
        let best = |family| measured.best(row, family);
        let (Some(ours), Some(spark), Some(ratio)) = (
            best(Family::Emberwire),
            best(Family::Spark),
            measured.speedup(row, Family::Emberwire, Family::Spark),
        ) else {
            continue;
        };
        shapes += &text(LEFT - 12.0, y + 18, r#"text-anchor="end""#, row.title);
        let bars =
            [(ours, ratio.min(1.0), EMBER, y), (spark, ratio.recip().min(1.0), GREY, y + 15)];
        for (entry, share, colour, top) in bars {
            shapes += &bar(LEFT, top, share * BAR, colour);
            shapes += &text(LEFT + share * BAR + 6.0, top + 11, SMALL, &headline(row, entry));
        }
        let style = r#"text-anchor="end" font-weight="bold""#;
        shapes += &text(WIDTH - 20.0, y + 18, style, &format!("{}×", figure(ratio)));
        y += 38;
    }

    shapes += &text(20.0, 30, r#"font-weight="bold""#, "Speed; longer is faster");
    for (x, colour, name) in [(LEFT, EMBER, "emberwire"), (LEFT + 110.0, GREY, "Spark")] {
        shapes += &bar(x, 19, 13.0, colour);
        shapes += &text(x + 19.0, 30, "", name);
    }
    for line in describe(&results.method).lines() {
        y += 16;
        shapes += &text(20.0, y, SMALL, line);
    }
    let height = y + 18;
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#24292f" role="img">
<title>The speed of emberwire and of Spark</title>
<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>
{shapes}</svg>
"##
    )
}

fn bar(x: f64, y: u32, width: f64, colour: &str) -> String {
    format!(r#"<rect x="{x}" y="{y}" width="{width:.1}" height="13" fill="{colour}"/>"#) + "\n"
}

fn text(x: f64, y: u32, style: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x:.1}" y="{y}" {style}>{words}</text>"#) + "\n"
}

const WIDTH: f64 = 800.0;
const LEFT: f64 = 255.0;
const BAR: f64 = 390.0;
const EMBER: &str = "#e8590c";
const GREY: &str = "#8c959f";
const SMALL: &str = r#"font-size="11""#;
