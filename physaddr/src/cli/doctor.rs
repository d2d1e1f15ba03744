use anyhow::Result;

use super::Status;
use super::options::PlainOutputArgs;
use crate::driver::{block_on, doctor, self_test};
use crate::model::facts::json_name;
use crate::view::text::{plain, wrap};

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if physaddr cannot sample here, or if --self-test gets a wrong answer.")]
pub struct Args {
    /// Also run workloads with known answers through every source, for a bug report
    #[arg(long)]
    self_test: bool,
    #[command(flatten)]
    output: PlainOutputArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let has_passed =
        |checks: &[doctor::Check]| checks.iter().all(|check| check.status != doctor::Status::Failed);
    let mut checks = block_on(async { Ok(doctor::examine().await) })?;
    let can_sample = has_passed(&checks);
    let mut is_right: Option<bool> = None;
    if args.self_test && can_sample {
        let answers = block_on(async { Ok(self_test::run(&checks).await) })?;
        is_right = Some(has_passed(&answers));
        checks.extend(answers);
    }
    let json = serde_json::json!({
        "schema": crate::report::SCHEMA, "can_sample": can_sample, "self_test_passed": is_right, "rows": checks
    });
    let conclusion = match is_right {
        _ if !can_sample => "physaddr cannot sample here until the failures are fixed.",
        None => "physaddr can sample here.",
        Some(true) => "physaddr can sample here, and every answer was right.",
        Some(false) => "Some answers were wrong. If the machine was otherwise idle, report all of the above.",
    };
    args.output.write(&json, |out| {
        for check in &checks {
            let paragraphs =
                [check.detail.clone()].into_iter().chain(check.fix.iter().map(|fix| format!("fix: {fix}")));
            let mut label = format!("{:<8} {}", json_name(check.status), check.name);
            for line in paragraphs.flat_map(|text| wrap(&plain(&text), 76)) {
                writeln!(out, "{:<23} {line}", std::mem::take(&mut label))?;
            }
        }
        writeln!(out, "\n{conclusion}")
    })?;
    Ok(if has_passed(&checks) { Status::Done } else { Status::Failed })
}
