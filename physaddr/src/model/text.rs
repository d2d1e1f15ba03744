//! Formats numbers, sizes and code locations for messages and reports.

use super::chunk::file_name;
use super::names::Frame;

pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// A number above zero. Commas and underscores may group its digits in threes.
pub fn parse_number(text: &str) -> Option<f64> {
    let digits = |group: &str| group.chars().take_while(char::is_ascii_digit).count();
    let is_grouped: bool = text.split(',').skip(1).all(|group| digits(group) == 3);
    let number: f64 = text.trim().replace([',', '_'], "").parse().ok()?;
    (is_grouped && number.is_finite() && number > 0.0).then_some(number)
}

pub fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".to_owned(),
        points if points < 0.05 => "<0.1%".to_owned(),
        points if points < 9.95 => format!("{points:.1}%"),
        points => format!("{points:.0}%"),
    }
}

pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{} {}", grouped(count as u64), if count == 1 { one } else { many })
}

/// To two figures, such as `480 MiB` or `1.5 GiB`.
pub fn sized(bytes: u64) -> String {
    let unit = (bytes.max(1).ilog2() / 10).min(4);
    let number = bytes as f64 / (1u64 << (10 * unit)) as f64;
    let step = 10f64.powf(number.max(1.0).log10().floor() - 1.0);
    let rounded = if bytes.is_power_of_two() { number } else { (number / step).round() * step };
    format!(
        "{} {}",
        format!("{rounded:.1}").trim_end_matches(".0"),
        ["B", "KiB", "MiB", "GiB", "TiB"][unit as usize]
    )
}

pub fn place(frame: &Frame) -> String {
    match (&frame.function, &frame.file, frame.source_line) {
        (Some(function), Some(file), Some(line)) => {
            format!("{} {}:{line}", short_function(function), file_name(file))
        }
        (Some(function), Some(file), None) => format!("{} {}", short_function(function), file_name(file)),
        (Some(function), ..) => short_function(function),
        (None, ..) => frame.code.to_string(),
    }
}

/// Without generic arguments, which can run to pages. A closure is `λ`, whatever its compiler calls it.
pub fn short_function(name: &str) -> String {
    let (mut depth, mut short) = (0u32, String::new());
    for (at, letter) in name.char_indices() {
        let is_operator: bool = short.ends_with("operator");
        match letter {
            '<' if depth > 0 || (at > 0 && !is_operator && !short.ends_with(['<', '.', ' '])) => depth += 1,
            // The parameters of the function around a closure. Go's `(*Type)` follows a dot.
            '(' if depth > 0
                || (!is_operator && short.ends_with(|last: char| last.is_alphanumeric() || last == ')')) =>
            {
                depth += 1
            }
            '>' | ')' if depth > 0 => depth -= 1,
            _ if depth == 0 => short.push(letter),
            _ => {}
        }
    }
    let mut parts: Vec<&str> = Vec::new();
    for part in short.split("::").map(|part| part.trim_end_matches(" const")) {
        if ["{{closure}}", "{closure#", "{lambda", "$_"].iter().any(|start| part.starts_with(start)) {
            parts.push("λ");
        } else if part != "operator()" || parts.last() != Some(&"λ") {
            parts.push(part);
        }
    }
    parts.join("::")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_never_rounded_to_nothing() {
        assert_eq!([0.0, 0.0001, 0.0994, 0.0996].map(percent), ["0%", "<0.1%", "9.9%", "10%"]);
    }

    #[test]
    fn generic_arguments_go_and_operators_stay() {
        assert_eq!(short_function("Map<K, Vec<V>>::find<Q>"), "Map::find");
        assert_eq!(short_function("Stream::operator<<"), "Stream::operator<<");
    }

    #[test]
    fn a_closure_has_one_name() {
        let made =
            ["{{closure}}", "{closure#2}", "$_1::operator() const", "{lambda(db::Row&)#1}::operator()"];
        assert_eq!(made.map(|name| short_function(&format!("main::{name}"))), ["main::λ"; 4]);
        assert_eq!(short_function("age(db::World&)::$_0::operator()(Row&) const::{lambda()#1}"), "age::λ::λ");
        assert_eq!(short_function("main.(*ledger).deposit"), "main.(*ledger).deposit");
    }
}
