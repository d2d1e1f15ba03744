//! Completions and the manual page, both made from the flags' own help.

use anyhow::Result;
use clap::CommandFactory;
use clap_mangen::Man;

use super::{Cli, Status};
use crate::driver::output::Output;

pub fn completions(shell: clap_complete::Shell) -> Result<Status> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "physaddr", &mut script);
    Output::Stdout.write(|out| out.write_all(&script)).map(|()| Status::Done)
}

/// One page, with a section for each command.
pub fn man_page() -> Result<Status> {
    let mut top = Cli::command().disable_help_subcommand(true);
    top.build();
    let mut page = Vec::new();
    let man = Man::new(top.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_extra_section(&mut page)?;
    for command in top.get_subcommands() {
        let (man, mut sections) = (Man::new(command.clone()), Vec::new());
        man.render_synopsis_section(&mut sections)?;
        man.render_description_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        let nested = String::from_utf8_lossy(&sections).replace(".SH ", ".SS ");
        page.extend(format!(".SH \"PHYSADDR {}\"\n{nested}", command.get_name().to_uppercase()).bytes());
    }
    let page = String::from_utf8_lossy(&page).replace(".SH EXTRA\n", ".SH OVERVIEW\n.nf\n");
    let page = page.replacen(".SH \"PHYSADDR", ".fi\n.SH \"PHYSADDR", 1);
    Output::Stdout.write(|out| out.write_all(page.as_bytes())).map(|()| Status::Done)
}
