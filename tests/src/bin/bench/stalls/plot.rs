//! Draws each loop's estimate against its truth, as SVG.

use super::{Reading, SETS};

const SIDE: f64 = 400.0;
const MARGIN: f64 = 60.0;
const COLOURS: [&str; 3] = ["#1f77b4", "#1b9e77", "#d95f02"];
const LEGENDS: [&str; 3] = ["first set", "second set", "third set, held out"];

fn x(share: f64) -> f64 {
    (MARGIN + share * SIDE).round()
}

fn y(share: f64) -> f64 {
    (MARGIN / 3.0 + (1.0 - share) * SIDE).round()
}

fn text(x: f64, y: f64, attributes: &str, words: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" {attributes}>{words}</text>"#)
}

pub fn draw(readings: &[Reading]) -> String {
    let band = [(0.0, 0.0), (0.15, 0.0), (1.0, 0.85), (1.0, 1.0), (0.85, 1.0), (0.0, 0.15)];
    let band: String = band.map(|(truth, estimate)| format!("{},{}", x(truth), y(estimate))).join(" ");
    let (left, right, bottom, top) = (x(0.0), x(1.0), y(0.0), y(1.0));
    let mut parts: Vec<String> = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="490" height="470" font-family="sans-serif" font-size="12">"#.into(),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        format!(r##"<polygon points="{band}" fill="#eee"/>"##),
        format!(r##"<path d="M{left} {top}V{bottom}H{right}M{left} {bottom}L{right} {top}" fill="none" stroke="#888"/>"##),
        text(x(0.5), bottom + 38.0, r#"text-anchor="middle""#, "Time lost to memory, from the twin (%)"),
        text(-y(0.5), 20.0, r#"text-anchor="middle" transform="rotate(-90)""#, "Estimate and its interval (%)"),
    ];
    for percent in (0..=100).step_by(20) {
        let (share, label) = (f64::from(percent) / 100.0, percent.to_string());
        parts.push(text(x(share), bottom + 18.0, r#"text-anchor="middle""#, &label));
        parts.push(text(left - 8.0, y(share) + 4.0, r#"text-anchor="end""#, &label));
    }
    for (number, set) in SETS.iter().enumerate() {
        let colour: &str = COLOURS[number];
        parts.push(text(
            left + 12.0,
            top + 12.0 + 16.0 * number as f64,
            &format!(r#"fill="{colour}""#),
            &format!("● {}", LEGENDS[number]),
        ));
        for Reading { name, truth, estimate, .. } in readings.iter().filter(|reading| reading.set == *set) {
            let ([share, low, high], across) = (estimate.unwrap_or([0.0, 0.0, 1.0]).map(y), x(*truth));
            parts.push(format!(r#"<path d="M{across} {low}V{high}" stroke="{colour}" opacity="0.35"/>"#));
            parts.push(format!(
                r#"<circle cx="{across}" cy="{share}" r="3.5" fill="{colour}"><title>{name}</title></circle>"#
            ));
        }
    }
    parts.join("\n") + "\n</svg>\n"
}
