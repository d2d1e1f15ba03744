//! Values as people type them. An ambiguous one is an error that names the cause.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use regex_lite::{Regex, RegexBuilder};

use crate::analysis::diagnoses::Kind;
use crate::experiment::Variables;
use crate::gate::Limit;
use crate::machine::parse_list;
use crate::model::address::{PhysAddr, VirtAddr};
use crate::model::facts::json_name;
use crate::model::text::parse_number;

type Parsed<T> = Result<T, String>;

const LONGEST: Duration = Duration::from_secs(366 * 86400);

/// Lower case, without the spaces and digit separators that mean nothing, and with plain dashes.
fn tidy(text: &str) -> String {
    let kept =
        text.chars().filter(|letter| !letter.is_whitespace() && !matches!(letter, '_' | '`' | '\'' | '"'));
    kept.map(|letter| if matches!(letter, '–' | '—' | '−') { '-' } else { letter.to_ascii_lowercase() })
        .collect()
}

fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|letter: char| !letter.is_ascii_digit() && letter != '.').unwrap_or(text.len()))
}

fn time_in(text: &str, bare_unit: f64) -> Parsed<Duration> {
    let tidied = tidy(text);
    if tidied.contains([',', ':']) {
        return Err("a comma or a colon can be read in two ways; write it like 1.5s or 1m30s".into());
    }
    let (mut rest, mut seconds) = (tidied.as_str(), 0.0);
    loop {
        let (number, after) = split_number(rest);
        let (unit, next) =
            after.split_at(after.find(|letter: char| letter.is_ascii_digit()).unwrap_or(after.len()));
        let scale = match unit {
            "" if rest.len() == tidied.len() => bare_unit,
            "ns" => 1e-9,
            "us" | "µs" | "usec" => 1e-6,
            "ms" | "msec" => 1e-3,
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86400.0,
            "w" | "week" | "weeks" => 7.0 * 86400.0,
            _ => f64::NAN,
        };
        seconds += number.parse::<f64>().unwrap_or(f64::NAN) * scale;
        if next.is_empty() || seconds.is_nan() {
            let time = Duration::try_from_secs_f64(seconds).ok().filter(|time| *time <= LONGEST);
            return time.ok_or_else(|| "give a time of up to a year, like 5, 500ms, 1.5s or 2m".into());
        }
        rest = next;
    }
}

pub fn duration(text: &str) -> Parsed<Duration> {
    let time = time_in(text, 1.0)?;
    if time.is_zero() { Err("give a time above zero, like 5 or 500ms".into()) } else { Ok(time) }
}

/// A bare number is milliseconds, as in perf.
pub fn delay(text: &str) -> Parsed<Duration> {
    time_in(text, 1e-3)
}

pub fn window(text: &str) -> Parsed<Duration> {
    match time_in(text, 1.0)? {
        time if time.is_zero() => Ok(time),
        _ if split_number(&tidy(text)).1.is_empty() => {
            Err("a bare number could be seconds or milliseconds; write it like 100ms".into())
        }
        time if (Duration::from_millis(1)..=Duration::from_secs(60)).contains(&time) => Ok(time),
        _ => Err("give 0, or a time from 1ms to 60s".into()),
    }
}

/// Whether its dots could group its digits, as they do in much of Europe.
fn has_dotted_groups(number: &str) -> bool {
    let Some((first, rest)) = number.split_once('.') else { return false };
    (1..=3).contains(&first.len()) && !first.starts_with('0') && rest.split('.').all(|group| group.len() == 3)
}

const DOTTED: &str =
    "a dot before three digits can be read in two ways; write the number without it, like 1000";

/// A number above zero, with `k` or `m` if it likes.
fn amount(tidied: &str) -> Option<f64> {
    let units = [("k", 1e3), ("m", 1e6), ("", 1.0)];
    let (digits, scale) =
        units.into_iter().find_map(|(unit, scale)| Some((tidied.strip_suffix(unit)?, scale)))?;
    Some(parse_number(digits)? * scale)
}

fn whole(number: f64) -> Option<u64> {
    // 1.001 times a thousand is a whole number only nearly.
    ((number - number.round()).abs() < 1e-6 && number < 1e18).then_some(number.round() as u64)
}

