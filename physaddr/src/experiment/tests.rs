use super::trial::gate;
use super::*;
use crate::analysis::diagnoses::Kind;
use crate::runtime::settings::Goal;

fn run(elapsed: f64, cpu: f64) -> Reading {
    Reading { elapsed, cpu, peaks: Some(Peaks { threads: 3, ..Peaks::default() }), ..Reading::default() }
}

fn with_metric(elapsed: f64, cpu: f64, metric: f64) -> Reading {
    Reading { metric: Some(metric), ..run(elapsed, cpu) }
}

fn experiment(change: Change, without: Reading, with: Reading) -> Experiment {
    let diagnosis = matches!(change, Change::OneCpu(_)).then_some(Kind::FalseSharing);
    Experiment {
        pairs: vec![[without, with]; 5],
        ..Experiment::new(Plan { change, diagnosis, env: Vec::new() })
    }
}

fn one_cpu(without: Reading, with: Reading) -> Experiment {
    experiment(Change::OneCpu(Vec::new()), without, with)
}

#[test]
fn a_speedup_is_of_elapsed_time_or_of_the_metric_and_on_one_cpu_of_cpu_time_for_the_same_work() {
    for (own, expected) in [
        (experiment(Change::User, run(3.0, 1.0), run(2.0, 1.0)), "1.50"),
        (experiment(Change::User, with_metric(2.0, 2.0, 100.0), with_metric(2.0, 2.0, 130.0)), "1.30"),
        (one_cpu(run(4.0, 8.0), run(1.0, 1.0)), "8.00"),
        (one_cpu(with_metric(2.0, 4.0, 100.0), with_metric(2.0, 2.0, 150.0)), "3.00"),
    ] {
        assert_eq!(
            (format!("{:.2}", own.speedup().unwrap().ratio), own.caveats()),
            (expected.to_owned(), vec![])
        );
    }
}

#[test]
fn what_misleads_one_cpu_is_a_caveat() {
    let fewer = Reading { peaks: Some(Peaks { threads: 2, ..Peaks::default() }), ..run(1.0, 1.0) };
    let on_bandwidth =
        |cpu| experiment(Change::OneCpu(vec![Caveat::SharedBandwidth]), run(1.0, 16.0), run(cpu, cpu));
    let on_siblings =
        |cpu| experiment(Change::OneCpu(vec![Caveat::SiblingThreads]), run(1.0, cpu), run(0.5, 0.5));
    for (own, expected) in [
        (one_cpu(run(1.0, 2.0), run(3.0, 3.0)), Some(Caveat::Spinning)),
        (one_cpu(run(1.0, 2.0), fewer), Some(Caveat::ResizedPool)),
        (one_cpu(Reading { kernel: 0.9, ..run(1.0, 2.0) }, run(1.0, 1.0)), Some(Caveat::KernelTime)),
        (on_bandwidth(3.0), Some(Caveat::SharedBandwidth)),
        (on_bandwidth(0.5), None),
        (on_siblings(0.8), Some(Caveat::SiblingThreads)),
        (on_siblings(2.0), None),
        (on_siblings(0.5), None),
    ] {
        assert_eq!((own.caveats(), own.counts_for_gate()), (Vec::from_iter(expected), expected.is_none()));
    }
}

#[test]
fn a_metric_of_fixed_work_is_doubted_unless_it_is_a_rate() {
    let of_user = |with| experiment(Change::User, with_metric(2.0, 2.0, 100.0), with_metric(1.0, 1.0, with));
    let on_one = |with| one_cpu(with_metric(1.0, 2.0, 100.0), with_metric(2.0, 2.0, with));
    // A rate, a count and a time; and on one CPU, a count and a rate.
    let all = [of_user(200.0), of_user(100.0), of_user(50.0), on_one(100.0), on_one(50.0)];
    assert_eq!(all.map(|own| own.caveats().contains(&Caveat::Metric)), [false, true, true, false, true]);
}

#[test]
fn faults_must_fall_for_the_same_work() {
    let took_effect = |faults: f64, metric: f64| {
        let [without, with] = [(1000.0, 10.0), (faults, metric)]
            .map(|(faults, metric)| Reading { faults, ..with_metric(1.0, 1.0, metric) });
        experiment(Change::Setting(Goal::KeepFreedMemory), without, with).effect().unwrap().has_happened()
    };
    assert_eq!(
        [took_effect(1000.0, 100.0), took_effect(500.0, 5.0), took_effect(990.0, 10.0)],
        [true, false, false]
    );
}

#[test]
fn the_gate_matches_only_a_gain_that_is_certain_and_counts() {
    let user = |elapsed| experiment(Change::User, run(elapsed, 1.0), run(1.0, 1.0));
    let skipped = |skip| Experiment { skipped: Some(skip), ..user(2.0) };
    let mut lock = one_cpu(run(4.0, 8.0), run(1.0, 1.0));
    lock.plan.diagnosis = Some(Kind::Lock);
    for (experiments, expected) in [
        (vec![user(1.2)], "matched"),
        (vec![user(1.1), user(1.2)], "matched"),
        (vec![one_cpu(run(4.0, 8.0), run(1.0, 1.0))], "matched"),
        (vec![user(1.1)], "cannot tell"),
        (vec![experiment(Change::Setting(Goal::HugePages), run(1.0, 1.0), run(1.0, 1.0))], "cannot tell"),
        (vec![user(1.05), lock, skipped(Skip::Failed(1, None)), skipped(Skip::Spins)], "passed"),
        (vec![], "passed"),
    ] {
        let found = match gate(&experiments, false, 1.1) {
            GainGate::Matched(_) => "matched",
            GainGate::CannotTell(_) | GainGate::TooShort => "cannot tell",
            GainGate::Passed => "passed",
        };
        assert_eq!(found, expected, "{experiments:?}");
    }
    assert!(matches!(gate(&[user(1.0)], true, 1.1), GainGate::CannotTell(None)));
}

#[test]
fn a_time_that_one_cpu_changes_is_not_set() {
    let idle = || experiment(Change::User, run(1.0, 2.0), run(1.0, 2.0));
    assert!(
        may_run_for_set_time(&[idle()]) && may_run_for_set_time(&[one_cpu(run(1.0, 2.0), run(1.0, 1.0))])
    );
    assert!(!may_run_for_set_time(&[idle(), one_cpu(run(1.0, 2.0), run(0.5, 0.5))]));
}
