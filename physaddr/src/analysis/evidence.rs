//! What the probes saw, in words.

use super::report::LineRow;
use super::sharing::Contention;
use super::sharing::MIN_SLOW_LOADS_PER_WRITE;
use super::sharing::Verdict;
use crate::model::text::{counted, grouped, percent};

pub fn contention(line: &LineRow) -> Option<String> {
    let Contention {
        probes,
        changed,
        slow_loads,
        own_words,
        other_words,
        silent,
        estimated_handoffs_per_s,
        ..
    } = line.contention?;
    let of_probes = |count: u64| {
        format!(
            "{} of {}",
            percent(count as f64 / probes as f64),
            counted(probes as usize, "probe", "probes")
        )
    };
    let seen = if line.verdict == Verdict::TrueSharing
        && slow_loads > MIN_SLOW_LOADS_PER_WRITE * (changed + silent)
    {
        format!("Another CPU had taken the line before {}, and then waited.", of_probes(slow_loads))
    } else if estimated_handoffs_per_s == 0.0 && changed == 0 {
        // A finding then rests on the adjacent line, on other lines of the same code, or on watchpoints.
        return (!line.verdict.is_finding()).then(|| {
            format!("No other CPU wrote the line in {}.", counted(probes as usize, "probe", "probes"))
        });
    } else if silent > changed {
        format!(
            "Another CPU kept taking the line in {}, mostly with stores that changed nothing.",
            of_probes(silent + changed)
        )
    } else {
        let place = match (own_words, other_words) {
            (0, _) => "always to bytes that the sampled access does not use".to_owned(),
            (_, 0) => "always to the sampled access's own bytes".to_owned(),
            _ => format!(
                "{} of the time to other words than the sampled one",
                percent(other_words as f64 / (own_words + other_words) as f64)
            ),
        };
        format!("Another CPU wrote the line in {}, {place}.", of_probes(changed))
    };
    Some(if line.verdict.is_finding() {
        format!("{seen} {}", handoffs(estimated_handoffs_per_s))
    } else {
        seen
    })
}

fn handoffs(per_second: f64) -> String {
    // Two figures are more than the estimate is good for.
    let unit = 10f64.powf((per_second.max(10.0).log10() - 1.0).floor());
    format!(
        "It changes hands an estimated {} times a second.",
        grouped(((per_second / unit).round() * unit) as u64)
    )
}
