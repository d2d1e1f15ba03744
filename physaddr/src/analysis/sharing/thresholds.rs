//! Every number by which a line's verdict is decided. "Verdicts" in `docs/how-it-works.md` lists them all, and a test
//! holds the two together.

/// A rate's confidence interval reaches this many standard deviations to each side.
pub const DEVIATIONS: f64 = 2.0;
/// No verdict rests on fewer observations or probes than this. With fewer, a second thread could well have been missed.
pub const MIN_EVIDENCE: u64 = 10;
/// What was seen less often is a one-off, such as the store that ends a run.
pub const MIN_EVENTS: f64 = 3.0;
/// A line needs this share of its processes' samples to be called falsely shared.
pub const MIN_SHARE: f64 = 0.01;
/// A plain store waits only once the store buffer is full, and the time then lands at any of the thread's stores. So it
/// counts towards that share only if the thread is at a store in this share of its samples.
pub const MIN_SHARE_OF_STORES: f64 = 0.1;
/// Threads keep to some bytes if this share of what was seen says so. The rest allows for set-up and monitors.
pub const MIN_AGREEMENT: f64 = 0.8;

/// False writes must show in this share of an access's probes. Threads that take turns of 50 µs stay under it, though
/// an interrupt can span a change of turn.
pub const MIN_FALSE_RATE: f64 = 0.25;
/// Writes to the access's own bytes must show in this share. It is lower, because a lock's waiters sleep.
pub const MIN_TRUE_RATE: f64 = 0.03;
/// Noise alone makes up to this share of a line's probes slow, so fewer silent probes are ignored.
pub const MAX_SILENT_NOISE: f64 = 0.15;
/// A field with less than this share of the line's writes was only set up, and does not count as written.
pub const MIN_SHARE_OF_WRITES: f64 = 0.02;
/// A field is shared if it changed in this share of the probes that saw any write.
pub const MIN_OWN_OF_SHARED: f64 = 0.1;
/// A thread polls another's field if it reads that this often for each use of its own.
pub const MIN_POLLS_PER_USE: f64 = 0.5;
/// A lock that is free to change hands is written between this many of a probe's reads. Waiters write a held one less.
pub const MIN_WRITES_OF_FREE_LOCK: f64 = 3.0;
/// Code with no name is a lock's own if it lies this near to the instruction that takes the lock.
pub const MAX_LOCK_CODE_BYTES: u64 = 1024;
/// Each task uses all of an array if the sampled element changed in this share of the probes that saw a write, or if
/// this many elements changed from one read to the next.
pub const MIN_OWN_OF_SWEPT_ARRAY: f64 = 0.9;
pub const MIN_WORDS_PER_READ_OF_SWEPT_ARRAY: f64 = 2.0;
/// If tasks pick any element of an array, as in a histogram, its line needs this share in place of `MIN_SHARE`.
pub const MIN_SHARE_OF_PICKED_ARRAY: f64 = 0.2;
/// A line with both kinds of sharing is `mixed` only if the falsely shared fields have this share of its samples, and
/// the truly shared bytes have this share of the words that their probes saw written.
pub const MIN_FALSE_PART: f64 = 0.1;
pub const MIN_TRUE_PART: f64 = 0.3;
/// A field that several threads write shows true sharing by its time alone if that is more than one CPU's. This much of
/// one will do if the first read of `MIN_FALSE_RATE` of its probes was slow. Noise can slow those, so it is no proof alone.
pub const MIN_CPUS_OF_TAKEN_FIELD: f64 = 0.5;

/// Watchpoints show sharing if they had this many hits, and the line changed hands at one hit in this many. Threads
/// that run together hand it over at about every other hit.
pub const MIN_WATCHPOINT_HITS: u64 = 400;
pub const MAX_HITS_PER_HANDOFF: u64 = 20;
/// With fewer ticks on two CPUs at once, sharing had too little chance to show.
pub const MIN_PARALLEL_TICKS: u64 = 30;
/// A thread with more than this share of its samples at unknown addresses may have a hot loop that was not seen.
pub const MAX_HIDDEN_SHARE: f64 = 0.125;