fn whole_within(text: &str, allowed: RangeInclusive<u64>, otherwise: &str) -> Parsed<u64> {
    let tidied = tidy(text);
    if split_number(&tidied).1.is_empty() && has_dotted_groups(&tidied) {
        return Err(DOTTED.into());
    }
    let number: Option<u64> = if tidied == "0" { Some(0) } else { amount(&tidied).and_then(whole) };
    number.filter(|number| allowed.contains(number)).ok_or_else(|| otherwise.into())
}

/// A rate or a period.
pub fn count(text: &str) -> Parsed<u64> {
    whole_within(
        tidy(text).trim_end_matches("hz"),
        1..=u64::MAX,
        "give a whole number above zero, like 997 or 10k",
    )
}

/// 0 is all.
pub fn rows(text: &str) -> Parsed<usize> {
    let number: &str = if tidy(text) == "all" { "0" } else { text };
    Ok(whole_within(number, 0..=u64::MAX, "give a whole number, like 50, or all")? as usize)
}

pub fn cycles(text: &str) -> Parsed<u16> {
    let otherwise = "give a whole number of cycles up to 65,535, like 30";
    Ok(whole_within(tidy(text).trim_end_matches("cycles"), 0..=u16::MAX.into(), otherwise)? as u16)
}

fn bytes_with_unit(text: &str) -> Option<u64> {
    let (number, unit) = split_number(text.trim_end_matches('b').trim_end_matches('i'));
    let power: usize = ["k", "m", "g", "t"].iter().position(|own| *own == unit)? + 1;
    whole(number.parse::<f64>().ok()? * (1u64 << (10 * power)) as f64)
}

pub fn size_within<const MIN_KIB: u64, const MAX_MIB: u64>(text: &str) -> Parsed<u64> {
    let tidied = tidy(text);
    // Nobody writes one megabyte so.
    if split_number(&tidied).0.ends_with(".000") {
        return Err(DOTTED.into());
    }
    let size = bytes_with_unit(&tidied).filter(|size| (MIN_KIB << 10..=MAX_MIB << 20).contains(size));
    size.ok_or_else(|| format!("give a size with its unit, from {MIN_KIB}K to {MAX_MIB}M"))
}

/// Whether the text itself shows that it is hexadecimal, or is the same number either way.
fn is_clearly_hex(text: &str) -> bool {
    (text.starts_with('0') && text.len() > 1) || text.bytes().any(|byte| byte.is_ascii_alphabetic())
}

fn hex(text: &str, is_clear: bool) -> Parsed<u64> {
    let digits = text.strip_prefix("0x").or(text.strip_suffix('h')).unwrap_or(text);
    match u64::from_str_radix(digits, 16) {
        Ok(value) if is_clear || value < 10 => Ok(value),
        Ok(_) => Err(format!("{text} could be decimal or hexadecimal; write it in hexadecimal with 0x")),
        Err(_) => Err("give an address of up to 64 bits in hexadecimal, like 0x7f3a1c000040".into()),
    }
}

pub fn address(text: &str) -> Parsed<VirtAddr> {
    let tidied = tidy(text);
    let tidied = tidied.trim_end_matches([',', ':']);
    hex(tidied, is_clearly_hex(tidied)).map(VirtAddr)
}

