use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};

use super::options::{DebugArgs, ViewArgs};
use super::present::Presenter;
use super::top::DEFAULT_DURATION;
use super::{Status, parse};
use crate::Usage;
use crate::capture::plan::{Plan, Target, Watchpoint};
use crate::driver::{block_on, once, translate};
use crate::model::address::VirtAddr;
use crate::report::By;
use crate::view::Format;

#[derive(clap::Args)]
#[command(after_help = "Each access traps, so watching busy bytes slows the target greatly.")]
pub struct Args {
    /// The process, with its threads, present and future
    #[arg(short, long, value_parser = parse::pid)]
    pid: u32,
    /// An address in hexadecimal, or a global's name or field, like stats.shard[3].hits
    #[arg(value_name = "ADDR|SYMBOL[.FIELD][+OFFSET]")]
    place: String,
    /// How many bytes [default: the most that fit]
    #[arg(long, value_name = "1|2|4|8", value_parser = |text: &str| parse::one_of(text, [1, 2, 4, 8]))]
    len: Option<u16>,
    /// Count writes only
    #[arg(long)]
    writes: bool,
    /// How long to watch, unless the process exits first [default: 5s]
    #[arg(short, long, value_name = "TIME", value_parser = parse::duration)]
    duration: Option<Duration>,
    /// The form of the output
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// Write to FILE
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    debug: DebugArgs,
}

/// The address, and how many bytes from there belong to the symbol.
fn resolve(args: &Args) -> Result<(VirtAddr, u64)> {
    let place: &str = args.place.trim().trim_start_matches('&');
    let (base, offset) = place.split_once('+').unwrap_or((place, "0"));
    let (base, offset) = (&*base.split_whitespace().collect::<String>(), offset.trim());
    let Ok(offset) =
        offset.strip_prefix("0x").map_or_else(|| offset.parse(), |hex| u64::from_str_radix(hex, 16))
    else {
        bail!(Usage(format!("{offset} is no offset; give one like +8 or +0x40")));
    };
    let is_name = !base.starts_with(|letter: char| letter.is_ascii_digit());
    let found = if is_name {
        translate::find_symbol(args.pid, base, &args.debug.debug_dir)?
    } else {
        Default::default()
    };
    let (start, size) = match (Vec::from_iter(found).as_slice(), parse::address(base)) {
        ([only], _) => *only,
        // A short name such as `acc` reads as hexadecimal too.
        ([], Ok(address)) if !is_name || base.len() >= 12 => (address, u64::MAX),
        ([], Err(cause)) if !is_name => bail!(Usage(cause)),
        ([], _) if base.contains("->") => {
            bail!(Usage(format!("{base} goes through a pointer; give the address that it leads to")))
        }
        ([], _) if base.contains(['.', '[']) => bail!(
            "process {} has no symbol or field {base}; check its names and indices, and build it with -g or give --debug-dir",
            args.pid
        ),
        ([], _) => bail!(
            "process {} has no symbol {base}; give a global, an address, or --debug-dir if it is stripped",
            args.pid
        ),
        ([first, second, ..], _) => {
            bail!("several symbols are named {base}, at {} and {}; give the address", first.0, second.0)
        }
    };
    if offset >= size {
        bail!(Usage(format!("{base} is {size} bytes long; give an offset within it")));
    }
    Ok((VirtAddr(start.0.wrapping_add(offset)), size - offset))
}

pub fn run(args: Args) -> Result<Status> {
    let presenter = Presenter::new(&ViewArgs {
        format: args.format,
        output: args.output.clone(),
        by: Some(By::Line),
        per_thread: true,
        ..ViewArgs::default()
    })?;
    let (address, room) = resolve(&args)?;
    let fits = |bytes: &u16| u64::from(*bytes) <= room && address.0.is_multiple_of((*bytes).into());
    let bytes = args.len.or([8, 4, 2].into_iter().find(fits)).unwrap_or(1);
    if !address.0.is_multiple_of(bytes.into()) {
        bail!(Usage(format!(
            "a watchpoint of {bytes} bytes must be aligned to {bytes}, and {address} is not; give a smaller --len"
        )));
    }
    let plan = Plan {
        target: Target::Processes(vec![args.pid]),
        // A child has other memory at the same address.
        inherit: false,
        watchpoint: Some(Watchpoint { address, bytes: bytes as u8, writes_only: args.writes }),
        debug_dirs: args.debug.debug_dir,
        ..Plan::default()
    };
    let duration = Some(args.duration.unwrap_or(DEFAULT_DURATION));
    let (profile, names) = block_on(once::gather(plan, duration, presenter.filter.clone(), None))?;
    presenter.present(profile, names)
}
