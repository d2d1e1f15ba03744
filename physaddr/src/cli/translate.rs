use anyhow::Result;

use super::options::PlainOutputArgs;
use super::{Status, parse};
use crate::analysis::backing::Backing;
use crate::driver::translate::{Translation, translate};
use crate::model::address::VirtAddr;
use crate::model::facts::json_name;
use crate::view::grid::Grid;
use crate::view::text::or_dash;

#[derive(clap::Args)]
pub struct Args {
    /// The process, which may be asleep
    #[arg(short, long, value_parser = parse::pid)]
    pid: u32,
    /// Virtual addresses in hexadecimal, the kernel's too
    #[arg(value_name = "ADDR", required = true, value_parser = parse::address)]
    addresses: Vec<VirtAddr>,
    #[command(flatten)]
    output: PlainOutputArgs,
}

fn cells(row: &Translation) -> [String; 6] {
    let physical = match row.reason {
        Some("not_present") => "never touched, or dropped".to_owned(),
        Some(reason) => reason.replace('_', " "),
        None => or_dash(row.phys),
    };
    let backing = or_dash(row.backing.as_ref().map(|backing| Backing::label(Some(backing))));
    let memory = or_dash(row.memory.map(json_name));
    [row.virt.to_string(), physical, or_dash(row.page_size), or_dash(row.node), memory, backing]
}

pub fn run(args: Args) -> Result<Status> {
    let translations = translate(args.pid, &args.addresses)?;
    let address_space = json_name(translations.address_space).to_uppercase();
    let mut grid = Grid::new(&["VIRTUAL", &address_space, "PAGE", "NODE", "MEMORY", "~BACKING"]);
    translations.rows.iter().for_each(|row| grid.push(cells(row)));
    args.output.write(&translations, |out| writeln!(out, "{}", grid.lines(100).join("\n")))?;
    Ok(Status::Done)
}
