//! Records the corpus again.

use anyhow::Result;

use crate::build::{self, Arch};
use crate::environment::Environment;
use crate::shell::Run;
use crate::{test, tools};

pub fn record(filters: &[String]) -> Result<()> {
    tools::packages(test::PACKAGES)?;
    let environment = Environment::new(&[])?;
    let built = build::executables(Arch::HOST, &["build", "-p", "physaddr-tests"])?;
    environment.as_root(&build::pick(&built, "record-corpus")?).args(filters).run()
}
