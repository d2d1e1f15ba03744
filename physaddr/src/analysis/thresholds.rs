//! Every number by which analysis decides, each with its reason. `docs/measurements.md` has what the accuracy suite
//! measures against them.

/// Of a line's sightings. A rarer use may not be seen in the next run, and `diff` would take that for a change.
pub const MIN_PERCENT_OF_CONTESTED_USE: u64 = 2;
/// Of a field's sightings. One contested object among many quiet ones still gives the field its verdict.
pub const MIN_PERCENT_OF_CONTESTED_FIELD: u64 = 10;
/// Where contested bytes with names outnumber the rest like this, the rest are stray accesses, and stay out of advice.
pub const MIN_NAMED_PER_UNNAMED: usize = 2;
/// Of the sightings of the busiest thread on some bytes. A thread with fewer has set them up, or glances at them.
pub const MIN_PERCENT_OF_SIDES_USER: u64 = 5;
/// Only bytes that are in steady use are taken to hold one thing throughout.
pub const MIN_SIGHTINGS_TO_LEND_NAME: u64 = 20;
/// A binary with this share of all samples gets its hint, even if none of its lines is hot.
pub const MIN_SHARE_OF_HINTED_BINARY: f64 = 0.1;
/// Better names for colder code, or for lines further down, would not change what the user does next.
pub const MIN_SHARE_OF_HINT: f64 = 0.005;
pub const HINTED_LINES: usize = 5;

/// For what the samples with no address could hide.
pub mod gaps {
    /// `--fail-on` cannot tell if more of all samples are hidden than this, or than `MAX_HIDDEN_SHARE_OF_SITE` at one
    /// instruction: a contended line could be among them.
    pub const MAX_HIDDEN_SHARE: f64 = 0.25;
    pub const MAX_HIDDEN_SHARE_OF_SITE: f64 = 0.1;
    /// A view says what it leaves out from this share on.
    pub const MIN_OMITTED_SHARE: f64 = 0.15;
}

/// For whether `--fail-on` could have seen false sharing.
pub mod gate {
    /// With fewer, a line that has 5% of the time has too few sightings for a verdict.
    pub const MIN_SAMPLES: u64 = 200;
    /// A shorter run is mostly start-up.
    pub const MIN_WINDOWS: u64 = 3;
    /// Samples are lost in bursts, so past this a whole phase of the program may be missing.
    pub const MAX_LOST_PERCENT: u64 = 10;
}

/// A change of share must pass all three, since two runs of one program differ by more than sampling noise.
pub mod diff {
    pub const MIN_DEVIATIONS: f64 = 4.0;
    pub const MIN_POINTS: f64 = 0.02;
    pub const MIN_RATIO: f64 = 1.5;
}

/// For advice on huge pages and NUMA.
pub mod placement {
    /// The busy pages are the fewest that hold this much of the samples, which leaves out pages that were touched once.
    pub const BUSY_PERCENT: u64 = 80;
    /// Fewer busy small pages than this fit in a TLB, and a huge page would gain nothing.
    pub const PROMOTE_MAPPING_PAGES: usize = 256;
    pub const PROMOTE_REGION_PAGES: usize = 64;
    /// In a mapping that is busy all over, each region gets few samples. It takes part if it has more than one busy
    /// page for every two of them, within these bounds: one page is no spread, and four suffice.
    pub const MIN_PROMOTE_WIDE_REGION_PAGES: usize = 2;
    pub const MAX_PROMOTE_WIDE_REGION_PAGES: usize = 4;
    /// A huge page is judged idle if this many samples fell on no more than one small page in this many. Even use
    /// would have touched twenty times as many.
    pub const DEMOTE_SAMPLES: u64 = 200;
    pub const DEMOTE_FRACTION: u64 = 64;
    /// Moving memory to one node pays only if that node clearly has most of its use.
    pub const REMOTE_SAMPLES: u64 = 50;
    pub const MIN_REMOTE_SHARE: f64 = 2.0 / 3.0;
}

/// For the estimate of a footprint.
pub mod footprint {
    /// With this many blocks seen twice, the estimate's standard error is about a fifth.
    pub const MIN_DOUBLES: u64 = 24;
    /// Where so few blocks were seen only once, few were missed.
    pub const MIN_SEEN_PER_SINGLE: u64 = 4;
    /// Chance gives this many repeats, where a quarter as many are due, in under one run of 200.
    pub const MIN_DOUBLES_FOR_BOUND: u64 = 6;
    pub const MAX_SPAN_PER_BOUND: f64 = 4.0;
}

/// For diagnoses. A share here is of the samples of the processes concerned.
pub mod diagnoses {
    /// Mending a colder lock or counter gains nothing that a user could measure, and a few samples may be one stall.
    pub const MIN_CONTENDED_SHARE: f64 = 0.02;
    pub const MIN_CONTENDED_SAMPLES: u64 = 10;
    /// A lock's rivals sleep, so probes may show no more than that its line has been elsewhere, this often.
    pub const MIN_RATE_OF_TAKEN_LOCK: f64 = 0.2;
    /// Time asleep on a lock, over CPU time.
    pub const MIN_WAIT_SHARE: f64 = 0.05;
    /// Atomic words with no name that lie this close are taken for one lock, as those of glibc's `rwlock`.
    pub const MAX_LOCK_WORD_DISTANCE: u64 = 16;

    /// Every program misses sometimes, and a footprint needs this many samples.
    pub const MIN_MISS_SHARE: f64 = 0.05;
    pub const MIN_MISS_SAMPLES: u64 = 100;
    /// A line with more than one sample in this many is used often enough to stay in a cache.
    pub const SAMPLES_PER_COLD_LINE: u64 = 1000;
    /// Chance alone gives a cold line or instruction this many.
    pub const MAX_CHANCE_SAMPLES: u64 = 2;
    /// Names take time to read, so an instruction with less counts for no diagnosis.
    pub const MIN_SHARE_OF_SITE: f64 = 0.003;
    pub const MAX_SITES: usize = 500;
    /// A larger last cache is shared with dozens of cores, and often with other guests. Also for one of unknown size.
    pub const MAX_CACHE_BYTES: u64 = 32 << 20;
    /// Of a struct's misses. A field with less may be paying for its neighbour's.
    pub const MIN_SHARE_OF_HOT_FIELD: f64 = 0.05;
    /// A TLB holds up to about 4,000 small pages.
    pub const MIN_PAGES_PAST_TLB: u64 = 4096;
    pub const MIN_PLACEMENT_SHARE: f64 = 0.1;

    /// Heat is flat if no line has this share of all time, among this many samples.
    pub const MAX_SHARE_OF_FLAT_LINE: f64 = 0.05;
    pub const MIN_FLAT_SAMPLES: u64 = 100;
    /// The layouts of later findings are not worked out, since each takes a pass over the profile.
    pub const MAX_PROPOSALS: usize = 10;
}
