//! Values as people type them.

use std::time::Duration;

use physaddr::cli::parse::*;
use physaddr::model::address::{PhysAddr, VirtAddr};

#[test]
fn times() {
    for (text, millis) in [
        ("5", 5000),
        ("500ms", 500),
        ("2m", 120_000),
        ("1.5 s", 1500),
        ("1m30s", 90_000),
        ("2 MIN", 120_000),
        (".5", 500),
        ("1d", 86_400_000),
        ("1 day 2 hrs", 93_600_000),
    ] {
        assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
    }
    for text in ["", "0", "-1", "1,5", "1:30", "5x", "1m30", "s", "1e99", "nan", "9999999999h"] {
        assert!(duration(text).is_err(), "{text}");
    }
    assert_eq!(delay("250"), Ok(Duration::from_millis(250)));
    assert_eq!(window("0"), Ok(Duration::ZERO));
    assert!(window("100").unwrap_err().contains("seconds or milliseconds"));
}

#[test]
fn addresses() {
    for text in ["0x7f00", "7F00", "0X7F00", "0x7f_00", " 7f00h", "00000000`00007f00", "0x7f00,"] {
        assert_eq!(address(text), Ok(VirtAddr(0x7f00)), "{text}");
    }
    assert_eq!(address("00400000"), Ok(VirtAddr(0x40_0000)));
    assert!(address("4096").unwrap_err().contains("decimal or hexadecimal"));
    assert!(["", "0x", "xyz", "0x10000000000000000"].iter().all(|text| address(text).is_err()));
}

#[test]
fn ranges() {
    let wanted = PhysAddr(1 << 32)..=PhysAddr((2 << 32) - 1);
    for text in [
        "  100000000-1ffffffff : System RAM",
        "0x1_0000_0000 – 0x1ffffffff",
        "4G-8G",
        "4GiB..8GiB",
        "[mem 0x100000000-0x1ffffffff]",
    ] {
        assert_eq!(phys_range(text), Ok(wanted.clone()), "{text}");
    }
    for (text, whole) in [
        ("9-12G", "9G-12G"),
        ("9G-12", "9G-12G"),
        ("1.5 - 2 GiB", "1536M-2G"),
        ("0.5-1G", "512M-1G"),
        ("0-4G", "0x0-4G"),
    ] {
        assert_eq!(phys_range(text).unwrap(), phys_range(whole).unwrap(), "{text}");
    }
    assert!(phys_range("512-2G").unwrap_err().contains("no unit"));
    assert!(phys_range("4G-180000000").unwrap_err().contains("decimal or hexadecimal"));
    assert!(phys_range("4096-8192").unwrap_err().contains("decimal or hexadecimal"));
    assert!(phys_range("00000000-00000000 : System RAM").unwrap_err().contains("as root"));
    assert!(phys_range("0x20-0x10").unwrap_err().contains("ends before"));
}

#[test]
fn lists_and_counts() {
    for text in ["0-3,8", "0-3, 8", "8 0 - 3", "0,1,2,3,8,"] {
        assert_eq!(cpus(text).unwrap().0, [0, 1, 2, 3, 8], "{text}");
    }
    assert!(["", "3-0", "0-99999999", "a", "0x3"].iter().all(|text| cpus(text).is_err()));
    assert_eq!(ids("12\n34 56,7").unwrap().0, [12, 34, 56, 7]);
    for text in ["10000", "10k", "10 kHz", "10,000", "10_000Hz"] {
        assert_eq!(count(text), Ok(10_000), "{text}");
    }
    assert!(["0", "1,5", "0.5", "-3"].iter().all(|text| count(text).is_err()));
    for text in ["1.000", "10.000 Hz", "1.500", "1.000.000"] {
        assert!(count(text).unwrap_err().contains("two ways"), "{text}");
    }
    assert_eq!(["997.0", "1.500k", "1.001k"].map(count), [Ok(997), Ok(1500), Ok(1001)]);
    assert!(size_within::<64, 65536>("1.000M").unwrap_err().contains("two ways"));
    assert_eq!(["all", " ALL", "0", "1,000", "2k"].map(rows), [0, 0, 0, 1000, 2000].map(Ok));
    assert!(["", "-1", "1.000", "1,00", "many"].iter().all(|text| rows(text).is_err()));
    for text in ["0,1", "0-1", "1, 0", "node0 node1"] {
        assert_eq!(nodes(text).unwrap().0, [0, 1], "{text}");
    }
    assert_eq!((pid(" 4121\n"), cycles("30 cycles")), (Ok(4121), Ok(30)));
    assert!(pid("4121 4122").unwrap_err().contains("one process") && cycles("70000").is_err());
    assert_eq!(
        globs("a.*, pair<int, long>.first,x->y[*],").unwrap().0,
        ["a.*", "pair<int, long>.first", "x->y[*]"]
    );
    assert_eq!(channel_bits("8^12, 9^13").unwrap().0, [0x1100, 0x2200]);
    let limit =
        |text| fail_on(text).map(|limit| (physaddr::view::diagnosis::name(limit.kind), limit.min_share)).ok();
    assert_eq!(
        [
            "false-sharing",
            "False_Sharing:5%",
            "false-sharing: 5",
            "locks",
            "cache miss=50",
            "lock:-1",
            "sharing"
        ]
        .map(limit),
        [
            Some(("false sharing", 0.0)),
            Some(("false sharing", 0.05)),
            Some(("false sharing", 0.05)),
            Some(("contended lock", 0.0)),
            Some(("cache misses", 0.5)),
            None,
            None
        ]
    );
}

#[test]
fn an_experiments_variables() {
    for (text, expected) in [
        ("GOGC=400", &[("GOGC", "400")][..]),
        (" export GOGC=400\r\n", &[("GOGC", "400")]),
        ("EMPTY=", &[("EMPTY", "")]),
        ("T=glibc.malloc.hugetlb=1 PAD_=64", &[("T", "glibc.malloc.hugetlb=1"), ("PAD_", "64")]),
        ("OPTS=-Xms1g -Da=1", &[("OPTS", "-Xms1g -Da=1")]),
        ("OPTS='-j2 CC=gcc'", &[("OPTS", "-j2 CC=gcc")]),
        (r#"CONF={"a":"b\c"}"#, &[("CONF", r#"{"a":"b\c"}"#)]),
    ] {
        let expected =
            Vec::from_iter(expected.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        assert_eq!(variables(text), Ok(expected), "{text}");
    }
    for text in ["", "GOGC", "=1", "GOGC = 400", "1A=2"] {
        assert!(variables(text).is_err(), "{text}");
    }
}

#[test]
fn amounts_of_work_runs_and_gains() {
    for text in
        ["1000,2500", "1000, 2500", "1,000:2,500", "1,000, 2,500", "1k,2.5K", "1e3 2_500", "1000/2500"]
    {
        assert_eq!(work(text), Ok([1000.0, 2500.0]), "{text}");
    }
    for text in ["", "1000", "1,000", "1,000,2,500", "0,5", "-1,2", "nan,1", "1,5:2"] {
        assert!(work(text).is_err(), "{text}");
    }
    assert_eq!(["10", "10%", " 10.0 % "].map(gain), [Ok(1.1), Ok(1.1), Ok(1.1)]);
    assert!(["", "-5", "1,5", "1.1x", "nan"].iter().all(|text| gain(text).is_err()));
    assert_eq!([runs("2"), runs("1,000")], [Ok(2), Ok(1000)]);
    assert!(["0", "1", "2.000", "1m", "many"].iter().all(|text| runs(text).is_err()));
}