/// As in `/proc/iomem`, the end is included. With units, as in `4G-8G`, it is not.
pub fn phys_range(text: &str) -> Parsed<RangeInclusive<PhysAddr>> {
    let tidied = tidy(text.split(" :").next().unwrap_or(text)).replace("..", "-");
    let bare = tidied.trim_start_matches("[mem").trim_end_matches(']');
    let (start, end) = bare.split_once('-').ok_or("give START-END, like 0x100000000-0x17fffffff or 4G-8G")?;
    // In `9-12G`, one unit serves both ends.
    let with_unit_of = |side: &str, other: &str| {
        // A long number is as likely to be an address as a multiple of the unit.
        let whole = side.split('.').next().unwrap_or(side);
        let is_bare = split_number(side).1.is_empty() && !is_clearly_hex(whole) && whole.len() <= 4;
        let unit = if is_bare && bytes_with_unit(other).is_some() { split_number(other).1 } else { "" };
        format!("{side}{unit}")
    };
    let shares_unit = with_unit_of(start, end) != start || with_unit_of(end, start) != end;
    let (start, end) = (&*with_unit_of(start, end), &*with_unit_of(end, start));
    let is_clear = [start, end].iter().any(|side| bytes_with_unit(side).is_none() && is_clearly_hex(side));
    let first = bytes_with_unit(start).map_or_else(|| hex(start, is_clear), Ok)?;
    let last = bytes_with_unit(end).map_or_else(|| hex(end, is_clear), |end| Ok(end.saturating_sub(1)))?;
    match (first, last) {
        (0, 0) => {
            Err("the range is all zeros, as /proc/iomem shows to other users; read that file as root".into())
        }
        _ if first > last && shares_unit => {
            Err("one end has no unit, and the other's does not fit it; give both theirs, like 512M-2G".into())
        }
        _ if first > last => Err("the range ends before it starts; give the lower address first".into()),
        _ => Ok(PhysAddr(first)..=PhysAddr(last)),
    }
}

#[derive(Clone, Debug, Default)]
pub struct Numbers(pub Vec<u32>);

fn list(text: &str) -> Option<Numbers> {
    let spaced = text.replace('–', "-").replace(" - ", "-").split_whitespace().collect::<Vec<_>>().join(",");
    parse_list(&spaced).filter(|numbers| !numbers.is_empty()).map(Numbers)
}

pub fn cpus(text: &str) -> Parsed<Numbers> {
    list(text).ok_or_else(|| "give CPU numbers, like 0-3,8".into())
}

/// Also as sysfs and `numastat` name them.
pub fn nodes(text: &str) -> Parsed<Numbers> {
    list(&text.to_ascii_lowercase().replace("node", ""))
        .ok_or_else(|| "give node numbers, like 0 or 0,2-3".into())
}

/// Also as `pgrep` and `pidof` print them.
pub fn ids(text: &str) -> Parsed<Numbers> {
    let words =
        text.split(|letter: char| letter == ',' || letter.is_whitespace()).filter(|word| !word.is_empty());
    let ids: Option<Vec<u32>> = words.map(|word| word.parse().ok().filter(|id| *id > 0)).collect();
    ids.filter(|ids| !ids.is_empty())
        .map(Numbers)
        .ok_or_else(|| "give ids, like 4121 or 4121,4122; `pgrep NAME` finds them".into())
}

pub fn pid(text: &str) -> Parsed<u32> {
    match ids(text).unwrap_or_default().0[..] {
        [only] => Ok(only),
        _ => Err("give one process's id, like 4121; `pgrep -n NAME` finds it".into()),
    }
}

#[derive(Clone, Debug)]
pub struct Globs(pub Vec<String>);

/// A comma within brackets is part of a name, as in `pair<int, long>.first`.
pub fn globs(text: &str) -> Parsed<Globs> {
    let mut depth: i32 = 0;
    let parts_globs = |letter: char| {
        depth += i32::from("<([".contains(letter)) - i32::from(depth > 0 && ">)]".contains(letter));
        letter == '\n' || (letter == ',' && depth == 0)
    };
    let globs = text.split(parts_globs).map(str::trim).filter(|glob| !glob.is_empty());
    Ok(Globs(globs.map(str::to_owned).collect()))
}

#[derive(Clone, Debug, Default)]
pub struct ChannelMasks(pub Vec<u64>);

pub fn channel_bits(text: &str) -> Parsed<ChannelMasks> {
    let mask = |term: &str| {
        term.split('^').try_fold(0u64, |mask, bit| {
            Some(mask ^ 1 << bit.parse::<u32>().ok().filter(|bit| (6..52).contains(bit))?)
        })
    };
    let masks: Option<Vec<u64>> =
        tidy(text).split(',').map(|term| mask(term).filter(|mask| *mask != 0)).collect();
    masks
        .filter(|masks| masks.len() <= 8)
        .map(ChannelMasks)
        .ok_or_else(|| "give up to 8 terms of address bits from 6 to 51, like 8^12,9^13".into())
}

pub fn kinds() -> String {
    Vec::from_iter(Kind::value_variants().iter().map(json_name)).join(", ")
}

pub fn fail_on(text: &str) -> Parsed<Limit> {
    let tidied: String = tidy(text);
    let (kind, percent) = tidied.split_once([':', '=']).unwrap_or((&tidied, "0"));
    let stem = |name: &str| name.replace('-', "").trim_end_matches(['e', 's']).to_owned();
    let is_meant = |own: &&Kind| stem(&json_name(own)) == stem(kind);
    let percent: Option<f64> =
        percent.trim_end_matches('%').parse().ok().filter(|own| (0.0..=100.0).contains(own));
    match (Kind::value_variants().iter().find(is_meant), percent) {
        (Some(kind), Some(percent)) => Ok(Limit { kind: *kind, min_share: percent / 100.0 }),
        _ => Err(format!("give KIND, or KIND:PERCENT from 0 to 100, with one of {}", kinds())),
    }
}

/// As a speed-up: 10% is 1.1.
pub fn gain(text: &str) -> Parsed<f64> {
    match tidy(text).trim_end_matches('%').parse::<f64>() {
        Ok(percent) if percent.is_finite() && percent >= 0.0 => Ok(1.0 + percent / 100.0),
        _ => Err("give a percentage, like 10 or 2.5% for a speed-up of 1.1 or 1.025".into()),
    }
}

pub fn runs(text: &str) -> Parsed<usize> {
    Ok(whole_within(text, 2..=10_000, "give a whole number from 2 to 10,000, since one run has no interval")?
        as usize)
}

pub fn metric(text: &str) -> Parsed<Regex> {
    let pattern = RegexBuilder::new(text).multi_line(true).crlf(true).build();
    pattern.map_err(|error| format!("{error}; give a regular expression, like 'tps = ([0-9.]+)'"))
}

/// As a shell takes them before a command. A lone value needs no quotes around its spaces.
pub fn variables(text: &str) -> Parsed<Variables> {
    let variable = |word: &str| {
        let (name, value) = word.split_once('=')?;
        let is_name: bool = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        is_name.then(|| (name.to_owned(), value.to_owned()))
    };
    let text: &str = text.trim().trim_start_matches("export ");
    let words: Vec<String> = shlex::split(text).unwrap_or_default();
    let is_for_shell: bool = words.len() > 1 || text.ends_with(['\'', '"']);
    match words.iter().map(|word| variable(word)).collect::<Option<Variables>>() {
        Some(all) if is_for_shell && !all.is_empty() => Ok(all),
        _ => Ok(vec![variable(text).ok_or("give NAME=VALUE, with no space around the =, like GOGC=400")?]),
    }
}

/// The units of work in two runs.
pub fn work(text: &str) -> Parsed<[f64; 2]> {
    let amounts = |parts: Vec<&str>| {
        let each = parts.into_iter().map(|part| amount(&tidy(part.trim_end_matches(','))));
        <[f64; 2]>::try_from(each.collect::<Option<Vec<f64>>>()?).ok()
    };
    let apart = text.split([' ', ':', ';', '/']).filter(|part| !["", ","].contains(part));
    amounts(apart.collect()).or_else(|| amounts(text.split(',').collect())).ok_or_else(|| {
        "give two amounts above zero, like 1000,2500; if commas group their digits, part them with a colon".into()
    })
}

pub fn one_of<const N: usize>(text: &str, allowed: [u16; N]) -> Parsed<u16> {
    let value = tidy(text).trim_end_matches('b').parse().ok().filter(|value| allowed.contains(value));
    value.ok_or_else(|| format!("give one of {}", allowed.map(|value| value.to_string()).join(", ")))
}

pub fn folder(text: &str) -> Parsed<PathBuf> {
    let path = PathBuf::from(text);
    if path.exists() {
        Ok(path)
    } else {
        Err("no such folder; give the one that holds the debug files".into())
    }
}

pub fn listen_address(text: &str) -> Parsed<std::net::SocketAddr> {
    let full = match text.trim() {
        port if port.parse::<u16>().is_ok() => format!("127.0.0.1:{port}"),
        port if port.starts_with(':') && !port.starts_with("::") => format!("[::]{port}"),
        other => other.replace("localhost", "127.0.0.1"),
    };
    full.parse()
        .map_err(|_| "give an address and a port, like 127.0.0.1:9747, or :9747 for every interface".into())
}
